//! The model behind the terminal UI: the measure, threads and time range that the user has picked, and their views.
//!
//! The samples are added up once, by state, thread and time. Picking threads or a time then needs no further pass over
//! the samples.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::annotate::Annotation;
use super::library_runs::OwnNames;
use super::neighbours::Neighbours;
use super::stacks::{Shape, Stacks};
use super::table::Table;
use super::timeline::{self, Timeline};
use crate::note::Note;
use crate::profile::{Feed, Profile};
use crate::query::{Filter, Group, Key, Measure, Order, Query, Selection, Tally, Weight, round_interval};
use crate::{Error, trust};

const KEYS: [Key; 3] = [Key::STATE, Key::TID, Key::TIME];
/// A finished recording is divided into at most this many time steps. The user picks whole steps.
const MAX_STEPS: usize = 100;
const SECOND: u64 = 1_000_000_000;
pub const RECENT_SECONDS: u64 = 5;

enum Source {
    Finished(Box<Profile>),
    Live(Box<Feed>),
}

/// What the user has chosen in the terminal UI, in addition to the command line's query.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Picks {
    /// An index into the query's measures.
    pub measure: usize,
    pub tids: Vec<u32>,
    pub time: Option<Range<u64>>,
    /// Show only the last `RECENT_SECONDS`, unless `time` is set.
    pub is_recent: bool,
}

/// The samples that one call of `add_new_samples` added.
struct Part {
    first_block: usize,
    tally: Tally,
}

/// The views of what is picked. Each is made when it is first needed.
#[derive(Default)]
struct Views {
    tally: Tally,
    table: OnceCell<Table>,
    stacks: OnceCell<Stacks>,
    folded_stacks: OnceCell<Stacks>,
    own_names: OnceCell<OwnNames>,
    notes: OnceCell<Vec<Note>>,
    my_code: OnceCell<Option<String>>,
}

struct CachedTimeline {
    measure: usize,
    columns: usize,
    timeline: Timeline,
}

pub struct Explorer {
    source: Source,
    query: Query,
    /// The length of a time step, in nanoseconds. Picked times are multiples of it.
    step: u64,
    parts: Vec<Part>,
    /// How many of the profile's blocks the parts cover.
    blocks: usize,
    picks: Picks,
    /// Whether `top_down_stacks` folds the runs of library frames.
    pub folds_library_runs: bool,
    views: Views,
    timeline: Option<CachedTimeline>,
}

impl Explorer {
    pub fn of_profile(profile: Profile, query: Query) -> Result<Self, Error> {
        let step = profile.duration().map_or(SECOND, |duration| round_interval(duration, MAX_STEPS));
        let mut explorer = Self::new(Source::Finished(Box::new(profile)), query, step);
        explorer.select()?.check_ownership()?;
        explorer.add_new_samples()?;
        explorer.picks.measure = explorer.tally().index_of_first_sampled(&explorer.select()?.measures);
        Ok(explorer)
    }

    pub fn of_feed(feed: Feed, query: Query) -> Self {
        let mut explorer = Self::new(Source::Live(Box::new(feed)), query, SECOND);
        explorer.picks.is_recent = true;
        explorer
    }

    fn new(source: Source, query: Query, step: u64) -> Self {
        let query = Query { interval: Some(step), ..query };
        Self {
            source,
            query,
            step,
            parts: Vec::new(),
            blocks: 0,
            picks: Picks::default(),
            folds_library_runs: true,
            views: Views::default(),
            timeline: None,
        }
    }

