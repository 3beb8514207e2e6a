//! The summary that precord prints when it has finished recording.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use precord_format::{Event, EventId, EventKind, Field, Unit};
use precord_report::note::{Note, NoteKind};
use precord_report::profile::{Input, Loader, Recording};
use precord_report::query::{Query, Selection};
use precord_report::render::table::{Ink, cell, write_notes};
use precord_report::text::units::{amount, bytes, count, percent};
use precord_report::text::{escape_for_terminal, quote_for_shell, shorten, wrap};
use precord_report::view::summary::{BlockedTime, Summary};

use super::heap;
use crate::cli::terminal;

const TOP_FUNCTIONS: usize = 5;

/// `name` is the file as the user would type it.
pub fn print(path: &Path, name: &Path, has_names: bool, wants_my_code: bool) -> Result<()> {
    let profile = Loader::default().read("", Input::File(File::open(path)?))?.finish()?;
    let most_functions = if has_names { TOP_FUNCTIONS } else { 0 };
    let mut query = Query::default();
    query.transforms.my_code = wants_my_code && !query.select(&profile)?.ownership().has_no_own_code();
    let Some(mut answer) = query.summary(&profile, most_functions)? else { return Ok(()) };
    if !has_names {
        answer.notes.retain(|note| note.kind != NoteKind::Unnamed);
    }
    if profile.has_heap() {
        drop_notes_that_the_heap_repeats(&mut answer.notes);
    }
    let name = name.to_string_lossy();
    let style = terminal::style(io::stderr());

    let mut out = Vec::new();
    for line in wrap(&first_line(&answer.view, &profile.recordings[0], &name), style.room()) {
        writeln!(out, "{}", style.paint(Ink::Bold, &line))?;
    }
    write_notes(&mut out, &answer.notes, style)?;
    let max_name_width = style.room().min(120).saturating_sub(9);
    for (function, share) in &answer.view.functions {
        writeln!(out, "{:>7}  {}", percent(*share), shorten(&cell(function), max_name_width))?;
    }
    match &answer.view.blocked {
        Some(blocked) => write_waits(&mut out, &profile.recordings[0], blocked, max_name_width)?,
        None => write_share_of_running(&mut out, &profile.recordings[0])?,
    }
    match query.heap_summary(&profile, most_functions)? {
        Some(of_heap) => {
            heap::write_summary(&mut out, &of_heap, max_name_width)?;
            writeln!(out, "{}", heap::next_steps(&of_heap, &input_option(&name)))?;
        }
        None => writeln!(out, "{}", next_steps(&answer.selection, &answer.view, &name))?,
    }
    let _ = io::stderr().write_all(&out);
    Ok(())
}

fn drop_notes_that_the_heap_repeats(notes: &mut Vec<Note>) {
    // The summary shows the peak itself.
    notes.retain(|note| note.kind != NoteKind::MomentInUse);
    // Each of the three events has these. Their text begins with the event's name.
    for kind in [NoteKind::Unnamed, NoteKind::NoLines, NoteKind::UnconfirmedCallers] {
        let event_of = |note: &Note| note.text.split(": ").next().map(String::from);
        let first_event = notes.iter().find(|note| note.kind == kind).and_then(event_of);
        notes.retain(|note| note.kind != kind || event_of(note) == first_event);
    }
}

fn first_line(summary: &Summary, recording: &Recording, name: &str) -> String {
    let complete = match summary.complete_stacks_percent {
        Some(share) => format!(", {} complete stacks", percent(share)),
        None => String::new(),
    };
    let what = if recording.is_simulated() {
        let total = |(event, id): &(Event, EventId)| {
            format!("{} {}", count(recording.counted(*id).unwrap_or(0)), event.name)
        };
        format!("simulated {}", recording.events.iter().map(total).collect::<Vec<_>>().join(", "))
    } else {
        format!(
            "{} sample{} in {}, {} lost",
            count(summary.samples),
            if summary.samples == 1 { "" } else { "s" },
            amount(recording.duration().unwrap_or(0), Unit::Nanoseconds),
            count(summary.lost_samples),
        )
    };
    format!("precord: {what}{complete}; wrote {} ({})", escape_for_terminal(name), bytes(recording.bytes))
}

