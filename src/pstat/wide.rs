//! One row for each interval or place, and a column for each event and metric, as vmstat prints.

use std::io::{self, Write};

use precord_record::count::{Count, Method, RowKey};
use precord_report::render::csv;
use precord_report::render::text::{safe, width};
use serde_json::json;

use super::human::{for_people, grouped};
use super::machine::{Context, time_of, write_object, write_separated};
use super::measurement::{Line, Measurement};
use super::schema::{Derivation, Schema};

#[derive(Clone, Copy)]
enum Column {
    Event(usize),
    Metric(usize),
}

pub struct Wide<'a> {
    schema: &'a Schema,
    columns: Vec<Column>,
}

impl<'a> Wide<'a> {
    /// For people, what says nothing is left out: unsupported events, and rates beside their own counts.
    pub fn new(schema: &'a Schema, is_metric_only: bool, is_for_people: bool) -> Self {
        let is_shown = |event: &usize| {
            !(is_metric_only
                || is_for_people && matches!(schema.events[*event].method, Method::Unsupported(_)))
        };
        let is_telling = |metric: &usize| {
            is_metric_only
                || !is_for_people
                || !matches!(schema.metrics[*metric].derivation, Derivation::PerSecond)
        };
        let events = (0..schema.events.len()).filter(is_shown).map(Column::Event);
        Self {
            schema,
            columns: events.chain((0..schema.metrics.len()).filter(is_telling).map(Column::Metric)).collect(),
        }
    }

    fn title(&self, column: Column) -> &str {
        match column {
            Column::Event(event) => &self.schema.events[event].name,
            Column::Metric(metric) => &self.schema.metrics[metric].name,
        }
    }

    /// `None` for a metric that lacks an input.
    fn cell(&self, line: &Line, column: Column) -> Option<String> {
        match column {
            Column::Event(event) => Some(line.figures[event].text(self.schema.decimals(event))),
            Column::Metric(index) => {
                line.metrics[index].map(|value| match self.schema.metrics[index].derivation {
                    // A column has one unit, so no K or M.
                    Derivation::PerSecond => format!("{value:.1}"),
                    _ => self.schema.metrics[index].shown(value).0,
                })
            }
        }
    }

    pub fn write_table(
        &self,
        out: &mut dyn Write,
        measurement: &Measurement,
        has_header: bool,
    ) -> io::Result<()> {
        let has_labels = measurement.lines.iter().any(|line| line.key != RowKey::Whole);
        let labels = measurement.label_width();
        let mut write_row = |time: Option<String>, label: &str, share: String, cells: Vec<String>| {
            let mut text = time.map(|time| format!("{time:>9} ")).unwrap_or_default();
            if has_labels {
                text += &format!(
                    "{}{} {share:>6} ",
                    safe(label),
                    " ".repeat(labels.saturating_sub(width(&safe(label))))
                );
            }
            for (cell, column) in cells.iter().zip(&self.columns) {
                let least = if matches!(column, Column::Event(event) if self.schema.events[*event].spec.is_hardware())
                {
                    15
                } else {
                    9
                };
                text += &format!(" {cell:>0$} ", width(&safe(self.title(*column))).max(least));
            }
            writeln!(out, "{}", text.trim_end())
        };
        if has_header {
            write_row(
                measurement.time.map(|_| "time".into()),
                "",
                "share".into(),
                self.columns.iter().map(|column| safe(self.title(*column)).into()).collect(),
            )?;
        }
        for line in &measurement.lines {
            let cell = |column: &Column| {
                let text = match *column {
                    Column::Event(event) => for_people(&line.figures[event], self.schema.decimals(event)),
                    Column::Metric(_) => self.cell(line, *column).map_or("-".into(), |cell| grouped(&cell)),
                };
                let figure =
                    if let Column::Event(event) = column { Some(&line.figures[*event]) } else { None };
                let estimate = if figure.is_some_and(|figure| matches!(figure.count, Count::Scaled { .. })) {
                    "~"
                } else {
                    ""
                };
                format!(
                    "{estimate}{text}{}",
                    figure
                        .and_then(|figure| figure.spread)
                        .map(|spread| format!("±{spread:.1}%"))
                        .unwrap_or_default()
                )
            };
            let share =
                line.figures.iter().find(|figure| figure.value.is_some()).and_then(|figure| figure.share);
            let time = measurement.time.map(|time| format!("{:.3}", time.as_secs_f64()));
            write_row(
                time,
                &line.label,
                share.map(|share| format!("{share:.1}%")).unwrap_or_default(),
                self.columns.iter().map(cell).collect(),
            )?;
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
        measurement.lines.iter().try_for_each(|line| {
            let cells = self.columns.iter().map(|column| self.cell(line, *column).unwrap_or_default());
            let fields: Vec<_> = [time_of(measurement).unwrap_or_default(), csv::text(&line.label)]
                .into_iter()
                .chain(cells)
                .collect();
            write_separated(out, &fields, separator)
        })
    }

    pub fn write_json(
        &self,
        out: &mut dyn Write,
        measurement: &Measurement,
        context: &Context,
    ) -> io::Result<()> {
        measurement.lines.iter().try_for_each(|line| {
            let mut fields: Vec<(&str, _)> = context.json_prefix(measurement, line);
            fields.extend(self.columns.iter().filter_map(|column| {
                Some((self.title(*column), json!(self.cell(line, *column)?).to_string()))
            }));
            write_object(out, &fields)
        })
    }
}
