//! Unwinding in the kernel, which spares the target the copy of its stack.
//!
//! - `support` says where BPF can be used.
//! - Each source of samples gets a tiny `entry` program. It is attached at the start, so that all threads inherit it.
//! - The entry jumps to the `walker`, which takes one `step` for each frame. The verifier takes milliseconds over that
//!   program, so it is loaded only once there is work for it.
//! - The programs are written with the `assembler`. They read the sample's `context`, and keep variables in a `buffer`.
//!
//! The walker writes into the usual rings, through *output events*. Each source has its own, one for each CPU. So an
//! output event's id tells which source a record stands for. The recorder's side is `recorder::kernel_walks`.

mod assembler;
mod buffer;
mod context;
mod entry;
mod step;
mod support;
mod walker;

use std::io;
use std::sync::{Arc, OnceLock};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use precord_format::Remark;

use self::support::Sampled;
use super::attrs::Attrs;
use super::{BpfUse, Options};
use crate::kernel::{Layout, Parser, SourceId, read_event};
use crate::recorder::KernelWalks;
use crate::rings::{self, CpuRing};
use crate::sys::bpf::is_kernel_traced;
use crate::sys::bpf_objects::{Map, Program};
use crate::sys::event_fd::{EventFd, Scope};
use crate::unwind::rule_table::{self, RuleTable};

/// A walk reads at most a page beyond this, and so stays within what a copy would hold. Deeper stacks are left to
/// `recorder::far_callers`.
const MOST_REACH_BYTES: u32 = 59_000;

/// Why BPF is not used. The messages follow "because".
#[derive(Debug, thiserror::Error)]
pub enum NoBpf {
    #[error("--no-bpf was given")]
    Unwanted,
    #[error("it needs root")]
    Forbidden,
    #[error("it needs Linux 6.4, or 6.1.36")]
    OldKernel,
    /// The kernel drops a sample that would run our program inside such a program, and does not count the loss.
    #[error("it would hide the time of the BPF programs that trace this kernel")]
    KernelIsTraced,
    #[error("it cannot pass on all that these samples hold")]
    NoSuitableEvent,
    /// The walker's records do not say which of a thread's two events they come from.
    #[error("threads were starting during the attach")]
    MaySampleTwice,
    #[error("the kernel refused it: {0}")]
    Refused(io::Error),
}

impl From<io::Error> for NoBpf {
    fn from(error: io::Error) -> Self {
        if error.raw_os_error() == Some(libc::EPERM) { Self::Forbidden } else { Self::Refused(error) }
    }
}

struct Maps {
    buffer: Map,
    outputs: Map,
    /// Empty until the walker is loaded.
    walker: Map,
}

/// A source of samples whose stacks the walker can unwind.
struct Source {
    id: SourceId,
    entry: Arc<Program>,
    outputs: Vec<EventFd>,
}

pub struct KernelUnwinder {
    /// What the workers share with the walker.
    pub walks: Arc<KernelWalks>,
    maps: Maps,
    sources: Vec<Source>,
    reach_bytes: u32,
    /// The outcome of loading the walker.
    loading: OnceLock<Result<(), NoBpf>>,
}

