//! The part of a profile that a query selects. Every view and export reads the profile through a `Selection`.

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use precord_format::{EventKind, Field, ModuleKind, Sample, StackId, TaskId, Timestamp};
use regex::Regex;

use super::interpreted::FoldedStacks;
use super::lookup::{
    Kept, choose_binaries, choose_comms, choose_threads, functions_named, matching, similar_functions,
};
use super::my_code::MyStacks;
use super::sharing::Titles;
use super::{
    Filter, Frame, Key, Measure, Ownership, Query, State, Tally, Transforms, filter, round_interval,
};
use crate::Error;
use crate::error::NotFound;
use crate::profile::{Function, LocationId, Profile, Recording};

#[derive(Clone)]
pub struct Selection<'a> {
    pub profile: &'a Profile,
    pub filter: Filter,
    pub transforms: Transforms,
    pub measures: Vec<Measure>,
    /// The length of the `time` key's steps, in nanoseconds.
    pub interval: u64,
    /// The blocks of samples to look at.
    pub blocks: Range<usize>,
    /// See `choose_times_in_use`.
    pub(super) times_in_use: Vec<u64>,
    pub(super) threads: Kept,
    /// Indexed by the `TextId` of a thread's name.
    comms: Kept,
    /// The stacks that pass `--focus` and `--ignore`.
    stacks: Kept,
    /// The stacks whose innermost frame passes `--dso` and `--symbols`.
    leaves: Kept,
    /// Indexed by `FunctionId`. Empty if neither `--hide` nor `--show` is set.
    pub(super) hidden_functions: Vec<bool>,
    /// `ownership` and the two tables of stacks are computed on first use.
    pub(super) ownership: Arc<OnceLock<Ownership>>,
    pub(super) folded_stacks: Arc<OnceLock<FoldedStacks>>,
    pub(super) my_stacks: Arc<OnceLock<MyStacks>>,
    /// The process titles to hide. Set only by `prepare_to_share`, for pictures and exports.
    pub(super) hidden_titles: Option<Titles>,
}

/// Simulated counts can be added to, or compared with, only counts that were simulated with the same caches.
fn check_comparable(profile: &Profile) -> Result<(), Error> {
    let mut recordings = profile.recordings.iter().filter(|recording| !recording.events.is_empty());
    let Some(first) = recordings.next() else { return Ok(()) };
    let Some(other) = recordings.find(|other| other.simulated_caches() != first.simulated_caches()) else {
        return Ok(());
    };
    let describe = |recording: &Recording| match recording.simulated_caches() {
        Some(caches) => format!("{} is simulated with --caches {caches}", recording.name),
        None => format!("{} is measured", recording.name),
    };
    Err(Error::DifferentSources { first: describe(first), other: describe(other) })
}

impl<'a> Selection<'a> {
    pub(super) fn new(profile: &'a Profile, query: &Query) -> Result<Self, Error> {
        const DEFAULT_STEP_COUNT: usize = 20;
        /// For a recording whose length is not known.
        const FALLBACK_INTERVAL_NS: u64 = 100_000_000;
        let Query { filter, transforms, .. } = query;
        check_comparable(profile)?;
        if !profile.has_time() && (filter.time.is_some() || query.keys.contains(&Key::TIME)) {
            return Err(Error::NoTime);
        }
        let default_interval =
            profile.duration().map(|duration| round_interval(duration, DEFAULT_STEP_COUNT));
        let mut selection = Self {
            profile,
            filter: filter.clone(),
            transforms: transforms.clone(),
            measures: Measure::named(profile, &filter.events)?,
            interval: query.interval.or(default_interval).unwrap_or(FALLBACK_INTERVAL_NS),
            blocks: 0..profile.block_count(),
            times_in_use: Vec::new(),
            threads: choose_threads(profile, filter)?,
            comms: choose_comms(profile, &filter.comms)?,
            stacks: Kept::All,
            leaves: Kept::All,
            hidden_functions: Vec::new(),
            ownership: Arc::default(),
            folded_stacks: Arc::default(),
            my_stacks: Arc::default(),
            hidden_titles: None,
        };
        selection.hidden_functions = selection.choose_hidden_functions()?;
        selection.stacks = selection.choose_stacks()?;
        selection.leaves = selection.choose_leaves()?;
        selection.times_in_use = selection.choose_times_in_use()?;
        Ok(selection)
    }

    /// The options of preport that choose the same samples and frames, apart from the events.
    pub fn as_options(&self) -> Vec<String> {
        filter::as_options(&self.filter, &self.transforms)
    }

