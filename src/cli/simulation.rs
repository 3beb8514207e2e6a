//! `--simulate`: its options, and running the command under valgrind.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use precord_format::{Cache, Caches};
use precord_record::event::{Cause, EventSpec, Refusal};
use precord_record::simulate::{
    self, CacheChoice, Consumer, DEFAULT_CACHES, SimulatedEvent, Simulation, fit_cache,
};
use precord_record::target::{Target, Who};
use precord_record::{HeldChild, Signal, Signals};
use precord_report::text::quote_for_shell;

use super::status_line::StatusLine;
use super::watch::Watch;
use super::{quantity, usage_error};

/// How often valgrind's files are looked at, and the status line is redrawn.
const TICK: Duration = Duration::from_millis(200);

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Simulation")]
pub struct SimulationOptions {
    /// Count instructions, cache misses and branches by running the command under valgrind. It needs no hardware
    /// counters, and is often 100 to 250 times slower
    #[arg(long, conflicts_with_all = ["pid", "tid", "all_cpus", "cpu", "cgroup", "duration"])]
    pub simulate: bool,

    /// The caches to simulate: `host` for this machine's, or a list of CACHE=SIZE/WAYS that overrides parts of the
    /// default, L1i=32K/8,L1d=32K/8,LLC=8M/16,line=64
    #[arg(long, value_name = "CACHES", value_parser = caches, requires = "simulate")]
    caches: Option<CacheChoice>,
}

fn caches(text: &str) -> Result<CacheChoice, String> {
    let text = text.to_lowercase();
    if text.trim() == "host" {
        return Ok(CacheChoice::ThisMachine);
    }
    let mut caches = DEFAULT_CACHES;
    for part in text.split([',', ' ']).filter(|part| !part.is_empty()) {
        match part.split_once('=') {
            Some(("l1i", value)) => change_cache(&mut caches.instructions, value)?,
            Some(("l1d", value)) => change_cache(&mut caches.data, value)?,
            Some(("llc", value)) => change_cache(&mut caches.last_level, value)?,
            Some(("line", value)) => caches.line_bytes = line_bytes(value)?,
            _ => return Err(format!("{part:?} is not understood; type host, or as in LLC=32M,L1d=48K/12")),
        }
    }
    let Caches { instructions, data, last_level, line_bytes } = &mut caches;
    for cache in [instructions, data, last_level] {
        let too_small = format!(
            "{} bytes are too few for {} ways; a size needs a unit, as in 32K",
            cache.bytes, cache.ways
        );
        *cache = fit_cache(*cache, *line_bytes).ok_or(too_small)?;
    }
    Ok(CacheChoice::Given(caches))
}

/// `text` is SIZE or SIZE/WAYS.
fn change_cache(cache: &mut Cache, text: &str) -> Result<(), String> {
    let (size, ways) = text.split_once('/').map_or((text, None), |(size, ways)| (size, Some(ways)));
    cache.bytes = match quantity::bytes(size, 1)? {
        bytes @ ..=0x4000_0000 => bytes as u32,
        _ => return Err("a cache can have at most 1G".into()),
    };
    if let Some(ways) = ways {
        cache.ways =
            ways.parse().ok().filter(|ways| (1..=64).contains(ways)).ok_or("a cache has 1 to 64 ways")?;
    }
    Ok(())
}

fn line_bytes(text: &str) -> Result<u32, String> {
    match quantity::bytes(text, 1)? {
        bytes @ (32 | 64 | 128 | 256) => Ok(bytes as u32),
        _ => Err("a line has 32, 64, 128 or 256 bytes".into()),
    }
}

impl SimulationOptions {
    /// The options for simulating these events as totals only, with no addresses or callers.
    pub fn for_events<'a>(&self, specs: impl Iterator<Item = &'a EventSpec>) -> Result<simulate::Options> {
        Ok(simulate::Options {
            events: specs.map(SimulatedEvent::of).collect::<Result<_, _>>().map_err(usage_error)?,
            caches: self.caches.unwrap_or(CacheChoice::Given(DEFAULT_CACHES)).caches()?,
            callers: 0,
            has_addresses: false,
        })
    }
}

