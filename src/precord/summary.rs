//! The few lines that a recording ends with.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use precord_format::{StackEnd, Unit};
use precord_report::profile::{Input, Profile};
use precord_report::render::sheets::Layout;
use precord_report::render::shorten;
use precord_report::render::table::{Ink, cell, write_notes};
use precord_report::render::text::{safe, shell_word, wrap};
use precord_report::render::units::{amount, bytes, count, percent};
use precord_report::view::table::{Order, Table};
use precord_report::view::{Filter, Key, Selection, Tally, Weight, trust};

use crate::cli::terminal;

const TOP_FUNCTIONS: usize = 5;

/// `name` is the file as the user would type it.
pub fn print(path: &Path, name: &Path, has_names: bool) -> Result<()> {
    let mut profile = Profile::default();
    profile.load("", Input::File(File::open(path)?))?;
    profile.settle()?;
    let selection = Selection::new(&profile, Filter::default())?;
    let tally = Tally::of(&selection, &[])?.with_unsampled(&selection);
    let style = terminal::style(io::stderr());
    let mut out = Vec::new();

    let Some(first) = selection.measures.get(tally.first_sampled(&selection.measures)) else { return Ok(()) };
    let sampled = selection.measures.iter().filter(|measure| !measure.has_off_cpu);
    let all: Weight = sampled.map(|measure| tally.whole(measure)).sum();
    let complete = tally
        .entries_of(first)
        .filter(|entry| profile.end_of(entry.stack) == StackEnd::Root)
        .map(|entry| entry.weight.samples);
    let complete = 100.0 * complete.sum::<u64>() as f64 / tally.whole(first).samples as f64;
    let complete = if complete.is_nan() || first.has_off_cpu {
        String::new()
    } else {
        format!(", {} complete stacks", percent(complete))
    };
    let (recording, name) = (&profile.recordings[0], name.to_string_lossy());
    let line = format!(
        "precord: {} sample{} in {}, {} lost{complete}; wrote {} ({})",
        count(all.samples),
        if all.samples == 1 { "" } else { "s" },
        amount(recording.duration().unwrap_or(0), Unit::Nanoseconds),
        count(trust::lost_samples(&profile)),
        safe(&name),
        bytes(recording.bytes),
    );
    wrap(&line, style.room())
        .iter()
        .try_for_each(|line| writeln!(out, "{}", style.paint(Ink::Bold, line)))?;

    let mut notes = trust::notes(&selection, &tally);
    notes.retain(|note| has_names || note.kind != "unnamed");
    write_notes(&mut out, &notes, style)?;

    if has_names {
        let table = Table::new(&selection, &tally, first, &[Key::SYM], Order::OwnAlone);
        for row in table.rows().filter(|row| row.own.period > 0).take(TOP_FUNCTIONS) {
            let function = cell(&row.values[0]);
            writeln!(
                out,
                "{:>7}  {}",
                percent(row.own.percent_of(Layout::default().whole(&tally, first))),
                shorten(&function, style.room().min(120).saturating_sub(9))
            )?;
        }
    }
    let file =
        if name == super::DEFAULT_FILE { String::new() } else { format!(" -i {}", shell_word(&safe(&name))) };
    let view = match () {
        () if selection.measures.iter().any(|measure| measure.has_off_cpu) => " --event off-cpu",
        () if profile.threads.len() > 2 => " --sort tid,sym",
        () => "",
    };
    writeln!(out, "Next: preport{file}{view}\n  or: preport{file} --flamegraph flame.svg")?;
    let _ = io::stderr().write_all(&out);
    Ok(())
}
