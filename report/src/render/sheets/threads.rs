//! Threads, one a row.

use precord_format::Unit;

use super::Layout;
use super::table::left_out;
use crate::render::{Audience, Column, Fit, Line, Sheet, shorten};
use crate::view::threads::ThreadRow;
use crate::view::{OFF_CPU, Selection, Tally, Value};

pub fn sheet(
    selection: &Selection,
    tally: &Tally,
    rows: &[ThreadRow],
    is_merged: bool,
    layout: Layout,
) -> Sheet {
    let time = |time: Option<u64>| time.map(|time| Value::Amount(time, Unit::Nanoseconds)).into();
    let only_for = |audience, column| Column { audience, ..column };
    // Each column with its value, so that the two cannot get out of step.
    let cells = |row: &ThreadRow| {
        let thread = row.members.first().map(|task| &selection.profile[*task]);
        let id = |id: Option<u32>| id.map(|id| Value::Id((id as i32).into())).into();
        let mut cells: Vec<(Column, Value)> = match is_merged {
            true => vec![(Column::new("threads", "Threads"), Value::Count(row.members.len() as u64))],
            false => vec![
                (Column::new("tid", "Tid"), id(thread.map(|thread| thread.tid.0))),
                (Column::for_programs("pid"), id(thread.map(|thread| thread.pid.0))),
            ],
        };
        cells.push((Column::new("comm", "Thread").fitting(Fit::KeepStart), row.name[..].into()));
        cells.extend([
            (Column::for_programs("start"), Value::Time(row.start)),
            (Column::for_programs("end"), Value::Time(row.end)),
        ]);
        cells.push((Column::new("lifetime_ns", "Lived"), time(Some(row.lived))));
        for (measure, weight) in selection.measures.iter().zip(&row.weights) {
            let share = Column::new(format!("{}_percent", measure.name), &measure.name);
            // For people, the times that follow say it better.
            let audience = if measure.name == OFF_CPU { Audience::Programs } else { Audience::All };
            cells.push((
                only_for(audience, share),
                Value::Percent(weight.percent_of(layout.whole(tally, measure))),
            ));
            cells.push((
                Column::for_programs(format!("{}_period", measure.name)),
                Value::Count(weight.period),
            ));
        }
        for (name, title, value) in [
            ("running_ns", "Running", row.running),
            ("waiting_ns", "Waiting", row.waiting),
            ("preempted_ns", "Preempted", row.preempted),
        ] {
            cells.push((
                only_for(
                    if value.is_some() { Audience::All } else { Audience::Programs },
                    Column::new(name, title),
                ),
                time(value),
            ));
        }
        cells.extend(
            is_merged.then(|| (Column::new("imbalance", "Max/mean"), row.imbalance.map(Value::Ratio).into())),
        );
        let list = |columns| {
            row.functions
                .iter()
                .filter(|(_, share)| *share >= 1.0)
                .map(|(name, share)| format!("{share:.0}% {}", shorten(name, columns)))
                .collect::<Vec<_>>()
                .join(", ")
        };
        cells.extend([
            (Column::for_people("Top functions").fitting(Fit::KeepStart), list(32).into()),
            (Column::for_programs("top_functions"), list(usize::MAX).into()),
        ]);
        cells
    };
    let whole = selection.measures.first().map(|measure| layout.whole(tally, measure)).unwrap_or_default();
    let share = |row: &ThreadRow| row.weights.first().map_or(0.0, |weight| weight.percent_of(whole));
    let (shown, rest) = rows.split_at(layout.rows_shown(rows.iter().map(share)));
    let blank =
        ThreadRow { weights: vec![Default::default(); selection.measures.len()], ..ThreadRow::default() };
    let columns = cells(rows.first().unwrap_or(&blank)).into_iter().map(|(column, _)| column).collect();
    let mut lines: Vec<_> =
        shown.iter().map(|row| Line::Row(cells(row).into_iter().map(|(_, value)| value).collect())).collect();
    lines.extend(
        (!rest.is_empty())
            .then(|| left_out(rest.len(), "row", rest.iter().map(share).sum(), layout.room.is_some())),
    );
    Sheet { columns, lines }
}
