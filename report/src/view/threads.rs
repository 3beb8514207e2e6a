//! Threads side by side.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use precord_format::{TaskId, Unit};

use super::{Key, Selection, State, Tally, Weight};
use crate::profile::TextId;

/// What the tally must be by.
pub const KEYS: [Key; 2] = [Key::TID, Key::STATE];
const TOP_FUNCTIONS: usize = 3;

#[derive(Clone, Default)]
pub struct ThreadRow {
    pub name: String,
    /// One, unless threads are merged by name.
    pub members: Vec<TaskId>,
    pub start: u64,
    pub end: u64,
    /// The sum of the members' lives, within the filter's time.
    pub lived: u64,
    /// By measure.
    pub weights: Vec<Weight>,
    /// Nanoseconds, where they were recorded.
    pub running: Option<u64>,
    pub waiting: Option<u64>,
    pub preempted: Option<u64>,
    /// The busiest member's cost over the mean of all, by the first measure.
    pub imbalance: Option<f64>,
    /// With their shares of this row, in percent.
    pub functions: Vec<(Arc<str>, f64)>,
}

/// `worker-7` and `worker-12` are both `worker-*`.
fn pool_of(name: &str) -> String {
    let parts: Vec<_> = name.split(|digit: char| digit.is_ascii_digit()).collect();
    let last = parts.len() - 1;
    parts
        .iter()
        .enumerate()
        .filter(|(index, part)| !part.is_empty() || *index == 0 || *index == last)
        .map(|(_, part)| *part)
        .collect::<Vec<_>>()
        .join("*")
}

#[derive(Default)]
struct Sums {
    row: ThreadRow,
    by_member: HashMap<TaskId, u64>,
    functions: HashMap<TextId, u64>,
}

/// Busiest first.
pub fn rows(selection: &Selection, tally: &Tally, merges: bool) -> Vec<ThreadRow> {
    let (profile, measures) = (selection.profile, &selection.measures);
    let is_off_cpu = |event: precord_format::EventId| profile[event].name == super::OFF_CPU;
    let chosen = || measures.iter().flat_map(|measure| measure.events.iter().copied());
    let clock = chosen().find(|event| !is_off_cpu(*event) && profile[*event].unit == Unit::Nanoseconds);
    let off_cpu = chosen().find(|event| is_off_cpu(*event)).filter(|_| selection.filter.cpus.is_empty());

    let sampled = tally.groups.iter().map(|group| TaskId(group[0] as u32));
    let all = (1..profile.threads.len() as u32).map(TaskId).filter(|task| selection.wants_idle_thread(*task));
    let mut sums = BTreeMap::<_, Sums>::new();
    let key_of = |task: TaskId| {
        if merges { (pool_of(&profile[profile[task].last_name()]), TaskId(0)) } else { (String::new(), task) }
    };
    for task in sampled.chain(all).collect::<std::collections::BTreeSet<_>>() {
        let thread = &profile[task];
        let (name, end) = (
            &profile[thread.last_name()],
            thread.exit.or(profile.recordings[thread.recording].duration()).unwrap_or(tally.end),
        );
        let row = &mut sums.entry(key_of(task)).or_default().row;
        if row.members.is_empty() {
            let weights = vec![Weight::default(); measures.len()];
            *row = ThreadRow { name: name.to_string(), start: thread.start, weights, ..ThreadRow::default() };
        } else if row.name != **name {
            row.name = pool_of(name);
        }
        for (time, event) in
            [(&mut row.running, clock), (&mut row.waiting, off_cpu), (&mut row.preempted, off_cpu)]
        {
            let is_measured =
                profile.recordings[thread.recording].events.iter().any(|(_, id)| Some(*id) == event);
            *time = time.or(is_measured.then_some(0));
        }
        (row.start, row.end) = (row.start.min(thread.start), row.end.max(end));
        let window = selection.filter.time.clone().unwrap_or(0..u64::MAX);
        row.lived =
            row.lived.saturating_add(end.min(window.end).saturating_sub(thread.start.max(window.start)));
        row.members.push(task);
    }
    for entries in tally.entries.chunk_by(|a, b| a.group == b.group) {
        let group = &tally.groups[entries[0].group as usize];
        let (task, state) = (TaskId(group[0] as u32), State::picked(group[1]));
        let Sums { row, by_member, functions } = sums.entry(key_of(task)).or_default();
        for entry in entries {
            let period = entry.weight.period;
            measures
                .iter()
                .zip(&mut row.weights)
                .filter(|(measure, _)| measure.events.contains(&entry.event))
                .for_each(|(_, sum)| *sum += entry.weight);
            let time = match state {
                State::Running if Some(entry.event) == clock => &mut row.running,
                State::Running => &mut None,
                State::Waiting => &mut row.waiting,
                State::Preempted => &mut row.preempted,
            };
            *time = time.map(|time| time.saturating_add(period));
            if measures.first().is_some_and(|first| first.events.contains(&entry.event)) {
                let function = selection
                    .innermost(selection.charged(entry.stack, state))
                    .map(|at| functions.entry(profile.function_at(at).name).or_default());
                function
                    .into_iter()
                    .chain([by_member.entry(task).or_default()])
                    .for_each(|sum| *sum = sum.saturating_add(period));
            }
        }
    }
    let finish = |Sums { mut row, by_member, functions }| {
        let all = row.weights.first().map_or(0, |weight| weight.period) as f64;
        row.imbalance = by_member
            .values()
            .max()
            .filter(|_| row.members.len() > 1)
            .map(|most| *most as f64 * row.members.len() as f64 / all);
        row.functions = functions
            .into_iter()
            .map(|(name, period): (TextId, u64)| (profile[name].clone(), 100.0 * period as f64 / all))
            .collect();
        row.functions.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        row.functions.truncate(TOP_FUNCTIONS);
        row
    };
    let mut rows: Vec<_> = sums.into_values().map(finish).collect();
    rows.sort_by(|a, b| b.weights.cmp(&a.weights));
    rows
}
