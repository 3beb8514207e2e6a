//! One thread's counts, from its own counters and from the kernel's report at its exit.

use super::counted;
use crate::count::counter_set::{Counted, CounterSet};
use crate::count::switches::Switches;
use crate::count::{CountedEvent, Raw};
use crate::kernel::Thread;

pub struct Member {
    pub thread: Thread,
    pub name: Vec<u8>,
    /// The serial of its process's first thread.
    pub process: u64,
    pub family: Option<usize>,
    pub own_counters: Option<CounterSet>,
    /// By event: what the kernel reported at its exit, and how many of those reports are still to come.
    pub reported: Vec<Raw>,
    pub unreported: usize,
    /// By event: all that is known to be its own, and how much of that has been handed out.
    pub known: Vec<Raw>,
    taken: Vec<Raw>,
    pub has_exited: bool,
    /// It was gone before it could be given counters, and no report will come.
    pub is_missed: bool,
    /// It ran on without counters.
    pub is_detached: bool,
    pub last_cpu: Option<u32>,
    pub switches: Switches,
}

impl Member {
    pub fn new(
        thread: Thread,
        name: Vec<u8>,
        process: u64,
        family: Option<usize>,
        events: usize,
        unreported: usize,
    ) -> Self {
        let [reported, known, taken] = [(); 3].map(|()| vec![Raw::default(); events]);
        Self {
            thread,
            name,
            process,
            family,
            own_counters: None,
            reported,
            unreported,
            known,
            taken,
            has_exited: false,
            is_missed: false,
            is_detached: false,
            last_cpu: None,
            switches: Switches::default(),
        }
    }

    /// Of one CPU: an event's count, or else its time there. Only the latter says how long the events were enabled. When
    /// the kernel switches between two threads of a family, it mixes up their counters' enabled times on other CPUs.
    pub fn report(&mut self, events: &[CountedEvent], counted: Counted, raw: Raw) {
        match counted {
            Counted::Event(event) => self.reported[event] = self.reported[event] + Raw { enabled: 0, ..raw },
            Counted::TimeOnCpu(cpu) => {
                for (sum, event) in self.reported.iter_mut().zip(events) {
                    if event.only_on().is_none() || event.probed.on(cpu).is_some() {
                        sum.enabled += raw.running;
                    }
                }
            }
        }
        self.unreported = self.unreported.saturating_sub(1);
    }

    pub fn is_reported(&self) -> bool {
        self.unreported == 0
    }

    pub fn is_unknown(&self) -> bool {
        !self.is_reported() && self.own_counters.is_none() && self.known.iter().all(|raw| raw.enabled == 0)
    }

    pub fn update(&mut self, events: &[CountedEvent]) {
        if let Some(own) = &self.own_counters {
            self.known = own.read(events).into_iter().map(Option::unwrap_or_default).collect();
        }
        if !self.is_reported() {
            return;
        }
        for (known, &reported) in self.known.iter_mut().zip(&self.reported) {
            let reported = Raw { enabled: reported.enabled.max(reported.running), ..reported };
            *known = match known.running == 0 || reported.is_exact() && known.is_exact() {
                true => reported,
                // Its own counter's estimate is stretched over the time before that was opened.
                false => Raw { enabled: reported.enabled.max(known.enabled), ..*known },
            };
        }
    }

    /// What it has done since the last take, unless it had exited by then, or its counts may be still to come.
    pub fn take(&mut self, events: &[CountedEvent], is_last: bool) -> Option<Vec<Option<Raw>>> {
        if self.is_unknown() && !is_last {
            return None;
        }
        let new: Vec<_> =
            self.known.iter().zip(&self.taken).map(|(known, taken)| known.since(*taken)).collect();
        let is_over = self.has_exited
            && self.taken.iter().any(|taken| taken.enabled > 0)
            && new.iter().all(|raw| *raw == Raw::default());
        self.taken.clone_from(&self.known);
        if is_over && self.switches.switches == 0 && !self.is_detached {
            return None;
        }
        let mut raws =
            if self.is_missed || self.is_unknown() { vec![None; new.len()] } else { counted(&new, events) };
        std::mem::take(&mut self.switches).put_into(&mut raws, events);
        if self.is_detached {
            raws.iter_mut().flatten().for_each(|raw| *raw = raw.as_partial());
        }
        Some(raws)
    }
}
