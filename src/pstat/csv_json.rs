//! The machine-readable formats with one line for each count: perf stat's `-x` and `-j`, field for field, and CSV with
//! a header.

use std::io::{self, Write};

use precord_record::count::{Method, RowKey};
use precord_report::render::{csv, json};
use serde_json::json;

use super::measurement::{Entry, Figure, Line, Measurement};
use super::schema::{Schema, ShownMetric};

/// Writes one line of fields. perf quotes nothing, so we quote only a field that holds the separator or a quote.
pub fn write_separated(out: &mut dyn Write, fields: &[String], separator: &str) -> io::Result<()> {
    let quoted = |field: &String| {
        // Scripts look for `<not counted>` as perf writes it, even where a space is the separator.
        let is_placeholder = field.starts_with("<not ") && separator == " ";
        if (field.contains(separator) || field.contains('"')) && !is_placeholder {
            format!("\"{}\"", field.replace('"', "\"\""))
        } else {
            field.clone()
        }
    };
    writeln!(out, "{}", fields.iter().map(quoted).collect::<Vec<_>>().join(separator))
}

/// Writes one JSON object. The values must be encoded as JSON already.
pub fn write_object(out: &mut dyn Write, fields: &[(&str, String)]) -> io::Result<()> {
    let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{} : {value}", json!(name))).collect();
    writeln!(out, "{{{}}}", json::escape_json_for_terminal(&fields.join(", ")))
}

pub fn time_of(measurement: &Measurement) -> Option<String> {
    measurement.time.map(|time| format!("{}.{:09}", time.as_secs(), time.subsec_nanos()))
}

/// Writes the *long* formats, which have one line for each count. `Wide` has one column for each count instead.
pub struct LongFormat<'a> {
    pub schema: &'a Schema,
    pub cgroup: Option<&'a str>,
    /// The JSON key for a task's label: "thread" or "process".
    pub task_key: &'static str,
    /// `-I` was given. The lines of totals then have "summary" in the field where an interval's lines have their time.
    pub has_intervals: bool,
}

