//! A timeline as sparklines for people, and as rows for programs.

use super::table::left_out;
use super::{Layout, processes};
use crate::query::{Value, Weight};
use crate::render::{Column, Line, Sheet};
use crate::text::Fit;
use crate::text::units::{amount, bytes, seconds};
use crate::view::Answer;
use crate::view::memory::Memory;
use crate::view::timeline::Timeline;

/// The width in characters of everything to the left of the sparkline.
pub const LABEL_WIDTH: usize = 35;

/// `first` spaces, then a bar for each cell. A period of `full` gives the tallest bar. Only an empty cell is drawn as a
/// dot.
pub fn sparkline(first: usize, cells: &[Weight], full: u64) -> String {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let height = |cell: &Weight| {
        ((8.0 * cell.period as f64 / full as f64).round() as usize).clamp(usize::from(cell.period > 0), 8)
    };
    std::iter::repeat_n(' ', first).chain(cells.iter().map(|cell| BARS[height(cell)])).collect()
}

/// The time axis: a label at every tenth step of the timeline, where it fits.
pub fn axis(timeline: &Timeline) -> String {
    let mut axis = String::new();
    for step in (0..timeline.all.len()).step_by(10) {
        let (used, label) = (axis.chars().count(), format!("|{}s", seconds(timeline.time_of(step))));
        if used <= step && (step == 0 || step + label.len() <= timeline.all.len() + 1) {
            axis += &format!("{}{label}", " ".repeat(step - used));
        }
    }
    axis
}

pub fn for_people(answer: &Answer<Timeline>, layout: Layout) -> Sheet {
    let profile = answer.selection.profile;
    let (timeline, measure) = (&answer.view, answer.measure());
    let whole = layout.whole(&answer.tally, measure);
    /// The lines besides the threads' lanes: the lane for the sum of all threads, and two remarks.
    const OTHER_LINES: usize = 3;
    let memory_lines = timeline.memory.as_ref().map(lines_of_memory).unwrap_or_default();
    let room = layout.room.map(|room| room.saturating_sub(OTHER_LINES + memory_lines.len()));
    // The processes may take two thirds of the screen.
    let for_processes = Layout { room: room.map(|room| room * 2 / 3), ..layout };
    let process_lines = processes::under_timeline(&answer.selection, timeline, for_processes);
    let layout =
        Layout { room: room.map(|room| room.saturating_sub(process_lines.len() + 1).max(1)), ..layout };
    let columns = vec![
        Column::for_people("Tid"),
        Column::for_people("Thread").fitting(Fit::KeepStart),
        Column::for_people("Share"),
        Column::for_people(axis(timeline)),
    ];
    let all: Weight = timeline.all.iter().copied().sum();
    let mut lines = vec![Line::Row(vec![
        Value::Empty,
        "all".into(),
        Value::Percent(all.percent_of(whole)),
        sparkline(0, &timeline.all, timeline.peak()).into(),
    ])];
    let (shown, rest) = timeline
        .lanes
        .split_at(layout.rows_shown(timeline.lanes.iter().map(|lane| lane.total.percent_of(whole))));
    lines.extend(shown.iter().map(|lane| {
        let thread = &profile[lane.thread];
        let (tid, name) =
            (Value::Id((thread.tid.0 as i32).into()), Value::Text(profile[thread.last_name()].clone()));
        Line::Row(vec![
            tid,
            name,
            Value::Percent(lane.total.percent_of(whole)),
            sparkline(lane.first, &lane.cells, timeline.full).into(),
        ])
    }));
    if !rest.is_empty() {
        let share = rest.iter().map(|lane| lane.total.percent_of(whole)).sum();
        lines.push(left_out(rest.len(), "thread", share, layout.room.is_some()));
    }
    let (busiest, step) = (timeline.busiest(), amount(timeline.interval, precord_format::Unit::Nanoseconds));
    let (full, peak) = (amount(timeline.full, measure.unit), amount(timeline.peak(), measure.unit));
    lines.push(Line::Remark(format!(
        "A step is {step}. A full bar is {full} for a thread, and {peak} for all."
    )));
    lines.push(Line::Remark(format!("Busiest: --time {}..{}", seconds(busiest.start), seconds(busiest.end))));
    lines.extend(memory_lines);
    lines.extend(process_lines);
    Sheet { columns, lines }
}

fn lines_of_memory(memory: &Memory) -> Vec<Line> {
    let mut lines = vec![Line::Remark(String::new())];
    for (name, curve) in memory.curves() {
        let most = Value::Amount(curve.iter().copied().max().unwrap_or(0), precord_format::Unit::Bytes);
        let cells: Vec<_> = curve.iter().map(|&period| Weight { period, samples: 0 }).collect();
        lines.push(Line::Row(vec![
            Value::Empty,
            name.into(),
            most,
            sparkline(0, &cells, memory.highest()).into(),
        ]));
    }
    let full = bytes(memory.highest());
    lines.push(Line::Remark(format!(
        "A full bar is {full}. `preport --at SECONDS` or `--at peak` shows what held it."
    )));
    lines
}

/// One row for each step and thread, in order of time. Within a step, the threads with the largest totals come first.
/// The rows of the live heap and the resident memory follow, with no thread.
pub fn for_programs(answer: &Answer<Timeline>, layout: Layout) -> Sheet {
    let profile = answer.selection.profile;
    let (timeline, measure) = (&answer.view, answer.measure());
    let whole = layout.whole(&answer.tally, measure);
    let columns =
        ["event", "start", "end", "tid", "comm", "samples", "period"].map(Column::for_programs).into();
    let shown = layout.rows_shown(timeline.lanes.iter().map(|lane| lane.total.percent_of(whole)));
    let mut cells: Vec<_> = timeline.lanes[..shown]
        .iter()
        .flat_map(|lane| (lane.first..).zip(&lane.cells).map(move |(step, cell)| (step, lane, cell)))
        .collect();
    cells.sort_by_key(|(step, ..)| *step);
    let event = Value::from(&measure.name[..]);
    let lines = cells.into_iter().map(|(step, lane, cell)| {
        let thread = &profile[lane.thread];
        let (start, end) = (Value::Time(timeline.time_of(step)), Value::Time(timeline.time_of(step + 1)));
        let (tid, name) =
            (Value::Id((thread.tid.0 as i32).into()), Value::Text(profile[thread.last_name()].clone()));
        Line::Row(vec![
            event.clone(),
            start,
            end,
            tid,
            name,
            Value::Count(cell.samples),
            Value::Count(cell.period),
        ])
    });
    let mut lines: Vec<_> = lines.collect();
    for (name, curve) in timeline.memory.iter().flat_map(Memory::curves) {
        for (step, bytes) in curve.iter().enumerate() {
            let (start, end) = (Value::Time(timeline.time_of(step)), Value::Time(timeline.time_of(step + 1)));
            let (tid, comm, samples) = (Value::Empty, Value::Empty, Value::Empty);
            lines.push(Line::Row(vec![name.into(), start, end, tid, comm, samples, Value::Count(*bytes)]));
        }
    }
    Sheet { columns, lines }
}
