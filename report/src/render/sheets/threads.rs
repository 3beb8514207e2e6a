//! The table of threads, with one row for each thread or pool of threads.

use precord_format::Unit;

use super::Layout;
use super::table::left_out;
use crate::query::{Value, Weight};
use crate::render::{Column, Line, Sheet};
use crate::text::{Fit, shorten};
use crate::view::Answer;
use crate::view::threads::{ThreadRow, Threads};

pub fn sheet(answer: &Answer<Threads>, layout: Layout) -> Sheet {
    let rows = &answer.view.rows;
    let measures = &answer.selection.measures;
    let wholes: Vec<_> = measures.iter().map(|measure| layout.whole(&answer.tally, measure)).collect();
    let share = |row: &ThreadRow| {
        row.weights.first().zip(wholes.first()).map_or(0.0, |(weight, whole)| weight.percent_of(*whole))
    };
    let (shown, rest) = rows.split_at(layout.rows_shown(rows.iter().map(share)));

    let blank = ThreadRow { weights: vec![Weight::default(); measures.len()], ..ThreadRow::default() };
    let columns = cells(answer, rows.first().unwrap_or(&blank), &wholes)
        .into_iter()
        .map(|(column, _)| column)
        .collect();
    let mut lines = Vec::new();
    for row in shown {
        lines.push(Line::Row(cells(answer, row, &wholes).into_iter().map(|(_, value)| value).collect()));
    }
    if !rest.is_empty() {
        lines.push(left_out(rest.len(), "row", rest.iter().map(share).sum(), layout.room.is_some()));
    }
    Sheet { columns, lines }
}

/// Returns each column paired with its value, so that the two lists always match. `wholes` has the weight that counts
/// as 100% for each measure.
fn cells(answer: &Answer<Threads>, row: &ThreadRow, wholes: &[Weight]) -> Vec<(Column, Value)> {
    let time = |time: u64| Value::Amount(time, Unit::Nanoseconds);
    let mut cells = Vec::new();
    if answer.view.is_merged {
        cells.push((Column::new("threads", "Threads"), Value::Count(row.members.len() as u64)));
    } else {
        let thread = row.members.first().map(|task| &answer.selection.profile[*task]);
        let id = |id: u32| Value::Id((id as i32).into());
        cells.push((Column::new("tid", "Tid"), thread.map(|thread| id(thread.tid.0)).into()));
        cells.push((Column::for_programs("pid"), thread.map(|thread| id(thread.pid.0)).into()));
    }
    cells.push((Column::new("comm", "Thread").fitting(Fit::KeepStart), row.name[..].into()));
    if answer.selection.profile.has_time() {
        cells.push((Column::for_programs("start"), Value::Time(row.start)));
        cells.push((Column::for_programs("end"), Value::Time(row.end)));
        cells.push((Column::new("lifetime_ns", "Lived"), time(row.lived)));
    } else {
        cells.extend(["start", "end", "lifetime_ns"].map(|name| (Column::for_programs(name), Value::Empty)));
    }
    for ((measure, weight), whole) in answer.selection.measures.iter().zip(&row.weights).zip(wholes) {
        let name = format!("{}_percent", measure.name);
        // The text table omits the share of blocked time, because its Waiting and Preempted columns give that time by
        // cause.
        let share = if measure.is_only_blocked_time() {
            Column::for_programs(name)
        } else {
            Column::new(name, &measure.name)
        };
        cells.push((share, Value::Percent(weight.percent_of(*whole))));
        cells.push((Column::for_programs(format!("{}_period", measure.name)), Value::Count(weight.period)));
    }
    for (name, title, value) in [
        ("running_ns", "Running", row.running),
        ("waiting_ns", "Waiting", row.waiting),
        ("preempted_ns", "Preempted", row.preempted),
    ] {
        cells.push(match value {
            Some(value) => (Column::new(name, title), time(value)),
            None => (Column::for_programs(name), Value::Empty),
        });
    }
    if answer.view.is_merged {
        cells.push((Column::new("imbalance", "Max/mean"), row.imbalance.map(Value::Ratio).into()));
    }
    cells.push((Column::for_people("Top functions").fitting(Fit::KeepStart), top_functions(row, 32)));
    cells.push((Column::for_programs("top_functions"), top_functions(row, usize::MAX)));
    cells
}

fn top_functions(row: &ThreadRow, max_name_columns: usize) -> Value {
    let functions = row.functions.iter().filter(|(_, share)| *share >= 1.0);
    let shown: Vec<_> =
        functions.map(|(name, share)| format!("{share:.0}% {}", shorten(name, max_name_columns))).collect();
    shown.join(", ").into()
}