impl KernelUnwinder {
    /// Loads the entry programs, opens the output events on `cpus`, and tells `parser` about their records.
    pub fn open(
        options: &Options,
        attrs: &Attrs,
        cpus: &[u32],
        rings: &[CpuRing],
        parser: &mut Parser,
    ) -> Result<Self, NoBpf> {
        if options.bpf == BpfUse::Never {
            return Err(NoBpf::Unwanted);
        }
        let suitable = support::suitable_sources(attrs);
        let outputs_per_source = cpus.iter().max().map_or(0, |last| last + 1);
        if suitable.is_empty() {
            return Err(NoBpf::NoSuitableEvent);
        }
        let maps = Maps {
            buffer: Map::per_cpu_buffer(buffer::SIZE)?,
            outputs: Map::for_events(suitable.len() as u32 * outputs_per_source)?,
            walker: Map::for_program()?,
        };
        if !support::is_kernel_safe() {
            return Err(NoBpf::OldKernel);
        }
        if is_kernel_traced() {
            return Err(NoBpf::KernelIsTraced);
        }
        let is_checking = options.bpf == BpfUse::Checked;
        let mut sources = Vec::new();
        for (Sampled { id, attr, ring }, index) in suitable.into_iter().zip(0..) {
            let first_output = index * outputs_per_source;
            let entry = Program::load(&entry::assemble(&maps, &attr, first_output), &[])?;
            let output_attr = output_attr(&attr, is_checking);
            let sample_type = output_attr.sample_type;
            let layout = parser.add_source(Layout { sample_type, stands_for: Some(id), ..Layout::of(&attr) });
            let mut outputs = Vec::new();
            for &cpu in cpus {
                let output = EventFd::open(&output_attr, Scope::AllTasks, Some(cpu), None)?;
                if let Some(ring) = rings::find_ring(rings, cpu, ring) {
                    ring.collect_from(&output)?;
                    parser.add_id(output.id()?, layout);
                    maps.outputs.insert(first_output + cpu, &output)?;
                    outputs.push(output);
                }
            }
            sources.push(Source { id, entry: entry.into(), outputs });
        }
        Ok(Self {
            walks: Arc::new(KernelWalks::new(is_checking)),
            maps,
            sources,
            reach_bytes: options.stack_bytes.min(MOST_REACH_BYTES),
            loading: OnceLock::new(),
        })
    }

    fn source(&self, id: SourceId) -> Option<&Source> {
        self.sources.iter().find(|source| source.id == id)
    }

    /// The program to attach to the source's events.
    pub fn entry_for(&self, source: SourceId) -> Option<Arc<Program>> {
        self.source(source).map(|source| source.entry.clone())
    }

    pub fn load_walker_if_wanted(&self) {
        if self.walks.is_walker_wanted() {
            self.loading.get_or_init(|| self.load_walker());
        }
    }

    fn load_walker(&self) -> Result<(), NoBpf> {
        let (rule_table, words) = Map::shared_words(rule_table::WORDS)?;
        let walker = walker::assemble(&self.maps, &rule_table, self.reach_bytes);
        self.maps.walker.insert(0, Program::load(&walker.instructions, &walker.functions)?)?;
        self.walks.set_table(RuleTable::new(Box::new(words)));
        Ok(())
    }

    /// How many of the records that stand for the source's samples did not fit their ring.
    pub fn lost_records(&self, source: SourceId) -> u64 {
        let Some(source) = self.source(source) else { return 0 };
        source.outputs.iter().filter_map(read_event).flatten().map(|reading| reading.lost).sum()
    }

    /// Which way the stacks have come, for `preport info`.
    pub fn remarks(&self) -> Vec<Remark> {
        match self.loading.get() {
            Some(Err(why)) => {
                vec![Remark { is_doubt: false, text: format!("BPF unwound no stacks, because {why}") }]
            }
            _ => self.walks.remarks(),
        }
    }
}

fn output_attr(sampled: &perf_event_attr, is_checking: bool) -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: abi::PERF_TYPE_SOFTWARE,
        config: abi::PERF_COUNT_SW_BPF_OUTPUT.into(),
        read_format: sampled.read_format,
        ..Default::default()
    };
    attr.sample_period = 1;
    rings::ask_for_thread_cpu_and_time(&mut attr);
    attr.sample_type = (support::FIELDS_FROM_THE_KERNEL | abi::PERF_SAMPLE_RAW).into();
    if is_checking {
        attr.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
        attr.sample_regs_user = sampled.sample_regs_user;
        attr.sample_stack_user = sampled.sample_stack_user;
    }
    attr
}
