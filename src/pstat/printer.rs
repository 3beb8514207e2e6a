//! Sends each measurement to the chosen output, and prints each note only once.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context as _, Result};
use precord_record::count::Breakdown;
use precord_report::render::table::{Style, write_notes};

use super::csv_json::LongFormat;
use super::measurement::Measurement;
use super::notes::notes;
use super::options::{Format, Options};
use super::schema::Schema;
use super::table;
use super::wide::Wide;
use crate::cli::{destination, terminal};

/// On a terminal, the `--wide` heading is repeated after this many rows, as vmstat does.
const ROWS_PER_HEADING: usize = 22;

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
    /// The text of each note that has been printed.
    printed_notes: Vec<String>,
}

impl<'a> Printer<'a> {
    /// An existing file is not emptied until there is something to write.
    pub fn new(options: &'a Options) -> Result<Self> {
        let stream = match options.output.output.as_deref() {
            None => Stream::Error,
            Some(path) if path == Path::new("-") => Stream::Output,
            Some(path) => Stream::File(destination::open(path, true)?),
        };
        Ok(Self { options, stream, has_written: false, rows_since_heading: 0, printed_notes: Vec::new() })
    }

    pub fn print(
        &mut self,
        schema: &Schema,
        measurement: &Measurement,
        target: &str,
        remarks: &[String],
    ) -> Result<()> {
        let is_first = self.begin_writing()?;
        let mut notes = notes(schema, measurement, remarks);
        notes.retain(|note| {
            let is_new = !self.printed_notes.contains(&note.text);
            if is_new {
                self.printed_notes.push(note.text.clone());
            }
            is_new
        });

        let mut text = Vec::new();
        let mut notes_text = Vec::new();
        let style = if matches!(self.stream, Stream::Error) {
            terminal::style(io::stderr())
        } else {
            Style::default()
        };
        write_notes(&mut notes_text, &notes, style)?;
        self.format(&mut text, schema, measurement, target, is_first)?;
        if !self.options.is_for_people() {
            // The notes go to standard error. If the counts go there too and it is not a terminal, the notes
            // are dropped, because they would break a parser.
            if !matches!(self.stream, Stream::Error) || io::stderr().is_terminal() {
                let _ = io::stderr().write_all(&notes_text);
            }
        } else if measurement.time.is_some() {
            text = [notes_text, text].concat();
        } else {
            text.extend(notes_text);
        }
        match &mut self.stream {
            Stream::Error => io::stderr().write_all(&text),
            Stream::Output => io::stdout().write_all(&text).and_then(|()| io::stdout().flush()),
            Stream::File(file) => file.write_all(&text),
        }
        .context("cannot write the counts")
    }

    /// Empties the file before the first write. Returns whether the output is still empty, and so needs a header.
    fn begin_writing(&mut self) -> io::Result<bool> {
        if std::mem::replace(&mut self.has_written, true) {
            return Ok(false);
        }
        if let Stream::File(file) = &self.stream
            && file.metadata()?.is_file()
        {
            if self.options.output.append {
                return Ok(file.metadata()?.len() == 0);
            }
            file.set_len(0)?;
        }
        Ok(true)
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
        let long = LongFormat {
            schema,
            cgroup: cgroup.as_deref(),
            task_key,
            has_intervals: options.interval.is_some(),
        };
        let wide = (output.wide || output.metric_only).then(|| Wide::new(schema, output.metric_only));
        let format = if output.json { Format::Json } else { output.format.unwrap_or(Format::Table) };
        match (wide, output.separator.as_deref(), format) {
            (None, Some(separator), _) => long.write_perf_csv(out, measurement, separator),
            (None, _, Format::Json) => long.write_perf_json(out, measurement),
            (None, _, Format::Csv) => long.write_csv(out, measurement, is_first),
            (None, _, Format::Table) => table::write(out, schema, measurement, target),
            (Some(wide), Some(separator), _) => wide.write_separated(out, measurement, separator, is_first),
            (Some(wide), _, Format::Json) => wide.write_json(out, measurement, &long),
            (Some(wide), _, Format::Csv) => wide.write_separated(out, measurement, ",", is_first),
            (Some(wide), _, Format::Table) => {
                let is_on_terminal = matches!(self.stream, Stream::Error) && io::stderr().is_terminal();
                let needs_heading = self.rows_since_heading == 0
                    || measurement.time.is_none()
                    || is_on_terminal && self.rows_since_heading >= ROWS_PER_HEADING;
                if needs_heading {
                    self.rows_since_heading = 1;
                }
                self.rows_since_heading += measurement.lines.len();
                wide.write_table(out, measurement, needs_heading)?;
                if measurement.time.is_none() { table::write_times(out, measurement) } else { Ok(()) }
            }
        }
    }
}
