//! A timeline as a picture: the tree of processes if there is one, then a lane of bars for each thread.

use std::borrow::Cow;
use std::io::{self, Write};

use precord_format::Unit;

use super::sheets::caption;
use super::sheets::processes::exit_text;
use crate::query::{Weight, round_interval};
use crate::text::units::{amount, bytes, percent, seconds};
use crate::text::{escape_for_xml, truncate_keeping_start, width};
use crate::view::Answer;
use crate::view::processes::ProcessRow;
use crate::view::timeline::Timeline;

/// The most time steps that the picture has, unless the user gives `--interval`.
pub const STEPS: usize = 240;
/// In pixels: the picture's width, its three margins, and the height of a lane.
const WIDTH: f64 = 1200.0;
const LEFT: f64 = 230.0;
const RIGHT: f64 = 25.0;
const TOP: f64 = 80.0;
const LANE_HEIGHT: f64 = 28.0;
/// In pixels: the height of a process's row, and the width of a character.
const PROCESS_ROW_HEIGHT: f64 = 16.0;
const CHARACTER_WIDTH: f64 = 7.25;

/// One row of bars.
struct Row<'a> {
    label: String,
    /// The step of the first cell.
    first: usize,
    cells: Cow<'a, [Weight]>,
    unit: Unit,
    /// The period of a bar of full height.
    full: u64,
    colour: &'static str,
}

/// The rows of memory if there are any, one for the sum of all threads, then one for each of the `max_threads` busiest threads.
fn rows<'a>(answer: &'a Answer<Timeline>, max_threads: usize) -> Vec<Row<'a>> {
    let Answer { selection, view: timeline, .. } = answer;
    let all: Weight = timeline.all.iter().copied().sum();
    let label = match timeline.lanes.len() {
        1 => "all threads".into(),
        threads => format!("all {threads} threads"),
    };
    let mut rows = Vec::new();
    if let Some(memory) = &timeline.memory {
        for ((name, curve), colour) in memory.curves().into_iter().zip(["#4c9a72", "#8a8f98"]) {
            let label = format!("{name}, up to {}", bytes(curve.iter().copied().max().unwrap_or(0)));
            let cells = curve.iter().map(|&period| Weight { period, samples: 0 }).collect();
            rows.push(Row { label, first: 0, cells, unit: Unit::Bytes, full: memory.highest(), colour });
        }
    }
    let unit = answer.measure().unit;
    rows.push(Row {
        label,
        first: 0,
        cells: Cow::from(&timeline.all),
        unit,
        full: timeline.peak(),
        colour: "#5b7db1",
    });
    for lane in timeline.lanes.iter().take(max_threads) {
        let thread = &selection.profile[lane.thread];
        let name = selection.thread_name(thread.last_name());
        let label = format!("{name}-{} {}", thread.tid.0 as i32, percent(lane.total.percent_of(all)));
        rows.push(Row {
            label,
            first: lane.first,
            cells: Cow::from(&lane.cells),
            unit,
            full: timeline.full,
            colour: "#e8833a",
        });
    }
    rows
}

