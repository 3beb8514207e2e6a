//! The kernel's counters behind the per-thread counts.
//!
//! A *root* is a thread that existed when counting began. *Own* counters count one thread alone, and are not inherited.
//! An *exit report* is a record in which the kernel gives a thread's counts as it exits.

use std::collections::BTreeMap;
use std::io;

use precord_format::Tid;

use super::counter_set::{CounterOptions, CounterSet, Inheritance, Start};
use super::per_thread::{Counters, RootId};
use super::{CountedEvent, RawCount};
use crate::event::{Cause, SwapGuard};
use crate::kernel::Serial;
use crate::sys::event_fd::Scope;

/// The counters that a root's descendants inherit.
pub struct InheritedCounters {
    /// With exit reports there is one set for each CPU, because the kernel gives an inherited counter a ring only if it
    /// is bound to a CPU.
    pub sets: Vec<CounterSet>,
    /// Without this guard, the kernel would swap threads' counters, and exit reports would name the wrong threads.
    pub _swap_guard: Option<SwapGuard>,
}

pub struct ThreadCounters {
    events: Vec<CountedEvent>,
    /// By `RootId`.
    inherited: Vec<InheritedCounters>,
    own: BTreeMap<Serial, CounterSet>,
    /// Whether a thread gets counters of its own when it is born.
    opens_counters_on_new_threads: bool,
    /// Whether a thread went without its own counters because of `ulimit -n`.
    pub ran_out_of_descriptors: bool,
}

impl ThreadCounters {
    pub fn new(events: Vec<CountedEvent>, opens_counters_on_new_threads: bool) -> Self {
        Self {
            events,
            inherited: Vec::new(),
            own: BTreeMap::new(),
            opens_counters_on_new_threads,
            ran_out_of_descriptors: false,
        }
    }

    /// Roots must be added in the same order as to `PerThreadCounts::add_root`.
    pub fn add_root(&mut self, serial: Serial, inherited: InheritedCounters, own: Option<CounterSet>) {
        self.inherited.push(inherited);
        if let Some(own) = own {
            self.own.insert(serial, own);
        }
    }

    /// Reads every counter, and discards the values. `Counting::refresh` explains why top-down counters need this.
    pub fn read_all(&self) {
        for set in self.inherited.iter().flat_map(|counters| &counters.sets).chain(self.own.values()) {
            set.read(&self.events);
        }
    }

    pub fn set_enabled(&mut self, enabled: bool) -> io::Result<()> {
        let inherited = self.inherited.iter().flat_map(|counters| &counters.sets);
        // A thread's own counters start last and stop first, so that they never show more than the inherited ones.
        if enabled {
            inherited.chain(self.own.values()).try_for_each(|set| set.set_enabled(true))
        } else {
            self.opens_counters_on_new_threads = false;
            self.own.values().chain(inherited).try_for_each(|set| set.set_enabled(false))
        }
    }
}

impl Counters for ThreadCounters {
    fn open_own(&mut self, serial: Serial, tid: Tid) {
        if !self.opens_counters_on_new_threads {
            return;
        }
        let options = CounterOptions {
            scope: Scope::Task(tid),
            cpu: None,
            start: Start::Now,
            inheritance: Inheritance::None,
        };
        match CounterSet::open(&self.events, options) {
            Ok(set) => {
                self.own.insert(serial, set);
            }
            // Any other refusal means that the thread has exited already.
            Err(refusal) => self.ran_out_of_descriptors |= refusal.cause == Cause::OpenFiles,
        }
    }

    fn has_own(&self, serial: Serial) -> bool {
        self.own.contains_key(&serial)
    }

    fn read_own(&self, serial: Serial) -> Option<Vec<RawCount>> {
        let counts = self.own.get(&serial)?.read(&self.events);
        Some(counts.into_iter().map(Option::unwrap_or_default).collect())
    }

    fn close_own(&mut self, serial: Serial) {
        self.own.remove(&serial);
    }

    fn read_inherited(&self, root: RootId) -> Vec<RawCount> {
        let mut sums = vec![RawCount::default(); self.events.len()];
        for set in &self.inherited[root.0].sets {
            for (sum, count) in sums.iter_mut().zip(set.read(&self.events)) {
                *sum = *sum + count.unwrap_or_default();
            }
        }
        sums
    }
}