    /// Filters that leave nothing are an error, so that an empty answer is never mistaken for a real result.
    pub(crate) fn tally(&self, keys: &[Key]) -> Result<Tally, Error> {
        self.check_ownership()?;
        let tally = Tally::of(self, keys)?;
        // That nothing is in use is a real result.
        let is_only_in_use = matches!(&self.measures[..], [only] if only.kind == EventKind::InUse);
        if self.has_sample_filter() && tally.entries.is_empty() && !is_only_in_use {
            let last_sample = self.filter.time.is_some().then_some(tally.end);
            return Err(Error::NoSampleLeft { filters: self.as_options().join(" "), last_sample });
        }
        Ok(tally)
    }

    /// Fails if `--my-code` is set but no function is the user's.
    pub(crate) fn check_ownership(&self) -> Result<(), NotFound> {
        if self.transforms.my_code && self.ownership().has_no_own_code() {
            Err(NotFound::MyCode)
        } else {
            Ok(())
        }
    }

    /// For the views that show one measure. Keeps the first measure that the filter names, or else the first that has
    /// samples.
    pub(crate) fn keep_one_measure(&mut self) -> Result<Measure, Error> {
        if self.measures.len() > 1 && self.filter.events.is_empty() {
            let first = Tally::of(self, &[])?.index_of_first_sampled(&self.measures);
            self.measures.swap(0, first);
        }
        self.measures.truncate(1);
        self.measures.first().cloned().ok_or(Error::NoEvents)
    }

    /// Whether any filter is set that can leave out samples of the chosen events.
    pub fn has_sample_filter(&self) -> bool {
        [&self.threads, &self.comms, &self.stacks, &self.leaves].iter().any(|kept| !kept.is_all())
            || !self.filter.cpus.is_empty()
            || self.filter.time.is_some()
            || self.filter.no_idle
    }

    /// How much of the sample's period counts. `None` if the filters leave the sample out.
    #[inline]
    pub fn kept_period(&self, sample: &Sample) -> Option<u64> {
        let is_kept = self.threads.has(sample.task.0)
            && self.stacks.has(sample.stack.0)
            && (self.leaves.is_all()
                || self.leaves.has(self.stack_charged_for_self_cost(sample.stack, State::of(sample)).0))
            && (self.comms.is_all() || self.comms.has(self.profile[sample.task].name_at(sample.time.0).0))
            && (self.filter.cpus.is_empty() || sample.cpu.is_some_and(|cpu| self.filter.cpus.contains(&cpu)));
        let is_idle = || State::of(sample) != State::Running && self.profile.is_idle_wait(sample.stack);
        if !is_kept || self.filter.no_idle && is_idle() {
            return None;
        }
        let Some(time) = &self.filter.time else { return Some(sample.period) };
        if State::of(sample) == State::Running {
            return time.contains(&sample.time.0).then_some(sample.period);
        }
        // A sample of time off the CPU covers a time range, which may be only partly inside `--time`.
        let period = sample.period_before(time.end).saturating_sub(sample.period_before(time.start));
        (period > 0).then_some(period)
    }

    /// Clips the time range of an off-CPU sample to `--time`. `period` is what `kept_period` gave for the sample.
    pub(crate) fn clip_to_time_filter(&self, sample: &Sample, period: u64) -> Sample {
        match &self.filter.time {
            Some(time) if State::of(sample) != State::Running => {
                let (start, end) = (sample.time.0.max(time.start), sample.stretch().end.min(time.end));
                let fields = sample.fields.with(Field::Span, end.saturating_sub(start));
                Sample { time: Timestamp(start), period, fields, ..*sample }
            }
            _ => *sample,
        }
    }

    /// Splits an off-CPU sample into one sample for each step of the `time` key that it overlaps.
    /// `kept` is what `kept_period` gave for the sample.
    pub(super) fn split_by_interval(&self, stretch: &Sample, kept: u64) -> impl Iterator<Item = Sample> {
        /// The recorder's off-CPU samples cover about a second, but those of a damaged file can have any length.
        const MAX_STEPS: usize = 10_000;
        let stretch = self.clip_to_time_filter(stretch, kept);
        let (mut time, mut done) = (stretch.time.0, 0);
        let steps = (1..=MAX_STEPS).map_while(move |number| {
            if done == stretch.period {
                return None;
            }
            let end = time.saturating_add(self.interval - time % self.interval);
            let until_end = if number < MAX_STEPS { stretch.period_before(end) } else { stretch.period };
            let step = Sample {
                time: Timestamp(time),
                period: until_end - done,
                fields: stretch.fields.with(Field::Span, 0),
                ..stretch
            };
            time = end;
            done = until_end;
            Some(step)
        });
        steps.filter(|step| step.period > 0)
    }

    /// Whether a thread passes the filters on threads, under any of its names.
    pub(crate) fn keeps_thread(&self, task: TaskId) -> bool {
        self.threads.has(task.0) && self.profile[task].names().any(|name| self.comms.has(name.0))
    }

