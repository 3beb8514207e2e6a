//! A doubt about an answer, with its share and its remedy.

use std::fmt;

use crate::text::units::percent;
use crate::text::{lowercase_words, snake_case};

/// Scripts see these names, in snake case. Renaming one changes the JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoteKind {
    Damaged,
    Unfinished,
    /// A doubt that the recorder wrote into the file.
    Remark,
    /// Records of mappings, threads or switches.
    LostRecords,
    UnreadableRecords,
    LostSamples,
    Throttled,
    Multiplexed,
    KernelNotSampled,
    /// CPU time that the event's own count lacks.
    Unwatched,
    /// Events that were counted, and that no sample stands for.
    Unsampled,
    FewSamples,
    NoBlockedTime,
    NoStack,
    CutStacks,
    Unnamed,
    NoLines,
    NoSource,
    StaleSource,
    NoCode,
    /// Branches of a call tree are left out.
    Pruned,
    KernelOnOneSide,
    /// A diff has one recording a side.
    SingleRuns,
    FewRuns,
    /// About one of pstat's counts.
    Count,
}

impl NoteKind {
    pub fn name(self) -> String {
        snake_case(self)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub kind: NoteKind,
    /// How much of the answer it touches.
    pub percent: Option<f64>,
    pub text: String,
    /// Empty if there is none.
    pub remedy: String,
}

impl Note {
    pub fn new(
        kind: NoteKind,
        percent: Option<f64>,
        text: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { kind, percent, text: text.into(), remedy: remedy.into() }
    }

    /// In a few words, such as `2.0% cut stacks`, where there is no room for more.
    pub fn brief(&self) -> String {
        let words = lowercase_words(self.kind, ' ');
        match self.percent {
            Some(share) => format!("{} {words}", percent(share)),
            None => words,
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&with_remedy(&self.text, &self.remedy))
    }
}

/// A problem and its remedy, which may be empty, as one sentence.
pub fn with_remedy(problem: &str, remedy: &str) -> String {
    if remedy.is_empty() { format!("{problem}.") } else { format!("{problem}; {remedy}.") }
}
