//! Which samples count, and how their stacks are changed before they are shown.

use std::ops::Range;

use regex::Regex;

use super::{Corrections, Moment};
use crate::text::quote_for_shell;
use crate::text::units::seconds;

/// Chooses samples. An empty list lets everything through.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub events: Vec<String>,
    pub tids: Vec<u32>,
    pub pids: Vec<u32>,
    /// The names of threads.
    pub comms: Vec<String>,
    pub cpus: Vec<u32>,
    /// In nanoseconds since the start of the recording.
    pub time: Option<Range<u64>>,
    /// When the blocks of the event `in-use` were in use.
    pub at: Moment,
    /// The binaries that the innermost frame may be in.
    pub dsos: Vec<String>,
    /// The functions that the innermost frame may be in.
    pub symbols: Vec<String>,
    /// Keeps only the stacks that have a matching function.
    pub focus: Option<Regex>,
    /// Drops the stacks that have a matching function.
    pub ignore: Option<Regex>,
    /// Drops the waits of threads that have nothing to do.
    pub no_idle: bool,
}

/// Changes how stacks and names are shown. It never leaves a sample out.
#[derive(Clone, Debug, Default)]
pub struct Transforms {
    /// Frames of functions that match are removed, and their cost goes to their callers.
    pub hide: Option<Regex>,
    /// Frames of functions that do not match are removed.
    pub show: Option<Regex>,
    /// Stacks are cut down to the user's own functions: see `query::my_code`.
    pub my_code: bool,
    pub corrections: Corrections,
    /// Inlined functions count as the function that they were inlined into.
    pub no_inline: bool,
    /// An interpreter's own frames are shown, and not folded into the functions that they run.
    pub native: bool,
    pub split: Split,
    /// Flame graphs and folded stacks start at the innermost frame.
    pub is_reversed: bool,
    /// Pictures and exports may include the command's arguments, and the titles of processes.
    pub exports_command_arguments: bool,
}

/// Whether a tree of stacks has a separate root for each thread, for each thread name, or for neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Split {
    Merged,
    /// By the name of the thread.
    #[default]
    Comm,
    Thread,
}

fn list<T: ToString>(items: &[T]) -> Option<String> {
    if items.is_empty() {
        return None;
    }
    Some(items.iter().map(T::to_string).collect::<Vec<_>>().join(","))
}

fn time_range(time: &Range<u64>) -> String {
    let end = if time.end == u64::MAX { String::new() } else { seconds(time.end) };
    format!("{}..{end}", seconds(time.start))
}

/// The options of preport that choose these samples and frames, apart from the events.
pub fn as_options(filter: &Filter, transforms: &Transforms) -> Vec<String> {
    let corrections = transforms.my_code.then_some(&transforms.corrections);
    let values = [
        ("--tid", list(&filter.tids)),
        ("--pid", list(&filter.pids)),
        ("--comm", list(&filter.comms)),
        ("--cpu", list(&filter.cpus)),
        ("--time", filter.time.as_ref().map(time_range)),
        ("--at", filter.at.as_option()),
        ("--dso", list(&filter.dsos)),
        ("--symbols", list(&filter.symbols)),
        ("--focus", filter.focus.as_ref().map(Regex::to_string)),
        ("--ignore", filter.ignore.as_ref().map(Regex::to_string)),
        ("--hide", transforms.hide.as_ref().map(Regex::to_string)),
        ("--show", transforms.show.as_ref().map(Regex::to_string)),
        ("--mine", corrections.and_then(|given| given.mine.as_ref()).map(Regex::to_string)),
        ("--not-mine", corrections.and_then(|given| given.not_mine.as_ref()).map(Regex::to_string)),
    ];
    let mut options = Vec::new();
    for (option, value) in values {
        if let Some(value) = value {
            options.push(format!("{option} {}", quote_for_shell(&value)));
        }
    }
    if filter.no_idle {
        options.push("--no-idle".into());
    }
    if transforms.my_code {
        options.push("--my-code".into());
    }
    if transforms.no_inline {
        options.push("--no-inline".into());
    }
    if transforms.native {
        options.push("--native".into());
    }
    options
}
