//! `precord`: samples a target into a file.
//!
//! While it runs it shows a status line, or `top`. It ends with a `summary`. `perf_habits` adds perf's flags to the
//! `options`, `simulate` is `--simulate`, and `heap` is `--heap`.

mod heap;
mod options;
mod perf_habits;
mod simulate;
mod summary;
mod top;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use precord_format::{CpuTime, Pid};
use precord_record::event::Catalog;
use precord_record::heap::HeapProfiler;
use precord_record::live::{Output, Prepared, Progress, Session};
use precord_record::recorder::Namer;
use precord_record::{HeldChild, Signal, Signals};
use precord_report::symbols::Symbolizer;
use precord_report::text::units::{bytes, count};

pub use self::options::Options;
use self::options::UNTIL_RESUMED;
use self::top::{HeldOutput, Top};
use crate::cli::links::refuse_untrusted_symlinks;
use crate::cli::progress::NamingBar;
use crate::cli::status_line::StatusLine;
use crate::cli::watch::Watch;
use crate::cli::{self, usage_error};

pub const DEFAULT_FILE: &str = "precord.data";
/// How often the status line is redrawn, and the target checked for having exited.
const TICK: Duration = Duration::from_millis(200);

pub fn main() -> ExitCode {
    if let Some(status) = precord_record::simulate::run_if_started_as_helper() {
        return status;
    }
    let words = perf_habits::command_line();
    cli::run(cli::target::parse_with_space_separated_ids(words, |options: &Options| &options.target), record)
}

fn record(options: Options) -> Result<u8> {
    if options.list {
        return cli::event_list::print(&options.target.command);
    }
    options.target.check("precord ./app")?;
    if options.perf.wants_thread_counts {
        options.tell(perf_habits::ON_THREAD_COUNTS);
    }
    let signals = Signals::take_over()?;
    if options.simulation.simulate {
        return simulate::record(&options, &signals);
    }
    let mut output = prepare_output(&options)?;
    if output.path().is_none() && options.keep_last.is_some() {
        return Err(usage_error("--keep-last needs a file to drop old segments from, not a pipe"));
    }
    let (held, held_streams) = options.top.then(HeldOutput::new).transpose()?.unzip();
    let streams = match held_streams {
        Some(streams) if !output.is_standard_output() => streams,
        _ => command_streams(&output)?,
    };
    let catalog = Catalog::of_this_machine();
    let is_streamed = output.path().is_none() || options.top;
    let for_recorder = options.for_recorder(&catalog, is_streamed)?;
    let variables = for_recorder.heap.as_ref().map(HeapProfiler::environment).unwrap_or_default();
    let (target, child) = options.target.prepare_with_variables(&variables, &signals, &streams)?;
    let prepared = Prepared::open(&for_recorder, &target, &catalog)
        .map_err(|error| simulate::offer_simulation(error, &options, &for_recorder))?;
    for remark in &prepared.remarks {
        options.tell(remark);
    }

    let (screen, sink) = match output.sink()? {
        sink if options.top => top::prepare(&options.output_name().to_string_lossy(), sink)
            .map(|(screen, sink)| (Some(screen), sink))?,
        sink => (None, sink),
    };
    let bar = NamingBar::new();
    let namer = (!options.no_symbols).then(|| namer(&bar, is_streamed || prepared.unwind_threads > 1));
    let session = prepared.start(&target, sink, namer)?;
    let cpu_time_before = target.cpu_time();
    let child = child.map(HeldChild::release).transpose()?;
    let final_name = commit(&options, &mut output);

    let mut watch = Watch::new(&signals, &target, child, None);
    let mut top = screen.map(top::Pending::show);
    let is_unwanted = || top.as_ref().is_some_and(Top::has_quit) || output.has_reader_closed();
    supervise(&options, &session, &mut watch, &is_unwanted)?;
    let shown_bar = if options.quiet || options.top { None } else { Some(&bar) };
    let finished = stop(session, &mut watch, cpu_time_before, shown_bar);
    if let Some(top) = &mut top {
        // The last view stays on the screen after the target has ended, until the user quits.
        while finished.is_ok() && !top.has_quit() && watch.interruption.is_none() {
            if let Some(signal) = signals.wait(TICK / 4)? {
                watch.note(signal);
            }
        }
        top.close()?;
    }
    match &finished {
        Ok(has_names) => print_summary(&options, &output, &final_name, *has_names),
        Err(error) => say!("precord: {error}; what was written before can be read"),
    }
    let status = watch.finish(|text| options.tell(&text))?;
    if let Some(held) = held {
        held.show()?;
    }
    Ok(status.max(finished.is_err().into()))
}

fn prepare_output(options: &Options) -> Result<Output> {
    let name = options.output_name();
    let prepare = || refuse_untrusted_symlinks(name).and_then(|()| Output::prepare(name));
    prepare().with_context(|| format!("cannot write {name:?}"))
}

/// Replacements for the command's stdin, stdout and stderr.
/// If the recording is written to standard output, the command's output goes to standard error.
fn command_streams(output: &Output) -> Result<[Option<OwnedFd>; 3]> {
    let replacement = if output.is_standard_output() {
        Some(std::io::stderr().as_fd().try_clone_to_owned()?)
    } else {
        None
    };
    Ok([None, replacement, None])
}

