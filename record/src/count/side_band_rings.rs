//! The rings for records about the counted threads: their births and exits, their switches, and their exit reports.

use std::io;
use std::sync::Arc;

use precord_format::Tid;

use super::Error;
use super::counter_set::{Counted, CounterSet, Start, set_layout};
use super::per_thread::RootId;
use crate::event::{Refusal, dummy_attr};
use crate::rings::{CpuRing, EventRing, OpenError, RingKind, ask_for_task_records};
use crate::sys::event_fd::{EventFd, Scope};
use crate::sys::system::{self, page_size};

const SWITCH_RING_BYTES: usize = 256 << 10;

/// What the rings are needed for.
pub struct RingNeeds {
    /// Whether records of context switches are needed.
    pub switches: bool,
    /// Whether a birth must wake the reader at once, so that the new thread gets counters of its own in time.
    pub wakes_on_new_thread: bool,
    /// How many counters may each need a ring for their exit reports.
    pub counters: usize,
}

/// The exit reports of one inherited counter.
pub struct ReportRing {
    pub root: RootId,
    pub counted: Counted,
    pub ring: EventRing,
}

/// The rings are sized to fit in the 512 KiB per CPU that any user may lock, plus a part of `ulimit -l`.
pub struct SideBandRings {
    pub by_cpu: Vec<CpuRing>,
    pub reports: Vec<ReportRing>,
    /// The events on the target that write to `by_cpu`.
    sources: Vec<EventFd>,
    /// What is left of `ulimit -l` once every counter has the smallest ring.
    spare_bytes: usize,
}

/// Halves the size until the limit on locked memory allows it, down to one page.
fn as_large_as_allowed<T>(
    mut bytes: usize,
    open: impl Fn(usize) -> Result<T, OpenError>,
) -> Result<T, OpenError> {
    loop {
        match open(bytes.max(page_size())) {
            Err(OpenError::LockedMemory) if bytes > page_size() => bytes /= 2,
            result => return result,
        }
    }
}

fn previous_power_of_two(bytes: usize) -> usize {
    1 << bytes.max(1).ilog2()
}

impl SideBandRings {
    pub fn open(cpus: &[u32], needs: RingNeeds) -> Result<Self, Error> {
        // The smallest ring is a control page and one page of data.
        let spare_bytes = system::lockable_bytes().saturating_sub(2 * page_size() * needs.counters);
        // The task rings share a quarter of the spare memory.
        let task_bytes = previous_power_of_two((spare_bytes / 4 / cpus.len()).clamp(64 << 10, 1 << 20));
        let mut kinds = vec![(RingKind::Tasks, task_bytes)];
        if needs.switches {
            kinds.push((RingKind::Switches, SWITCH_RING_BYTES));
        }
        let mut by_cpu = Vec::new();
        for (kind, bytes) in kinds {
            let wakes_at_once = kind == RingKind::Tasks && needs.wakes_on_new_thread;
            for &cpu in cpus {
                let open = |bytes| CpuRing::open(cpu, kind, bytes, if wakes_at_once { 1 } else { bytes / 8 });
                by_cpu.push(as_large_as_allowed(bytes, open)?);
            }
        }
        Ok(Self { by_cpu, reports: Vec::new(), sources: Vec::new(), spare_bytes })
    }

    /// Asks for a thread's records, and those of its descendants if `is_inherited`.
    pub fn follow(&mut self, tid: Tid, start: Start, is_inherited: bool) -> Result<(), Error> {
        let scope = Scope::Task(tid);
        for ring in &self.by_cpu {
            let mut attr = dummy_attr();
            set_layout(&mut attr);
            attr.set_inherit(is_inherited.into());
            if ring.kind == RingKind::Switches {
                start.apply_to(&mut attr);
                attr.set_context_switch(1);
            } else {
                ask_for_task_records(&mut attr);
            }
            let source = EventFd::open(&attr, scope, Some(ring.cpu), None)
                .map_err(|error| Refusal::of("the event for task records", &attr, scope, &error))?;
            ring.collect_from(&source)?;
            self.sources.push(source);
        }
        Ok(())
    }

    /// Gives each of a root's counters a ring for its exit reports. Returns false if locked memory has run out.
    ///
    /// The counters cannot share a ring. Exiting threads write from any CPU, under a lock that covers only the one
    /// counter, and a ring that two threads write to at once stalls without reporting a loss.
    pub fn collect_exit_reports(&mut self, root: RootId, by_cpu: &[CounterSet]) -> Result<bool, Error> {
        /// The first roots are main threads, which start most of the others. The rest get the smallest rings.
        const ROOTS_WITH_LARGE_RINGS: usize = 2;
        let descriptors: Vec<_> = by_cpu.iter().flat_map(CounterSet::descriptors).collect();
        let mut bytes = page_size();
        if root.0 < ROOTS_WITH_LARGE_RINGS {
            // These roots share half of the spare memory, and each also gets 128 of the 512 KiB allowed per CPU.
            let budget = self.spare_bytes / (2 * ROOTS_WITH_LARGE_RINGS) + by_cpu.len() * (128 << 10);
            bytes = previous_power_of_two((budget / descriptors.len().max(1)).min(512 << 10));
        }
        for (counted, fd) in descriptors {
            match as_large_as_allowed(bytes, |bytes| EventRing::map(fd.clone(), bytes)) {
                Ok(ring) => self.reports.push(ReportRing { root, counted, ring }),
                Err(OpenError::LockedMemory) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }

    /// The event that each ring is mapped from, for polling.
    pub fn owners(&self) -> Vec<Arc<EventFd>> {
        let rings =
            self.by_cpu.iter().map(|cpu| &cpu.ring).chain(self.reports.iter().map(|reports| &reports.ring));
        rings.map(|ring| ring.owner.clone()).collect()
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        self.sources.iter().try_for_each(|source| source.set_enabled(enabled))
    }
}
