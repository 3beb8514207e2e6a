//! What changed between two sets of recordings.

use serde_json::json;

use super::table::key_column;
use super::{Caption, Layout, gate};
use crate::profile::Recording;
use crate::query::{Measure, Value};
use crate::render::flamegraph::Paint;
use crate::render::table::cell;
use crate::render::{Column, Document, Line, Sheet};
use crate::text::units::{amount, count};
use crate::view::Answer;
use crate::view::diff::{Diff, DiffRow, Verdict};
use crate::view::statistics::Difference;

const NORMALIZED: &str = "rows are scaled to the old total, so they compare shares";

pub fn title(answer: &Answer<Diff>) -> String {
    let name = |side: &[Recording]| match side {
        [only] => only.name.clone(),
        all => format!("{} recordings", all.len()),
    };
    let (old, new) = answer.selection.profile.recordings.split_at(answer.view.old_recording_count());
    format!("{} → {}", name(old), name(new))
}

/// The heading and the notes, with no sheet yet.
pub fn document(answer: &Answer<Diff>, verdict: Option<&Verdict>) -> Document {
    let diff = &answer.view;
    let mut document = super::document(answer);
    document.heading = vec![title(answer)];
    document.heading.extend(diff.elapsed.map(gate::elapsed_line));
    document.heading.extend(diff.totals().map(gate::total_line));
    document.heading.extend(rows_line(answer));
    document.heading.extend(super::my_code_line(&answer.selection, &answer.tally));
    let elapsed = diff.elapsed.map(|mean| json!({ "old_ns": mean.old as u64, "new_ns": mean.new as u64 }));
    document.facts.insert("elapsed".into(), json!(elapsed));
    document.facts.insert("totals".into(), diff.totals().map(gate::total_json).collect());
    if let Some(verdict) = verdict {
        document.facts.insert("gate".into(), gate::verdict_json(verdict, &answer.measure().name));
    }
    document
}

/// The heading line that states the rows' event, scaling and filters. `None` if there is one event and no scaling or
/// filter.
fn rows_line(answer: &Answer<Diff>) -> Option<String> {
    let diff = &answer.view;
    let mut parts = Vec::new();
    if diff.totals().count() > 1 {
        parts.push(format!("the rows are of {}", diff.total.name));
    }
    if diff.is_normalized {
        parts.push(NORMALIZED.into());
    }
    let filters = answer.selection.as_options();
    if !filters.is_empty() {
        parts.push(format!("with {}", filters.join(" ")));
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}

pub fn caption(answer: &Answer<Diff>) -> Caption {
    let diff = &answer.view;
    let total = if diff.is_normalized { NORMALIZED.into() } else { gate::total_line(&diff.total) };
    let subtitle =
        format!("Red grew, blue shrank, grey is within noise; a width is the larger side's; {total}");
    Caption { title: title(answer), subtitle }
}

/// Red for growth and blue for shrinkage, more saturated for a larger relative change. Grey if the change is within
/// noise.
pub fn paint(difference: &Difference, measure: &Measure) -> Paint {
    let old = amount(difference.old.round() as u64, measure.unit);
    let new = amount(difference.new.round() as u64, measure.unit);
    let pale =
        (200.0 - 130.0 * difference.change().abs() / difference.old.max(difference.new).max(1.0)) as u8;
    let (verdict, colour) = if !difference.is_significant() {
        (", within noise", (215, 215, 215))
    } else if difference.change() > 0.0 {
        ("", (255, pale, pale))
    } else {
        ("", (pale, pale + 25, 255))
    };
    Paint { colour, remark: format!(" [{old} → {new}{verdict}]") }
}

pub fn sheet(answer: &Answer<Diff>, layout: Layout) -> Sheet {
    /// On a terminal, at most this many rows whose change is within noise are shown. Their only purpose is to show that
    /// the busiest functions were compared.
    const MAX_INSIGNIFICANT_ROWS: usize = 8;
    let (diff, measure) = (&answer.view, answer.measure());
    let mut columns = ["Change", "Between", "Of total", "Old", "New"].map(Column::for_people).to_vec();
    columns.push(Column::for_programs("event"));
    columns.extend(diff.keys.iter().map(key_column));
    columns.extend(
        ["old_period", "new_period", "change", "change_low", "change_high", "change_percent", "significant"]
            .map(Column::for_programs),
    );
    let share = |row: &DiffRow| 100.0 * row.difference.change() / diff.total.difference.old.max(1.0);
    let as_amount = |cost: f64| Value::Amount(cost.round() as u64, measure.unit);
    let as_change = |change: f64| Value::Change(change, measure.unit);
    let line = |row: &DiffRow| {
        let Difference { old, new, low, high } = row.difference;
        let change = row.difference.change();
        let between = format!("{}..{}", cell(&as_change(low)), cell(&as_change(high)));
        let mut values = vec![
            as_change(change),
            between.into(),
            Value::Percent(share(row)),
            as_amount(old),
            as_amount(new),
            measure.name[..].into(),
        ];
        values.extend(row.values.iter().cloned());
        values.extend([
            as_amount(old),
            as_amount(new),
            as_change(change),
            as_change(low),
            as_change(high),
            Value::Percent(share(row)),
            Value::Flag(row.difference.is_significant()),
        ]);
        Line::Row(values)
    };
    let mut lines = Vec::new();
    let mut add_part = |title: &str, rows: &[DiffRow], layout: Layout| {
        let (shown, rest) = rows.split_at(layout.rows_shown(rows.iter().map(|row| share(row).abs())));
        lines.push(Line::Heading(title.into()));
        lines.extend(shown.iter().map(line));
        if !rest.is_empty() {
            lines.push(Line::Remark(format!("… {} more", count(rest.len() as u64))));
        }
    };
    let (significant, insignificant) =
        diff.rows.split_at(diff.rows.partition_point(|row| row.difference.is_significant()));
    add_part(
        if significant.is_empty() { "No row has surely changed" } else { "Changed" },
        significant,
        layout,
    );
    if !insignificant.is_empty() {
        add_part(
            "Within noise",
            insignificant,
            Layout { room: layout.room.map(|_| MAX_INSIGNIFICANT_ROWS), ..layout },
        );
    }
    Sheet { columns, lines }
}
