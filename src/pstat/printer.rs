//! Sends each measurement to the chosen output, and says once what bears on trust.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context as _, Result};
use precord_record::count::{Breakdown, Count, CountedEvent, Method};
use precord_record::event::why_no_counter;
use precord_report::render::table::{Style, write_notes};
use precord_report::view::trust::Note;

use super::human;
use super::machine::Context;
use super::measurement::{Figure, Line, Measurement};
use super::options::{Format, Options};
use super::schema::Schema;
use super::wide::Wide;
use crate::cli::{destination, terminal};

/// As with vmstat, the heading comes again before it has scrolled far away.
const ROWS_A_HEADING: usize = 22;

enum Stream {
    Error,
    Output,
    File(File),
}

pub struct Printer<'a> {
    options: &'a Options,
    stream: Stream,
    has_written: bool,
    rows_since_heading: usize,
    told: Vec<String>,
}

impl<'a> Printer<'a> {
    /// An existing file is not emptied until there is something to write.
    pub fn new(options: &'a Options) -> Result<Self> {
        let stream = match options.output.output.as_deref() {
            None => Stream::Error,
            Some(path) if path == Path::new("-") => Stream::Output,
            Some(path) => Stream::File(destination::open(path, true)?),
        };
        Ok(Self { options, stream, has_written: false, rows_since_heading: 0, told: Vec::new() })
    }

    fn is_for_people(&self) -> bool {
        let output = &self.options.output;
        output.separator.is_none()
            && !output.json
            && output.format.is_none_or(|format| format == Format::Table)
    }

    pub fn print(
        &mut self,
        schema: &Schema,
        measurement: &Measurement,
        target: &str,
        remarks: &[String],
    ) -> Result<()> {
        let mut is_first = !std::mem::replace(&mut self.has_written, true);
        if let Stream::File(file) = &self.stream
            && is_first
            && file.metadata()?.is_file()
        {
            if self.options.output.append { is_first = file.metadata()?.len() == 0 } else { file.set_len(0)? }
        }
        let mut notes = notes(schema, measurement, remarks);
        notes.retain(|note| !self.told.contains(&note.text));
        self.told.extend(notes.iter().map(|note| note.text.clone()));

        let (mut text, mut aside) = (Vec::new(), Vec::new());
        let style = if matches!(self.stream, Stream::Error) {
            terminal::style(io::stderr())
        } else {
            Style::default()
        };
        write_notes(&mut aside, &notes, style)?;
        self.format(&mut text, schema, measurement, target, is_first)?;
        match (self.is_for_people(), &self.stream) {
            (true, _) if measurement.time.is_some() => text = [aside, text].concat(),
            (true, _) => text.extend(aside),
            // Among the counts, a parser would trip over them.
            (false, Stream::Error) if !io::stderr().is_terminal() => {}
            (false, _) => drop(io::stderr().write_all(&aside)),
        }
        match &mut self.stream {
            Stream::Error => io::stderr().write_all(&text),
            Stream::Output => io::stdout().write_all(&text).and_then(|()| io::stdout().flush()),
            Stream::File(file) => file.write_all(&text),
        }
        .context("cannot write the counts")
    }

    fn format(
        &mut self,
        out: &mut Vec<u8>,
        schema: &Schema,
        measurement: &Measurement,
        target: &str,
        is_first: bool,
    ) -> io::Result<()> {
        let (options, output) = (self.options, &self.options.output);
        let cgroup = options.target.cgroup.as_ref().map(|cgroup| cgroup.to_string_lossy());
        let task_key = if options.breakdown() == Breakdown::Process { "process" } else { "thread" };
        let context = Context {
            schema,
            cgroup: cgroup.as_deref(),
            task_key,
            has_intervals: options.interval.is_some(),
        };
        let wide = (output.wide || output.metric_only)
            .then(|| Wide::new(schema, output.metric_only, self.is_for_people()));
        let format = if output.json { Format::Json } else { output.format.unwrap_or(Format::Table) };
        match (wide, output.separator.as_deref(), format) {
            (None, Some(separator), _) => context.write_perf_csv(out, measurement, separator),
            (None, _, Format::Json) => context.write_perf_json(out, measurement),
            (None, _, Format::Csv) => context.write_csv(out, measurement, is_first),
            (None, _, Format::Table) => human::write(out, schema, measurement, target),
            (Some(wide), Some(separator), _) => wide.write_separated(out, measurement, separator, is_first),
            (Some(wide), _, Format::Json) => wide.write_json(out, measurement, &context),
            (Some(wide), _, Format::Csv) => wide.write_separated(out, measurement, ",", is_first),
            (Some(wide), _, Format::Table) => {
                let is_watched = matches!(self.stream, Stream::Error) && io::stderr().is_terminal();
                let is_due = self.rows_since_heading == 0
                    || measurement.time.is_none()
                    || is_watched && self.rows_since_heading >= ROWS_A_HEADING;
                self.rows_since_heading =
                    measurement.lines.len() + if is_due { 1 } else { self.rows_since_heading };
                wide.write_table(out, measurement, is_due)?;
                if measurement.time.is_none() { human::write_times(out, measurement) } else { Ok(()) }
            }
        }
    }
}

fn notes(schema: &Schema, measurement: &Measurement, remarks: &[String]) -> Vec<Note> {
    let mut notes = Vec::<Note>::new();
    let mut add = |text: String, remedy: &str| {
        notes.extend(
            notes.iter().all(|note| note.text != text).then(|| Note::new("count", None, text, remedy)),
        )
    };
    let figures = || measurement.lines.iter().flat_map(|line| line.figures.iter().zip(&schema.events));
    for event in &schema.events {
        if let Method::Unsupported(cause) = &event.method {
            add(format!("<not supported>: {}", cause.footnote()), "");
        }
    }
    if schema.events.iter().any(|event| event.kernel_refused) {
        add(":u leaves out the kernel, which this user may not count".into(), "run with sudo for that");
    }
    if figures().any(|(figure, _)| matches!(figure.count, Count::Scaled { .. })) {
        add(
            "Scaled counts are estimates: there are more events than hardware counters".into(),
            "count fewer at a time for exact ones",
        );
    }
    // A thread that came and went unseen has no counts at all, and a remark of its own.
    let lacks_a_counter = |line: &Line| {
        let is_missing = |(figure, event): (&Figure, &CountedEvent)| {
            figure.count == Count::NotCounted && (event.spec.is_hardware() || event.spec.is_uncore)
        };
        let is_seen =
            !line.is_of_task() || remarks.is_empty() || line.figures.iter().any(|one| one.value.is_some());
        is_seen && line.figures.iter().zip(&schema.events).any(is_missing)
    };
    if measurement.lines.iter().any(lacks_a_counter) {
        let (cause, remedy) = why_no_counter();
        add(format!("<not counted>: the event got no hardware counter, because {cause}"), remedy);
    }
    for (index, column) in schema.metrics.iter().enumerate().filter(|(_, column)| column.event.is_none()) {
        if measurement.lines.iter().all(|line| line.metrics[index].is_none()) {
            add(
                format!("{} is left out where an input is missing or it would divide by zero", column.name),
                "",
            );
        }
    }
    remarks.iter().for_each(|remark| add(remark.clone(), ""));
    notes
}
