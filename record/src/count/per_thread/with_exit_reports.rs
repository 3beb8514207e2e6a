//! For kernels that report each descendant's exact counts when it exits.
//!
//! A root sends no report, so its counts are the remainder. A thread needs its own counters only if it is read while it
//! is alive.

use foldhash::HashMap;

use super::strategy::{Assignment, Claims};
use super::thread::{ThreadCounts, finalize};
use super::{Counters, ExitReport, Strategy};
use crate::count::counter_set::Counted;
use crate::count::{CountedEvent, RawCount};
use crate::kernel::{Serial, ThreadNode};

/// The reports of one thread that have come so far.
struct Received {
    reports: usize,
    /// By event.
    sums: Vec<RawCount>,
}

pub struct WithExitReports {
    events: Vec<CountedEvent>,
    /// How many reports each exiting thread sends.
    reports_per_thread: usize,
    incomplete: HashMap<Serial, Received>,
}

impl WithExitReports {
    /// A thread sends one report for each counter and timer on each CPU.
    pub fn new(events: Vec<CountedEvent>, reports_per_thread: usize) -> Self {
        Self { events, reports_per_thread, incomplete: HashMap::default() }
    }
}

impl Received {
    /// The enabled time is taken from the timers alone. When the kernel switches between two threads that have
    /// inherited the same counters, it gives wrong enabled times to their counters on other CPUs.
    fn add(&mut self, report: ExitReport, events: &[CountedEvent]) {
        self.reports += 1;
        match report.counted {
            Counted::Event(event) => {
                self.sums[event] = self.sums[event] + RawCount { enabled: 0, ..report.count }
            }
            Counted::TimeOnCpu(cpu) => {
                for (sum, event) in self.sums.iter_mut().zip(events) {
                    if event.limited_to_core_types().is_none() || event.probed.on(cpu).is_some() {
                        sum.enabled += report.count.running;
                    }
                }
            }
        }
    }
}

/// A thread's final count, from its own counter and its exit reports.
///
/// The reported count covers the thread's whole life, so it is preferred. If either counter was multiplexed, the
/// reported count cannot be compared with what earlier rows have shown. Then the count of the thread's own counter is
/// scaled up to the whole life instead.
fn whole_life(own: RawCount, reported: RawCount) -> RawCount {
    let reported = RawCount { enabled: reported.enabled.max(reported.running), ..reported };
    if own.running == 0 || reported.is_exact() && own.is_exact() {
        reported
    } else {
        RawCount { enabled: reported.enabled.max(own.enabled), ..own }
    }
}

impl Strategy for WithExitReports {
    /// Does nothing: the last exit report makes the counts final, whether it comes before or after the exit record.
    fn note_exit(&mut self, _: &mut ThreadNode<ThreadCounts>, _: &mut dyn Counters) {}

    fn note_exit_report(
        &mut self,
        thread: &mut ThreadNode<ThreadCounts>,
        report: ExitReport,
        counters: &mut dyn Counters,
    ) {
        // This report is from a later thread with the same tid, whose birth record was lost. Its counts stay in the
        // remainder.
        if thread.state.is_final {
            return;
        }
        let nothing_yet = || Received { reports: 0, sums: vec![RawCount::default(); self.events.len()] };
        let mut received = self.incomplete.remove(&thread.serial).unwrap_or_else(nothing_yet);
        received.add(report, &self.events);
        if received.reports < self.reports_per_thread {
            self.incomplete.insert(thread.serial, received);
            return;
        }
        finalize(thread, counters);
        for (known, reported) in thread.state.known.iter_mut().zip(received.sums) {
            *known = whole_life(*known, reported);
        }
    }

    fn assign_remainder(&self, claims: &Claims) -> Assignment {
        match &claims.claimants[..] {
            [] if claims.has_lost_records => Assignment { owner: None, is_difference: true },
            [] => Assignment { owner: Some(claims.root_serial), is_difference: true },
            [only] if !claims.has_lost_records => {
                Assignment { owner: Some(only.serial), is_difference: only.has_own_counters }
            }
            _ => Assignment { owner: None, is_difference: false },
        }
    }

    fn why_unattributed(&self) -> &'static str {
        "[unattributed] is shared by threads that were still running at the end, and cannot be divided among them"
    }
}
