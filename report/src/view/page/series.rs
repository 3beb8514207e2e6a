//! The page's samples, added up by event, thread, sort of wait, step of time and stack.

use foldhash::HashMap;
use precord_format::{EventId, TaskId, WaitReason};

use super::{Form, StackEnds};
use crate::query::{Selection, State, Tally, Weight};

/// What the samples of a series have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SeriesKey {
    pub event: EventId,
    pub thread: TaskId,
    /// `None` for time on a CPU.
    pub reason: Option<WaitReason>,
    /// Whether `Filter::no_idle` leaves the samples out.
    pub is_idle: bool,
}

pub struct Series {
    pub key: SeriesKey,
    /// In order of step, and then of stack.
    pub entries: Vec<SeriesEntry>,
}

pub struct SeriesEntry {
    /// The time, in steps since the start of the recording.
    pub step: u64,
    /// An index into each form's `ends`.
    pub stack: u32,
    pub weight: Weight,
}

impl Series {
    /// Doubles the length of a step.
    pub(super) fn merge_pairs_of_steps(&mut self) {
        for entry in &mut self.entries {
            entry.step /= 2;
        }
        self.merge_equal_entries();
    }

    fn merge_equal_entries(&mut self) {
        self.entries.sort_unstable_by_key(|entry| (entry.step, entry.stack));
        self.entries.dedup_by(|later, earlier| {
            let is_same = (later.step, later.stack) == (earlier.step, earlier.stack);
            if is_same {
                earlier.weight += later.weight;
            }
            is_same
        });
    }
}

/// Numbers the stacks that the page can tell apart. They are far fewer than the recorded ones, which differ by address.
///
/// Each form's `ends` must be by entry of one tally. Afterwards they are by number. Returns each entry's number.
pub fn number_stacks(forms: &mut [Form]) -> Vec<u32> {
    let by_form: Vec<_> = forms.iter_mut().map(|form| std::mem::take(&mut form.ends)).collect();
    let mut numbers = HashMap::<Vec<StackEnds>, u32>::default();
    let number_of = |entry: usize| {
        let in_each_form = by_form.iter().map(|by_entry| by_entry[entry]).collect();
        let next = numbers.len() as u32;
        *numbers.entry(in_each_form).or_insert_with_key(|in_each_form| {
            for (form, ends) in forms.iter_mut().zip(in_each_form) {
                form.ends.push(*ends);
            }
            next
        })
    };
    (0..by_form[0].len()).map(number_of).collect()
}

/// The tally must be by state, reason, thread and time. `stacks` has a number for each of its entries.
pub fn of_tally(selection: &Selection, tally: &Tally, stacks: &[u32]) -> Vec<Series> {
    let mut all = Vec::new();
    let mut indexes = HashMap::default();
    for (entry, &stack) in tally.entries.iter().zip(stacks) {
        let group = tally.group(entry.group);
        let is_idle = group.state() != State::Running && selection.profile.is_idle_wait(entry.stack);
        let key = SeriesKey { event: entry.event, thread: group.thread(), reason: group.reason(), is_idle };
        let index = *indexes.entry(key).or_insert_with(|| {
            all.push(Series { key, entries: Vec::new() });
            all.len() - 1
        });
        let step = group.time() / selection.interval;
        all[index].entries.push(SeriesEntry { step, stack, weight: entry.weight });
    }
    for series in &mut all {
        series.merge_equal_entries();
    }
    all
}