pub fn write(out: &mut dyn Write, answer: &Answer<Timeline>, max_threads: usize) -> io::Result<()> {
    let rows = rows(answer, max_threads);
    let caption = caption(answer);
    let processes = answer.view.processes.most_significant_rows(max_threads);
    // Two more rows are for the legend and a gap.
    let lanes_top =
        if processes.is_empty() { TOP } else { TOP + PROCESS_ROW_HEIGHT * (processes.len() + 2) as f64 };
    let bottom = lanes_top + LANE_HEIGHT * rows.len() as f64;
    let height = bottom + 15.0;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="12">"#
    )?;
    writeln!(out, r##"<rect width="100%" height="100%" fill="#fafaf8"/>"##)?;
    let title = escape_for_xml(&truncate_keeping_start(&caption.title, 110));
    writeln!(out, r#"<text x="50%" y="24" text-anchor="middle" font-size="17">{title}</text>"#)?;
    let subtitle = escape_for_xml(&truncate_keeping_start(&caption.subtitle, 160));
    writeln!(out, r##"<text x="50%" y="44" text-anchor="middle" fill="#666">{subtitle}</text>"##)?;
    write_axis(out, &answer.view, bottom)?;
    write_processes(out, answer, &processes)?;
    for (number, row) in (1..).zip(&rows) {
        write_row(out, answer, row, lanes_top + LANE_HEIGHT * f64::from(number))?;
    }
    writeln!(out, "</svg>")
}

fn write_processes(out: &mut dyn Write, answer: &Answer<Timeline>, shown: &[&ProcessRow]) -> io::Result<()> {
    let mut baseline = TOP + PROCESS_ROW_HEIGHT - 4.0;
    for row in shown {
        write_process(out, answer, row, baseline)?;
        baseline += PROCESS_ROW_HEIGHT;
    }
    let all = answer.view.processes.rows.len();
    let mut legend = Vec::new();
    if shown.iter().any(|row| row.critical.is_some()) {
        legend.push("Red is the chain that decided when the whole ended.".to_owned());
    }
    if shown.iter().any(|row| {
        row.process.short_command().is_some_and(|brief| brief != answer.selection.process_label(&row.process))
    }) {
        legend.push("--with-args adds each command.".to_owned());
    }
    if shown.len() < all {
        legend.push(format!("{} of {all} processes are shown.", shown.len()));
    }
    writeln!(out, r##"<text x="{LEFT}" y="{}" fill="#666">{}</text>"##, baseline + 2.0, legend.join(" "))
}

/// Draws the name in the left margin, and a bar over the process's lifetime. The command goes inside the bar if it
/// fits, or else after or before the bar.
fn write_process(
    out: &mut dyn Write,
    answer: &Answer<Timeline>,
    row: &ProcessRow,
    baseline: f64,
) -> io::Result<()> {
    const MAX_INDENT_LEVELS: usize = 8;
    let Answer { selection, view: timeline, .. } = answer;
    let x_of = |time: u64| {
        let steps = time.saturating_sub(timeline.start) as f64 / timeline.interval as f64;
        (LEFT + steps * step_width(timeline)).min(WIDTH - RIGHT)
    };
    let thread = &selection.profile[row.process.thread];
    let name = selection.thread_name(thread.last_name());
    let indent = 8.0 + CHARACTER_WIDTH * row.depth.min(MAX_INDENT_LEVELS) as f64;
    writeln!(
        out,
        r#"<text x="{indent}" y="{baseline}">{}-{}</text>"#,
        escape_for_xml(name),
        thread.pid.0 as i32
    )?;

    let label = selection.process_label(&row.process);
    let (left, right) = (x_of(row.process.start), x_of(row.end));
    let colour = if row.critical.is_some() { "#ef8f85" } else { "#b9c6da" };
    let tip = format!("{label}: {}, exit: {}", amount(row.wall, Unit::Nanoseconds), exit_text(row));
    writeln!(
        out,
        r#"<rect x="{left:.2}" y="{}" width="{:.2}" height="14" fill="{colour}"><title>{}</title></rect>"#,
        baseline - 11.0,
        (right - left).max(1.0),
        escape_for_xml(&tip)
    )?;
    if label == name {
        return Ok(());
    }
    let needed = CHARACTER_WIDTH * width(&label) as f64 + 8.0;
    let x = if needed <= right - left {
        left
    } else if right + needed <= WIDTH {
        right
    } else {
        (left - needed).max(LEFT)
    };
    writeln!(
        out,
        r#"<text x="{:.1}" y="{baseline}" pointer-events="none">{}</text>"#,
        x + 4.0,
        escape_for_xml(&label)
    )
}

fn step_width(timeline: &Timeline) -> f64 {
    (WIDTH - LEFT - RIGHT) / timeline.all.len() as f64
}

fn write_axis(out: &mut dyn Write, timeline: &Timeline, bottom: f64) -> io::Result<()> {
    let (start, end) = (timeline.start, timeline.time_of(timeline.all.len()));
    let tick = round_interval(end - start, 12);
    for time in (start.div_ceil(tick)..=end / tick).map(|number| number * tick) {
        let x = LEFT + (time - start) as f64 / timeline.interval as f64 * step_width(timeline);
        write!(out, r##"<path d="M{x:.1} {} V{bottom}" stroke="#ccc"/>"##, TOP - 4.0)?;
        writeln!(
            out,
            r#"<text x="{x:.1}" y="{}" text-anchor="middle">{} s</text>"#,
            TOP - 8.0,
            seconds(time)
        )?;
    }
    Ok(())
}

/// The bars stand on the line y = `floor`, in front of a grey band that spans the thread's life.
fn write_row(out: &mut dyn Write, answer: &Answer<Timeline>, row: &Row, floor: f64) -> io::Result<()> {
    const MAX_BAR_HEIGHT: f64 = LANE_HEIGHT - 4.0;
    let timeline = &answer.view;
    let step = step_width(timeline);
    let label = escape_for_xml(&row.label);
    writeln!(out, r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#, LEFT - 8.0, floor - 7.0)?;
    let x = LEFT + row.first as f64 * step;
    let life = row.cells.len() as f64 * step;
    writeln!(
        out,
        r##"<rect x="{x:.2}" y="{}" width="{life:.2}" height="{MAX_BAR_HEIGHT}" fill="#000" opacity="0.05"/>"##,
        floor - MAX_BAR_HEIGHT
    )?;
    for (index, cell) in (row.first..).zip(row.cells.iter()).filter(|(_, cell)| cell.period > 0) {
        let x = LEFT + index as f64 * step;
        let height = (MAX_BAR_HEIGHT * cell.period as f64 / row.full as f64).clamp(1.0, MAX_BAR_HEIGHT);
        write!(
            out,
            r#"<rect x="{x:.2}" y="{:.1}" width="{step:.2}" height="{height:.1}" fill="{}" shape-rendering="crispEdges">"#,
            floor - height,
            row.colour
        )?;
        let (from, to) = (seconds(timeline.time_of(index)), seconds(timeline.time_of(index + 1)));
        writeln!(out, "<title>--time {from}..{to}: {}</title></rect>", amount(cell.period, row.unit))?;
    }
    Ok(())
}