    pub fn profile(&self) -> &Profile {
        match &self.source {
            Source::Finished(profile) => profile,
            Source::Live(feed) => feed.profile(),
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(&self.source, Source::Live(feed) if !feed.has_ended())
    }

    /// Reads what has been recorded since the last call, and returns whether the views have changed.
    /// While paused, it still reads, but leaves the views as they are.
    pub fn poll(&mut self, is_paused: bool) -> Result<bool, Error> {
        let Source::Live(feed) = &mut self.source else { return Ok(false) };
        if !feed.poll(Duration::ZERO)? || is_paused {
            return Ok(false);
        }
        if feed.has_ended() {
            self.pick(|picks| picks.is_recent = false);
        }
        match self.add_new_samples() {
            Ok(()) => Ok(true),
            Err(Error::NotFound(_)) if self.is_live() => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub fn add_new_samples(&mut self) -> Result<(), Error> {
        if self.profile().has_heap() {
            // Blocks that earlier parts show as in use may have been freed since.
            (self.blocks, self.parts, self.views) = Default::default();
        }
        let mut selection = self.select()?;
        selection.blocks.start = self.blocks;
        let part = Part { first_block: self.blocks, tally: Tally::of(&selection, &KEYS)? };
        self.blocks = selection.blocks.end;
        self.parts.push(part);
        // The window of recent time moves, so every part must be filtered again. Without that window, only the new part
        // is filtered.
        let tallies = if self.picks.is_recent {
            self.picked_from(0)
        } else {
            let mut tallies = self.picked_from(self.parts.len() - 1);
            tallies.push(std::mem::take(&mut self.views.tally));
            tallies
        };
        self.views = Views { tally: Tally::merged(tallies), ..Views::default() };
        self.timeline = None;
        Ok(())
    }

    fn select(&self) -> Result<Selection<'_>, Error> {
        self.query.select(self.profile())
    }

    /// A selection for displaying the picked measure's frames. It has no filters, since the tally has applied those.
    pub fn selection(&self) -> Option<Selection<'_>> {
        let filter = Filter { events: self.query.filter.events.clone(), ..Filter::default() };
        let mut selection = Query { filter, ..self.query.clone() }.select(self.profile()).ok()?;
        selection.measures = vec![selection.measures.get(self.picks.measure)?.clone()];
        Some(selection)
    }

    pub fn measure_count(&self) -> usize {
        let named = &self.query.filter.events;
        if named.is_empty() { self.profile().events.len() } else { named.len() }
    }

    pub fn measure(&self) -> Option<Measure> {
        self.selection()?.measures.pop()
    }

    fn last_sample(&self) -> u64 {
        self.parts.iter().map(|part| part.tally.end).max().unwrap_or(0)
    }

    fn picked_time(&self) -> Option<Range<u64>> {
        if self.picks.time.is_none() && self.picks.is_recent {
            return Some((self.last_sample() / SECOND).saturating_sub(RECENT_SECONDS) * SECOND..u64::MAX);
        }
        self.picks.time.clone()
    }

    /// For each part from `first_part` on: its samples of the picked threads and time, grouped by state only.
    fn picked_from(&self, first_part: usize) -> Vec<Tally> {
        let time = self.picked_time().unwrap_or(0..u64::MAX);
        let tids = &self.picks.tids;
        let is_picked = |group: Group| {
            time.contains(&group.time())
                && (tids.is_empty() || tids.contains(&self.profile()[group.thread()].tid.0))
        };
        let picked = |Part { tally, .. }: &Part| {
            let is_too_early = tally.groups().all(|group| group.time() < time.start);
            if is_too_early { tally.emptied() } else { tally.regrouped(&Shape::MERGED.keys(), is_picked) }
        };
        self.parts[first_part..].iter().map(picked).collect()
    }

    pub fn picks(&self) -> &Picks {
        &self.picks
    }

    pub fn pick(&mut self, change: impl FnOnce(&mut Picks)) {
        change(&mut self.picks);
        self.views = Views { tally: Tally::merged(self.picked_from(0)), ..Views::default() };
    }

    pub fn toggle_inlined_functions(&mut self) {
        self.query.transforms.no_inline = !self.query.transforms.no_inline;
        self.forget_views();
    }

    pub fn toggle_my_code(&mut self) -> Result<(), Error> {
        let mut query = self.query.clone();
        query.transforms.my_code = !query.transforms.my_code;
        query.select(self.profile())?.check_ownership()?;
        self.query = query;
        self.forget_views();
        Ok(())
    }

    /// Drops the cached views but keeps the tally. Call it after a change in how stacks are shown.
    fn forget_views(&mut self) {
        self.views = Views { tally: std::mem::take(&mut self.views.tally), ..Views::default() };
    }

    /// With `--my-code`: a short list of the code that counts as the user's.
    pub fn my_code(&self) -> Option<&str> {
        let describe = || Some(self.selection()?.ownership().describe());
        self.query.transforms.my_code.then(|| self.views.my_code.get_or_init(describe).as_deref())?
    }

    pub fn tally(&self) -> &Tally {
        &self.views.tally
    }

    /// The total weight of the picked samples.
    pub fn weight(&self) -> Weight {
        self.measure().map(|measure| self.tally().kept(&measure)).unwrap_or_default()
    }

    /// The table with a row for each binary and function.
    pub fn table(&self) -> Option<&Table> {
        let selection = self.selection()?;
        Some(self.views.table.get_or_init(|| {
            let keys = [Key::DSO, Key::SYM];
            Table::new(
                &selection,
                &self.tally().regrouped(&keys, |_| true),
                &selection.measures[0],
                &keys,
                Order::Own,
            )
        }))
    }

    pub fn stacks(&self) -> Option<&Stacks> {
        let selection = self.selection()?;
        Some(
            self.views
                .stacks
                .get_or_init(|| Stacks::new(&selection, self.tally(), &selection.measures[0], Shape::MERGED)),
        )
    }

    /// The stacks for the panes that start at the outermost function.
    pub fn top_down_stacks(&self) -> Option<&Stacks> {
        let all = self.stacks()?;
        if !self.folds_library_runs {
            return Some(all);
        }
        Some(self.views.folded_stacks.get_or_init(|| all.with_library_runs_folded(self.own_names())))
    }

    pub fn own_names(&self) -> &OwnNames {
        self.views.own_names.get_or_init(|| self.selection().as_ref().map(OwnNames::of).unwrap_or_default())
    }

    pub fn neighbours(&self, function: &Arc<str>) -> Option<Neighbours> {
        Some(Neighbours::of(self.stacks()?, vec![function.clone()]))
    }

    pub fn annotation(&self, function: &str) -> Option<Result<Annotation, Error>> {
        let selection = self.selection()?;
        Some(Annotation::of(&selection, self.tally(), &selection.measures[0], function))
    }

    pub fn notes(&self) -> &[Note] {
        self.views.notes.get_or_init(|| {
            self.selection().map(|selection| trust::notes(&selection, self.tally())).unwrap_or_default()
        })
    }

    /// The timeline ignores the picks, because threads and times are picked from it. For a live recording it covers
    /// only the latest steps.
    pub fn timeline(&mut self, columns: usize) -> Option<&Timeline> {
        let measure = self.picks.measure;
        if !self
            .timeline
            .as_ref()
            .is_some_and(|cached| cached.measure == measure && cached.columns == columns)
        {
            self.timeline = Some(CachedTimeline { measure, columns, timeline: self.make_timeline(columns)? });
        }
        self.timeline.as_ref().map(|cached| &cached.timeline)
    }

    fn make_timeline(&self, columns: usize) -> Option<Timeline> {
        let mut selection = self.select().ok()?;
        let mut span = timeline::span(&selection, self.last_sample());
        span.start -= span.start % self.step;
        selection.blocks.end = self.blocks;
        if self.is_live() {
            span.start = span.end.div_ceil(self.step).saturating_sub(columns as u64) * self.step;
            let first_part = self.parts.iter().find(|part| part.tally.end >= span.start);
            selection.blocks.start = first_part.map_or(0, |part| part.first_block);
            selection.filter.time = Some(span.start..u64::MAX);
        }
        let steps_per_column =
            (span.end - span.start).div_ceil(self.step).div_ceil(columns.max(1) as u64).max(1);
        let tallies: Vec<_> =
            self.parts.iter().map(|part| &part.tally).filter(|tally| tally.end >= span.start).collect();
        let measure = selection.measures.get(self.picks.measure)?;
        Timeline::of_tallies(&selection, &tallies, measure, span, steps_per_column * self.step).ok()
    }

    /// The query that selects what is picked.
    pub fn picked_query(&self) -> Query {
        let mut query = self.query.clone();
        let filter = &mut query.filter;
        if self.measure_count() > 1 || !filter.events.is_empty() {
            filter.events = self.measure().into_iter().map(|measure| measure.name).collect();
        }
        if !self.picks.tids.is_empty() {
            filter.tids.clone_from(&self.picks.tids);
        }
        filter.time = match (self.picked_time(), filter.time.take()) {
            (Some(picked), Some(given)) => Some(picked.start.max(given.start)..picked.end.min(given.end)),
            (picked, given) => picked.or(given),
        };
        query
    }
}
