//! Parses the programs' output, and has assertions about it.

use std::collections::BTreeMap;

use precord_format::{Chunk, Decoder, Item, Reader};
use serde_json::Value;

use crate::sandbox::Sandbox;

/// A row of CSV, by column.
#[derive(Clone, Debug, PartialEq)]
pub struct Row(pub BTreeMap<String, String>);

impl std::ops::Index<&str> for Row {
    type Output = str;

    #[track_caller]
    fn index(&self, column: &str) -> &str {
        self.0.get(column).unwrap_or_else(|| panic!("no column {column} in {self:?}"))
    }
}

impl Row {
    #[track_caller]
    pub fn number(&self, column: &str) -> f64 {
        self[column].parse().unwrap_or_else(|_| panic!("{column} is no number in {self:?}"))
    }
}

pub fn parse_csv(text: &str) -> Vec<Row> {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers().unwrap().clone();
    let row = |record: csv::Result<csv::StringRecord>| {
        Row(header.iter().map(String::from).zip(record.unwrap().iter().map(String::from)).collect())
    };
    reader.records().map(row).collect()
}

/// The first row with these values.
#[track_caller]
pub fn find<'a>(rows: &'a [Row], wanted: &[(&str, &str)]) -> &'a Row {
    let found = rows.iter().find(|row| wanted.iter().all(|(column, value)| &row[*column] == *value));
    found.unwrap_or_else(|| panic!("no row with {wanted:?} in {:#?}", &rows[..rows.len().min(12)]))
}

/// Compares two percentages. The tolerance is four standard deviations of a share of that many samples. It has
/// two more percentage points for a virtual machine, whose timers also count the time that the host takes away.
#[track_caller]
pub fn assert_share(found: f64, expected: f64, samples: f64) {
    let tolerance = 4.0 * (expected * (100.0 - expected) / samples).sqrt() + 2.0;
    assert!(
        (found - expected).abs() <= tolerance,
        "{found}% is not within {tolerance:.1} points of {expected}%"
    );
}

/// Folded stacks, each with the sum of its samples' periods.
pub struct Folded(pub Vec<(String, f64)>);

impl Folded {
    pub fn sum(&self, matches: impl Fn(&str) -> bool) -> f64 {
        self.0.iter().filter(|(stack, _)| matches(stack)).map(|(_, period)| period).sum()
    }

    /// Takes the stacks that contain `among`. Checks that at least `percent` of them, by period, contain `chain` and
    /// are not truncated.
    #[track_caller]
    pub fn assert_chain(&self, among: &str, chain: &str, percent: f64) {
        let is_right = |stack: &str| stack.contains(chain) && !stack.contains("[truncated]");
        let all = self.sum(|stack| stack.contains(among));
        assert!(all > 0.0, "no stack has {among}; some are: {:#?}", &self.0[..self.0.len().min(6)]);
        let right = self.sum(|stack| stack.contains(among) && is_right(stack));
        let wrong: Vec<_> =
            self.0.iter().filter(|(stack, _)| stack.contains(among) && !is_right(stack)).take(6).collect();
        assert!(100.0 * right / all >= percent, "only {right} of {all} have {chain}; others: {wrong:#?}");
    }
}

pub const MARK: &str = "[unconfirmed callers]";

pub fn without_marks(folded: &Folded) -> Folded {
    Folded(folded.0.iter().map(|(stack, period)| (stack.replace(&format!("{MARK};"), ""), *period)).collect())
}

/// Most of these methods run `preport` with the given arguments, and parse its output.
impl Sandbox {
    #[track_caller]
    pub fn csv(&self, arguments: &str) -> Vec<Row> {
        parse_csv(&self.ok(&format!("preport {arguments} --format csv")))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("preport {arguments} --format json"))).unwrap()
    }

    #[track_caller]
    pub fn info(&self) -> Value {
        self.json("info")
    }

    #[track_caller]
    pub fn samples(&self) -> f64 {
        self.info()["samples"].as_f64().unwrap()
    }

    /// Each stack ends with `;`, so that `;name;` matches a whole frame anywhere.
    #[track_caller]
    pub fn folded(&self, arguments: &str) -> Folded {
        let line = |line: &str| {
            line.rsplit_once(' ')
                .map(|(stack, period)| (format!("{stack};"), period.parse().unwrap()))
                .unwrap()
        };
        Folded(self.ok(&format!("preport {arguments} --format folded")).lines().map(line).collect())
    }

    /// Every chunk of precord.data.
    pub fn chunks(&self) -> Vec<Chunk> {
        let bytes = std::fs::read(self.path("precord.data")).unwrap();
        let mut reader = Reader::new(&bytes[..]).unwrap();
        let mut chunks = Vec::new();
        while let Some(Item::Chunk(packed)) = reader.next_item().unwrap() {
            chunks.push(Decoder::default().decode(&packed).unwrap());
        }
        chunks
    }

    /// The report's note of this kind, as "text; remedy".
    pub fn note(&self, arguments: &str, kind: &str) -> Option<String> {
        let report = self.json(arguments);
        let note = report["notes"].as_array().unwrap().iter().find(|note| note["kind"] == kind)?;
        Some(format!("{}; {}", note["text"].as_str().unwrap(), note["remedy"].as_str().unwrap()))
    }
}
