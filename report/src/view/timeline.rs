//! Activity over time, by thread. Time is divided into equal steps. Each thread has a lane, with a cell per step.

use std::collections::BTreeMap;
use std::ops::Range;

use precord_format::{EventKind, Sample, TaskId, Unit};

use super::Answer;
use super::memory::{Memory, Steps};
use super::processes::Processes;
use crate::Error;
use crate::profile::Profile;
use crate::query::{Measure, Query, Selection, State, Tally, Weight, round_interval};

pub(super) const MAX_CELLS: u64 = 5_000_000;

pub struct Lane {
    pub thread: TaskId,
    /// The step of the first cell. The cells cover the thread's life, and no more.
    pub first: usize,
    pub cells: Vec<Weight>,
    pub total: Weight,
}

pub struct Timeline {
    /// In nanoseconds since the start of the recording.
    pub start: u64,
    /// The length of a step, in nanoseconds.
    pub interval: u64,
    /// The sum of all threads, with one cell for each step.
    pub all: Vec<Weight>,
    /// Busiest first. Threads without samples have lanes too.
    pub lanes: Vec<Lane>,
    /// The period at which a cell is drawn full: `interval` if the measure is a time, or else the largest of any cell.
    pub full: u64,
    /// The tree of processes. Only `Query::timeline` fills it in.
    pub processes: Processes,
    /// Set by `Query::timeline` if the heap was recorded.
    pub memory: Option<Memory>,
}

impl Query {
    /// Unless the query has an interval, the timeline has at most `steps` steps.
    pub fn timeline<'a>(&self, profile: &'a Profile, steps: usize) -> Result<Answer<'a, Timeline>, Error> {
        if !profile.has_time() {
            return Err(Error::NoTime);
        }
        let mut selection = self.select(profile)?;
        if self.filter.events.is_empty() {
            // `memory` shows what was in use, so the threads' lanes show something else.
            selection.measures.retain(|measure| measure.kind != EventKind::InUse);
        }
        let measure = selection.keep_one_measure()?;
        let tally = selection.tally(&[])?;
        let span = span(&selection, tally.end);
        let interval = self.interval.unwrap_or(round_interval(span.end - span.start, steps));
        let mut timeline = Timeline::of_samples(&selection, &measure, span, interval)?;
        timeline.processes = self.process_tree(profile)?;
        timeline.memory =
            Memory::of(&selection, Steps { start: timeline.start, interval, count: timeline.all.len() })?;
        Ok(Answer::new(selection, tally, timeline))
    }

    /// As `timeline`, with arguments and process titles hidden for sharing.
    pub fn timeline_picture<'a>(
        &self,
        profile: &'a Profile,
        steps: usize,
    ) -> Result<Answer<'a, Timeline>, Error> {
        let mut answer = self.timeline(profile, steps)?;
        answer.selection.prepare_to_share();
        Ok(answer)
    }
}

/// The recordings' time range, clipped to `--time`. `last_sample` is the last sample's time, which serves as the end of
/// an unfinished recording.
pub(super) fn span(selection: &Selection, last_sample: u64) -> Range<u64> {
    let end = selection.profile.duration().unwrap_or(0).max(last_sample.saturating_add(1));
    selection.filter.time.as_ref().map_or(0..end, |time| time.start.min(end)..time.end.min(end))
}

/// A sample, or the sum of several, to be put in a lane.
struct Activity {
    thread: TaskId,
    time: u64,
    weight: Weight,
    /// The sample, if it is of time off the CPU. Such a sample can span several cells.
    stretch: Option<Sample>,
}

impl Lane {
    /// `step` is the step that contains `activity.time`, and `end_of` gives the time at which a step ends.
    fn add(&mut self, activity: &Activity, step: usize, end_of: impl Fn(usize) -> u64) {
        self.total += activity.weight;
        let last = self.cells.len() - 1;
        let first = step.saturating_sub(self.first).min(last);
        let Some(stretch) = activity.stretch else {
            self.cells[first] += activity.weight;
            return;
        };
        self.cells[first].samples += activity.weight.samples;
        let mut period_added = 0;
        for index in first..=last {
            let until_end =
                if index < last { stretch.period_before(end_of(self.first + index)) } else { stretch.period };
            self.cells[index] += Weight { period: until_end - period_added, samples: 0 };
            period_added = until_end;
            if period_added == stretch.period {
                break;
            }
        }
    }
}

impl Timeline {
    fn of_samples(
        selection: &Selection,
        measure: &Measure,
        span: Range<u64>,
        interval: u64,
    ) -> Result<Self, Error> {
        Self::of(selection, measure, span, interval, |add| {
            Ok(selection.scan(selection.blocks.clone(), |samples| {
                for sample in samples.iter().filter(|sample| measure.includes(sample.event)) {
                    let Some(period) = selection.kept_period(sample) else { continue };
                    let sample = selection.clip_to_time_filter(sample, period);
                    add(Activity {
                        thread: sample.task,
                        time: sample.time.0,
                        weight: Weight { period, samples: 1 },
                        stretch: Some(sample).filter(|sample| State::of(sample) != State::Running),
                    });
                }
                Ok(())
            })?)
        })
    }

