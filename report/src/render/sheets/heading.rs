//! What every answer opens with: the target, the events, the filters and the notes on trust.

use precord_format::{Rate, Run, Unit};
use serde_json::{Value as Json, json};

use crate::profile::Recording;
use crate::render::flamegraph::Caption;
use crate::render::text::shell_word;
use crate::render::units::{amount, count, percent, seconds};
use crate::render::{Document, Sheet};
use crate::view::{Filter, Measure, Selection, Tally, trust};

pub fn command_of(recording: &Recording) -> String {
    describe_run(recording, recording.run.as_ref())
}

/// Without arguments, if the selection hides them.
pub fn shown_command(selection: &Selection, recording: &Recording) -> String {
    describe_run(recording, recording.run.as_ref().map(|run| selection.shown_run(run)).as_ref())
}

fn describe_run(recording: &Recording, run: Option<&Run>) -> String {
    let Some(run) = run else { return recording.name.clone() };
    let words: Vec<_> =
        run.command.iter().map(|word| shell_word(&String::from_utf8_lossy(word)).into_owned()).collect();
    match (&run.target[..], words.join(" ")) {
        ("", command) if command.is_empty() => recording.name.clone(),
        ("", command) => command,
        (target, command) if command.is_empty() => target.into(),
        (target, command) => format!("{target}, during {command}"),
    }
}

/// With a space in front, or nothing.
pub fn rate_of(rate: Rate, unit: Unit) -> String {
    match rate {
        Rate::Frequency(frequency) => format!(" at {} Hz", count(frequency)),
        Rate::Period(1) | Rate::Measured => String::new(),
        Rate::Period(period) => format!(" every {}", amount(period, unit)),
    }
}

/// The options that would give this filter, apart from its events.
pub fn describe_filter(filter: &Filter) -> Vec<String> {
    fn list<T: ToString>(items: &[T]) -> Option<String> {
        (!items.is_empty()).then(|| items.iter().map(T::to_string).collect::<Vec<_>>().join(","))
    }
    let time = filter.time.as_ref().map(|time| {
        format!(
            "{}..{}",
            seconds(time.start),
            if time.end == u64::MAX { String::new() } else { seconds(time.end) }
        )
    });
    let regex = |regex: &Option<regex::Regex>| regex.as_ref().map(ToString::to_string);
    let options = [
        ("--tid", list(&filter.tids)),
        ("--pid", list(&filter.pids)),
        ("--comm", list(&filter.comms)),
        ("--cpu", list(&filter.cpus)),
        ("--time", time),
        ("--dso", list(&filter.dsos)),
        ("--symbols", list(&filter.symbols)),
        ("--focus", regex(&filter.focus)),
        ("--ignore", regex(&filter.ignore)),
        ("--hide", regex(&filter.hide)),
    ];
    let with_values =
        options.into_iter().filter_map(|(option, value)| Some(format!("{option} {}", shell_word(&value?))));
    with_values.chain(filter.no_inline.then(|| "--no-inline".into())).collect()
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

fn unsampled_period(tally: &Tally, measure: &Measure) -> u64 {
    tally.unsampled_of(measure).map(|(_, weight)| weight.period).sum()
}

fn summary(selection: &Selection, tally: &Tally, measure: &Measure) -> String {
    let (whole, kept) = (tally.whole(measure), tally.kept(measure));
    let rate = if selection.profile.recordings.len() == 1 {
        rate_of(measure.rate, measure.unit)
    } else {
        String::new()
    };
    let events = if measure.unit == Unit::Nanoseconds { "" } else { " events" };
    let samples = format!("{} sample{}, ", count(whole.samples), if whole.samples == 1 { "" } else { "s" });
    // Blocked time is measured, so its number of samples means nothing.
    let samples = if measure.has_off_cpu { "" } else { &samples };
    let mut summary =
        format!("{}{rate}: {samples}{}{events}", measure.name, amount(whole.period, measure.unit));
    if let unsampled @ 1.. = unsampled_period(tally, measure) {
        summary += &format!(", and {} without samples", amount(unsampled, measure.unit));
    }
    if selection.is_narrowed() {
        summary += &format!(
            "; the filters keep {} ({})",
            percent(kept.percent_of(whole)),
            amount(kept.period, measure.unit)
        );
    }
    summary
}

pub fn document(selection: &Selection, tally: &Tally, sheet: Sheet) -> Document {
    let filters = describe_filter(&selection.filter).join(" ");
    let mut heading = vec![title(selection)];
    heading.extend(selection.measures.iter().map(|measure| summary(selection, tally, measure)));
    heading.extend((!filters.is_empty()).then(|| format!("with {filters}")));
    let event = |measure: &Measure| {
        let (whole, kept) = (tally.whole(measure), tally.kept(measure));
        let unit = if measure.unit == Unit::Nanoseconds { "nanoseconds" } else { "events" };
        json!({
            "name": measure.name, "unit": unit, "samples": whole.samples, "period": whole.period,
            "kept_samples": kept.samples, "kept_period": kept.period,
            "unsampled_period": unsampled_period(tally, measure),
        })
    };
    let facts = [
        ("target", json!(heading[0])),
        ("filters", json!(filters)),
        ("events", selection.measures.iter().map(event).collect::<Json>()),
    ];
    let facts = facts.into_iter().map(|(name, fact)| (name.into(), fact)).collect();
    Document { heading, facts, notes: trust::notes(selection, tally), sheet }
}

/// For a picture of the first event.
pub fn caption(selection: &Selection, tally: &Tally) -> Caption {
    let Some(measure) = selection.measures.first() else {
        return Caption { title: title(selection), subtitle: String::new(), is_inverted: false };
    };
    let filters = describe_filter(&selection.filter);
    let command =
        crate::render::text::keep_start(&title(selection), if filters.is_empty() { 75 } else { 45 })
            .into_owned();
    let title = [vec![format!("{command}: {}", measure.name)], filters].concat().join(" ");
    let doubts = trust::notes(selection, tally).into_iter().map(|note| note.brief());
    let subtitle =
        [summary(selection, tally, measure)].into_iter().chain(doubts).collect::<Vec<_>>().join("; ");
    Caption { title, subtitle, is_inverted: false }
}
