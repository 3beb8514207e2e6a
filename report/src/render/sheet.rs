//! A table's columns and lines, independent of the output format.

use crate::note::Note;
use crate::query::Value;
use crate::text::Fit;

/// Which output formats show a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    All,
    /// Only the text table.
    People,
    /// Only CSV and JSON.
    Programs,
    /// No format. The column exists only so that each row still has one value for each column.
    Nobody,
}

#[derive(Clone, Debug)]
pub struct Column {
    /// The header in CSV, and the key in JSON.
    pub name: String,
    /// The heading in the text table.
    pub title: String,
    pub audience: Audience,
    pub fit: Fit,
}

impl Column {
    pub fn new(name: impl Into<String>, title: impl Into<String>) -> Self {
        Self { name: name.into(), title: title.into(), audience: Audience::All, fit: Fit::Whole }
    }

    pub fn for_programs(name: impl Into<String>) -> Self {
        Self { audience: Audience::Programs, ..Self::new(name, "") }
    }

    pub fn for_people(title: impl Into<String>) -> Self {
        Self { audience: Audience::People, ..Self::new("", title) }
    }

    /// The same column, left out of the text table.
    pub fn hidden_from_people(self) -> Self {
        let is_for_programs = matches!(self.audience, Audience::All | Audience::Programs);
        Self { audience: if is_for_programs { Audience::Programs } else { Audience::Nobody }, ..self }
    }

    pub fn fitting(self, fit: Fit) -> Self {
        Self { fit, ..self }
    }
}

#[derive(Clone, Debug)]
pub enum Line {
    /// One value for each column.
    Row(Vec<Value>),
    /// For people: a row that stands out, such as a thread's subtotal.
    Heading(String),
    /// For people: a line of explanation, such as how many rows were left out.
    Remark(String),
}

#[derive(Clone, Debug, Default)]
pub struct Sheet {
    pub columns: Vec<Column>,
    pub lines: Vec<Line>,
}

impl Sheet {
    /// The indexes of the columns that this audience sees.
    pub fn shown_to(&self, audience: Audience) -> Vec<usize> {
        (0..self.columns.len())
            .filter(|index| [Audience::All, audience].contains(&self.columns[*index].audience))
            .collect()
    }

    pub fn rows(&self) -> impl Iterator<Item = &Vec<Value>> {
        self.lines.iter().filter_map(|line| if let Line::Row(row) = line { Some(row) } else { None })
    }
}

/// Everything that is printed for one query.
#[derive(Clone, Debug, Default)]
pub struct Document {
    /// For people: what was recorded, and what the filters kept.
    pub heading: Vec<String>,
    /// For programs: what `heading` tells people.
    pub facts: serde_json::Map<String, serde_json::Value>,
    pub notes: Vec<Note>,
    pub sheet: Sheet,
}
