//! One column for each event.

use super::Layout;
use super::table::{key_column, left_out};
use crate::render::{Column, Line, Sheet};
use crate::view::side_by_side::{JoinedRow, Ratio};
use crate::view::{Key, Measure, Tally, Value};

pub fn sheet(
    rows: &[JoinedRow],
    keys: &[Key],
    measures: &[Measure],
    ratios: &[Ratio],
    tally: &Tally,
    layout: Layout,
) -> Sheet {
    let mut columns: Vec<_> = measures.iter().map(|measure| Column::for_people(&measure.name)).collect();
    columns.extend(ratios.iter().map(|ratio| Column::for_people(&ratio.name)));
    columns.extend(keys.iter().map(key_column));
    columns.extend(measures.iter().flat_map(|measure| {
        ["samples", "period", "percent"].map(|what| Column::for_programs(format!("{}_{what}", measure.name)))
    }));
    columns.extend(ratios.iter().map(|ratio| Column::for_programs(&ratio.name)));

    let wholes: Vec<_> = measures.iter().map(|measure| layout.whole(tally, measure)).collect();
    let shares = |row: &JoinedRow| {
        row.weights.iter().zip(&wholes).map(|(weight, whole)| weight.percent_of(*whole)).collect::<Vec<_>>()
    };
    let largest = |row: &JoinedRow| shares(row).into_iter().fold(0.0, f64::max);
    // A row that matters to any of the events must not be lost among the first one's small ones.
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
        Line::Row(
            [
                shares(row).into_iter().map(Value::Percent).collect(),
                ratios.clone(),
                row.values.clone(),
                costs.collect(),
                ratios,
            ]
            .concat(),
        )
    };
    let remark = (!rest.is_empty()).then(|| {
        left_out(
            rest.len(),
            "row",
            rest.iter().map(|index| shares(&rows[*index])[0]).sum(),
            layout.room.is_some(),
        )
    });
    Sheet { columns, lines: shown.iter().map(|index| line(&rows[*index])).chain(remark).collect() }
}
