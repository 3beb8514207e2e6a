//! The summary that precord prints when it has finished recording.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use precord_format::{Event, EventId, Unit};
use precord_report::note::NoteKind;
use precord_report::profile::{Input, Loader, Recording};
use precord_report::query::{Measure, Query, Selection};
use precord_report::render::table::{Ink, cell, write_notes};
use precord_report::text::units::{amount, bytes, count, percent};
use precord_report::text::{escape_for_terminal, quote_for_shell, shorten, wrap};
use precord_report::view::summary::Summary;

use crate::cli::terminal;

const TOP_FUNCTIONS: usize = 5;

/// `name` is the file as the user would type it.
pub fn print(path: &Path, name: &Path, has_names: bool, wants_my_code: bool) -> Result<()> {
    let profile = Loader::default().read("", Input::File(File::open(path)?))?.finish()?;
    let most_functions = if has_names { TOP_FUNCTIONS } else { 0 };
    let mut query = Query::default();
    query.transforms.my_code = wants_my_code && !query.select(&profile)?.ownership().is_empty();
    let Some(mut answer) = query.summary(&profile, most_functions)? else { return Ok(()) };
    if !has_names {
        answer.notes.retain(|note| note.kind != NoteKind::Unnamed);
    }
    let name = name.to_string_lossy();
    let style = terminal::style(io::stderr());

    let mut out = Vec::new();
    for line in wrap(&first_line(&answer.view, &profile.recordings[0], &name), style.room()) {
        writeln!(out, "{}", style.paint(Ink::Bold, &line))?;
    }
    write_notes(&mut out, &answer.notes, style)?;
    let longest_name = style.room().min(120).saturating_sub(9);
    for (function, share) in &answer.view.functions {
        writeln!(out, "{:>7}  {}", percent(*share), shorten(&cell(function), longest_name))?;
    }
    writeln!(out, "{}", next_steps(&answer.selection, &name))?;
    let _ = io::stderr().write_all(&out);
    Ok(())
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

fn next_steps(selection: &Selection, name: &str) -> String {
    let file = if name == super::DEFAULT_FILE {
        String::new()
    } else {
        format!(" -i {}", quote_for_shell(&escape_for_terminal(name)))
    };
    let my_code = if selection.transforms.my_code { " --my-code" } else { "" };
    let view = if selection.measures.iter().any(Measure::has_blocked_time) {
        " --event off-cpu"
    } else if my_code.is_empty() && selection.profile.thread_ids().count() > 1 {
        " --sort tid,sym"
    } else {
        ""
    };
    format!("Next: preport{file}{my_code}{view}\n  or: preport{file}{my_code} --flamegraph flame.svg")
}
