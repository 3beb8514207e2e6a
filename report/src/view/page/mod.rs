//! What the HTML page needs to answer questions by itself, in a browser.
//!
//! The page lets its reader pick threads and a time, so it cannot be given finished views. It is given the samples,
//! added up in `series`, and the `stacks` that they have. Every rule that changes a stack is applied here, so the
//! page only adds up numbers. `markers` finds the markers of the selected threads. A `diff` has nothing to pick, so its
//! page is given finished comparisons.

mod diff;
mod markers;
mod series;
mod stacks;

use std::ops::Range;

use precord_format::{Excerpt, TaskId};

use super::memory::{Memory, Steps};
use super::processes::Processes;
use super::{Answer, timeline};
use crate::Error;
use crate::profile::Profile;
use crate::query::{Key, Measure, Query, Selection, Tally, Weight, round_interval};

pub use diff::{Comparison, DiffPage};
pub use markers::Markers;
pub use series::{Series, SeriesKey};
pub use stacks::{PageFunction, PageStacks, SourceLine, StackEnds};

/// The timeline's steps get longer until the series have at most this many entries, which take up to 4 MB.
const MOST_ENTRIES: usize = 500_000;
/// The number of steps for a recording whose samples all fit, for a larger recording, and for the very largest.
const MOST_STEPS: usize = 100_000;
const USUAL_STEPS: usize = 2500;
const FEWEST_STEPS: usize = 100;
const MEMORY_STEPS: usize = 5000;

/// The samples as one query shows them: with `my_code`, or without it.
pub struct Form<'a> {
    pub stacks: PageStacks,
    /// For each of the page's measures, what its heading and its notes are made from.
    pub by_measure: Vec<Answer<'a, ()>>,
    /// By the stack of a series' entry.
    pub ends: Vec<StackEnds>,
}

pub struct Page<'a> {
    pub query: Query,
    /// Its measures are all that the page has.
    pub selection: Selection<'a>,
    /// The index of the measure that the page opens with.
    pub first_measure: usize,
    /// The query's own form comes first.
    pub forms: Vec<Form<'a>>,
    /// The time that the page covers. Its steps are `selection.interval` long.
    pub span: Range<u64>,
    /// The threads that have samples or markers, in ascending order.
    pub threads: Vec<TaskId>,
    /// Empty unless one recorded process started another.
    pub processes: Processes,
    pub series: Vec<Series>,
    pub markers: Markers,
    pub memory: Option<Memory>,
}

impl Query {
    /// Command arguments and process titles are hidden: see `query::sharing`. `excerpts` are the source lines to show.
    pub fn page<'a>(&self, profile: &'a Profile, excerpts: &[Excerpt]) -> Result<Page<'a>, Error> {
        let mut selection = self.select_for_sharing(profile)?;
        if self.filter.events.is_empty() {
            selection.measures.extend(Measure::wall(profile));
        }
        let untimed = selection.tally(&[])?;
        let first_measure = untimed.index_of_first_sampled(&selection.measures);
        let span = timeline::span(&selection, untimed.end);

        if untimed.entries.iter().all(|entry| entry.weight.period == 0) {
            return Err(Error::NothingToDraw { notes: Answer::new(selection, untimed, ()).notes });
        }

        selection.interval = self.first_interval(&selection, &untimed, span.end - span.start)?;
        let timed = selection.tally(&[Key::STATE, Key::REASON, Key::TID, Key::TIME])?;
        let mut forms = vec![Form::new(&selection, &untimed, &timed, excerpts)?];
        if let Some(switched) = self.with_my_code_switched(&selection) {
            let mut other = switched.select_for_sharing(profile)?;
            other.measures = selection.measures.clone();
            forms.push(Form::new(&other, &untimed, &timed, excerpts)?);
        }
        let mut series = series::of_tally(&selection, &timed, &series::number_stacks(&mut forms));
        while self.interval.is_none()
            && series.iter().map(|series| series.entries.len()).sum::<usize>() > MOST_ENTRIES
            && (span.end - span.start) / selection.interval >= 2 * FEWEST_STEPS as u64
        {
            selection.interval *= 2;
            for series in &mut series {
                series.merge_pairs_of_steps();
            }
        }

        let markers = Markers::of(&selection, &span);
        let mut threads: Vec<_> = series.iter().map(|series| series.key.thread).collect();
        threads.extend(markers.shown.iter().map(|marker| marker.thread));
        threads.sort_unstable();
        threads.dedup();
        let processes = if profile.has_time() { self.process_tree(profile)? } else { Processes::default() };
        let interval = (span.end - span.start).div_ceil(MEMORY_STEPS as u64).max(1);
        let memory = Memory::of(&selection, Steps { start: span.start, interval, count: MEMORY_STEPS })?;
        Ok(Page {
            query: self.clone(),
            selection,
            first_measure,
            forms,
            span,
            threads,
            processes,
            series,
            markers,
            memory,
        })
    }

    /// The length of a step to start from, for a page that covers `duration`.
    fn first_interval(&self, selection: &Selection, untimed: &Tally, duration: u64) -> Result<u64, Error> {
        // A blocked thread has an entry in every step, however few its samples are.
        let has_blocked_time = selection.measures.iter().any(Measure::has_blocked_time);
        let entries_per_step = if has_blocked_time { selection.profile.threads.len() } else { 1 };
        match self.interval {
            Some(interval) if duration / interval > timeline::MAX_CELLS / entries_per_step as u64 => {
                Err(Error::TimelineTooFine { limit: timeline::MAX_CELLS })
            }
            Some(interval) => Ok(interval),
            None => {
                let samples = untimed.entries.iter().map(|entry| entry.weight).sum::<Weight>().samples;
                let steps = if samples <= MOST_ENTRIES as u64 { MOST_STEPS } else { USUAL_STEPS };
                Ok(round_interval(duration, steps.min(MOST_ENTRIES / 2 / entries_per_step).max(FEWEST_STEPS)))
            }
        }
    }

    /// The query for the other position of the page's switch. `None` if no code is the user's, or if the filters would
    /// keep other samples there. Those that name functions or binaries might.
    fn with_my_code_switched(&self, selection: &Selection) -> Option<Self> {
        let Self { filter, transforms, .. } = self;
        let filters_by_function = !filter.dsos.is_empty()
            || !filter.symbols.is_empty()
            || filter.focus.is_some()
            || filter.ignore.is_some();
        if filters_by_function || selection.ownership().has_no_own_code() {
            return None;
        }
        let mut switched = self.clone();
        switched.transforms.my_code = !transforms.my_code;
        Some(switched)
    }
}

impl<'a> Form<'a> {
    /// Its `ends` are by entry of `timed`, until `series::number_stacks` merges the equal ones.
    fn new(
        selection: &Selection<'a>,
        untimed: &Tally,
        timed: &Tally,
        excerpts: &[Excerpt],
    ) -> Result<Self, Error> {
        let mut stacks = PageStacks::new(selection.profile, excerpts);
        let mut by_measure = Vec::new();
        for measure in &selection.measures {
            let mut selection = selection.clone();
            selection.measures = vec![measure.clone()];
            let tally = untimed.clone().with_unsampled(&selection);
            for (name, _) in tally.unsampled_of(measure) {
                stacks.add_unsampled(name);
            }
            by_measure.push(Answer::new(selection, tally, ()));
        }
        let ends = stacks.add_entries(selection, timed)?;
        Ok(Self { stacks, by_measure, ends })
    }
}
