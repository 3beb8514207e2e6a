//! A timeline as a picture: a lane of bars for each thread.

use std::io::{self, Write};

use super::sheets::caption;
use crate::query::{Weight, round_interval};
use crate::text::units::{amount, percent, seconds};
use crate::text::{escape_for_xml, truncate_keeping_start};
use crate::view::Answer;
use crate::view::timeline::Timeline;

pub const STEPS: usize = 240;
/// In pixels: the picture's width, its three margins, and the height of a lane.
const WIDTH: f64 = 1200.0;
const LEFT: f64 = 230.0;
const RIGHT: f64 = 25.0;
const TOP: f64 = 80.0;
const LANE: f64 = 28.0;

/// One row of bars.
struct Row<'a> {
    label: String,
    /// The step of the first cell.
    first: usize,
    cells: &'a [Weight],
    /// The period of a bar of full height.
    full: u64,
    colour: &'static str,
}

/// One row for the sum of all threads, then one for each of the `most_threads` busiest threads.
fn rows<'a>(answer: &'a Answer<Timeline>, most_threads: usize) -> Vec<Row<'a>> {
    let Answer { selection, view: timeline, .. } = answer;
    let all: Weight = timeline.all.iter().copied().sum();
    let label = format!("all {} threads", timeline.lanes.len());
    let mut rows =
        vec![Row { label, first: 0, cells: &timeline.all, full: timeline.peak(), colour: "#5b7db1" }];
    for lane in timeline.lanes.iter().take(most_threads) {
        let thread = &selection.profile[lane.thread];
        let name = selection.thread_name(thread.last_name());
        let label = format!("{name}-{} {}", thread.tid.0 as i32, percent(lane.total.percent_of(all)));
        rows.push(Row {
            label,
            first: lane.first,
            cells: &lane.cells,
            full: timeline.full,
            colour: "#e8833a",
        });
    }
    rows
}

pub fn write(out: &mut dyn Write, answer: &Answer<Timeline>, most_threads: usize) -> io::Result<()> {
    let rows = rows(answer, most_threads);
    let caption = caption(answer);
    let bottom = TOP + LANE * rows.len() as f64;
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
    for (number, row) in (1..).zip(&rows) {
        write_row(out, answer, row, TOP + LANE * f64::from(number))?;
    }
    writeln!(out, "</svg>")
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
    const TALLEST: f64 = LANE - 4.0;
    let timeline = &answer.view;
    let step = step_width(timeline);
    let label = escape_for_xml(&row.label);
    writeln!(out, r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#, LEFT - 8.0, floor - 7.0)?;
    let x = LEFT + row.first as f64 * step;
    let life = row.cells.len() as f64 * step;
    writeln!(
        out,
        r##"<rect x="{x:.2}" y="{}" width="{life:.2}" height="{TALLEST}" fill="#000" opacity="0.05"/>"##,
        floor - TALLEST
    )?;
    for (index, cell) in (row.first..).zip(row.cells).filter(|(_, cell)| cell.period > 0) {
        let x = LEFT + index as f64 * step;
        let height = (TALLEST * cell.period as f64 / row.full as f64).clamp(1.0, TALLEST);
        write!(
            out,
            r#"<rect x="{x:.2}" y="{:.1}" width="{step:.2}" height="{height:.1}" fill="{}" shape-rendering="crispEdges">"#,
            floor - height,
            row.colour
        )?;
        let (from, to) = (seconds(timeline.time_of(index)), seconds(timeline.time_of(index + 1)));
        writeln!(
            out,
            "<title>--time {from}..{to}: {}</title></rect>",
            amount(cell.period, answer.measure().unit)
        )?;
    }
    Ok(())
}
