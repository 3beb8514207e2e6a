//! precord's command line.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use precord_format::{CallGraph, Rate};
use precord_record::event::Catalog;
use precord_record::live::{self, BpfUse, MAX_STACK_BYTES};
use precord_record::target::procfs;

use super::heap::{self, HeapOptions};
use super::perf_habits::PerfOptions;
use crate::cli::quantity;
use crate::cli::simulation::SimulationOptions;
use crate::cli::target::{TargetOptions, parse_events};

const ABOUT: &str = "Samples a program's stacks into a file that preport can read on any machine.

Examples:
  precord ./app --its-flags           record a program; no root or frame pointers needed
  precord -p 1234 --duration 10s      record a running process
  precord -e cache-misses ./app       find the code that misses the cache
  precord --simulate ./app            the same on a machine without hardware counters
  precord --off-cpu ./app             also record where it waits
  precord --heap ./app                also record what allocates memory, and what holds it
  precord --top -p 1234               watch a process live";

/// The options that conflict with `--simulate`.
const ONLY_FOR_SAMPLING: [&str; 12] = [
    "frequency",
    "period",
    "data",
    "off_cpu",
    "wakers",
    "heap",
    "heap_interval",
    "delay",
    "keep_last",
    "ring_bytes",
    "unwind_threads",
    "top",
];

#[derive(clap::Parser, Debug)]
#[command(name = "precord", version, about = ABOUT, max_term_width = 100, args_override_self = true)]
#[command(mut_arg("simulate", |simulate| simulate.conflicts_with_all(ONLY_FOR_SAMPLING)))]
pub struct Options {
    /// Events in perf's syntax [default: cycles, or cpu-clock where there is no PMU]
    #[arg(short, long = "event", value_name = "EVENTS")]
    pub events: Vec<String>,

    /// Samples per second, or `max` [default: 999]
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = frequency, conflicts_with = "period")]
    frequency: Option<u64>,

    /// Take a sample every PERIOD events instead of at a frequency (nanoseconds for cpu-clock and task-clock)
    #[arg(short = 'c', long = "count", value_parser = quantity::count)]
    period: Option<u64>,

    /// The file to write, or - for standard output. An existing file is kept as FILE.old
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Record stacks, which is the default
    #[arg(short = 'g')]
    _stacks: bool,

    /// How to get stacks: dwarf[,BYTES] unwinds a copy of BYTES of the stack, fp follows frame pointers, none records
    /// none
    #[arg(long, value_name = "HOW", default_value = "dwarf", value_parser = call_graph)]
    pub call_graph: (CallGraph, u32),

    /// Copy every stack, even where BPF could unwind it in the kernel
    #[arg(long)]
    no_bpf: bool,

    /// Copy the stacks that BPF unwinds too, and count those on which the two ways differ
    #[arg(long, conflicts_with = "no_bpf", hide_short_help = true)]
    check_bpf: bool,

    /// Record the data address of each sample
    #[arg(short, long)]
    data: bool,

    /// Also record the time that threads spend waiting or preempted, as the event off-cpu
    #[arg(long)]
    off_cpu: bool,

    /// As --off-cpu, and record the thread and stack that end each wait. It needs root
    #[arg(long)]
    wakers: bool,

    /// Start sampling after this long (a bare number is milliseconds); -1 waits for SIGUSR2
    #[arg(short = 'D', long, value_name = "TIME", value_parser = delay, allow_negative_numbers = true)]
    pub delay: Option<Duration>,

    /// Keep only about the last TIME of the recording
    #[arg(long, value_name = "TIME", value_parser = kept_time)]
    pub keep_last: Option<Duration>,

    /// The size of each CPU's ring buffer, in pages or with a unit, such as 8M [default: chosen from the sample rate,
    /// within ulimit -l]
    #[arg(short = 'm', long = "mmap-pages", value_name = "SIZE", value_parser = ring_bytes)]
    ring_bytes: Option<usize>,

    /// How many threads unwind stacks [default: 1, or more on a machine with dozens of CPUs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64), conflicts_with = "keep_last")]
    unwind_threads: Option<u32>,

    /// Record no Python frames, only the interpreter's C functions
    #[arg(long)]
    pub native: bool,

    /// Embed no function names in the recording; preport then needs the binaries
    #[arg(long)]
    pub no_symbols: bool,

    /// In the summary, attribute library code to the function of yours that called it
    #[arg(long)]
    pub my_code: bool,

    /// Watch the samples live, as perf top shows them; saves a file only with -o
    #[arg(long)]
    pub top: bool,

    /// List the events, and whether each works here. Words after it narrow the list
    #[arg(long)]
    pub list: bool,

    /// Print nothing but errors
    #[arg(short, long)]
    pub quiet: bool,

    #[command(flatten)]
    pub perf: PerfOptions,

    #[command(flatten)]
    pub heap: HeapOptions,

    #[command(flatten)]
    pub simulation: SimulationOptions,

    /// How many levels of callers to record for each function. More levels are slower [default: 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=500), requires = "simulate", help_heading = "Simulation")]
    pub callers: Option<u32>,

    #[command(flatten)]
    pub target: TargetOptions,
}

