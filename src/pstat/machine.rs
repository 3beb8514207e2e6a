//! The long formats for programs: perf stat's `-x` and `-j`, field for field, and CSV with a header.

use std::io::{self, Write};

use precord_record::count::{Method, RowKey};
use precord_report::render::{csv, json};
use serde_json::json;

use super::measurement::{Entry, Line, Measurement};
use super::schema::Schema;

/// perf quotes nothing. We do only where a field would otherwise be taken for two.
pub fn write_separated(out: &mut dyn Write, fields: &[String], separator: &str) -> io::Result<()> {
    let is_placeholder = |field: &str| field.starts_with("<not ") && separator == " ";
    let quoted =
        |field: &String| match (field.contains(separator) || field.contains('"')) && !is_placeholder(field) {
            true => format!("\"{}\"", field.replace('"', "\"\"")),
            false => field.clone(),
        };
    writeln!(out, "{}", fields.iter().map(quoted).collect::<Vec<_>>().join(separator))
}

/// Values are JSON already.
pub fn write_object(out: &mut dyn Write, fields: &[(&str, String)]) -> io::Result<()> {
    let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{} : {value}", json!(name))).collect();
    writeln!(out, "{{{}}}", json::harmless(&fields.join(", ")))
}

pub fn time_of(measurement: &Measurement) -> Option<String> {
    measurement.time.map(|time| format!("{}.{:09}", time.as_secs(), time.subsec_nanos()))
}

/// What every format's line begins with, beside the counts.
pub struct Context<'a> {
    pub schema: &'a Schema,
    pub cgroup: Option<&'a str>,
    /// The word that JSON has for a task.
    pub task_key: &'static str,
    /// The totals after intervals need a field where those have their time.
    pub has_intervals: bool,
}

impl Context<'_> {
    pub fn write_perf_csv(
        &self,
        out: &mut dyn Write,
        measurement: &Measurement,
        separator: &str,
    ) -> io::Result<()> {
        for Entry { line, event, metric } in measurement.entries(self.schema) {
            let mut fields: Vec<_> =
                time_of(measurement).or(self.has_intervals.then(|| "summary".into())).into_iter().collect();
            fields.extend((line.key != RowKey::Whole).then(|| csv::text(&line.label)));
            fields.extend(line.has_cpu_count().then(|| line.cpus.to_string()));
            let counted = event.map(|event| (event, &line.figures[event]));
            fields.extend(counted.map_or_else(Default::default, |(event, figure)| {
                [
                    figure.text(self.schema.decimals(event)),
                    csv::text(self.schema.unit(event).1),
                    csv::text(&self.schema.events[event].name),
                ]
            }));
            fields.extend(self.cgroup.map(csv::text));
            if measurement.runs > 1 {
                fields.push(
                    counted
                        .map(|(_, figure)| format!("{:.2}%", figure.spread.unwrap_or(0.0)))
                        .unwrap_or_default(),
                );
            }
            let running = counted.map(|(_, figure)| figure.running());
            fields
                .extend(running.map_or_else(Default::default, |(time, share)| {
                    [time.to_string(), format!("{share:.2}")]
                }));
            fields.extend(
                metric
                    .map(|(column, value)| column.shown(value))
                    .map_or_else(Default::default, |(number, unit, _)| [number, csv::text(unit)]),
            );
            write_separated(out, &fields, separator)?;
        }
        Ok(())
    }

    pub fn json_prefix(&self, measurement: &Measurement, line: &Line) -> Vec<(&'static str, String)> {
        let mut fields: Vec<_> = time_of(measurement).map(|time| ("interval", time)).into_iter().collect();
        let label = json!(line.label).to_string();
        fields.extend(match line.key {
            RowKey::Whole => None,
            RowKey::Cpu(cpu) => Some(("cpu", format!("\"{cpu}\""))),
            RowKey::Core { .. } => Some(("core", label)),
            RowKey::Socket(_) => Some(("socket", label)),
            RowKey::Thread { .. } | RowKey::Process { .. } | RowKey::Unattributed => {
                Some((self.task_key, label))
            }
        });
        fields.extend(line.has_cpu_count().then(|| ("aggregate-number", line.cpus.to_string())));
        fields
    }

    pub fn write_perf_json(&self, out: &mut dyn Write, measurement: &Measurement) -> io::Result<()> {
        let text = |text: &str| json!(text).to_string();
        for Entry { line, event, metric } in measurement.entries(self.schema) {
            let mut fields = self.json_prefix(measurement, line);
            if let Some((event, figure)) = event.map(|event| (event, &line.figures[event])) {
                let (name, (running, share)) = (&self.schema.events[event].name, figure.running());
                fields.extend([
                    ("counter-value", text(&figure.text(6))),
                    ("unit", text(self.schema.unit(event).1)),
                    ("event", text(name)),
                ]);
                fields.extend(self.cgroup.map(|cgroup| ("cgroup", text(cgroup))));
                fields.extend(
                    (measurement.runs > 1)
                        .then(|| ("variance", format!("{:.2}", figure.spread.unwrap_or(0.0)))),
                );
                fields.extend([
                    ("event-runtime", running.to_string()),
                    ("pcnt-running", format!("{share:.2}")),
                ]);
            }
            // Like perf, where there is no metric: the empty unit says so.
            let (value, unit) = metric.map_or((0.0, ""), |(column, value)| column.scaled(value));
            fields.extend([("metric-value", format!("\"{value:.6}\"")), ("metric-unit", text(unit))]);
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
        let number = |number: Option<f64>| number.map(|number| format!("{number:.4}")).unwrap_or_default();
        for Entry { line, event, metric } in measurement.entries(self.schema) {
            let mut fields = vec![time_of(measurement).unwrap_or_default(), csv::text(&line.label)];
            fields.extend(event.map_or_else(Default::default, |event| {
                let (figure, decimals) = (&line.figures[event], 3 * self.schema.decimals(event));
                let running = figure.value.map(|_| figure.running());
                [
                    csv::text(&self.schema.events[event].name),
                    figure.text(decimals),
                    csv::text(self.schema.unit(event).1),
                    number(figure.share),
                    number(figure.spread),
                    running.map(|(time, _)| time.to_string()).unwrap_or_default(),
                    number(running.map(|(_, share)| share)),
                ]
            }));
            fields.extend(metric.map_or_else(Default::default, |(column, value)| {
                [csv::text(&column.name), format!("{value:.6}")]
            }));
            let least =
                event.and_then(|event| line.figures[event].lower_bound(3 * self.schema.decimals(event)));
            fields.push(match (event.map(|event| &self.schema.events[event].method), least) {
                (Some(Method::Unsupported(cause)), _) => cause.reason(),
                (_, Some(least)) => {
                    format!("at least {least}: the kernel detached the counters from a program")
                }
                _ => String::new(),
            });
            write_separated(out, &fields, ",")?;
        }
        Ok(())
    }
}