    /// Whether a thread belongs in a view of threads although none of its samples is kept.
    pub(crate) fn wants_idle_thread(&self, task: TaskId) -> bool {
        let thread = &self.profile[task];

        let is_in_time =
            |time: &Range<u64>| thread.start < time.end && thread.exit.is_none_or(|exit| exit > time.start);
        self.stacks.is_all()
            && self.leaves.is_all()
            && self.filter.cpus.is_empty()
            && self.keeps_thread(task)
            && self.filter.time.as_ref().is_none_or(is_in_time)
    }

    /// Calls `each` with every sample that passes the filters, clipped to `--time`. Within a block, the samples are in
    /// time order.
    pub fn for_each_kept_sample(&self, mut each: impl FnMut(&Sample) -> io::Result<()>) -> io::Result<()> {
        let scanned = self.scan(self.blocks.clone(), |samples| {
            samples.sort_by_key(|sample| sample.time);
            for sample in &*samples {
                if self.measures.iter().any(|measure| measure.includes(sample.event))
                    && let Some(period) = self.kept_period(sample)
                {
                    each(&self.clip_to_time_filter(sample, period))?;
                }
            }
            Ok(())
        });
        scanned.map_err(|error| match error {
            precord_format::Error::Io(error) => error,
            other => io::Error::other(other),
        })
    }

    /// For each `FunctionId`, whether `hide` or `show` removes it. Empty if neither is set.
    fn choose_hidden_functions(&self) -> Result<Vec<bool>, NotFound> {
        let Self { profile, transforms, .. } = self;
        let mut hidden = transforms.hide.as_ref().map(|hide| matching(profile, hide)).unwrap_or_default();
        if let Some(show) = &transforms.show {
            hidden.resize(profile.functions.len(), false);
            for (is_hidden, is_shown) in hidden.iter_mut().zip(self.functions_matching("--show", show)?) {
                *is_hidden |= !is_shown;
            }
            // Without its mark, an unconfirmed join would look certain.
            for (is_hidden, function) in hidden.iter_mut().zip(&profile.functions) {
                *is_hidden &= profile[function.binary].module.kind != ModuleKind::Join;
            }
        }
        Ok(hidden)
    }

    /// Like `matching`, but at least one function must match.
    fn functions_matching(&self, option: &'static str, pattern: &Regex) -> Result<Vec<bool>, NotFound> {
        let functions = matching(self.profile, pattern);
        if !functions.contains(&true) {
            let similar = similar_functions(self, pattern.as_str());
            return Err(NotFound::Match { option, pattern: pattern.to_string(), similar });
        }
        Ok(functions)
    }

    fn choose_stacks(&self) -> Result<Kept, NotFound> {
        let Self { profile, filter, .. } = self;
        if filter.focus.is_none() && filter.ignore.is_none() {
            return Ok(Kept::All);
        }
        let mut kept = vec![true; profile.nodes.len()];
        if let Some(focus) = &filter.focus {
            kept = self.stacks_through(&self.functions_matching("--focus", focus)?);
        }
        if let Some(ignore) = &filter.ignore {
            for (is_kept, is_ignored) in kept.iter_mut().zip(self.stacks_through(&matching(profile, ignore)))
            {
                *is_kept &= !is_ignored;
            }
        }
        Ok(Kept::Only(kept))
    }

    /// For each `StackId`, whether it contains a function that is true in `functions`, even one that `--hide` removes.
    fn stacks_through(&self, functions: &[bool]) -> Vec<bool> {
        let profile = self.profile;
        let is_wanted = |at: LocationId| functions[profile[at].function.0 as usize];
        let mut passes = vec![false; profile.nodes.len()];
        for (index, node) in profile.nodes.iter().enumerate().skip(StackId::FIRST_NODE.0 as usize) {
            let is_here = self
                .locations_before_hiding(Frame { address: node.address, only: None })
                .any(|at| is_wanted(at) || self.transforms.my_code && is_wanted(profile.outside_closure(at)));
            passes[index] = is_here || passes[node.parent.0 as usize];
        }
        passes
    }

    fn choose_leaves(&self) -> Result<Kept, NotFound> {
        let Self { profile, filter, .. } = self;
        if filter.dsos.is_empty() && filter.symbols.is_empty() {
            return Ok(Kept::All);
        }
        let mut symbols = Vec::new();
        for name in &filter.symbols {
            symbols.extend(functions_named(self, name)?);
        }
        let binaries = choose_binaries(profile, &filter.dsos)?;
        let is_wanted = |function: &Function| {
            (symbols.is_empty() || symbols.contains(&function.name)) && binaries.has(function.binary.0)
        };
        let is_kept =
            |stack| self.innermost(StackId(stack)).is_some_and(|at| is_wanted(profile.function_at(at)));
        Ok(Kept::Only((0..profile.nodes.len() as u32).map(is_kept).collect()))
    }
}
