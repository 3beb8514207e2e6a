//! A timeline as a picture: a lane of bars for each thread.

use std::io::{self, Write};

use super::flamegraph::Caption;
use super::text::{keep_start, safe};
use super::units::{amount, percent, seconds};
use crate::view::timeline::{Timeline, round_interval};
use crate::view::{Measure, Selection, Weight};

pub const STEPS: usize = 240;
const WIDTH: f64 = 1200.0;
const LEFT: f64 = 230.0;
const RIGHT: f64 = 25.0;
const TOP: f64 = 80.0;
const LANE: f64 = 28.0;

fn escaped(text: &str) -> String {
    safe(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn write(
    out: &mut dyn Write,
    selection: &Selection,
    timeline: &Timeline,
    lanes: usize,
    measure: &Measure,
    caption: &Caption,
) -> io::Result<()> {
    let all: Weight = timeline.all.iter().copied().sum();
    let threads = timeline.lanes.iter().take(lanes).map(|lane| {
        let thread = &selection.profile[lane.thread];
        let label = format!(
            "{}-{} {}",
            selection.thread_name(thread.last_name()),
            thread.tid.0 as i32,
            percent(lane.total.percent_of(all))
        );
        (label, lane.first, &lane.cells[..], timeline.full, "#e8833a")
    });
    let whole =
        (format!("all {} threads", timeline.lanes.len()), 0, &timeline.all[..], timeline.peak(), "#5b7db1");
    let rows: Vec<_> = [whole].into_iter().chain(threads).collect();
    let (bottom, step) = (TOP + LANE * rows.len() as f64, (WIDTH - LEFT - RIGHT) / timeline.all.len() as f64);

    let height = bottom + 15.0;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="12">"#
    )?;
    writeln!(out, r##"<rect width="100%" height="100%" fill="#fafaf8"/>"##)?;
    writeln!(
        out,
        r#"<text x="50%" y="24" text-anchor="middle" font-size="17">{}</text>"#,
        escaped(&keep_start(&caption.title, 110))
    )?;
    writeln!(
        out,
        r##"<text x="50%" y="44" text-anchor="middle" fill="#666">{}</text>"##,
        escaped(&keep_start(&caption.subtitle, 160))
    )?;
    let (start, end) = (timeline.start, timeline.time_of(timeline.all.len()));
    let tick = round_interval(end - start, 12);
    for time in (start.div_ceil(tick)..=end / tick).map(|number| number * tick) {
        let (x, y) = (LEFT + (time - start) as f64 / timeline.interval as f64 * step, TOP - 8.0);
        writeln!(
            out,
            r##"<path d="M{x:.1} {} V{bottom}" stroke="#ccc"/><text x="{x:.1}" y="{y}" text-anchor="middle">{} s</text>"##,
            TOP - 4.0,
            seconds(time)
        )?;
    }
    for ((label, first, cells, full, colour), row) in rows.into_iter().zip(1..) {
        let floor = TOP + LANE * f64::from(row);
        writeln!(
            out,
            r#"<text x="{}" y="{}" text-anchor="end">{}</text>"#,
            LEFT - 8.0,
            floor - 7.0,
            escaped(&label)
        )?;
        let (x, life) = (LEFT + first as f64 * step, cells.len() as f64 * step);
        writeln!(
            out,
            r##"<rect x="{x:.2}" y="{}" width="{life:.2}" height="{}" fill="#000" opacity="0.05"/>"##,
            floor - LANE + 4.0,
            LANE - 4.0
        )?;
        for (index, cell) in (first..).zip(cells).filter(|(_, cell)| cell.period > 0) {
            let (x, height) = (
                LEFT + index as f64 * step,
                ((LANE - 4.0) * cell.period as f64 / full as f64).clamp(1.0, LANE - 4.0),
            );
            let (from, to) = (seconds(timeline.time_of(index)), seconds(timeline.time_of(index + 1)));
            write!(
                out,
                r#"<rect x="{x:.2}" y="{:.1}" width="{step:.2}" height="{height:.1}" fill="{colour}" shape-rendering="crispEdges">"#,
                floor - height
            )?;
            writeln!(
                out,
                "<title>--time {from}..{to}: {}</title></rect>",
                amount(cell.period, measure.unit)
            )?;
        }
    }
    writeln!(out, "</svg>")
}
