//! The tree of processes: as a table, and as bars under a timeline.

use precord_format::{Exit, Unit};

use super::Layout;
use crate::query::{Selection, Value, Weight};
use crate::render::{Column, Line, Sheet};
use crate::text::units::{amount, count};
use crate::text::{Fit, command_line, escape_for_terminal, truncate_keeping_start, width};
use crate::view::Answer;
use crate::view::processes::{ProcessRow, Processes};
use crate::view::timeline::Timeline;

/// How many lines of remarks may follow the rows. Room is reserved for them.
const MAX_REMARK_LINES: usize = 5;

pub fn sheet(answer: &Answer<Processes>, layout: Layout) -> Sheet {
    let (selection, processes) = (&answer.selection, &answer.view);
    let wholes: Vec<_> =
        selection.measures.iter().map(|measure| layout.whole(&answer.tally, measure)).collect();
    let layout = Layout { room: layout.room.map(|room| room.saturating_sub(MAX_REMARK_LINES)), ..layout };
    let shown = rows_shown(processes, layout);
    let recorded = RecordedTimes {
        cpu: processes.rows.iter().any(|row| row.cpu.is_some()),
        blocked: processes.rows.iter().any(|row| row.blocked.is_some()),
    };
    let mut lines = Vec::new();
    for row in &shown {
        lines.push(Line::Row(values(selection, row, &wholes)));
    }
    lines.extend(left_out(processes, &shown));
    lines.extend(chain_remarks(selection, processes, "*"));
    if !recorded.blocked && !shown.is_empty() {
        lines.push(Line::Remark("For blocked time, record with --off-cpu.".into()));
    }
    Sheet { columns: columns(selection, recorded), lines }
}

/// Whether the recording has CPU time and blocked time.
#[derive(Clone, Copy)]
struct RecordedTimes {
    cpu: bool,
    blocked: bool,
}

/// `--percent-limit` applies to a process's wall time, as a share of the longest wall time of any process.
fn rows_shown(processes: &Processes, layout: Layout) -> Vec<&ProcessRow> {
    let longest = processes.rows.iter().map(|row| row.wall).max().unwrap_or(0).max(1);
    let mut rows = processes.most_significant_rows(layout.top.or(layout.room).unwrap_or(usize::MAX));
    rows.retain(|row| 100.0 * row.wall as f64 / longest as f64 >= layout.percent_limit);
    rows
}

fn left_out(processes: &Processes, shown: &[&ProcessRow]) -> Option<Line> {
    let hidden = processes.rows.len() - shown.len();
    let noun = if hidden == 1 { "process" } else { "processes" };
    (hidden > 0).then(|| Line::Remark(format!("… {} more {noun}; --top 0 shows all", count(hidden as u64))))
}

/// The columns are in the same order as the cells that `values` returns.
fn columns(selection: &Selection, recorded: RecordedTimes) -> Vec<Column> {
    let for_people_if = |is_shown: bool, name: &str, title: &str| {
        if is_shown { Column::new(name, title) } else { Column::for_programs(name) }
    };
    let mut columns = vec![
        Column::new("pid", "Pid"),
        Column::for_programs("ppid"),
        Column::for_programs("depth"),
        Column::new("start", "Start"),
        Column::for_programs("end"),
        Column::for_programs("age_ns"),
        Column::new("wall_ns", "Wall"),
        for_people_if(recorded.cpu, "cpu_ns", "CPU"),
        for_people_if(recorded.blocked, "blocked_ns", "Blocked"),
    ];
    for measure in &selection.measures {
        let is_count = measure.unit != Unit::Nanoseconds;
        columns.push(for_people_if(is_count, &format!("{}_percent", measure.name), &measure.name));
    }
    columns.extend([Column::new("exit", "Exit"), Column::for_people("")]);
    columns.extend(["is_critical", "critical_ns", "comm", "command", "title"].map(Column::for_programs));
    columns.push(Column::for_people("Process").fitting(Fit::KeepStart));
    columns
}

