//! A table with a row for each thread, or for each pool of threads with similar names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use precord_format::{EventId, EventKind, TaskId};

use super::Answer;
use crate::Error;
use crate::profile::{Profile, TextId};
use crate::query::{Entry, Group, Key, Measure, Query, Selection, State, Tally, Weight};

const TOP_FUNCTIONS: usize = 3;

#[derive(Clone, Default)]
pub struct ThreadRow {
    pub name: String,
    /// The row's threads. There is just one, unless threads are merged by name.
    pub members: Vec<TaskId>,
    /// The first member's start and the last member's end, in nanoseconds since the start of the recording.
    pub start: u64,
    pub end: u64,
    /// The sum of the members' lifetimes within `--time`, in nanoseconds.
    pub lived: u64,
    /// One for each of `Selection::measures`.
    pub weights: Vec<Weight>,
    /// The nanoseconds spent in each state. `None` if the event that measures the state was not recorded.
    pub running: Option<u64>,
    pub waiting: Option<u64>,
    pub preempted: Option<u64>,
    /// The busiest member's cost divided by the members' mean cost, in the first measure.
    pub imbalance: Option<f64>,
    /// The functions with the highest own cost, with their shares of this row in percent.
    pub functions: Vec<(Arc<str>, f64)>,
}

/// `worker-7` and `worker-12` are both `worker-*`.
fn pool_of(name: &str) -> String {
    let mut pool = String::new();
    let mut is_in_number = false;
    for character in name.chars() {
        if !character.is_ascii_digit() {
            pool.push(character);
        } else if !is_in_number {
            pool.push('*');
        }
        is_in_number = character.is_ascii_digit();
    }
    pool
}

pub struct Threads {
    /// Threads whose names differ only in their numbers share a row.
    pub is_merged: bool,
    /// Busiest first.
    pub rows: Vec<ThreadRow>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum RowId {
    Thread(TaskId),
    Pool(String),
}

/// A row while it is being added up. The periods are of the first measure.
#[derive(Default)]
struct RowSums {
    row: ThreadRow,
    by_member: HashMap<TaskId, u64>,
    by_function: HashMap<TextId, u64>,
}

/// The chosen events that tell how a thread's time was spent.
#[derive(Clone, Copy)]
struct Clocks {
    cpu_time: Option<EventId>,
    blocked_time: Option<EventId>,
}

impl Clocks {
    fn of(selection: &Selection) -> Self {
        let of_kind = |kind| {
            selection
                .measures
                .iter()
                .flat_map(Measure::events)
                .find(|event| selection.profile[*event].kind == kind)
        };
        // Samples of blocked time have no CPU, so `--cpu` filters them all out.
        let blocked_time =
            if selection.filter.cpus.is_empty() { of_kind(EventKind::BlockedTime) } else { None };
        Self { cpu_time: of_kind(EventKind::CpuTime), blocked_time }
    }
}

impl Query {
    pub fn threads<'a>(&self, profile: &'a Profile, is_merged: bool) -> Result<Answer<'a, Threads>, Error> {
        let selection = self.select(profile)?;
        let tally = selection.tally(&[Key::TID, Key::STATE])?;
        let rows = thread_rows(&selection, &tally, is_merged);
        Ok(Answer::new(selection, tally, Threads { is_merged, rows }))
    }
}

pub(super) fn thread_rows(selection: &Selection, tally: &Tally, is_merged: bool) -> Vec<ThreadRow> {
    let profile = selection.profile;
    let clocks = Clocks::of(selection);
    let row_of = |task: TaskId| {
        if is_merged {
            RowId::Pool(pool_of(&profile[profile[task].last_name()]))
        } else {
            RowId::Thread(task)
        }
    };
    let idle = profile.thread_ids().filter(|task| selection.wants_idle_thread(*task));
    let tasks: BTreeSet<_> = tally.groups().map(Group::thread).chain(idle).collect();
    let mut sums = BTreeMap::<RowId, RowSums>::new();
    for task in tasks {
        sums.entry(row_of(task)).or_default().row.add_member(selection, task, clocks, tally.end);
    }
    for entries in tally.entries.chunk_by(|a, b| a.group == b.group) {
        let group = tally.group(entries[0].group);
        let sums = sums.entry(row_of(group.thread())).or_default();
        for entry in entries {
            sums.add(selection, group, entry, clocks);
        }
    }
    let mut rows: Vec<_> = sums.into_values().map(|sums| sums.finish(profile)).collect();
    rows.sort_by(|a, b| b.weights.cmp(&a.weights));
    rows
}

impl ThreadRow {
    /// `last_sample` is the last sample's time. It is the thread's end if neither thread nor recording has ended.
    fn add_member(&mut self, selection: &Selection, task: TaskId, clocks: Clocks, last_sample: u64) {
        let thread = &selection.profile[task];
        let recording = &selection.profile.recordings[thread.recording];
        let name = &selection.profile[thread.last_name()];
        if self.members.is_empty() {
            self.name = name.to_string();
            self.start = thread.start;
            self.weights = vec![Weight::default(); selection.measures.len()];
        } else if self.name != **name {
            self.name = pool_of(name);
        }
        self.members.push(task);

        let is_recorded =
            |event: Option<EventId>| event.is_some_and(|event| recording.event_as_opened(event).is_some());
        if is_recorded(clocks.cpu_time) {
            self.running = Some(0);
        }
        if is_recorded(clocks.blocked_time) {
            self.waiting = Some(0);
            self.preempted = Some(0);
        }

        let end = thread.exit.or(recording.duration()).unwrap_or(last_sample);
        self.start = self.start.min(thread.start);
        self.end = self.end.max(end);
        let window = selection.filter.time.clone().unwrap_or(0..u64::MAX);
        let lived = end.min(window.end).saturating_sub(thread.start.max(window.start));
        self.lived = self.lived.saturating_add(lived);
    }
}

impl RowSums {
    fn add(&mut self, selection: &Selection, group: Group, entry: &Entry, clocks: Clocks) {
        let add_period = |sum: &mut u64| *sum = sum.saturating_add(entry.weight.period);
        for (measure, sum) in selection.measures.iter().zip(&mut self.row.weights) {
            if measure.includes(entry.event) {
                *sum += entry.weight;
            }
        }
        let state = group.state();
        let time = match state {
            State::Running if Some(entry.event) == clocks.cpu_time => self.row.running.as_mut(),
            State::Running => None,
            State::Waiting => self.row.waiting.as_mut(),
            State::Preempted => self.row.preempted.as_mut(),
        };
        if let Some(time) = time {
            add_period(time);
        }
        if selection.measures.first().is_some_and(|first| first.includes(entry.event)) {
            add_period(self.by_member.entry(group.thread()).or_default());
            if let Some(at) = selection.innermost(selection.stack_charged_for_self_cost(entry.stack, state)) {
                add_period(self.by_function.entry(selection.profile.function_at(at).name).or_default());
            }
        }
    }

    fn finish(self, profile: &Profile) -> ThreadRow {
        let Self { mut row, by_member, by_function } = self;
        let all = row.weights.first().map_or(0, |weight| weight.period) as f64;
        if row.members.len() > 1 {
            row.imbalance =
                by_member.values().max().map(|most| *most as f64 * row.members.len() as f64 / all);
        }
        for (name, period) in by_function {
            row.functions.push((profile[name].clone(), 100.0 * period as f64 / all));
        }
        row.functions.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        row.functions.truncate(TOP_FUNCTIONS);
        row
    }
}
