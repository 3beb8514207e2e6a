//! Why a query has no answer.

use crate::note::Note;
use crate::text::Suggestion;
use crate::text::units::{count, seconds};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    NotFound(#[from] NotFound),
    #[error("{function} is in none of the chosen samples{}", if *.has_other_events { "; --event chooses another event" } else { "" })]
    NotInSamples { function: String, has_other_events: bool },
    #[error("--sort {key} needs {field}, which were not recorded; record with {option}")]
    FieldNotRecorded { key: &'static str, field: &'static str, option: &'static str },
    /// `last_sample` is the time of the last sample, in nanoseconds. It is given only with `--time`.
    #[error("no sample is left by {filters}{}", where_samples_are(*.last_sample))]
    NoSampleLeft { filters: String, last_sample: Option<u64> },
    #[error("the recording ends before its first event")]
    NoEvents,
    /// The notes may explain why there are no samples.
    #[error("there are no samples to draw")]
    NothingToDraw { notes: Vec<Note> },
    #[error("this is past the limit of {} {what}; choose a part with --time, --tid or --focus", count(*.limit))]
    TooLarge { limit: u64, what: &'static str },
    #[error("that is over {limit} cells; use a longer --interval, or --time or --tid")]
    TimelineTooFine { limit: u64 },
    #[error("{key} differs from run to run, so it cannot be compared; try --sort comm,sym")]
    KeyNotComparable { key: &'static str },
    #[error("{recording} has no samples to compare")]
    NothingToCompare { recording: String },
    #[error("{recording} has {}, not {wanted}; different events cannot be compared", .events.join(" and "))]
    DifferentEvents { recording: String, events: Vec<String>, wanted: String },
    #[error("{first}, but {other}; their counts can be neither added nor compared")]
    DifferentSources { first: String, other: String },
    #[error("a simulated recording has no time: it says how often each instruction counted, but not when")]
    NoTime,
    #[error("--at {} is after the end of the recording, at {:.3} s; leave it out for the end", seconds(*.time), *.end as f64 / 1e9)]
    AfterTheEnd { time: u64, end: u64 },
    #[error("cannot read the samples: {0}")]
    Read(#[from] precord_format::Error),
}

/// The query names something that the profile lacks. In a recording that is still growing, it may appear later.
#[derive(Debug, thiserror::Error)]
pub enum NotFound {
    #[error("no function is called {0:?}{1}")]
    Function(String, Suggestion),
    #[error("no function matches {option} {pattern:?}{similar}")]
    Match { option: &'static str, pattern: String, similar: Suggestion },
    #[error(
        "all the sampled code seems to be of the system or of libraries; name your binary, directory or functions with --mine REGEX"
    )]
    MyCode,
    #[error("no binary is called {0:?}{1}")]
    Binary(String, Suggestion),
    #[error("no thread is called {0:?}{1}")]
    ThreadName(String, Suggestion),
    #[error("no event is called {0:?}{1}")]
    Event(String, Suggestion),
    /// `owner` is "thread" or "process".
    #[error("there is no {owner} {id}; the nearest are: {}", .nearest.join(", "))]
    Id { owner: &'static str, id: u32, nearest: Vec<String> },
    #[error("blocked time was not recorded; record with --off-cpu")]
    BlockedTime,
    #[error("the heap was not recorded; record with --heap")]
    Heap,
    #[error("wall time needs blocked time, which was not recorded; record with --off-cpu")]
    BlockedTimeForWall,
    #[error(
        "{event} is not in nanoseconds, so it cannot be added to blocked time; record with -e cpu-clock --off-cpu"
    )]
    CpuTimeForWall { event: String },
}

fn where_samples_are(last_sample: Option<u64>) -> String {
    const MILLISECOND: u64 = 1_000_000;
    match last_sample {
        Some(time) => format!(
            "; the samples are in 0..{}",
            seconds(time.div_ceil(MILLISECOND).saturating_mul(MILLISECOND))
        ),
        None => String::new(),
    }
}
