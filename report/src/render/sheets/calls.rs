//! A function's callers and callees, and call trees.

use std::sync::Arc;

use super::table::left_out;
use super::{Layout, amount_title};
use crate::render::{Column, Fit, Line, Sheet};
use crate::view::calls::{Neighbours, TreeRow, pruned};
use crate::view::stacks::Stacks;
use crate::view::{Error, Measure, Value, Weight};

pub fn neighbours(neighbours: &Neighbours, measure: &Measure, whole: Weight, layout: Layout) -> Sheet {
    let mut columns = ["Of all", "Of it", amount_title(measure)].map(Column::for_people).to_vec();
    columns.extend([
        Column::for_programs("event"),
        Column::for_programs("relation"),
        Column::new("sym", "Function").fitting(Fit::Function),
    ]);
    columns.extend(["samples", "period", "percent", "percent_of_function"].map(Column::for_programs));
    let row = |relation: &str, name: &Arc<str>, weight: Weight| {
        let shares = [whole, neighbours.total].map(|whole| Value::Percent(weight.percent_of(whole)));
        let middle = [
            Value::Amount(weight.period, measure.unit),
            measure.name[..].into(),
            relation.into(),
            Value::Text(name.clone()),
        ];
        Line::Row(
            [&shares[..], &middle, &[Value::Count(weight.samples), Value::Count(weight.period)], &shares]
                .concat(),
        )
    };
    let side = |title: &str, relation: &str, all: &[(Arc<str>, Weight)]| {
        let most =
            layout.top.or(layout.room.map(|room| (room.saturating_sub(9) / 2).max(4))).unwrap_or(usize::MAX);
        let (shown, rest) = all.split_at(
            all.iter()
                .take(most)
                .take_while(|(_, weight)| weight.percent_of(whole) >= layout.percent_limit)
                .count(),
        );
        let mut lines = vec![Line::Heading(title.into())];
        lines.extend(shown.iter().map(|(name, weight)| row(relation, name, *weight)));
        let share = rest.iter().map(|(_, weight)| weight.percent_of(whole)).sum();
        lines
            .extend((!rest.is_empty()).then(|| left_out(rest.len(), relation, share, layout.room.is_some())));
        if all.is_empty() { Vec::new() } else { lines }
    };
    let name = match &neighbours.names[..] {
        [only] => only.clone(),
        all => format!("{} and {} more of that name", all[0], all.len() - 1).into(),
    };
    let itself = vec![
        Line::Heading("The function: in total, and by itself".into()),
        row("total", &name, neighbours.total),
        row("self", &name, neighbours.own),
    ];
    Sheet {
        columns,
        lines: [
            side("Called by", "caller", &neighbours.callers),
            itself,
            side("Calls", "callee", &neighbours.callees),
        ]
        .concat(),
    }
}

/// A straight chain of calls stays in one column, so that deep trees fit. Only a fork indents.
fn drawn(row: &TreeRow) -> String {
    let last = row.forks.len().saturating_sub(1);
    let lines = row.forks.iter().enumerate().map(|(index, has_more)| {
        match (row.starts_branch && index == last, has_more) {
            (true, true) => "├─",
            (true, false) => "└─",
            (false, true) => "│ ",
            (false, false) => "  ",
        }
    });
    let repeats = if row.repeats > 1 { format!(" ×{}", row.repeats) } else { String::new() };
    format!("{}{}{repeats}", lines.collect::<String>(), row.name)
}

/// Without a choice by the user, a call tree leaves out what is under the first of these at which it fits.
const PERCENT_LIMITS: [f64; 4] = [1.0, 2.0, 5.0, 10.0];

fn share_of(weight: Weight, percent: f64) -> u64 {
    (weight.period as f64 * percent / 100.0).ceil() as u64
}

/// With `is_reversed`, the tree starts at the innermost frames.
pub fn tree(
    stacks: &Stacks,
    measure: &Measure,
    whole: Weight,
    is_reversed: bool,
    layout: Layout,
) -> Result<Sheet, Error> {
    /// Bottom-up, every chain ends in the same start-up code.
    const LONGEST_TAIL: usize = 5;
    let kept = stacks.tree.branches[0].total;
    let rows_above = |percent: f64, of: Weight| {
        let (least, most_rows) = (share_of(of, percent), layout.top.unwrap_or(usize::MAX));
        if !is_reversed {
            return pruned(stacks, least, usize::MAX, most_rows);
        }
        pruned(
            &stacks.reversed(least)?,
            least,
            if percent > 0.0 { LONGEST_TAIL } else { usize::MAX },
            most_rows,
        )
    };
    let (limit, mut rows) = if layout.is_limit_chosen {
        (layout.percent_limit, rows_above(layout.percent_limit, whole)?)
    } else {
        let most = layout.top.or(layout.room.map(|room| 2 * room)).unwrap_or(usize::MAX);
        // With --top, as much as fits.
        let percents = layout.top.map(|_| 0.0).into_iter().chain(PERCENT_LIMITS);
        let mut chosen = None;
        for percent in percents {
            let rows = match rows_above(percent, kept) {
                // What is too large to build would not have fitted.
                Err(_) if percent == 0.0 => continue,
                rows => rows?,
            };
            let fits = rows.len() <= most;
            if !rows.is_empty() || chosen.is_none() {
                chosen = Some((percent, rows));
            }
            if fits {
                break;
            }
        }
        chosen.unwrap_or_default()
    };
    let is_cut = !rows.split_off(rows.len().min(layout.top.unwrap_or(usize::MAX))).is_empty();

    let mut columns = vec![Column::for_people("Total")];
    columns.extend((!is_reversed).then(|| Column::for_people("Self")));
    let title = if is_reversed { "Function, then its callers" } else { "Function, then what it calls" };
    columns.extend([
        Column::for_people(amount_title(measure)),
        Column::for_people(title).fitting(Fit::Function),
    ]);
    columns.extend(
        ["event", "depth", "sym", "repeats", "samples", "period", "self_percent", "total_percent"]
            .map(Column::for_programs),
    );
    let line = |row: &TreeRow| {
        // Turned round, a function's own samples are those of the branch that starts with it.
        let own = if !is_reversed {
            row.own
        } else if row.depth == 0 {
            row.total
        } else {
            Weight::default()
        };
        let [own_share, total] = [own, row.total].map(|weight| Value::Percent(weight.percent_of(whole)));
        let mut values = vec![total.clone()];
        values.extend((!is_reversed).then(|| (own.samples > 0).then(|| own_share.clone()).into()));
        values.extend([
            Value::Amount(row.total.period, measure.unit),
            drawn(row).into(),
            measure.name[..].into(),
            Value::Id(row.depth as i64),
        ]);
        values.extend([
            Value::Text(row.name.clone()),
            Value::Count(row.repeats as u64),
            Value::Count(row.total.samples),
            Value::Count(row.total.period),
            own_share,
            total,
        ]);
        Line::Row(values)
    };
    let of_what = if layout.is_limit_chosen || kept == whole { "" } else { " of this tree" };
    let remarks = [
        is_cut.then(|| "… further rows are left out (--top sets that)".into()),
        (limit > 0.0)
            .then(|| format!("… branches under {limit}%{of_what} are left out (--percent-limit sets that)")),
    ];
    let lines = rows.iter().map(line).chain(remarks.into_iter().flatten().map(Line::Remark)).collect();
    Ok(Sheet { columns, lines })
}
