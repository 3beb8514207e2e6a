//! The profile, what the user has picked of it, and the views of that.

use std::cell::OnceCell;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use precord_format::TaskId;

use crate::profile::{Feed, Profile};
use crate::render::flamegraph::FlameGraph;
use crate::render::sheets::{caption, describe_filter};
use crate::render::text::shell_word;
use crate::symbols::CodeFinder;
use crate::view::stacks::{Shape, Split, Stacks};
use crate::view::table::{Order, Table};
use crate::view::timeline::{self, Timeline, round_interval};
use crate::view::trust::{self, Note};
use crate::view::{Error, Filter, Key, Measure, Selection, Tally};

/// Samples are added up once, by these. Picking threads or a time then takes no further pass over them.
const KEYS: [Key; 3] = [Key::STATE, Key::TID, Key::TIME];
const SHAPE: Shape = Shape { split: Split::Merged, tells_inlined_apart: false };
const STEPS: usize = 100;
const SECOND: u64 = 1_000_000_000;
pub const RECENT_SECONDS: u64 = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Picks {
    pub measure: usize,
    pub tids: Vec<u32>,
    pub time: Option<Range<u64>>,
    /// Only the last few seconds.
    pub is_recent: bool,
}

/// The views of what is picked. Each is made when a pane first needs it.
#[derive(Default)]
struct Views {
    tally: Tally,
    table: OnceCell<Table>,
    stacks: OnceCell<Stacks>,
    notes: OnceCell<Vec<Note>>,
}

pub struct Model {
    pub profile: Profile,
    /// From the command line.
    pub filter: Filter,
    pub finder: CodeFinder,
    feed: Option<Feed>,
    /// (its first block, its tally), one for each time that the recording has grown.
    parts: Vec<(usize, Tally)>,
    blocks: usize,
    /// Picked times are multiples of this.
    step: u64,
    picks: Picks,
    views: Views,
    /// (measure, columns, it).
    timeline: Option<(usize, usize, Timeline)>,
}

impl Model {
    pub fn new(
        profile: Profile,
        filter: Filter,
        finder: CodeFinder,
        feed: Option<Feed>,
    ) -> Result<Self, Error> {
        let is_live = feed.is_some();
        let step = profile
            .duration()
            .filter(|_| !is_live)
            .map_or(SECOND, |duration| round_interval(duration, STEPS));
        let (parts, views, picks) =
            (Vec::new(), Views::default(), Picks { is_recent: is_live, ..Picks::default() });
        let mut model =
            Self { profile, filter, finder, feed, parts, blocks: 0, step, picks, views, timeline: None };
        if !is_live {
            model.add_new_samples()?;
            model.picks.measure =
                model.tally().first_sampled(&model.selection_by(model.filter.clone())?.measures);
        }
        Ok(model)
    }