impl LongFormat<'_> {
    pub fn write_perf_csv(
        &self,
        out: &mut dyn Write,
        measurement: &Measurement,
        separator: &str,
    ) -> io::Result<()> {
        for entry in measurement.entries(self.schema) {
            write_separated(out, &self.perf_csv_fields(measurement, &entry), separator)?;
        }
        Ok(())
    }

    fn perf_csv_fields(&self, measurement: &Measurement, entry: &Entry) -> Vec<String> {
        let mut fields = Vec::new();
        if let Some(time) = time_of(measurement) {
            fields.push(time);
        } else if self.has_intervals {
            fields.push("summary".into());
        }
        if entry.line.key != RowKey::Whole {
            fields.push(csv::text(&entry.line.label));
        }
        if entry.line.has_cpu_count() {
            fields.push(entry.line.cpus.to_string());
        }
        match entry.event {
            Some(event) => fields.extend([
                entry.line.figures[event].text(self.schema.decimals(event)),
                csv::text(self.schema.unit(event).1),
                csv::text(&self.schema.events[event].name),
            ]),
            None => fields.extend(blank(3)),
        }
        if let Some(cgroup) = self.cgroup {
            fields.push(csv::text(cgroup));
        }
        if measurement.runs > 1 {
            let spread = entry.figure().map(|figure| format!("{:.2}%", figure.spread.unwrap_or(0.0)));
            fields.push(spread.unwrap_or_default());
        }
        match entry.figure().map(Figure::running) {
            Some(running) => {
                fields.extend([running.nanoseconds.to_string(), format!("{:.2}", running.percent)])
            }
            None => fields.extend(blank(2)),
        }
        match entry.metric {
            Some((column, value)) => {
                let ShownMetric { number, unit, .. } = column.shown(value);
                fields.extend([number, csv::text(unit)]);
            }
            None => fields.extend(blank(2)),
        }
        fields
    }

    /// The first fields of a JSON object: its interval, and its thread, CPU or other part of the target.
    pub fn json_prefix(&self, measurement: &Measurement, line: &Line) -> Vec<(&'static str, String)> {
        let mut fields = Vec::new();
        if let Some(time) = time_of(measurement) {
            fields.push(("interval", time));
        }
        if self.schema.is_simulated() {
            fields.push(("simulated", "true".into()));
        }
        let label = json!(line.label).to_string();
        match line.key {
            RowKey::Whole => {}
            RowKey::Cpu(cpu) => fields.push(("cpu", format!("\"{cpu}\""))),
            RowKey::Core { .. } => fields.push(("core", label)),
            RowKey::Socket(_) => fields.push(("socket", label)),
            RowKey::Thread { .. } | RowKey::Process { .. } | RowKey::Unattributed => {
                fields.push((self.task_key, label))
            }
        }
        if line.has_cpu_count() {
            fields.push(("aggregate-number", line.cpus.to_string()));
        }
        fields
    }

    pub fn write_perf_json(&self, out: &mut dyn Write, measurement: &Measurement) -> io::Result<()> {
        let text = |text: &str| json!(text).to_string();
        for Entry { line, event, metric } in measurement.entries(self.schema) {
            let mut fields = self.json_prefix(measurement, line);
            if let Some(event) = event {
                let figure = &line.figures[event];
                fields.push(("counter-value", text(&figure.text(6))));
                fields.push(("unit", text(self.schema.unit(event).1)));
                fields.push(("event", text(&self.schema.events[event].name)));
                if let Some(cgroup) = self.cgroup {
                    fields.push(("cgroup", text(cgroup)));
                }
                if measurement.runs > 1 {
                    fields.push(("variance", format!("{:.2}", figure.spread.unwrap_or(0.0))));
                }
                let running = figure.running();
                fields.push(("event-runtime", running.nanoseconds.to_string()));
                fields.push(("pcnt-running", format!("{:.2}", running.percent)));
            }
            // Where there is no metric, perf writes a zero with an empty unit.
            let (value, unit) = metric.map_or((0.0, ""), |(column, value)| column.scaled(value));
            fields.push(("metric-value", format!("\"{value:.6}\"")));
            fields.push(("metric-unit", text(unit)));
            write_object(out, &fields)?;
        }
        Ok(())
    }

    pub fn write_csv(
        &self,
        out: &mut dyn Write,
        measurement: &Measurement,
        has_header: bool,
    ) -> io::Result<()> {
        if has_header {
            writeln!(
                out,
                "time,scope,event,value,unit,share_percent,spread_percent,running_ns,running_percent,metric,metric_value,note"
            )?;
        }
        for Entry { line, event, metric } in measurement.entries(self.schema) {
            let mut fields = vec![time_of(measurement).unwrap_or_default(), csv::text(&line.label)];
            match event {
                Some(event) => fields.extend(self.csv_count_fields(event, &line.figures[event])),
                None => fields.extend(blank(7)),
            }
            match metric {
                Some((column, value)) => fields.extend([csv::text(&column.name), format!("{value:.6}")]),
                None => fields.extend(blank(2)),
            }
            fields
                .push(event.and_then(|event| self.csv_note(event, &line.figures[event])).unwrap_or_default());
            write_separated(out, &fields, ",")?;
        }
        Ok(())
    }

    /// A table has two decimals for milliseconds, and CSV has six, down to the nanosecond.
    fn csv_decimals(&self, event: usize) -> usize {
        3 * self.schema.decimals(event)
    }

    fn csv_count_fields(&self, event: usize, figure: &Figure) -> [String; 7] {
        let number = |number: Option<f64>| number.map(|number| format!("{number:.4}")).unwrap_or_default();
        let running = figure.value.map(|_| figure.running());
        [
            csv::text(&self.schema.events[event].name),
            figure.text(self.csv_decimals(event)),
            csv::text(self.schema.unit(event).1),
            number(figure.share),
            number(figure.spread),
            running.map(|running| running.nanoseconds.to_string()).unwrap_or_default(),
            number(running.map(|running| running.percent)),
        ]
    }

    fn csv_note(&self, event: usize, figure: &Figure) -> Option<String> {
        if let Method::Unsupported(cause) = &self.schema.events[event].method {
            return Some(cause.reason());
        }
        if self.schema.is_simulated() {
            return Some("simulated".into());
        }
        let least = figure.lower_bound(self.csv_decimals(event))?;
        Some(format!("at least {least}: the kernel detached the counters from a program"))
    }
}

fn blank(fields: usize) -> Vec<String> {
    vec![String::new(); fields]
}
