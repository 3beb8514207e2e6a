//! Writes a document as a text table, for people.

use std::borrow::Cow;
use std::io::{self, Write};

use super::{Audience, Document, Line, Sheet};
use crate::note::Note;
use crate::query::Value;
use crate::text::{
    Fit, escape_for_terminal, shorten, truncate_keeping_end, truncate_keeping_start, units, width, wrap,
};

/// The number of spaces between two columns.
const GAP: usize = 2;

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// The width to fit the output to. `None` for a file or a pipe, where nothing is shortened.
    pub columns: Option<usize>,
    pub has_colour: bool,
}

/// The numbers are the terminal's SGR codes.
#[derive(Clone, Copy)]
pub enum Ink {
    Bold = 1,
    Faint = 2,
    Warning = 33,
}

impl Style {
    pub fn paint(self, ink: Ink, text: &str) -> String {
        if self.has_colour { format!("\x1b[{}m{text}\x1b[0m", ink as u8) } else { text.into() }
    }

    /// The number of columns that a line may use.
    pub fn room(self) -> usize {
        self.columns.unwrap_or(usize::MAX)
    }
}

pub fn write(out: &mut dyn Write, document: &Document, style: Style) -> io::Result<()> {
    for (index, line) in document.heading.iter().enumerate() {
        if index == 0 {
            writeln!(
                out,
                "{}",
                style.paint(Ink::Bold, &truncate_keeping_start(&escape_for_terminal(line), style.room()))
            )?;
        } else {
            writeln!(out, "{}", wrap(&escape_for_terminal(line), style.room()).join("\n"))?;
        }
    }
    write_notes(out, &document.notes, style)?;
    if !document.sheet.lines.is_empty() {
        writeln!(out)?;
        write_sheet(out, &document.sheet, style)?;
    }
    Ok(())
}

pub fn write_notes(out: &mut dyn Write, notes: &[Note], style: Style) -> io::Result<()> {
    for note in notes {
        for (index, line) in
            wrap(&escape_for_terminal(&note.to_string()), style.room().saturating_sub(2)).iter().enumerate()
        {
            writeln!(out, "{} {line}", if index == 0 { style.paint(Ink::Warning, "!") } else { " ".into() })?;
        }
    }
    Ok(())
}

pub fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Text(text) => return escape_for_terminal(text),
        Value::Empty => String::new(),
        Value::Id(id) => id.to_string(),
        Value::Address(address) => format!("{address:#x}"),
        Value::Time(time) => format!("{:.3} s", *time as f64 / 1e9),
        Value::Count(count) => units::count(*count),
        Value::Amount(amount, unit) => units::amount(*amount, *unit),
        Value::Change(change, unit) => format!(
            "{}{}",
            if *change < 0.0 { '-' } else { '+' },
            units::amount(change.abs().round() as u64, *unit)
        ),
        Value::Percent(percent) => format!("{percent:.2}%"),
        Value::Ratio(ratio) => format!("{ratio:.2}"),
        Value::Flag(flag) => if *flag { "yes" } else { "no" }.into(),
    }
    .into()
}

pub fn fitted(text: &str, fit: Fit, columns: usize) -> Cow<'_, str> {
    match fit {
        Fit::Whole | Fit::KeepStart => truncate_keeping_start(text, columns),
        Fit::KeepEnd => truncate_keeping_end(text, columns),
        Fit::Function => {
            // A call tree's lines are drawn in front of the name.
            let name = text.trim_start_matches([' ', '│', '├', '└', '─']);
            let indent = truncate_keeping_end(&text[..text.len() - name.len()], columns / 2);
            format!("{indent}{}", shorten(name, columns - width(&indent))).into()
        }
    }
}

/// Shrinks the widths to fit `room`. The widest flexible columns shrink first, and a column of function names shrinks
/// the least.
fn narrow(widths: &mut [usize], fits: &[Fit], room: usize) {
    const MIN_WIDTH: usize = 6;
    for width in widths.iter_mut() {
        *width = room.min(*width);
    }
    let excess = (widths.iter().sum::<usize>() + GAP * widths.len().saturating_sub(1)).saturating_sub(room);
    for _ in 0..excess {
        let flexible =
            widths.iter_mut().zip(fits).filter(|(width, fit)| **fit != Fit::Whole && **width > MIN_WIDTH);
        let shrink_weight = |fit: &Fit| match fit {
            Fit::Function => 1,
            Fit::KeepEnd => 2,
            Fit::KeepStart | Fit::Whole => 3,
        };
        let Some((width, _)) = flexible.max_by_key(|(width, fit)| **width * shrink_weight(fit)) else {
            break;
        };
        *width -= 1;
    }
}

pub fn write_sheet(out: &mut dyn Write, sheet: &Sheet, style: Style) -> io::Result<()> {
    /// In a pipe, one long name must not pad every other line to its length.
    const MAX_PADDED_WIDTH: usize = 80;
    let shown = sheet.shown_to(Audience::People);
    let fits: Vec<_> = shown.iter().map(|index| sheet.columns[*index].fit).collect();
    let titles: Vec<_> =
        shown.iter().map(|index| escape_for_terminal(&sheet.columns[*index].title)).collect();
    let is_text = |index: &usize| {
        sheet.columns[*index].fit != Fit::Whole
            || sheet.rows().any(|row| matches!(row[*index], Value::Text(_)))
    };
    let is_left_aligned: Vec<_> = shown.iter().map(is_text).collect();
    let natural_width = |(index, title): (&usize, &Cow<str>)| {
        sheet.rows().map(|row| width(&cell(&row[*index]))).fold(width(title), usize::max)
    };
    let mut widths: Vec<_> = shown.iter().zip(&titles).map(natural_width).collect();
    match style.columns {
        Some(room) => narrow(&mut widths, &fits, room),
        None => {
            for (width, fit) in widths.iter_mut().zip(&fits) {
                if *fit != Fit::Whole {
                    *width = MAX_PADDED_WIDTH.min(*width);
                }
            }
        }
    }

    let join = |cells: &[Cow<str>]| {
        let mut line = String::new();
        for (index, text) in cells.iter().enumerate() {
            let text = if style.columns.is_some() {
                fitted(text, fits[index], widths[index])
            } else {
                Cow::Borrowed(&**text)
            };
            let padding = " ".repeat(widths[index].saturating_sub(width(&text)));
            line.extend(if is_left_aligned[index] {
                [&*text, &padding, "  "]
            } else {
                [&padding, &*text, "  "]
            });
        }
        truncate_keeping_start(line.trim_end(), style.room()).into_owned()
    };
    writeln!(out, "{}", style.paint(Ink::Bold, &join(&titles)))?;
    for (number, line) in sheet.lines.iter().enumerate() {
        let inked = |ink, text: &str| {
            style.paint(ink, &truncate_keeping_start(&escape_for_terminal(text), style.room()))
        };
        match line {
            Line::Row(row) => {
                writeln!(out, "{}", join(&shown.iter().map(|index| cell(&row[*index])).collect::<Vec<_>>()))?
            }
            Line::Heading(text) => {
                writeln!(out, "{}{}", if number > 0 { "\n" } else { "" }, inked(Ink::Bold, text))?
            }
            Line::Remark(text) => writeln!(out, "{}", inked(Ink::Faint, text))?,
        }
    }
    Ok(())
}
