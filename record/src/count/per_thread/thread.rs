//! What is known of one thread's counts.

use super::{Counters, RootId};
use crate::count::switches::SwitchCounts;
use crate::count::{CountedEvent, Method, RawCount};
use crate::kernel::{Serial, ThreadNode};

pub struct ThreadCounts {
    pub name: Vec<u8>,
    /// The serial of its process's first thread.
    pub process: Serial,
    /// The root whose counters it has inherited. `None` if the record of its birth was lost.
    pub root: Option<RootId>,
    pub is_root: bool,
    /// By event, the counts attributed to this thread so far.
    pub known: Vec<RawCount>,
    /// By event, how much of `known` earlier rows have shown.
    shown: Vec<RawCount>,
    /// The switches and migrations that no row has shown yet.
    pub switches: SwitchCounts,
    /// The thread has exited, and no further counts are expected for it.
    pub is_final: bool,
    /// No counter or exit report has measured the thread, so its counts are missing rather than zero.
    pub is_never_measured: bool,
    /// The kernel detached its counters, and the thread kept running uncounted.
    pub is_detached: bool,
}

impl ThreadCounts {
    pub fn new(name: Vec<u8>, process: Serial, events: usize) -> Self {
        Self {
            name,
            process,
            root: None,
            is_root: false,
            known: vec![RawCount::default(); events],
            shown: vec![RawCount::default(); events],
            switches: SwitchCounts::default(),
            is_final: false,
            is_never_measured: false,
            is_detached: false,
        }
    }

    /// Whether any of the thread's known counts has a nonzero enabled time.
    pub fn has_counts(&self) -> bool {
        self.known.iter().any(|count| count.enabled > 0)
    }

    /// What the thread has counted since the last call. `None` if it has exited, and earlier rows have shown all its
    /// counts.
    pub fn take_new_counts(
        &mut self,
        events: &[CountedEvent],
        has_exited: bool,
    ) -> Option<Vec<Option<RawCount>>> {
        let new: Vec<_> =
            self.known.iter().zip(&self.shown).map(|(known, shown)| known.since(*shown)).collect();
        let was_shown = self.shown.iter().any(|shown| shown.enabled > 0);
        let has_new_counts =
            new.iter().any(|count| *count != RawCount::default()) || self.switches.switches > 0;
        self.shown.clone_from(&self.known);
        if has_exited && was_shown && !has_new_counts && !self.is_detached {
            return None;
        }
        let mut counts = if self.is_never_measured {
            vec![None; new.len()]
        } else {
            mask_events_without_counter(&new, events)
        };
        std::mem::take(&mut self.switches).fill_in_counts(&mut counts, events);
        if self.is_detached {
            for count in counts.iter_mut().flatten() {
                *count = count.as_partial();
            }
        }
        Some(counts)
    }
}

/// Reads an exited thread's own counters for the last time, if it has any. They are closed at once, since thousands
/// of threads may come and go in one interval.
pub fn finalize(thread: &mut ThreadNode<ThreadCounts>, counters: &mut dyn Counters) {
    if let Some(counts) = counters.read_own(thread.serial) {
        thread.state.known = counts;
    }
    counters.close_own(thread.serial);
    thread.state.is_final = true;
}

/// Whether nothing has measured the thread so far, and nothing is measuring it.
pub fn is_unmeasured(thread: &ThreadNode<ThreadCounts>, counters: &dyn Counters) -> bool {
    !thread.state.is_final && !thread.state.has_counts() && !counters.has_own(thread.serial)
}

/// The same counts, with `None` for the events that have no counter.
pub fn mask_events_without_counter(counts: &[RawCount], events: &[CountedEvent]) -> Vec<Option<RawCount>> {
    counts
        .iter()
        .zip(events)
        .map(|(count, event)| (event.method == Method::Counter).then_some(*count))
        .collect()
}
