//! The table for people: one line for each count, laid out as perf stat's.

use std::io::{self, Write};

use precord_record::count::{Count, Method};
use precord_report::text::units;
use precord_report::text::{escape_for_terminal, width};

use super::measurement::{Entry, Figure, Measurement};
use super::schema::{Schema, ShownMetric};

/// Adds thousands separators. Text that is not a number is returned unchanged.
pub fn with_thousands_separators(number: &str) -> String {
    let (whole, fraction) = number.split_at(number.find('.').unwrap_or(number.len()));
    whole.parse().map_or(number.into(), |whole| units::count(whole) + fraction)
}

pub fn for_people(figure: &Figure, decimals: usize) -> String {
    match figure.lower_bound(decimals) {
        Some(least) => format!(">={}", with_thousands_separators(&least)),
        None => with_thousands_separators(&figure.text(decimals)),
    }
}

/// Pads `text` on the right with spaces, to a width of `columns`.
pub fn pad(text: &str, columns: usize) -> String {
    format!("{text}{}", " ".repeat(columns.saturating_sub(width(text))))
}

struct Table<'a> {
    schema: &'a Schema,
    measurement: &'a Measurement,
    label_width: usize,
    unit_width: usize,
    name_width: usize,
}

pub fn write(
    out: &mut dyn Write,
    schema: &Schema,
    measurement: &Measurement,
    target: &str,
) -> io::Result<()> {
    let is_interval = measurement.time.is_some();
    if !is_interval {
        let runs = if measurement.runs > 1 {
            format!(", the mean of {} runs", measurement.runs)
        } else {
            String::new()
        };
        writeln!(out, "\n Counts for {}{runs}:\n", escape_for_terminal(target))?;
    }
    let table = Table {
        schema,
        measurement,
        label_width: measurement.label_width(),
        unit_width: (0..schema.events.len()).map(|event| width(schema.unit(event).1)).max().unwrap_or(0),
        name_width: schema
            .events
            .iter()
            .map(|event| width(&escape_for_terminal(&event.name)))
            .max()
            .unwrap_or(0),
    };
    let has_counters = schema.events.iter().any(|event| event.method == Method::Counter);
    let is_broken_down = measurement.is_broken_down();

    let mut previous_event = None;
    for entry in measurement.entries(schema) {
        let is_new_event = entry.event.is_some() && entry.event != previous_event;
        previous_event = entry.event.or(previous_event);
        if entry.is_unsupported() {
            // An unsupported event gets one line, not one for each thread. Intervals leave it out if any event has a
            // counter.
            let is_repeat = is_broken_down && !is_new_event && !entry.line.has_cpu_count();
            if is_repeat || is_interval && has_counters {
                continue;
            }
        } else if is_new_event && entry.event != Some(0) && entry.line.is_of_task() && !is_interval {
            writeln!(out)?;
        }
        writeln!(out, "{}", table.format(&entry, is_broken_down).trim_end())?;
    }
    if is_interval { Ok(()) } else { write_times(out, measurement) }
}

impl Table<'_> {
    fn format(&self, entry: &Entry, is_broken_down: bool) -> String {
        let mut text = String::new();
        if let Some(time) = self.measurement.time {
            text += &format!("{:9.3} s ", time.as_secs_f64());
        }
        if is_broken_down {
            let is_for_all_lines = entry.is_unsupported() && !entry.line.has_cpu_count();
            let label = if is_for_all_lines { "" } else { &entry.line.label };
            text += &format!(" {}", pad(&escape_for_terminal(label), self.label_width));
        }
        text += &self.format_count(entry);
        let figure = entry.figure();
        if is_broken_down {
            match figure.and_then(|figure| figure.share) {
                Some(share) => text += &format!(" {share:5.1}%"),
                None => text += &" ".repeat(7),
            }
        }
        let mut metric = String::new();
        if let Some((column, value)) = entry.metric {
            let ShownMetric { number, unit, is_percent } = column.shown(value);
            metric =
                format!("# {:>8} {}", number + if is_percent { "%" } else { "" }, escape_for_terminal(unit));
        }
        text += &format!("  {}", pad(&metric, 26));
        if let Some(spread) = figure.and_then(|figure| figure.spread) {
            text += &format!(" ± {spread:.2}%");
        }
        if let Some(Count::Scaled { share, .. }) = figure.map(|figure| figure.count) {
            text += &format!(" (scaled from {:.2}%)", 100.0 * share);
        }
        text
    }

    /// The value, its unit and the event's name. They are blank for a metric alone.
    fn format_count(&self, entry: &Entry) -> String {
        let (mut value, mut unit, mut name) = (String::new(), "", "");
        if let Some(event) = entry.event {
            let figure = &entry.line.figures[event];
            value = for_people(figure, self.schema.decimals(event));
            if figure.value.is_some() || figure.lower_bound(0).is_some() {
                unit = self.schema.unit(event).1;
            }
            name = &self.schema.events[event].name;
        }
        format!(
            " {value:>15} {} {}",
            pad(&escape_for_terminal(unit), self.unit_width),
            pad(&escape_for_terminal(name), self.name_width)
        )
    }
}

pub fn write_times(out: &mut dyn Write, measurement: &Measurement) -> io::Result<()> {
    // A simulation measures no elapsed time.
    if measurement.elapsed == 0.0 {
        return writeln!(out);
    }
    let spread = measurement.elapsed_spread.map(|spread| format!(" ± {spread:.2}%")).unwrap_or_default();
    writeln!(out, "\n {:15.6} seconds time elapsed{spread}", measurement.elapsed)?;
    if let Some(time) = measurement.cpu_time {
        writeln!(
            out,
            " {:15.6} seconds user\n {:15.6} seconds sys",
            time.user_ns as f64 / 1e9,
            time.kernel_ns as f64 / 1e9
        )?;
    }
    writeln!(out)
}
