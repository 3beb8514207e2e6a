//! One row for each interval, thread or CPU, and a column for each event and metric, as vmstat prints.

use std::io::{self, Write};

use precord_record::count::{Count, Method};
use precord_record::event::Usage;
use precord_report::render::csv;
use precord_report::text::{escape_for_terminal, width};
use serde_json::json;

use super::csv_json::{LongFormat, time_of, write_object, write_separated};
use super::measurement::{Line, Measurement};
use super::schema::{Derivation, Schema};
use super::table::{for_people, pad, with_thousands_separators};

#[derive(Clone, Copy)]
enum Column {
    /// An index into `Schema::events`.
    Event(usize),
    /// An index into `Schema::metrics`.
    Metric(usize),
}

/// A column's title with its unit, short enough for all of `--usage` to fit a terminal.
fn short_title(usage: Usage) -> &'static str {
    match usage {
        Usage::Elapsed => "wall-ms",
        Usage::UserTime => "user-ms",
        Usage::SystemTime => "system-ms",
        Usage::VoluntarySwitches => "vol-cs",
        Usage::InvoluntarySwitches => "invol-cs",
        Usage::ResidentMemory => "RSS-MiB",
        Usage::DiskReads => "read-MiB",
        Usage::DiskWrites => "write-MiB",
    }
}

pub struct Wide<'a> {
    schema: &'a Schema,
    columns: Vec<Column>,
}

impl<'a> Wide<'a> {
    /// A table for people leaves out the columns that add nothing: unsupported events, the inputs of
    /// `--topdown`, and rates beside their own counts.
    pub fn new(schema: &'a Schema, is_metric_only: bool) -> Self {
        let is_for_people = schema.is_for_people;
        let mut columns = Vec::new();
        for (index, event) in schema.events.iter().enumerate() {
            let is_for_topdown = index >= schema.events.len() - schema.topdown_events;
            let is_left_out =
                is_for_people && (is_for_topdown || matches!(event.method, Method::Unsupported(_)));
            if !is_metric_only && !is_left_out {
                columns.push(Column::Event(index));
            }
        }
        for (index, metric) in schema.metrics.iter().enumerate() {
            let is_left_out = is_for_people && matches!(metric.derivation, Derivation::PerSecond);
            if is_metric_only || !is_left_out {
                columns.push(Column::Metric(index));
            }
        }
        Self { schema, columns }
    }

    fn title(&self, column: Column) -> &str {
        match column {
            Column::Event(event) => {
                let event = &self.schema.events[event];
                event
                    .spec
                    .usage
                    .filter(|_| self.schema.is_for_people)
                    .map_or(&event.name, |usage| short_title(usage))
            }
            Column::Metric(metric) => &self.schema.metrics[metric].name,
        }
    }

    /// `None` for a metric that lacks an input.
    fn cell(&self, line: &Line, column: Column) -> Option<String> {
        match column {
            Column::Event(event) => Some(line.figures[event].text(self.schema.decimals(event))),
            Column::Metric(index) => {
                line.metrics[index].map(|value| match self.schema.metrics[index].derivation {
                    // All cells of a column share one unit, so a rate is not scaled to K/sec or M/sec.
                    Derivation::PerSecond => format!("{value:.1}"),
                    _ => self.schema.metrics[index].shown(value).number,
                })
            }
        }
    }

    /// With `~` before an estimate, and the spread of several runs after it.
    fn cell_for_people(&self, line: &Line, column: Column) -> String {
        let Column::Event(event) = column else {
            return self.cell(line, column).map_or("-".into(), |cell| with_thousands_separators(&cell));
        };
        let figure = &line.figures[event];
        let mark = if matches!(figure.count, Count::Scaled { .. }) { "~" } else { "" };
        let spread = figure.spread.map(|spread| format!("±{spread:.1}%")).unwrap_or_default();
        format!("{mark}{}{spread}", for_people(figure, self.schema.decimals(event)))
    }

    /// The width does not depend on the counts, so that the rows of all intervals line up.
    fn column_width(&self, column: Column) -> usize {
        let is_hardware =
            matches!(column, Column::Event(event) if self.schema.events[event].spec.is_hardware());
        width(&escape_for_terminal(self.title(column))).max(if is_hardware { 15 } else { 9 })
    }

    pub fn write_table(
        &self,
        out: &mut dyn Write,
        measurement: &Measurement,
        has_header: bool,
    ) -> io::Result<()> {
        let has_labels = measurement.is_broken_down();
        let label_width = measurement.label_width();
        let mut write_row = |time: Option<String>, label: &str, share: &str, cells: Vec<String>| {
            let mut text = time.map(|time| format!("{time:>9} ")).unwrap_or_default();
            if has_labels {
                text += &format!("{} {share:>6} ", pad(&escape_for_terminal(label), label_width));
            }
            for (cell, &column) in cells.iter().zip(&self.columns) {
                text += &format!(" {cell:>0$} ", self.column_width(column));
            }
            writeln!(out, "{}", text.trim_end())
        };
        if has_header {
            let titles =
                self.columns.iter().map(|&column| escape_for_terminal(self.title(column)).into()).collect();
            write_row(measurement.time.map(|_| "time".into()), "", "share", titles)?;
        }
        for line in &measurement.lines {
            let time = measurement.time.map(|time| format!("{:.3}", time.as_secs_f64()));
            // The share is that of the first event that was counted.
            let share =
                line.figures.iter().find(|figure| figure.value.is_some()).and_then(|figure| figure.share);
            let share = share.map(|share| format!("{share:.1}%")).unwrap_or_default();
            let cells = self.columns.iter().map(|&column| self.cell_for_people(line, column)).collect();
            write_row(time, &line.label, &share, cells)?;
        }
        Ok(())
    }

    pub fn write_separated(
        &self,
        out: &mut dyn Write,
        measurement: &Measurement,
        separator: &str,
        has_header: bool,
    ) -> io::Result<()> {
        if has_header {
            let titles =
                ["time", "scope"].into_iter().chain(self.columns.iter().map(|column| self.title(*column)));
            write_separated(out, &titles.map(csv::text).collect::<Vec<_>>(), separator)?;
        }
        for line in &measurement.lines {
            let mut fields = vec![time_of(measurement).unwrap_or_default(), csv::text(&line.label)];
            fields.extend(self.columns.iter().map(|&column| self.cell(line, column).unwrap_or_default()));
            write_separated(out, &fields, separator)?;
        }
        Ok(())
    }

    pub fn write_json(
        &self,
        out: &mut dyn Write,
        measurement: &Measurement,
        long: &LongFormat,
    ) -> io::Result<()> {
        for line in &measurement.lines {
            let mut fields: Vec<(&str, _)> = long.json_prefix(measurement, line);
            for &column in &self.columns {
                if let Some(cell) = self.cell(line, column) {
                    fields.push((self.title(column), json!(cell).to_string()));
                }
            }
            write_object(out, &fields)?;
        }
        Ok(())
    }
}