/// Whether `--simulate` gets around this reason for not opening a hardware event.
pub fn would_help(refusal: &Refusal) -> bool {
    refusal.cause.is_lack_of_hardware()
        || matches!(refusal.cause, Cause::Seccomp | Cause::NoPerfEvents | Cause::Paranoid { needs: 2, .. })
}

/// The command line that simulates these events, for the user to type. `None` if one of them cannot be simulated.
pub fn command_to_type(
    program: &str,
    options: &[&str],
    events: &[EventSpec],
    command: &[OsString],
) -> Option<String> {
    let names = events.iter().map(|spec| SimulatedEvent::of(spec).ok().map(|event| event.name));
    let names = names.collect::<Option<Vec<_>>>()?.join(",");
    let mut words = vec![program, "--simulate"];
    if !names.is_empty() {
        words.extend(["-e", &names]);
    }
    words.extend(options);
    let command: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    words.extend(command.iter().map(|word| &word[..]));
    Some(words.into_iter().map(quote_for_shell).collect::<Vec<_>>().join(" "))
}

/// Forks the process that will run `command` under valgrind.
pub fn fork(
    simulation: &Simulation,
    command: &[OsString],
    signals: &Signals,
    streams: &[Option<OwnedFd>; 3],
) -> Result<(Target, HeldChild)> {
    precord_record::check_runnable(&command[0])?;
    let child = HeldChild::fork(&simulation.command_line(command)?, signals, streams)?;
    Ok((Target::new(Who::Command(child.pid()), None)?, child))
}

/// Passes the simulation's counts to `consumer` until the simulation is over.
/// If `program` is given, a status line is shown that starts with that name.
pub fn supervise(
    simulation: &mut Simulation,
    consumer: &mut impl Consumer,
    watch: &mut Watch,
    program: Option<&str>,
) -> Result<()> {
    /// Processes that outlive the command are waited for until none has used the CPU for this long.
    const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
    /// After SIGTERM, a process that has not ended within this time is taken to ignore it.
    const TIME_TO_WRITE_COUNTS: Duration = Duration::from_secs(60);
    let started = Instant::now();
    let mut last_busy = started;
    let mut cpu_time = None;
    let mut terminated_at: Option<Instant> = None;
    let mut line = StatusLine::default();
    loop {
        let has_ended = watch.ended()?.is_some();
        simulation.poll(consumer)?;
        let earlier_cpu_time = std::mem::replace(&mut cpu_time, simulation.cpu_time_of_running());
        if cpu_time != earlier_cpu_time {
            last_busy = Instant::now();
        }
        // Ctrl-C reaches the command too, but a signal sent to this process alone does not. So send SIGTERM then.
        if terminated_at.is_none() && watch.interruption.is_some_and(|stop| stop.is_grace_period_over()) {
            simulation.terminate();
            terminated_at = Some(Instant::now());
        }
        let has_reader_closed =
            watch.is_hurried || terminated_at.is_some_and(|time| time.elapsed() > TIME_TO_WRITE_COUNTS);
        if has_reader_closed || has_ended && (cpu_time.is_none() || last_busy.elapsed() > IDLE_TIMEOUT) {
            return Ok(());
        }
        match watch.signals.wait(TICK)? {
            Some(Signal::Suspend) => {
                line.hide();
                watch.signals.suspend();
            }
            Some(signal) => watch.note(signal),
            None => {
                if let Some(program) = program {
                    let seconds = started.elapsed().as_secs_f64();
                    line.show(&format!(
                        "{program}: simulating, {seconds:.0} s; Ctrl-C stops and keeps the counts"
                    ));
                }
            }
        }
    }
}
