//! `precord`: samples a target into a file.
//!
//! While it runs it shows a `status_line`, or `top`. It ends with a `summary`.

mod options;
mod status_line;
mod summary;
mod top;

use std::os::fd::AsFd;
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
use precord_record::{Child, HeldChild, Signal, Signals};
use precord_report::render::units::{bytes, count};
use precord_report::symbols::Symbolizer;

pub use self::options::Options;
use self::options::UNTIL_RESUMED;
use self::status_line::StatusLine;
use self::top::{HeldOutput, Top};
use crate::cli::links::refuse_foreign_links;
use crate::cli::progress::NamingBar;
use crate::cli::target::Watch;
use crate::cli::{self, usage};

pub const DEFAULT_FILE: &str = "precord.data";
const TICK: Duration = Duration::from_millis(200);

pub fn main() -> ExitCode {
    cli::run(cli::target::parse_with_loose_ids(|options: &Options| &options.target), record)
}

fn record(options: Options) -> Result<u8> {
    if options.list {
        return cli::event_list::print();
    }
    options.target.check("precord ./app")?;
    let signals = Signals::take_over()?;
    let name =
        options.output.as_deref().unwrap_or(Path::new(if options.top { "/dev/null" } else { DEFAULT_FILE }));
    let prepare = || refuse_foreign_links(name).and_then(|()| Output::prepare(name));
    let mut output = prepare().with_context(|| format!("cannot write {name:?}"))?;
    if output.path().is_none() && options.keep_last.is_some() {
        return Err(usage("--keep-last needs a file to drop old segments from, not a pipe"));
    }
    let (held, mut streams) = options.top.then(HeldOutput::new).transpose()?.unzip();
    if output.is_standard_output() {
        streams = Some([None, Some(std::io::stderr().as_fd().try_clone_to_owned()?), None]);
    }
    let (catalog, is_streamed) = (Catalog::of_this_machine(), output.path().is_none() || options.top);
    let for_recorder = options.for_recorder(&catalog, is_streamed)?;
    let (target, child) = options.target.prepare(&signals, &streams.unwrap_or_default())?;
    let prepared = Prepared::open(&for_recorder, &target, &catalog)?;
    prepared.remarks.iter().for_each(|remark| options.tell(remark));

    let (screen, sink) = match output.sink()? {
        sink if options.top => {
            top::prepare(&name.to_string_lossy(), sink).map(|(screen, sink)| (Some(screen), sink))?
        }
        sink => (None, sink),
    };
    let bar = NamingBar::new();
    let namer = (!options.no_symbols).then(|| namer(&bar, is_streamed || prepared.unwind_threads > 1));
    let session = prepared.start(&target, sink, namer)?;
    let cpu_time_before = target.cpu_time();
    let child = child.map(HeldChild::release).transpose()?;
    let moved = output.commit().err().zip(output.path().map(Path::to_owned));
    if let Some((error, path)) = &moved {
        say!("precord: cannot replace {name:?} ({error}); recording to {path:?}");
    }

    let (mut watch, mut top) = (Watch::new(&signals, &target, child, None), screen.map(top::Pending::show));
    supervise(&options, &session, &mut watch, &|| {
        top.as_ref().is_some_and(Top::has_quit) || output.is_abandoned()
    })?;
    let finished =
        stop(session, &mut watch, cpu_time_before, Some(&bar).filter(|_| !options.quiet && !options.top));
    if let Some(top) = &mut top {
        // What the target left behind stays on the screen until the user has seen enough.
        while finished.is_ok() && !top.has_quit() && watch.interruption.is_none() {
            signals.wait(TICK / 4)?.into_iter().for_each(|signal| watch.note(signal));
        }
        top.close()?;
    }
    match (&finished, output.path()) {
        (Err(error), _) => say!("precord: {error}; what was written before can be read"),
        (Ok(has_names), Some(path)) if !options.quiet => {
            if !has_names {
                options.tell("stopped before the names were embedded; preport will look for the binaries");
            }
            let name = moved.as_ref().map_or(name, |(_, path)| path);
            if let Err(error) = summary::print(path, name, *has_names && !options.no_symbols) {
                say!("precord: cannot read {name:?} for a summary: {error}");
            }
        }
        _ => {}
    }
    let status = watch.finish(|text| options.tell(&text))?;
    held.map(HeldOutput::show).transpose()?;
    Ok(status.max(finished.is_err().into()))
}

impl Options {
    fn tell(&self, text: &str) {
        if !self.quiet {
            say!("precord: {text}");
        }
    }
}

/// Finishes the file, and returns whether the user let the names be embedded.
fn stop(
    session: Session,
    watch: &mut Watch,
    cpu_time_before: Option<CpuTime>,
    bar: Option<&NamingBar>,
) -> Result<bool> {
    let ended = watch.child.as_mut().map(Child::ended).transpose()?.flatten();
    let of_command =
        ended.filter(|_| matches!(watch.target.who, Who::Command(_))).map(|ended| ended.cpu_time);
    let cpu_time = of_command.or_else(|| Some(since(cpu_time_before?, watch.target.cpu_time()?)));
    let (signals, was_interrupted) = (watch.signals, watch.interruption.is_some());
    let give_up = || {
        std::iter::from_fn(|| signals.pending()).for_each(|signal| watch.note(signal));
        watch.is_hurried || !was_interrupted && watch.interruption.is_some()
    };
    let stop = || session.stop(ended.map(|ended| ended.exit), cpu_time, give_up);
    Ok(if let Some(bar) = bar { bar.during(stop) } else { stop() }?)
}

fn since(before: CpuTime, after: CpuTime) -> CpuTime {
    CpuTime {
        user_ns: after.user_ns.saturating_sub(before.user_ns),
        kernel_ns: after.kernel_ns.saturating_sub(before.kernel_ns),
    }
}

fn namer(bar: &NamingBar, is_asked_often: bool) -> Namer {
    let symbolizer = Symbolizer::new(Arc::default());
    let mut symbolizer = if is_asked_often { symbolizer.keeping_binaries_loaded() } else { symbolizer };
    let bar = bar.clone();
    Box::new(move |requests| symbolizer.name(requests, &bar))
}

/// Shows progress and obeys signals until it is time to stop.
fn supervise(
    options: &Options,
    session: &Session,
    watch: &mut Watch,
    is_unwanted: &dyn Fn() -> bool,
) -> Result<()> {
    let started = Instant::now();
    let delay = options.delay.unwrap_or_default();
    let mut is_paused = !delay.is_zero();
    let mut resume_at =
        Some(delay).filter(|delay| is_paused && *delay != UNTIL_RESUMED).map(|delay| started + delay);
    watch.deadline = options.target.duration.map(|duration| resume_at.unwrap_or(started) + duration);
    let mut line = StatusLine::default();
    while !watch.is_over()? && !session.has_failed() && !is_unwanted() {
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
            None if options.quiet || options.top => {}
            None => {
                let progress = session.progress();
                // A few are lost whenever the kernel starts a hardware event at a period of 1, and weigh nothing.
                let lost = if progress.lost > 16 + progress.samples / 200 {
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
