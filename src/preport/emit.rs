//! Writes an answer in the format and to the place that the user chose.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use precord_report::note::Note;
use precord_report::render::sheets::Layout;
use precord_report::render::table::{self, Style, write_notes};
use precord_report::render::{Document, csv, json};

use super::endings;
use super::options::{Format, Options, Percentage};
use crate::cli::destination::write_to;
use crate::cli::{terminal, usage_error};

impl Options {
    pub(super) fn format(&self) -> Format {
        let by_ending = || endings::format_of(self.output.output.as_deref()?);
        self.output.format.or_else(by_ending).unwrap_or(if self.output.open {
            Format::Html
        } else {
            Format::Table
        })
    }

    /// The path for the SVG picture, if the options ask for one.
    pub(super) fn picture_path(&self) -> Option<&Path> {
        let as_output = || self.output.output.as_deref().unwrap_or(Path::new("-"));
        self.output.flamegraph.as_deref().or((self.format() == Format::Svg).then(as_output))
    }

    /// Whether to write an output other than the SVG picture.
    /// The picture replaces the table, unless both are asked for.
    pub(super) fn wants_text(&self) -> bool {
        let is_asked_for = self.output.format.is_some() || self.output.output.is_some() || self.output.open;
        self.format() != Format::Svg && (is_asked_for || self.output.flamegraph.is_none())
    }

    pub(super) fn say(&self, text: String) {
        if !self.output.quiet {
            say!("preport: {text}");
        }
    }

    pub(super) fn announce_picture(&self, path: &Path) {
        if path != Path::new("-") {
            self.say(format!("wrote {}; open it in a browser", path.display()));
        }
    }

    pub(super) fn is_to_stdout(&self) -> bool {
        self.output.output.as_deref().is_none_or(|path| path == Path::new("-"))
    }

    pub(super) fn style(&self) -> Style {
        if self.is_to_stdout() { terminal::style(io::stdout()) } else { Style::default() }
    }

    /// `lines_above` is the number of lines that come before the rows.
    pub(super) fn layout(&self, lines_above: usize) -> Layout {
        /// Lines reserved for the column titles, the remark on omitted rows, and the shell prompts before and after.
        const RESERVED_LINES: usize = 5;
        const FEWEST_ROWS: usize = 10;
        let table = &self.table;
        let percent_limit =
            table.percent_limit.or(table.call_graph.as_ref().and_then(|tree| tree.percent_limit));
        let is_unlimited = table.top.is_none() && percent_limit.is_none();
        let screen = terminal::size(io::stdout())
            .filter(|_| is_unlimited && self.is_to_stdout() && self.format() == Format::Table);
        Layout {
            top: table.top.filter(|top| *top > 0),
            percent_limit: percent_limit.unwrap_or(0.0),
            is_limit_chosen: percent_limit.is_some() || table.top == Some(0),
            room: screen.map(|(_, rows)| rows.saturating_sub(lines_above + RESERVED_LINES).max(FEWEST_ROWS)),
            shows_samples: table.shows_samples,
            hides_totals: table.no_children,
            hides_rows_without_own_cost: table.no_children || screen.is_some(),
            is_relative: table.percentage == Percentage::Relative,
        }
    }

    pub(super) fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        write_to(self.output.output.as_deref(), write)
    }

    /// Prints the notes on standard error, for the formats that have no place for them.
    pub(super) fn print_notes(&self, notes: &[Note]) {
        if !self.output.quiet {
            let _ = write_notes(&mut io::stderr(), notes, terminal::style(io::stderr()));
        }
    }

    pub(super) fn emit(&self, document: &Document) -> Result<()> {
        match self.format() {
            Format::Table => self.write(|out| table::write(out, document, self.style())),
            Format::Json => self.write(|out| json::write(out, document)),
            Format::Csv => {
                self.print_notes(&document.notes);
                self.write(|out| csv::write(out, &document.sheet, true))
            }
            _ => Err(usage_error("this view comes as table, csv or json")),
        }
    }

    /// The layout of the rows that follow a document's heading and notes.
    pub(super) fn layout_under(&self, document: &Document) -> Layout {
        self.layout(self.lines_of(document))
    }

    /// How many lines the document takes as text.
    pub(super) fn lines_of(&self, document: &Document) -> usize {
        let mut text = Vec::new();
        let _ = table::write(&mut text, document, self.style());
        text.iter().filter(|byte| **byte == b'\n').count()
    }
}
