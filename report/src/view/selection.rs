//! The part of a profile that the user asks about. Every view and export sees it through this.

use std::ops::Range;

use precord_format::{EventId, Field, Rate, Sample, StackId, TaskId, Timestamp, Unit};
use regex::Regex;

use super::lookup::{
    choose_binaries, choose_comms, choose_threads, functions_called, matching, measures, near_functions,
    unanswerable,
};
use super::{Error, State};
use crate::profile::{AddressId, Function, LocationId, Profile};

/// An empty list lets everything through.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub events: Vec<String>,
    pub tids: Vec<u32>,
    pub pids: Vec<u32>,
    pub comms: Vec<String>,
    pub cpus: Vec<u32>,
    pub time: Option<Range<u64>>,
    /// These two are about the innermost frame.
    pub dsos: Vec<String>,
    pub symbols: Vec<String>,
    pub focus: Option<Regex>,
    pub ignore: Option<Regex>,
    pub hide: Option<Regex>,
    pub no_inline: bool,
}

/// What is added up: one event or, for `wall`, time on and off the CPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Measure {
    pub name: String,
    pub unit: Unit,
    pub rate: Rate,
    pub events: Vec<EventId>,
    pub has_off_cpu: bool,
}

pub struct Selection<'a> {
    pub profile: &'a Profile,
    pub filter: Filter,
    pub measures: Vec<Measure>,
    /// The length of the `time` key's steps.
    pub interval: u64,
    /// The blocks of samples to look at.
    pub blocks: Range<usize>,
    /// Each of these is by id, and empty if it keeps everything.
    threads: Vec<bool>,
    comms: Vec<bool>,
    stacks: Vec<bool>,
    /// By stack: whether its innermost function is wanted.
    leaves: Vec<bool>,
    hidden_functions: Vec<bool>,
    /// Set if the answer is for sharing.
    pub(super) hidden_titles: Option<super::sharing::Titles>,
}

impl<'a> Selection<'a> {
    pub fn new(profile: &'a Profile, filter: Filter) -> Result<Self, Error> {
        let mut selection = Self {
            profile,
            measures: measures(profile, &filter.events)?,
            interval: 100_000_000,
            blocks: 0..profile.block_count(),
            threads: choose_threads(profile, &filter)?,
            comms: choose_comms(profile, &filter.comms)?,
            stacks: Vec::new(),
            leaves: Vec::new(),
            hidden_titles: None,
            hidden_functions: filter.hide.as_ref().map(|hide| matching(profile, hide)).unwrap_or_default(),
            filter,
        };
        selection.stacks = selection.choose_stacks()?;
        selection.leaves = selection.choose_leaves()?;
        Ok(selection)
    }

    /// Whether it can leave out samples of its events.
    pub fn is_narrowed(&self) -> bool {
        [&self.threads, &self.comms, &self.stacks, &self.leaves].iter().any(|kept| !kept.is_empty())
            || !self.filter.cpus.is_empty()
            || self.filter.time.is_some()
    }

    /// The period that counts, if the sample is kept.
    pub fn keeps(&self, sample: &Sample) -> Option<u64> {
        let allows = |kept: &[bool], id: u32| kept.get(id as usize).copied().unwrap_or(true);
        let is_kept = allows(&self.threads, sample.task.0)
            && allows(&self.stacks, sample.stack.0)
            && (self.leaves.is_empty()
                || allows(&self.leaves, self.charged(sample.stack, State::of(sample)).0))
            && (self.comms.is_empty()
                || allows(&self.comms, self.profile[sample.task].name_at(sample.time.0).0))
            && (self.filter.cpus.is_empty() || sample.cpu.is_some_and(|cpu| self.filter.cpus.contains(&cpu)));
        match &self.filter.time {
            _ if !is_kept => None,
            // Time off the CPU is a stretch, of which only a part may be wanted.
            Some(time) if State::of(sample) != State::Running => {
                let period = sample.period_before(time.end).saturating_sub(sample.period_before(time.start));
                Some(period).filter(|period| *period > 0)
            }
            Some(time) => time.contains(&sample.time.0).then_some(sample.period),
            None => Some(sample.period),
        }
    }

    /// What the filter's time leaves of a sample, given the period that counts.
    pub(super) fn kept_part(&self, sample: &Sample, period: u64) -> Sample {
        match &self.filter.time {
            Some(time) if State::of(sample) != State::Running => {
                let (start, end) = (sample.time.0.max(time.start), sample.stretch().end.min(time.end));
                let fields = sample.fields.with(Field::Span, end.saturating_sub(start));
                Sample { time: Timestamp(start), period, fields, ..*sample }
            }
            _ => *sample,
        }
    }

    /// The `kept` part of a stretch off the CPU, cut at the steps of the `time` key.
    pub(super) fn steps_of(&self, stretch: &Sample, kept: u64) -> impl Iterator<Item = Sample> {
        /// A recorder's stretches last about a second, but a damaged file's can be endless.
        const MOST_STEPS: usize = 10_000;
        let stretch = self.kept_part(stretch, kept);
        let (mut time, mut done) = (stretch.time.0, 0);
        let steps = (1..=MOST_STEPS).map_while(move |number| {
            if done == stretch.period {
                return None;
            }
            let end = time.saturating_add(self.interval - time % self.interval);
            let until_end = if number < MOST_STEPS { stretch.period_before(end) } else { stretch.period };
            let fields = stretch.fields.with(Field::Span, 0);
            let step = Sample { time: Timestamp(time), period: until_end - done, fields, ..stretch };
            (time, done) = (end, until_end);
            Some(step)
        });
        steps.filter(|step| step.period > 0)
    }