/// Renames the new recording to the output's name. Returns its final path, which is the temporary one if that fails.
fn commit(options: &Options, output: &mut Output) -> PathBuf {
    let name = options.output_name();
    if let Err(error) = output.commit()
        && let Some(path) = output.path()
    {
        say!("precord: cannot replace {name:?} ({error}); recording to {path:?}");
        return path.to_owned();
    }
    name.to_owned()
}

fn print_summary(options: &Options, output: &Output, name: &Path, has_names: bool) {
    let Some(path) = output.path() else { return };
    if options.quiet {
        return;
    }
    if !has_names {
        options.tell("stopped before the names were embedded; preport will look for the binaries");
    }
    if let Err(error) = summary::print(path, name, has_names && !options.no_symbols, options.my_code) {
        say!("precord: cannot read {name:?} for a summary: {error}");
    }
}

impl Options {
    fn output_name(&self) -> &Path {
        self.output.as_deref().unwrap_or(Path::new(if self.top { "/dev/null" } else { DEFAULT_FILE }))
    }

    fn tell(&self, text: &str) {
        if !self.quiet {
            say!("precord: {text}");
        }
    }
}

/// Finishes the file. Returns false if the user interrupted the embedding of function names.
fn stop(
    session: Session,
    watch: &mut Watch,
    cpu_time_before: Option<CpuTime>,
    bar: Option<&NamingBar>,
) -> Result<bool> {
    let ended = watch.ended()?;
    let of_command = ended.filter(|_| watch.target.is_launched()).map(|ended| ended.cpu_time);
    let cpu_time = of_command.or_else(|| Some(since(cpu_time_before?, watch.target.cpu_time()?)));
    let stop = || session.stop(ended.map(|ended| ended.exit), cpu_time, watch.new_stop_request_check());
    Ok(if let Some(bar) = bar { bar.show_during(stop) } else { stop() }?)
}

fn since(before: CpuTime, after: CpuTime) -> CpuTime {
    CpuTime {
        user_ns: after.user_ns.saturating_sub(before.user_ns),
        kernel_ns: after.kernel_ns.saturating_sub(before.kernel_ns),
    }
}

/// Makes the callback that symbolizes addresses for the recorder.
fn namer(bar: &NamingBar, is_called_repeatedly: bool) -> Namer {
    let symbolizer = Symbolizer::new(Arc::default());
    let mut symbolizer = if is_called_repeatedly { symbolizer.keeping_binaries_loaded() } else { symbolizer };
    let bar = bar.clone();
    Box::new(move |requests| symbolizer.name(requests, &bar))
}

/// Shows progress and handles signals until it is time to stop.
/// `is_unwanted` returns true once the user has quit `--top`, or the output's reader has gone.
fn supervise(
    options: &Options,
    session: &Session,
    watch: &mut Watch,
    is_unwanted: &dyn Fn() -> bool,
) -> Result<()> {
    let started = Instant::now();
    let delay = options.delay.unwrap_or_default();
    let mut is_paused = !delay.is_zero();
    let mut resume_at = if is_paused && delay != UNTIL_RESUMED { Some(started + delay) } else { None };
    watch.deadline = options.target.duration.map(|duration| resume_at.unwrap_or(started) + duration);
    let mut line = StatusLine::default();
    let mut told_jvms = 0;
    while !watch.is_over()? && !session.has_failed() && !is_unwanted() {
        if !options.top && !options.no_symbols {
            for Pid(pid) in session.jvms_without_names().into_iter().skip(told_jvms) {
                options.tell(&format!(
                    "to name the Java methods of process {pid}, run this before the recording ends: \
                     jcmd {pid} Compiler.perfmap"
                ));
                told_jvms += 1;
            }
        }
        let until_resumed = resume_at.map_or(TICK, |at| at.saturating_duration_since(Instant::now()));
        let signal = if until_resumed.is_zero() {
            Some(Signal::Resume)
        } else {
            watch.wait_for_signal(TICK.min(until_resumed))?
        };
        match signal {
            Some(signal @ (Signal::Pause | Signal::Resume)) => {
                is_paused = signal == Signal::Pause;
                resume_at = None;
                session.set_paused(is_paused)?;
            }
            Some(Signal::Suspend) => {
                line.hide();
                watch.signals.suspend();
            }
            Some(signal) => watch.note(signal),
            None if options.quiet || options.top => {}
            None => line.show(&describe(session.progress(), started.elapsed(), is_paused)),
        }
    }
    Ok(())
}

fn describe(progress: Progress, elapsed: Duration, is_paused: bool) -> String {
    let mut text = format!("precord: {:.1} s, {} samples", elapsed.as_secs_f64(), count(progress.samples));
    // Small losses are not shown. A few samples are lost whenever the kernel starts a hardware event at a period of 1.
    // Each of those stands for very few events, so the profile is not affected.
    if progress.lost > 16 + progress.samples / 200 {
        text += &format!(", {} lost", count(progress.lost));
    }
    let state = if is_paused { "paused (SIGUSR2 resumes)" } else { "Ctrl-C stops" };
    format!("{text}, {}; {state}", bytes(progress.bytes))
}
