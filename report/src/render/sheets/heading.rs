//! The heading of every report: the target, the events, the filters and the notes on the data's reliability.

use precord_format::{EventKind, Rate, Run, Unit};
use serde_json::{Value as Json, json};

use crate::note::Note;
use crate::profile::Recording;
use crate::query::{Measure, Selection, Tally, Weight};
use crate::render::{Document, Sheet};
use crate::text::units::{allocations, amount, bytes_with_error, count, percent};
use crate::text::{quote_for_shell, truncate_keeping_start};
use crate::view::Answer;

/// The two lines above a flame graph or a timeline in SVG.
pub struct Caption {
    pub title: String,
    pub subtitle: String,
}

/// What was recorded, in words: the command line, or the target such as "process 1234".
pub fn command_of(recording: &Recording) -> String {
    describe_run(recording, recording.run.as_ref())
}

/// Like `command_of`, but without the command's arguments if the selection hides them.
pub fn shown_command(selection: &Selection, recording: &Recording) -> String {
    describe_run(recording, recording.run.as_ref().map(|run| selection.shown_run(run)).as_ref())
}

fn describe_run(recording: &Recording, run: Option<&Run>) -> String {
    let Some(run) = run else { return recording.name.clone() };
    let words: Vec<_> =
        run.command.iter().map(|word| quote_for_shell(&String::from_utf8_lossy(word)).into_owned()).collect();
    match (&run.target[..], words.join(" ")) {
        ("", command) if command.is_empty() => recording.name.clone(),
        ("", command) => command,
        (target, command) if command.is_empty() => target.into(),
        (target, command) => format!("{target}, during {command}"),
    }
}

/// The rate in words with a space in front, such as " at 999 Hz". Empty if every event is recorded.
pub fn rate_of(rate: Rate, unit: Unit) -> String {
    match rate {
        Rate::Frequency(frequency) => format!(" at {} Hz", count(frequency)),
        Rate::Period(1) | Rate::Measured => String::new(),
        Rate::Period(period) => format!(" every {}", amount(period, unit)),
    }
}

pub fn title(selection: &Selection) -> String {
    let command_of = |recording| shown_command(selection, recording);
    match &selection.profile.recordings[..] {
        [only] => command_of(only),
        [first, rest @ ..] if rest.iter().all(|other| command_of(other) == command_of(first)) => {
            format!("{} ({} recordings)", command_of(first), rest.len() + 1)
        }
        all => format!("{} recordings", all.len()),
    }
}

fn summary(selection: &Selection, tally: &Tally, measure: &Measure) -> String {
    let (whole, kept) = (tally.unfiltered_weight(measure), tally.kept(measure));
    let rate = if selection.profile.recordings.len() == 1 {
        rate_of(measure.rate, measure.unit)
    } else {
        String::new()
    };
    let events = if measure.unit == Unit::Nanoseconds { "" } else { " events" };
    let samples = format!("{} sample{}, ", count(whole.samples), if whole.samples == 1 { "" } else { "s" });
    let samples = if measure.is_sampled() { &samples } else { "" };
    let mut summary = if measure.kind.is_heap() {
        let when =
            if measure.kind == EventKind::InUse { format!(" {}", selection.describe_moment()) } else { rate };
        format!("{}{when}: {samples}{}", measure.title(), bytes_and_allocations(tally, measure))
    } else {
        format!("{}{rate}: {samples}{}{events}", measure.title(), amount(whole.period, measure.unit))
    };
    if let unsampled @ 1.. = tally.unsampled_weight(measure).period {
        summary += &format!(", and {} without samples", amount(unsampled, measure.unit));
    }
    if selection.has_sample_filter() {
        summary += &format!(
            "; the filters keep {} ({})",
            percent(kept.percent_of(whole)),
            amount(kept.period, measure.unit)
        );
    }
    summary
}

fn bytes_and_allocations(tally: &Tally, measure: &Measure) -> String {
    let sums = tally.unfiltered_heap_sums(measure);
    let bytes = bytes_with_error(tally.unfiltered_weight(measure).period, sums.error());
    format!("{bytes} in {}", allocations(sums.allocations.round() as u64, sums.error() == 0))
}

/// With `--my-code`: the heading line that lists which code counts as the user's. It also gives the share of the first
/// measure whose stacks have none of that code.
pub fn my_code_line(selection: &Selection, tally: &Tally) -> Option<String> {
    let measure = selection.measures.first().filter(|_| selection.transforms.my_code)?;
    let outside = tally.entries_of(measure).filter(|entry| selection.is_outside_my_code(entry.stack));
    let outside: Weight = outside.map(|entry| entry.weight).sum();
    let mut line = format!("my code: {}", selection.ownership().describe());
    if outside.period > 0 {
        line += &format!("; {} of stacks have none of it", percent(outside.percent_of(tally.kept(measure))));
    }
    Some(line)
}

/// The heading and the notes, with no sheet yet.
pub fn document<View>(answer: &Answer<View>) -> Document {
    let Answer { selection, tally, .. } = answer;
    let filters = selection.as_options().join(" ");
    let mut heading = vec![title(selection)];
    heading.extend(selection.measures.iter().map(|measure| summary(selection, tally, measure)));
    if !filters.is_empty() {
        heading.push(format!("with {filters}"));
    }
    heading.extend(my_code_line(selection, tally));
    let event = |measure: &Measure| {
        let (whole, kept) = (tally.unfiltered_weight(measure), tally.kept(measure));
        let unit = match measure.unit {
            Unit::Nanoseconds => "nanoseconds",
            Unit::Bytes => "bytes",
            Unit::Events | Unit::Other => "events",
        };
        let mut event = json!({
            "name": measure.name, "unit": unit, "simulated": measure.is_simulated, "samples": whole.samples, "period": whole.period,
            "kept_samples": kept.samples, "kept_period": kept.period,
            "unsampled_period": tally.unsampled_weight(measure).period,
        });
        if measure.kind.is_heap() {
            let sums = tally.unfiltered_heap_sums(measure);
            event["allocations"] = json!(sums.allocations.round() as u64);
            event["period_error"] = json!(sums.error());
        }
        event
    };
    let facts = [
        ("target", json!(heading[0])),
        ("filters", json!(filters)),
        ("events", selection.measures.iter().map(event).collect::<Json>()),
    ];
    let my_code = selection.transforms.my_code.then(|| ("my_code", json!(selection.ownership().describe())));
    let facts = facts.into_iter().chain(my_code).map(|(name, fact)| (name.into(), fact)).collect();
    Document { heading, facts, notes: answer.notes.clone(), sheet: Sheet::default() }
}

/// The title and subtitle for an SVG of one measure.
pub fn caption<View>(answer: &Answer<View>) -> Caption {
    let Answer { selection, tally, notes, .. } = answer;
    let filters = selection.as_options();
    let room = if filters.is_empty() { 75 } else { 45 };
    let mut words =
        vec![format!("{}: {}", truncate_keeping_start(&title(selection), room), answer.measure().title())];
    words.extend(filters);
    let mut clauses = vec![summary(selection, tally, answer.measure())];
    clauses.extend(my_code_line(selection, tally));
    clauses.extend(notes.iter().map(Note::brief));
    Caption { title: words.join(" "), subtitle: clauses.join("; ") }
}