    pub fn is_live(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| !feed.has_ended())
    }

    /// Returns whether there is anything new.
    pub fn follow(&mut self, is_frozen: bool) -> Result<bool, Error> {
        let Some(feed) = &mut self.feed else { return Ok(false) };
        if !feed.poll(&mut self.profile, Duration::ZERO)? || is_frozen {
            return Ok(false);
        }
        if feed.has_ended() {
            self.pick(|picks| picks.is_recent = false);
        }
        match self.add_new_samples() {
            // What the filters name may be still to come.
            Err(Error::Unanswerable(_)) if self.is_live() => Ok(false),
            result => result.map(|()| true),
        }
    }

    pub fn add_new_samples(&mut self) -> Result<(), Error> {
        let mut selection = self.selection_by(self.filter.clone())?;
        selection.blocks.start = self.blocks;
        let (part, blocks) = (Tally::of(&selection, &KEYS)?, selection.blocks.end);
        self.parts.push((std::mem::replace(&mut self.blocks, blocks), part));
        self.timeline = None;
        // Unless the window moves, only the new part needs to be gone through.
        let old = (!self.picks.is_recent).then(|| std::mem::take(&mut self.views.tally));
        let first = if old.is_some() { self.parts.len() - 1 } else { 0 };
        self.views = Views {
            tally: Tally::merged(old.into_iter().chain(self.picked(first)).collect()),
            ..Views::default()
        };
        Ok(())
    }

    fn selection_by(&self, filter: Filter) -> Result<Selection<'_>, Error> {
        let mut selection = Selection::new(&self.profile, filter)?;
        selection.interval = self.step;
        Ok(selection)
    }

    /// For showing frames. The samples have been chosen already.
    pub fn selection(&self) -> Option<Selection<'_>> {
        let Filter { events, hide, no_inline, .. } = self.filter.clone();
        let mut selection =
            self.selection_by(Filter { events, hide, no_inline, ..Filter::default() }).ok()?;
        selection.measures = vec![selection.measures.get(self.picks.measure)?.clone()];
        Some(selection)
    }

    pub fn measure_count(&self) -> usize {
        if self.filter.events.is_empty() { self.profile.events.len() } else { self.filter.events.len() }
    }

    pub fn measure(&self) -> Option<Measure> {
        self.selection()?.measures.pop()
    }

    fn end(&self) -> u64 {
        self.parts.iter().map(|(_, part)| part.end).max().unwrap_or(0)
    }

    pub fn time(&self) -> Option<Range<u64>> {
        let recent = || (self.end() / SECOND).saturating_sub(RECENT_SECONDS) * SECOND..u64::MAX;
        self.picks.time.clone().or_else(|| self.picks.is_recent.then(recent))
    }

    fn picked(&self, first_part: usize) -> impl Iterator<Item = Tally> {
        let time = self.time().unwrap_or(0..u64::MAX);
        let parts = self.parts[first_part..].iter();
        parts.map(move |(_, part)| {
            let is_picked = |group: &[u64]| {
                time.contains(&group[2])
                    && (self.picks.tids.is_empty()
                        || self.picks.tids.contains(&self.profile[TaskId(group[1] as u32)].tid.0))
            };
            if part.groups.iter().all(|group| group[2] < time.start) {
                return part.emptied();
            }
            part.regrouped(|group| is_picked(group).then(|| group[..1].to_vec()))
        })
    }

    pub fn picks(&self) -> &Picks {
        &self.picks
    }

    pub fn pick(&mut self, change: impl FnOnce(&mut Picks)) {
        change(&mut self.picks);
        self.views = Views { tally: Tally::merged(self.picked(0).collect()), ..Views::default() };
    }

    pub fn tally(&self) -> &Tally {
        &self.views.tally
    }

    pub fn table(&self) -> Option<&Table> {
        let selection = self.selection()?;
        let tally = || self.tally().regrouped(|_| Some(Vec::new()));
        Some(self.views.table.get_or_init(|| {
            Table::new(&selection, &tally(), &selection.measures[0], &[Key::DSO, Key::SYM], Order::Own)
        }))
    }

    pub fn stacks(&self) -> Option<&Stacks> {
        let selection = self.selection()?;
        Some(
            self.views
                .stacks
                .get_or_init(|| Stacks::new(&selection, self.tally(), &selection.measures[0], SHAPE)),
        )
    }

    pub fn notes(&self) -> &[Note] {
        self.views.notes.get_or_init(|| {
            self.selection().map(|selection| trust::notes(&selection, self.tally())).unwrap_or_default()
        })
    }

    /// Of all threads and all time, since it is what those are picked from. Live, it is the last stretch.
    pub fn timeline(&mut self, columns: usize) -> Option<&Timeline> {
        if self
            .timeline
            .as_ref()
            .is_none_or(|(measure, width, _)| (*measure, *width) != (self.picks.measure, columns))
        {
            let mut selection = self.selection_by(self.filter.clone()).ok()?;
            let mut span = timeline::span(&selection, self.end());
            span.start -= span.start % self.step;
            selection.blocks.end = self.blocks;
            if self.is_live() {
                span.start = span.end.div_ceil(self.step).saturating_sub(columns as u64) * self.step;
                selection.blocks.start =
                    self.parts.iter().find(|(_, part)| part.end >= span.start).map_or(0, |(first, _)| *first);
                selection.filter.time = Some(span.start..u64::MAX);
            }
            let interval = (span.end - span.start).div_ceil(self.step).div_ceil(columns.max(1) as u64).max(1)
                * self.step;
            let parts = self.parts.iter().map(|(_, part)| part);
            let parts: Vec<_> = parts.filter(|part| part.end >= span.start).collect();
            let measure = selection.measures.get(self.picks.measure)?;
            let timeline = Timeline::of_tallies(&selection, &parts, measure, span, interval).ok()?;
            self.timeline = Some((self.picks.measure, columns, timeline));
        }
        self.timeline.as_ref().map(|(.., timeline)| timeline)
    }

    /// The filter that gives what is picked.
    pub fn picked_filter(&self) -> Filter {
        let mut filter = self.filter.clone();
        filter.events = self
            .measure()
            .filter(|_| self.measure_count() > 1 || !filter.events.is_empty())
            .map(|measure| measure.name)
            .into_iter()
            .collect();
        if !self.picks.tids.is_empty() {
            filter.tids.clone_from(&self.picks.tids);
        }
        filter.time = match (self.time(), filter.time) {
            (Some(picked), Some(given)) => Some(picked.start.max(given.start)..picked.end.min(given.end)),
            (picked, given) => picked.or(given),
        };
        filter
    }

    /// Writes a flame graph under a name that is not taken, and returns the command that would.
    pub fn save(&self, focus: Option<&str>) -> io::Result<String> {
        let mut filter = self.picked_filter();
        filter.focus = focus
            .and_then(|name| regex::Regex::new(&format!("^{}$", regex::escape(name))).ok())
            .or(filter.focus);
        let mut selection = self.selection_by(filter).map_err(io::Error::other)?;
        selection.measures.truncate(1);
        selection.hide_arguments();
        let shape = Shape { split: Split::Comm, tells_inlined_apart: true };
        let tally = Tally::of(&selection, &shape.keys()).map_err(io::Error::other)?;
        let measure = selection
            .measures
            .first()
            .filter(|_| !tally.entries.is_empty())
            .ok_or_else(|| io::Error::other("there are no samples to draw"))?;

        let path = (1..)
            .map(|number| PathBuf::from(format!("flame-{number}.svg")))
            .find(|path| path.symlink_metadata().is_err())
            .unwrap_or_default();
        let stacks = Stacks::new(&selection, &tally, measure, shape);
        let graph = FlameGraph::new(&stacks).map_err(io::Error::other)?;
        let mut file = io::BufWriter::new(std::fs::File::create_new(&path)?);
        graph.write(&mut file, measure, &caption(&selection, &tally))?;
        io::Write::flush(&mut file)?;
        let files = self.profile.recordings.iter().map(|recording| shell_word(&recording.name).into_owned());
        let events = selection.filter.events.iter().map(|event| format!("--event {}", shell_word(event)));
        let words = files.chain(events).chain(describe_filter(&selection.filter)).collect::<Vec<_>>();
        Ok(format!("preport {} --flamegraph {}", words.join(" "), path.display()))
    }
}
