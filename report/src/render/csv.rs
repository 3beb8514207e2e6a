//! A sheet as CSV.

use std::io::{self, Write};

use super::{Audience, Sheet};
use crate::query::Value;
use crate::text::{escape_for_terminal, units};

pub fn write(out: &mut dyn Write, sheet: &Sheet, has_header: bool) -> io::Result<()> {
    let shown = sheet.shown_to(Audience::Programs);
    let mut writer = csv::Writer::from_writer(out);
    // Unwraps an I/O error, so that the caller can still recognise `BrokenPipe`.
    let to_io_error = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    if has_header {
        writer
            .write_record(shown.iter().map(|index| text(&sheet.columns[*index].name)))
            .map_err(to_io_error)?;
    }
    for row in sheet.rows() {
        writer.write_record(shown.iter().map(|index| field(&row[*index]))).map_err(to_io_error)?;
    }
    writer.flush()
}

/// A spreadsheet would run a field that starts like a formula. Such a field gets an apostrophe in front, which makes it
/// plain text.
pub fn text(text: &str) -> String {
    let text = escape_for_terminal(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.into() }
}

fn field(value: &Value) -> String {
    match value {
        Value::Empty => String::new(),
        Value::Text(content) => text(content),
        Value::Id(id) => id.to_string(),
        Value::Address(address) => format!("{address:#x}"),
        Value::Time(time) => units::seconds(*time),
        Value::Count(number) | Value::Amount(number, _) => number.to_string(),
        Value::Change(change, _) => (change.round() as i64).to_string(),
        Value::Percent(number) | Value::Ratio(number) => format!("{number:.4}"),
        Value::Flag(flag) => flag.to_string(),
    }
}
