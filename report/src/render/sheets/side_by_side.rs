//! A table of several events, with one column for each.

use super::Layout;
use super::table::{key_column, left_out};
use crate::query::Value;
use crate::render::{Column, Line, Sheet};
use crate::view::Answer;
use crate::view::side_by_side::{JoinedRow, SideBySide};
use crate::view::table::Tables;

pub fn sheet(answer: &Answer<Tables>, layout: Layout) -> Sheet {
    let SideBySide { ratio_names, rows } = answer.side_by_side();
    let measures = &answer.selection.measures;
    let mut columns: Vec<_> = measures.iter().map(|measure| Column::for_people(&measure.name)).collect();
    columns.extend(ratio_names.iter().copied().map(Column::for_people));
    columns.extend(answer.view.keys.iter().map(key_column));
    columns.extend(measures.iter().flat_map(|measure| {
        ["samples", "period", "percent"].map(|what| Column::for_programs(format!("{}_{what}", measure.name)))
    }));
    columns.extend(ratio_names.iter().copied().map(Column::for_programs));

    let wholes: Vec<_> = measures.iter().map(|measure| layout.whole(&answer.tally, measure)).collect();
    let shares = |row: &JoinedRow| {
        row.weights.iter().zip(&wholes).map(|(weight, whole)| weight.percent_of(*whole)).collect::<Vec<_>>()
    };
    let largest = |row: &JoinedRow| shares(row).into_iter().fold(0.0, f64::max);
    // Rows are chosen by their largest share of any event, so that a row that is small in the first event is not lost.
    let mut by_largest: Vec<_> = (0..rows.len()).collect();
    by_largest.sort_by(|a, b| largest(&rows[*b]).total_cmp(&largest(&rows[*a])));
    let count = layout.rows_shown(by_largest.iter().map(|index| largest(&rows[*index])));
    let (shown, rest) = by_largest.split_at_mut(count);
    shown.sort_unstable();

    let line = |row: &JoinedRow| {
        let ratios: Vec<_> = row.ratios.iter().map(|ratio| ratio.map(Value::Ratio).into()).collect();
        let costs = row.weights.iter().zip(shares(row)).flat_map(|(weight, share)| {
            [Value::Count(weight.samples), Value::Count(weight.period), Value::Percent(share)]
        });
        let mut values: Vec<_> = shares(row).into_iter().map(Value::Percent).collect();
        values.extend(ratios.clone());
        values.extend(row.values.clone());
        values.extend(costs);
        values.extend(ratios);
        Line::Row(values)
    };
    let mut lines: Vec<_> = shown.iter().map(|index| line(&rows[*index])).collect();
    if !rest.is_empty() {
        let share = rest.iter().map(|index| shares(&rows[*index])[0]).sum();
        lines.push(left_out(rest.len(), "row", share, layout.room.is_some()));
    }
    Sheet { columns, lines }
}