/// What `--delay -1` stands for.
pub const UNTIL_RESUMED: Duration = Duration::MAX;

fn frequency(text: &str) -> Result<u64, String> {
    if text.trim().eq_ignore_ascii_case("max") {
        procfs::kernel_setting("perf_event_max_sample_rate")
            .ok_or_else(|| "the kernel states no limit".into())
    } else {
        quantity::frequency(text)
    }
}

/// The method, and how many bytes of each stack it copies.
fn call_graph(text: &str) -> Result<(CallGraph, u32), String> {
    let text = text.to_lowercase();
    let (how, size) = text.split_once(',').map_or((&text[..], None), |(how, size)| (how, Some(size)));
    match (how.trim(), size.map(|size| quantity::bytes(size, 1)).transpose()?) {
        ("dwarf", None) => Ok((CallGraph::Dwarf, MAX_STACK_BYTES)),
        ("dwarf", Some(bytes @ ..=0x10000)) => {
            Ok((CallGraph::Dwarf, (bytes as u32).next_multiple_of(8).min(MAX_STACK_BYTES)))
        }
        ("dwarf", _) => Err(format!("the kernel copies at most {MAX_STACK_BYTES} bytes of a stack")),
        ("fp", None) => Ok((CallGraph::FramePointer, 0)),
        ("none" | "no", None) => Ok((CallGraph::None, 0)),
        _ => Err("it must be dwarf, dwarf,BYTES, fp or none".into()),
    }
}

fn delay(text: &str) -> Result<Duration, String> {
    if text.trim() == "-1" { Ok(UNTIL_RESUMED) } else { quantity::time(text, Duration::from_millis(1)) }
}

fn kept_time(text: &str) -> Result<Duration, String> {
    let time = quantity::duration(text)?;
    if time.as_millis() >= 100 { Ok(time) } else { Err("it must be at least 100ms".into()) }
}

fn ring_bytes(text: &str) -> Result<usize, String> {
    let bytes = quantity::bytes(text, rustix::param::page_size() as u64)?;
    if bytes <= 1 << 30 { Ok(bytes as usize) } else { Err("a ring can have at most 1G".into()) }
}

impl Options {
    fn bpf_use(&self) -> BpfUse {
        if self.no_bpf {
            BpfUse::Never
        } else if self.check_bpf {
            BpfUse::Checked
        } else {
            BpfUse::WherePossible
        }
    }

    pub fn for_recorder(&self, catalog: &Catalog, is_streamed: bool) -> Result<live::Options> {
        let (call_graph, stack_bytes) = self.call_graph;
        Ok(live::Options {
            heap: heap::prepare(self)?,
            groups: parse_events(&self.events, catalog)?,
            rate: self.frequency.map(Rate::Frequency).or(self.period.map(Rate::Period)),
            call_graph,
            stack_bytes,
            bpf: self.bpf_use(),
            ring_bytes: self.ring_bytes,
            unwind_threads: self.unwind_threads,
            data_addresses: self.data,
            off_cpu: self.off_cpu || self.wakers,
            wakers: self.wakers,
            start_paused: self.delay.is_some_and(|delay| !delay.is_zero()),
            keep_last: self.keep_last,
            reads_interpreters: !self.native,
            names_at_each_flush: is_streamed,
            command: self.target.command.iter().map(|word| word.as_bytes().to_vec()).collect(),
        })
    }
}