    /// Whether a thread belongs in a view of threads although none of its samples is kept.
    pub(super) fn wants_idle_thread(&self, task: TaskId) -> bool {
        let thread = &self.profile[task];
        let allows = |kept: &[bool], id: u32| kept.get(id as usize).copied().unwrap_or(true);
        let is_in_time =
            |time: &Range<u64>| thread.start < time.end && thread.exit.is_none_or(|exit| exit > time.start);
        self.stacks.is_empty()
            && self.leaves.is_empty()
            && self.filter.cpus.is_empty()
            && allows(&self.threads, task.0)
            && thread.names().any(|name| allows(&self.comms, name.0))
            && self.filter.time.as_ref().is_none_or(is_in_time)
    }

    /// The samples that are kept, with the periods that count, in order of time within each block.
    pub fn each_in_order(&self, mut each: impl FnMut(&Sample) -> std::io::Result<()>) -> std::io::Result<()> {
        let scanned = self.profile.scan(self.blocks.clone(), |samples| {
            samples.sort_by_key(|sample| sample.time);
            let wanted = samples
                .iter()
                .filter(|sample| self.measures.iter().any(|measure| measure.events.contains(&sample.event)));
            Ok(wanted
                .filter_map(|sample| Some(self.kept_part(sample, self.keeps(sample)?)))
                .try_for_each(|sample| each(&sample))?)
        });
        scanned.map_err(|error| {
            if let precord_format::Error::Io(error) = error { error } else { std::io::Error::other(error) }
        })
    }

    /// The functions that are shown for an address, outermost first.
    pub fn locations(&self, address: AddressId) -> impl DoubleEndedIterator<Item = LocationId> {
        let is_shown = |at: &LocationId| {
            !self.hidden_functions.get(self.profile[*at].function.0 as usize).is_some_and(|hidden| *hidden)
        };
        self.unhidden_locations(address).filter(is_shown)
    }

    fn unhidden_locations(&self, address: AddressId) -> impl DoubleEndedIterator<Item = LocationId> + use<> {
        self.profile[address].locations().take(if self.filter.no_inline { 1 } else { usize::MAX })
    }

    /// The part of a stack that its cost is charged to. Every thread leaves the CPU in the scheduler, so what
    /// tells waits apart is the call that entered the kernel.
    pub(super) fn charged(&self, stack: StackId, state: State) -> StackId {
        let profile = self.profile;
        let is_charged = |stack: &StackId| {
            state == State::Running
                || profile.node(*stack).is_some_and(|node| !profile.module_at(node.address).kind.is_kernel())
        };
        let mut outward = std::iter::successors(Some(stack), |stack| Some(profile.node(*stack)?.parent));
        outward.find(is_charged).unwrap_or(stack)
    }

    pub fn innermost(&self, stack: StackId) -> Option<LocationId> {
        self.profile.frames(stack).find_map(|node| self.locations(node.address).next_back())
    }

    fn choose_stacks(&self) -> Result<Vec<bool>, Error> {
        let Self { profile, filter, .. } = self;
        if filter.focus.is_none() && filter.ignore.is_none() {
            return Ok(Vec::new());
        }
        let mut kept = vec![true; profile.nodes.len()];
        for (regex, is_wanted) in [(&filter.focus, true), (&filter.ignore, false)] {
            let Some(regex) = regex else { continue };
            let matches = matching(profile, regex);
            if is_wanted && !matches.contains(&true) {
                return unanswerable(format!(
                    "no function matches --focus {:?}{}",
                    regex.as_str(),
                    near_functions(profile, regex.as_str())
                ));
            }
            let mut passes_through = vec![false; kept.len()];
            for (index, node) in profile.nodes.iter().enumerate().skip(StackId::FIRST_NODE.0 as usize) {
                let here =
                    self.unhidden_locations(node.address).any(|at| matches[profile[at].function.0 as usize]);
                passes_through[index] = here || passes_through[node.parent.0 as usize];
            }
            kept.iter_mut().zip(passes_through).for_each(|(kept, passes)| *kept &= passes == is_wanted);
        }
        Ok(kept)
    }

    fn choose_leaves(&self) -> Result<Vec<bool>, Error> {
        let Self { profile, filter, .. } = self;
        if filter.dsos.is_empty() && filter.symbols.is_empty() {
            return Ok(Vec::new());
        }
        let mut symbols = Vec::new();
        for name in &filter.symbols {
            symbols.extend(functions_called(profile, name)?);
        }
        let binaries = choose_binaries(profile, &filter.dsos)?;
        let is_wanted = |Function { binary, name, .. }: &Function| {
            (symbols.is_empty() || symbols.contains(name))
                && binaries.get(binary.0 as usize).copied().unwrap_or(true)
        };
        let is_kept =
            |stack| self.innermost(StackId(stack)).is_some_and(|at| is_wanted(profile.function_at(at)));
        Ok((0..profile.nodes.len() as u32).map(is_kept).collect())
    }
}
