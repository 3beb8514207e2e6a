//! `precord`: samples a target into a file.

mod options;
mod status_line;
mod summary;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use precord_format::CpuTime;
use precord_record::event::Catalog;
use precord_record::live::{Output, Prepared, Session};
use precord_record::sample::Namer;
use precord_record::target::Who;
use precord_record::{HeldChild, Signal, Signals};
use precord_report::render::units::{bytes, count};
use precord_report::symbols::Symbolizer;

pub use self::options::Options;
use self::options::UNTIL_RESUMED;
use self::status_line::StatusLine;
use crate::cli::links::refuse_foreign_links;
use crate::cli::progress::NamingBar;
use crate::cli::target::Watch;
use crate::cli::{self, usage};

pub const DEFAULT_FILE: &str = "precord.data";
const TICK: Duration = Duration::from_millis(200);

pub fn main() -> ExitCode {
    cli::run(record)
}

fn record(options: Options) -> Result<u8> {
    if options.list {
        return cli::event_list::print();
    }
    options.target.check("precord ./app")?;
    let tell = |text: String| {
        if !options.quiet {
            say!("precord: {text}");
        }
    };
    let signals = Signals::take_over()?;
    let name = options.output.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
    let mut output = refuse_foreign_links(name)
        .and_then(|()| Output::prepare(name))
        .with_context(|| format!("cannot write {name:?}"))?;
    let is_streamed = output.path().is_none();
    if is_streamed && options.keep_last.is_some() {
        return Err(usage("--keep-last needs a file to drop old segments from, not a pipe"));
    }
    let catalog = Catalog::of_this_machine();
    let for_recorder = options.for_recorder(&catalog, is_streamed)?;
    let (target, child) = options.target.prepare(&signals, output.is_standard_output())?;
    let prepared = Prepared::open(&for_recorder, &target, &catalog)?;
    prepared.remarks.iter().cloned().for_each(tell);

    let bar = NamingBar::new();
    let session =
        prepared.start(&target, output.sink()?, (!options.no_symbols).then(|| namer(&bar, is_streamed)))?;
    let cpu_time_before = target.cpu_time();
    let child = child.map(HeldChild::release).transpose()?;
    let moved = output.commit().err().zip(output.path().map(Path::to_owned));
    if let Some((error, path)) = &moved {
        say!("precord: cannot replace {name:?} ({error}); recording to {path:?}");
    }

    let mut watch = Watch::new(&signals, &target, child, None);
    supervise(&options, &session, &mut watch)?;
    let exit = watch.exit()?;
    let cpu_time = match (&target.who, watch.child.as_mut()) {
        (Who::Command(_), Some(child)) => child.ended()?.map(|ended| ended.cpu_time),
        _ => None,
    };
    let cpu_time = cpu_time.or_else(|| Some(since(cpu_time_before?, target.cpu_time()?)));

    let finished = session.stop(exit, cpu_time).and_then(|finishing| {
        let was_interrupted = watch.interruption.is_some();
        let give_up = || {
            std::iter::from_fn(|| signals.pending()).for_each(|signal| watch.note(signal));
            watch.is_hurried || !was_interrupted && watch.interruption.is_some()
        };
        if options.quiet { finishing.finish(give_up) } else { bar.during(|| finishing.finish(give_up)) }
    });
    match (&finished, output.path()) {
        (Err(error), _) => say!("precord: {error}; what was written before can be read"),
        (Ok(has_names), Some(path)) if !options.quiet => {
            if !has_names {
                tell("stopped before the names were embedded; preport will look for the binaries".into());
            }
            summary::print(
                path,
                moved.as_ref().map_or(name, |(_, path)| path),
                *has_names && !options.no_symbols,
            )?;
        }
        _ => {}
    }
    Ok(watch.finish(tell)?.max(finished.is_err().into()))
}

fn since(before: CpuTime, after: CpuTime) -> CpuTime {
    CpuTime {
        user_ns: after.user_ns.saturating_sub(before.user_ns),
        kernel_ns: after.kernel_ns.saturating_sub(before.kernel_ns),
    }
}

fn namer(bar: &NamingBar, is_streamed: bool) -> Namer {
    let symbolizer = Symbolizer::new(Arc::default());
    let mut symbolizer = if is_streamed { symbolizer.keeping_binaries_loaded() } else { symbolizer };
    let bar = bar.clone();
    Box::new(move |requests| symbolizer.name(requests, &bar))
}

/// Shows progress and obeys signals until it is time to stop.
fn supervise(options: &Options, session: &Session, watch: &mut Watch) -> Result<()> {
    let started = Instant::now();
    let delay = options.delay.unwrap_or_default();
    let mut is_paused = !delay.is_zero();
    let mut resume_at =
        Some(delay).filter(|delay| is_paused && *delay != UNTIL_RESUMED).map(|delay| started + delay);
    watch.deadline = options.target.duration.map(|duration| resume_at.unwrap_or(started) + duration);
    let mut line = StatusLine::default();
    while !watch.is_over()? && !session.has_failed() {
        let until_resumed = resume_at.map_or(TICK, |at| at.saturating_duration_since(Instant::now()));
        let is_due = resume_at.is_some_and(|at| at <= Instant::now());
        match if is_due {
            Some(Signal::Resume)
        } else {
            watch.signals.wait(watch.patience(TICK.min(until_resumed)))?
        } {
            Some(signal @ (Signal::Pause | Signal::Resume)) => {
                (is_paused, resume_at) = (signal == Signal::Pause, None);
                session.set_paused(is_paused)?;
            }
            Some(Signal::Suspend) => {
                line.hide();
                watch.signals.suspend();
            }
            Some(signal) => watch.note(signal),
            None if options.quiet => {}
            None => {
                let progress = session.progress();
                let lost = if progress.lost > 0 {
                    format!(", {} lost", count(progress.lost))
                } else {
                    String::new()
                };
                let state = if is_paused { "paused (SIGUSR2 resumes)" } else { "Ctrl-C stops" };
                let (seconds, samples, size) =
                    (started.elapsed().as_secs_f64(), count(progress.samples), bytes(progress.bytes));
                line.show(&format!("precord: {seconds:.1} s, {samples} samples{lost}, {size}; {state}"));
            }
        }
    }
    Ok(())
}
