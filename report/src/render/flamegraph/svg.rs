//! Writes a picture's heading and frames. Horizontal positions are percentages, so that the script can fill any window.

use std::io::{self, Write};

use precord_format::Unit;

use super::Picture;
use super::layout::{Frame, Layout};
use crate::query::Measure;
use crate::text::units::count;
use crate::text::{escape_for_terminal, escape_for_xml, truncate_keeping_end, truncate_keeping_start, wrap};

/// Lengths are in pixels.
const IMAGE_WIDTH: usize = 1200;
const ROW_HEIGHT: usize = 16;
const TITLE_HEIGHT: usize = 30;
/// How many characters of a label fit in the image's width. A character is 7.3 pixels wide, here and in script.js.
const COLUMNS: f64 = IMAGE_WIDTH as f64 / 7.3;

const STYLE: &str = "text{font:12px 'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#111;white-space:pre}\
    #title{font-size:16px;font-weight:bold}.note{fill:#555}.own text{font-weight:bold}\
    .graph g,.button{cursor:pointer}.graph rect{stroke:#fafaf8;stroke-width:.5}.button{fill:#0645ad}\
    .caller{opacity:.5}.found rect{fill:#f6f}";

pub fn write(out: &mut dyn Write, picture: &Picture) -> io::Result<()> {
    const MAX_SUBTITLE_LINES: usize = 4;
    let Picture { caption, measure, all, folded } = picture;
    let mut subtitle = wrap(&escape_for_terminal(&caption.subtitle), COLUMNS as usize - 2);
    subtitle.truncate(MAX_SUBTITLE_LINES);
    let controls_y = TITLE_HEIGHT + ROW_HEIGHT * (subtitle.len() + 1);
    let top = controls_y + ROW_HEIGHT / 2;
    let height_for = |layout: &Layout| top + ROW_HEIGHT * (layout.rows() + 1);

    let height = height_for(folded.as_ref().unwrap_or(all));
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{IMAGE_WIDTH}" height="{height}" viewBox="0 0 {IMAGE_WIDTH} {height}">"#
    )?;
    writeln!(out, r##"<style>{STYLE}</style><rect width="100%" height="100%" fill="#fafaf8"/>"##)?;
    let title = escape_for_terminal(&caption.title);
    writeln!(
        out,
        r#"<text id="title" x="6" y="22">{}</text>"#,
        escape_for_xml(&truncate_keeping_start(&title, 120))
    )?;
    for (number, line) in (1..).zip(&subtitle) {
        writeln!(
            out,
            r#"<text class="note" x="6" y="{}">{}</text>"#,
            TITLE_HEIGHT - 4 + ROW_HEIGHT * number,
            escape_for_xml(line)
        )?;
    }
    // The script adds the buttons here. They are not written now, because they would not work without the script.
    writeln!(out, r#"<text id="controls" x="6" y="{controls_y}"/>"#)?;

    let scale = Scale::new(measure, all);
    let mut write_graph = |id: &str, layout: &Layout, display: &str| {
        writeln!(
            out,
            r#"<g id="{id}" class="graph" display="{display}" data-height="{}">"#,
            height_for(layout)
        )?;
        for frame in &layout.frames {
            write_frame(out, frame, top + ROW_HEIGHT * frame.row, layout.whole(), &scale)?;
        }
        writeln!(out, "</g>")
    };
    if let Some(folded) = folded {
        write_graph("folded", folded, "inline")?;
    }
    write_graph("all", all, if folded.is_some() { "none" } else { "inline" })?;
    writeln!(
        out,
        r#"<script type="text/javascript"><![CDATA[{}]]></script></svg>"#,
        include_str!("script.js")
    )
}

fn write_frame(out: &mut dyn Write, frame: &Frame, y: usize, whole: u64, scale: &Scale) -> io::Result<()> {
    const MIN_LABEL_COLUMNS: usize = 4;
    let Frame { naming, paint, .. } = frame;
    let percent = |period: u64| 100.0 * period as f64 / whole.max(1) as f64;
    let (x, width) = (percent(frame.start), percent(frame.period));
    let class = match (naming.is_library_run, naming.is_own) {
        (true, _) => r#" class="fold""#,
        (_, true) => r#" class="own""#,
        _ => "",
    };
    let title = format!("{}{} ({}, {width:.2}%)", naming.name, paint.remark, scale.amount(frame.period));
    let (red, green, blue) = paint.colour;
    // One column is kept free, for the gap at each end.
    let columns = (COLUMNS * width / 100.0 - 1.0) as usize;
    let shown =
        if columns >= MIN_LABEL_COLUMNS { truncate_keeping_end(&naming.label, columns) } else { "".into() };
    write!(
        out,
        r#"<g{class} data-label="{}"><title>{}</title>"#,
        escape_for_xml(&naming.label),
        escape_for_xml(&title)
    )?;
    write!(
        out,
        r#"<rect x="{x:.5}%" y="{y}" width="{width:.5}%" height="{ROW_HEIGHT}" fill="rgb({red},{green},{blue})"/>"#
    )?;
    writeln!(out, r#"<text x="{x:.5}%" y="{}" dx="3">{}</text></g>"#, y + 12, escape_for_xml(&shown))
}

/// The unit of all the amounts in one picture.
struct Scale {
    unit: String,
    periods_per_unit: u64,
}

impl Scale {
    /// Times and bytes get the largest unit in which the thinnest frame is still at least 1.
    fn new(measure: &Measure, layout: &Layout) -> Self {
        let thinnest = layout.frames.iter().map(|frame| frame.period).min().unwrap_or(0);
        let (unit, periods_per_unit) = match measure.unit {
            Unit::Nanoseconds if thinnest >= 1_000_000 && layout.whole() >= 1_000_000_000 => {
                ("ms", 1_000_000)
            }
            Unit::Nanoseconds if thinnest >= 1000 => ("µs", 1000),
            Unit::Nanoseconds => ("ns", 1),
            Unit::Bytes if thinnest >= 1000 && layout.whole() >= 10_000_000 => ("kB", 1000),
            Unit::Bytes => ("bytes", 1),
            _ => (&measure.name[..], 1),
        };
        Self { unit: unit.into(), periods_per_unit }
    }

    fn amount(&self, period: u64) -> String {
        let rounded = period.saturating_add(self.periods_per_unit / 2) / self.periods_per_unit;
        format!("{} {}", count(rounded), self.unit)
    }
}
