//! A document as JSON, with each row on its own line.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::{Audience, Document};
use crate::note::Note;
use crate::query::Value;
use crate::text::needs_escaping;

pub fn write(out: &mut dyn Write, document: &Document) -> io::Result<()> {
    let sheet = &document.sheet;
    let shown = sheet.shown_to(Audience::Programs);
    writeln!(out, "{{")?;
    for (name, fact) in document.facts.iter().chain([(&"notes".to_owned(), &notes(&document.notes))]) {
        writeln!(out, "  {}: {},", json!(name), escape_json_for_terminal(&fact.to_string()))?;
    }
    write!(out, "  \"rows\": [")?;
    for (number, row) in sheet.rows().enumerate() {
        let object: Json =
            shown.iter().map(|index| (sheet.columns[*index].name.clone(), value(&row[*index]))).collect();
        write!(
            out,
            "{}\n    {}",
            if number > 0 { "," } else { "" },
            escape_json_for_terminal(&object.to_string())
        )?;
    }
    writeln!(out, "\n  ]\n}}")
}

/// JSON escapes only the control characters below U+0020, but a terminal also acts on other control characters. This
/// function escapes those as well, which leaves the JSON's meaning unchanged.
pub fn escape_json_for_terminal(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && needs_escaping(character) {
            out.push_str(&format!("\\u{:04x}", character as u32));
        } else {
            out.push(character);
        }
    }
    out
}

pub fn rounded(number: f64) -> Json {
    // Four decimals, as in CSV.
    json!(format!("{number:.4}").parse::<f64>().ok())
}

pub fn notes(notes: &[Note]) -> Json {
    let note = |note: &Note| {
        json!({
            "kind": note.kind.name(),
            "percent": note.percent.map(rounded),
            "text": note.text,
            "remedy": note.remedy,
        })
    };
    notes.iter().map(note).collect()
}

fn value(value: &Value) -> Json {
    match value {
        Value::Empty => Json::Null,
        Value::Text(text) => json!(**text),
        Value::Id(id) => json!(id),
        // As a number, it would lose its low bits in JavaScript.
        Value::Address(address) => json!(format!("{address:#x}")),
        Value::Time(time) => json!(*time as f64 / 1e9),
        Value::Count(number) | Value::Amount(number, _) => json!(number),
        Value::Change(change, _) => json!(change.round() as i64),
        Value::Percent(number) | Value::Ratio(number) => rounded(*number),
        Value::Flag(flag) => json!(flag),
    }
}
