//! A function's callers and callees, and call trees.

use std::sync::Arc;

use super::table::left_out;
use super::{Layout, amount_title};
use crate::Error;
use crate::query::{Value, Weight};
use crate::render::{Column, Line, Sheet};
use crate::text::Fit;
use crate::view::Answer;
use crate::view::call_tree::{CallTree, Limits, PrunedTree, TreeRow};
use crate::view::neighbours::Neighbours;

pub fn neighbours(answer: &Answer<Neighbours>, layout: Layout) -> Sheet {
    let (neighbours, measure) = (&answer.view, answer.measure());
    let whole = layout.whole(&answer.tally, measure);
    let mut columns = ["Of all", "Of it", amount_title(measure)].map(Column::for_people).to_vec();
    columns.extend([
        Column::for_programs("event"),
        Column::for_programs("relation"),
        Column::new("sym", "Function").fitting(Fit::Function),
    ]);
    columns.extend(["samples", "period", "percent", "percent_of_function"].map(Column::for_programs));
    let row = |relation: &str, name: &Arc<str>, weight: Weight| {
        let of_all = Value::Percent(weight.percent_of(whole));
        let of_function = Value::Percent(weight.percent_of(neighbours.total));
        Line::Row(vec![
            of_all.clone(),
            of_function.clone(),
            Value::Amount(weight.period, measure.unit),
            measure.name[..].into(),
            relation.into(),
            Value::Text(name.clone()),
            Value::Count(weight.samples),
            Value::Count(weight.period),
            of_all,
            of_function,
        ])
    };
    let side = |title: &str, relation: &str, all: &[(Arc<str>, Weight)]| {
        if all.is_empty() {
            return Vec::new();
        }
        // Callers and callees each get half of the lines that remain after the headings and the function's own rows.
        let max_rows =
            layout.top.or(layout.room.map(|room| (room.saturating_sub(9) / 2).max(4))).unwrap_or(usize::MAX);
        let is_above_limit =
            |(_, weight): &&(Arc<str>, Weight)| weight.percent_of(whole) >= layout.percent_limit;
        let (shown, rest) = all.split_at(all.iter().take(max_rows).take_while(is_above_limit).count());
        let mut lines = vec![Line::Heading(title.into())];
        lines.extend(shown.iter().map(|(name, weight)| row(relation, name, *weight)));
        let share = rest.iter().map(|(_, weight)| weight.percent_of(whole)).sum();
        if !rest.is_empty() {
            lines.push(left_out(rest.len(), relation, share, layout.room.is_some()));
        }
        lines
    };
    let name = match &neighbours.names[..] {
        [only] => only.clone(),
        all => format!("{} and {} more of that name", all[0], all.len() - 1).into(),
    };
    let mut lines = side("Called by", "caller", &neighbours.callers);
    lines.push(Line::Heading("The function: in total, and by itself".into()));
    lines.push(row("total", &name, neighbours.total));
    lines.push(row("self", &name, neighbours.own));
    lines.extend(side("Calls", "callee", &neighbours.callees));
    Sheet { columns, lines }
}

/// The row's name, after the tree's connecting lines. Children are indented only if there are several of them, so that
/// deep trees fit.
fn indented_name(row: &TreeRow) -> String {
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

pub fn prune(answer: &Answer<CallTree>, layout: Layout) -> Result<PrunedTree, Error> {
    answer.view.pruned(&Limits {
        percent: layout.is_limit_chosen.then_some(layout.percent_limit),
        whole: layout.whole(&answer.tally, answer.measure()),
        top: layout.top,
        room: layout.room,
    })
}

pub fn tree(answer: &Answer<CallTree>, pruned: &PrunedTree, layout: Layout) -> Sheet {
    let (measure, is_reversed) = (answer.measure(), answer.view.is_reversed);
    let whole = layout.whole(&answer.tally, measure);
    let mut columns = vec![Column::for_people("Total")];
    if !is_reversed {
        columns.push(Column::for_people("Self"));
    }
    let title = if is_reversed { "Function, then its callers" } else { "Function, then what it calls" };
    columns.extend([
        Column::for_people(amount_title(measure)),
        Column::for_people(title).fitting(Fit::Function),
    ]);
    columns.extend(
        ["event", "depth", "sym", "repeats", "samples", "period", "self_percent", "total_percent"]
            .map(Column::for_programs),
    );

    let mut lines = Vec::new();
    for row in &pruned.rows {
        // In a reversed tree, a root's total is the function's self cost. The rows below it are callers, with no self
        // cost.
        let own = if !is_reversed {
            row.own
        } else if row.depth == 0 {
            row.total
        } else {
            Weight::default()
        };
        let own_share = Value::Percent(own.percent_of(whole));
        let total_share = Value::Percent(row.total.percent_of(whole));
        let mut values = vec![total_share.clone()];
        if !is_reversed {
            values.push(if own.samples > 0 { own_share.clone() } else { Value::Empty });
        }
        values.extend([
            Value::Amount(row.total.period, measure.unit),
            indented_name(row).into(),
            measure.name[..].into(),
            Value::Id(row.depth as i64),
            Value::Text(row.name.clone()),
            Value::Count(row.repeats as u64),
            Value::Count(row.total.samples),
            Value::Count(row.total.period),
            own_share,
            total_share,
        ]);
        lines.push(Line::Row(values));
    }
    lines.extend(pruned.omissions.iter().map(|omission| Line::Remark(format!("… {omission}"))));
    Sheet { columns, lines }
}
