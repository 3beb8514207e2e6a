//! What changed between two sets of recordings.

use super::Layout;
use super::table::key_column;
use crate::render::flamegraph::Paint;
use crate::render::table::cell;
use crate::render::units::count;
use crate::render::{Column, Line, Sheet};
use crate::view::diff::{Diff, DiffRow};
use crate::view::statistics::Difference;
use crate::view::{Measure, Value};

/// Red for more and blue for less, the deeper the larger the change. Grey where it may be chance.
pub fn paint(difference: &Difference, measure: &Measure) -> Paint {
    let [old, new] = [difference.old, difference.new]
        .map(|cost| cell(&Value::Amount(cost.round() as u64, measure.unit)).into_owned());
    let pale =
        (200.0 - 130.0 * difference.change().abs() / difference.old.max(difference.new).max(1.0)) as u8;
    let (verdict, colour) = match difference.is_sure() {
        false => (", within noise", (215, 215, 215)),
        true if difference.change() > 0.0 => ("", (255, pale, pale)),
        true => ("", (pale, pale + 25, 255)),
    };
    Paint { colour, remark: format!(" [{old} → {new}{verdict}]") }
}

pub fn sheet(diff: &Diff, measure: &Measure, layout: Layout) -> Sheet {
    /// On a screen, these are only there to show that the busy functions were looked at.
    const UNSURE_ROWS: usize = 8;
    let mut columns = ["Change", "Between", "Of total", "Old", "New"].map(Column::for_people).to_vec();
    columns.push(Column::for_programs("event"));
    columns.extend(diff.keys.iter().map(key_column));
    columns.extend(
        ["old_period", "new_period", "change", "change_low", "change_high", "change_percent", "significant"]
            .map(Column::for_programs),
    );
    let share = |row: &DiffRow| 100.0 * row.difference.change() / diff.total.difference.old.max(1.0);
    let line = |row: &DiffRow| {
        let difference = row.difference;
        let [old, new] =
            [difference.old, difference.new].map(|cost| Value::Amount(cost.round() as u64, measure.unit));
        let [change, low, high] = [difference.change(), difference.low, difference.high]
            .map(|change| Value::Change(change, measure.unit));
        let between = format!("{}..{}", cell(&low), cell(&high)).into();
        let for_people = [
            change.clone(),
            between,
            Value::Percent(share(row)),
            old.clone(),
            new.clone(),
            measure.name[..].into(),
        ];
        Line::Row(
            [
                &for_people[..],
                &row.values,
                &[old, new, change, low, high, Value::Percent(share(row)), Value::Flag(difference.is_sure())],
            ]
            .concat(),
        )
    };
    let (sure, unsure) = diff.rows.split_at(diff.rows.partition_point(|row| row.difference.is_sure()));
    let mut lines = Vec::new();
    let parts = [
        (if sure.is_empty() { "No row has surely changed" } else { "Changed" }, sure, layout),
        ("Within noise", unsure, Layout { room: layout.room.map(|_| UNSURE_ROWS), ..layout }),
    ];
    for (title, rows, layout) in
        parts.into_iter().filter(|(title, rows, _)| !rows.is_empty() || *title != "Within noise")
    {
        let (shown, rest) = rows.split_at(layout.rows_shown(rows.iter().map(|row| share(row).abs())));
        lines.push(Line::Heading(title.into()));
        lines.extend(shown.iter().map(line));
        lines
            .extend((!rest.is_empty()).then(|| Line::Remark(format!("… {} more", count(rest.len() as u64)))));
    }
    Sheet { columns, lines }
}