    /// Like `of_samples`, but from tallies by state, thread and time, whose time step must divide `interval`. That
    /// saves a pass over the samples. If there is time off the CPU, it falls back to `of_samples`, which has exact
    /// start times.
    pub(super) fn of_tallies(
        selection: &Selection,
        tallies: &[&Tally],
        measure: &Measure,
        span: Range<u64>,
        interval: u64,
    ) -> Result<Self, Error> {
        let entries = || {
            tallies.iter().flat_map(|tally| {
                tally.entries_of(measure).map(|entry| (tally.group(entry.group), entry.weight))
            })
        };
        if entries().any(|(group, _)| group.state() != State::Running) {
            return Self::of_samples(selection, measure, span, interval);
        }
        Self::of(selection, measure, span.clone(), interval, |add| {
            for (group, weight) in entries().filter(|(group, _)| group.time() >= span.start) {
                add(Activity { thread: group.thread(), time: group.time(), weight, stretch: None });
            }
            Ok(())
        })
    }

    /// `activities` must call its argument once for each activity.
    fn of(
        selection: &Selection,
        measure: &Measure,
        span: Range<u64>,
        interval: u64,
        activities: impl FnOnce(&mut dyn FnMut(Activity)) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let too_fine = Error::TimelineTooFine { limit: MAX_CELLS };
        let steps = (span.end - span.start).div_ceil(interval).max(1);
        if steps > MAX_CELLS {
            return Err(too_fine);
        }
        let steps = steps as usize;
        let step_of = |time: u64| ((time.saturating_sub(span.start) / interval) as usize).min(steps - 1);
        let empty_lane = |task: TaskId| {
            let thread = &selection.profile[task];
            let (first, last) =
                (step_of(thread.start), step_of(thread.exit.unwrap_or(u64::MAX).max(thread.start)));
            let cells = vec![Weight::default(); last - first + 1];
            Lane { thread: task, first, cells, total: Weight::default() }
        };
        let (mut lanes, mut cells) = (BTreeMap::<TaskId, Lane>::new(), 0);
        activities(&mut |activity| {
            if cells > MAX_CELLS {
                return;
            }
            let lane = lanes.entry(activity.thread).or_insert_with(|| {
                let lane = empty_lane(activity.thread);
                cells += lane.cells.len() as u64;
                lane
            });
            let end_of = |step: usize| span.start.saturating_add(interval.saturating_mul(step as u64 + 1));
            lane.add(&activity, step_of(activity.time), end_of);
        })?;
        if cells > MAX_CELLS {
            return Err(too_fine);
        }
        // Threads without samples get lanes too, until `MAX_CELLS` is reached.
        for task in selection.profile.thread_ids() {
            if !lanes.contains_key(&task) && selection.wants_idle_thread(task) {
                let lane = empty_lane(task);
                cells += lane.cells.len() as u64;
                if cells > MAX_CELLS {
                    break;
                }
                lanes.insert(task, lane);
            }
        }
        Ok(Self::of_lanes(lanes.into_values().collect(), measure, span.start, interval, steps))
    }

    fn of_lanes(mut lanes: Vec<Lane>, measure: &Measure, start: u64, interval: u64, steps: usize) -> Self {
        lanes.sort_by_key(|lane| std::cmp::Reverse(lane.total));
        let mut all = vec![Weight::default(); steps];
        for lane in &lanes {
            for (sum, cell) in all[lane.first..].iter_mut().zip(&lane.cells) {
                *sum += *cell;
            }
        }
        let most = lanes.iter().flat_map(|lane| &lane.cells).map(|cell| cell.period).max().unwrap_or(0);
        let full = if measure.unit == Unit::Nanoseconds { interval } else { most.max(1) };
        Self { start, interval, all, lanes, full, processes: Processes::default(), memory: None }
    }

    /// The time at which a step starts, in nanoseconds since the start of the recording.
    pub fn time_of(&self, step: usize) -> u64 {
        self.start.saturating_add(self.interval.saturating_mul(step as u64))
    }

    /// The step that contains `time`, or the nearest one.
    pub fn step_of(&self, time: u64) -> usize {
        ((time.saturating_sub(self.start) / self.interval) as usize).min(self.all.len() - 1)
    }

    /// The largest period in `all`, and at least 1.
    pub fn peak(&self) -> u64 {
        self.all.iter().map(|cell| cell.period).max().unwrap_or(0).max(1)
    }

    /// The time range of the busiest step and the adjoining steps that have at least three quarters of its period.
    pub fn busiest(&self) -> Range<u64> {
        let peak = self.peak();
        let top = self.all.iter().position(|cell| cell.period == peak).unwrap_or(0);
        let is_busy = |cell: &&Weight| cell.period >= peak - peak / 4;
        let before = self.all[..top].iter().rev().take_while(is_busy).count();
        let after = self.all[top + 1..].iter().take_while(is_busy).count();
        self.time_of(top - before)..self.time_of(top + after + 1)
    }
}