fn values(selection: &Selection, row: &ProcessRow, wholes: &[Weight]) -> Vec<Value> {
    let process = &row.process;
    let time = |time: Option<u64>| Value::from(time.map(|time| Value::Amount(time, Unit::Nanoseconds)));
    let id = |id: u32| Value::Id((id as i32).into());
    let mut values = vec![
        id(selection.profile[process.thread].pid.0),
        process.parent_pid.map(|pid| id(pid.0)).into(),
        Value::Count(row.depth as u64),
        Value::Time(process.start),
        process.end.map(Value::Time).into(),
        time(process.age),
        time(Some(row.wall)),
        time(row.cpu),
        time(row.blocked),
    ];
    values.extend(
        row.weights.iter().zip(wholes).map(|(weight, whole)| Value::Percent(weight.percent_of(*whole))),
    );
    let mut label = indent(row, 2) + &selection.process_label(process);
    if process.short_command().is_none() {
        label += " [arguments unknown]";
    }
    values.extend([
        exit_text(row).into(),
        if row.critical.is_some() { "*" } else { "" }.into(),
        Value::Flag(row.critical.is_some()),
        time(row.critical),
        Value::Text(process.name(selection.profile).clone()),
        process.command.as_deref().map(command_line::whole).into(),
        process.title.as_deref().map(command_line::whole).into(),
        label.into(),
    ]);
    values
}

fn indent(row: &ProcessRow, spaces_per_level: usize) -> String {
    const MAX_INDENT_LEVELS: usize = 12;
    " ".repeat(spaces_per_level * row.depth.min(MAX_INDENT_LEVELS))
}

pub fn exit_text(row: &ProcessRow) -> String {
    match (row.process.exit, row.process.end) {
        (Some(Exit::Code(code)), _) => code.to_string(),
        (Some(Exit::Signal(signal)), _) => format!("signal {signal}"),
        (None, Some(_)) => "unknown".into(),
        (None, None) => "running".into(),
    }
}

/// Explains that `mark` marks the critical chain, and lists the processes that account for most of the chain's time.
fn chain_remarks(selection: &Selection, processes: &Processes, mark: &str) -> Vec<Line> {
    const MAX_PROCESSES_LISTED: usize = 3;
    let chain = processes.critical_by_own_time();
    let Some(longest) = chain.first().and_then(|row| row.critical) else { return Vec::new() };
    let mut lines = vec![Line::Remark(format!(
        "{mark} marks the chain that decided when the whole ended. Most of its time is in:"
    ))];
    for row in chain.iter().take(MAX_PROCESSES_LISTED).filter(|row| row.critical >= Some(longest / 20)) {
        let time = amount(row.critical.unwrap_or(0), Unit::Nanoseconds);
        lines.push(Line::Remark(format!("{time:>10}  {}", selection.process_label(&row.process))));
    }
    lines
}

/// Rows for the columns of the timeline's sheet: an id, a name, a share, and a bar along the time axis.
pub fn under_timeline(selection: &Selection, timeline: &Timeline, layout: Layout) -> Vec<Line> {
    /// As wide as a thread's name.
    const NAME_COLUMNS: usize = 15;
    let processes = &timeline.processes;
    if processes.rows.is_empty() {
        return Vec::new();
    }
    let layout = Layout { room: layout.room.map(|room| room.saturating_sub(MAX_REMARK_LINES)), ..layout };
    let shown = rows_shown(processes, layout);
    let mut lines = vec![Line::Heading("Processes".into())];
    for row in &shown {
        let name = indent(row, 1) + row.process.name(selection.profile);
        lines.push(Line::Row(vec![
            Value::Id((selection.profile[row.process.thread].pid.0 as i32).into()),
            truncate_keeping_start(&name, NAME_COLUMNS)[..].into(),
            Value::Empty,
            bar(timeline, row, &selection.process_label(&row.process)).into(),
        ]));
    }
    lines.extend(left_out(processes, &shown));
    lines.extend(chain_remarks(selection, processes, "━"));
    lines
}

/// A bar that spans the process's lifetime. The label goes after or before the bar if there is room, and otherwise
/// inside it.
fn bar(timeline: &Timeline, row: &ProcessRow, label: &str) -> String {
    let stroke = if row.critical.is_some() { "━" } else { "┄" };
    let first = timeline.step_of(row.process.start);
    let length = timeline.step_of(row.end) - first + 1;
    let after = timeline.all.len() - first - length;
    // Room for a label inside the bar, which keeps two strokes at each end.
    let within = length.saturating_sub(5);
    let label = escape_for_terminal(label);
    let label = truncate_keeping_start(&label, first.max(after).max(within).saturating_sub(1));
    let (margin, needed) = (" ".repeat(first), width(&label) + 1);
    if needed <= after {
        format!("{margin}{} {label}", stroke.repeat(length))
    } else if needed <= first {
        format!("{}{label} {}", &margin[needed..], stroke.repeat(length))
    } else if needed <= within {
        format!("{margin}{stroke}{stroke} {label} {}", stroke.repeat(length - needed - 3))
    } else {
        margin + &stroke.repeat(length)
    }
}