fn time(nanoseconds: u64) -> String {
    amount(nanoseconds, Unit::Nanoseconds)
}

/// Says how long the target was on a CPU, for a recording made without `--off-cpu`.
/// If that is under half of the elapsed time, it suggests `--off-cpu`.
fn write_share_of_running(out: &mut impl Write, recording: &Recording) -> io::Result<()> {
    /// Nothing is printed for a shorter run, because starting and exiting take much of its time.
    const SHORTEST_NS: u64 = 100_000_000;
    let (Some(elapsed @ SHORTEST_NS..), Some(running)) = (recording.duration(), recording.time_on_cpus())
    else {
        return Ok(());
    };
    if running >= elapsed / 2 {
        return writeln!(
            out,
            "It ran for {}, or {:.1} CPUs on average.",
            time(running),
            running as f64 / elapsed as f64
        );
    }
    let waiting = time(elapsed - running);
    writeln!(
        out,
        "It ran for {} and waited for {waiting}. To see why it waited, record with --off-cpu.",
        time(running)
    )
}

fn write_waits(
    out: &mut impl Write,
    recording: &Recording,
    blocked: &BlockedTime,
    max_name_width: usize,
) -> io::Result<()> {
    let ran =
        recording.time_on_cpus().map(|running| format!("ran for {}, ", time(running))).unwrap_or_default();
    let idle = if blocked.idle > 0 { format!(" ({} idle)", time(blocked.idle)) } else { String::new() };
    writeln!(
        out,
        "Its threads {ran}waited for {}{idle}, and were preempted for {}{}",
        time(blocked.waiting),
        time(blocked.preempted),
        if blocked.waits.is_empty() { '.' } else { ':' }
    )?;
    for wait in &blocked.waits {
        let [function, reason] = &wait.values[..] else { continue };
        let idle = if wait.idle > wait.own.period / 2 { ", idle" } else { "" };
        let reason = format!(" ({}{idle})", cell(reason));
        let function = shorten(&cell(function), max_name_width.saturating_sub(reason.len())).into_owned();
        writeln!(out, "{:>7}  {function}{reason}", time(wait.own.period))?;
    }
    /// Background tasks can cause this much preemption even on an idle machine.
    const NOTABLE_PREEMPTION_NS: u64 = 10_000_000;
    let has_wakers = recording.events.iter().any(|(event, _)| event.has(Field::WakerStack));
    if !has_wakers
        && blocked.preempted > NOTABLE_PREEMPTION_NS.max(recording.time_on_cpus().unwrap_or(u64::MAX) / 4)
    {
        writeln!(out, "The CPUs were busy. Each wait includes the time until the woken thread got one.")?;
    }
    Ok(())
}

/// The option with which preport reads the recording. The default file needs none.
fn input_option(name: &str) -> String {
    if name == super::DEFAULT_FILE {
        return String::new();
    }
    format!(" -i {}", quote_for_shell(&escape_for_terminal(name)))
}

fn next_steps(selection: &Selection, summary: &Summary, name: &str) -> String {
    let file = input_option(name);
    let my_code = if selection.transforms.my_code { " --my-code" } else { "" };
    let view = if summary.blocked.is_some() {
        " --event off-cpu"
    } else if my_code.is_empty() && selection.profile.thread_ids().count() > 1 {
        " --sort tid,sym"
    } else {
        ""
    };
    let has_clock = selection.profile.events.iter().any(|event| event.kind == EventKind::CpuTime);
    let event = match &summary.blocked {
        None => "",
        Some(_) if has_clock => " --event wall",
        Some(_) => " --event off-cpu",
    };
    let is_mostly_idle = |blocked: &BlockedTime| {
        blocked.idle > blocked.waiting / 2 && blocked.waits.first().is_some_and(|first| first.idle == 0)
    };
    let no_idle = if summary.blocked.as_ref().is_some_and(is_mostly_idle) { " --no-idle" } else { "" };
    let with_pictures = format!("preport{file}{my_code}{event}{no_idle}");
    format!(
        "Next: preport{file}{my_code}{view}\n  or: {with_pictures} --open\n  or: {with_pictures} --flamegraph flame.svg"
    )
}
