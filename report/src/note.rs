//! A warning that a report may be incomplete or misleading, with the percentage affected and a remedy.

use std::fmt;

use crate::text::units::percent;
use crate::text::{lowercase_words, snake_case};

pub const ON_SIMULATION: &str =
    "These counts are simulated, and leave out prefetching, the kernel and sharing between cores";

/// Scripts see these names, in snake case. Renaming one changes the JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoteKind {
    /// The counts come from a simulator.
    Simulated,
    /// Part of the file is corrupt, and was skipped.
    Damaged,
    /// The file has no `End` chunk.
    Unfinished,
    /// A warning that the recorder wrote into the file.
    Remark,
    /// The kernel dropped records of mappings, threads or context switches.
    LostRecords,
    /// Frees were lost, so some blocks are left out of `in-use`.
    LostFrees,
    /// Much of the program's memory is not in the heap profile.
    UnseenMemory,
    /// `in-use` is of a moment that the user may not have meant.
    MomentInUse,
    UnreadableRecords,
    LostSamples,
    Throttled,
    Multiplexed,
    KernelNotSampled,
    /// The scheduler charged the target more CPU time than the clock event counted.
    Unwatched,
    /// The event's total count exceeds the sum of its samples' periods.
    Unsampled,
    FewSamples,
    NoBlockedTime,
    NoStack,
    /// Some waits have the stack of a similar wait, and not their own.
    SampledWaits,
    /// Unwinding stopped before the outermost frame.
    CutStacks,
    /// Outer frames were read at another time than the sample, and may not be its own.
    UnconfirmedCallers,
    /// Addresses have no function name.
    Unnamed,
    /// Code has no line information.
    NoLines,
    /// A source file was not found.
    NoSource,
    /// A source file is newer than its binary.
    StaleSource,
    /// A function's instructions cannot be shown.
    NoCode,
    /// Branches of a call tree are left out.
    Pruned,
    /// Only some of a diff's recordings sampled the kernel.
    KernelOnOneSide,
    /// A diff has only one recording on each side.
    SingleRuns,
    /// A diff has too few recordings to estimate the variation between runs well.
    FewRuns,
    /// A warning about one of pstat's counts.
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
    /// The percentage of the report that is affected.
    pub percent: Option<f64>,
    pub text: String,
    /// What the user can do about the problem. Empty if there is no remedy.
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

    /// A short form, such as `2.0% cut stacks`, for places with no room for the full text.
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
