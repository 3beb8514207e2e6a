//! Forgetting what is gone: threads and processes that have exited, and code that has been unmapped.
//!
//! /proc shows a later state than the record being handled. So what is read from /proc is queued, and applied once the
//! records reach the time of the read.

use std::collections::VecDeque;
use std::ops::Range;

use precord_format::{Pid, Task, Tid, Timestamp};

use super::Tasks;
use crate::kernel::{Map, Thread};
use crate::recorder::address_space::AddressSpace;
use crate::recorder::segment::Segment;

/// How long an exited thread is remembered. It can still be sampled in the kernel after its exit record.
const THREAD_RETENTION_NS: u64 = 1_000_000_000;
/// How long an exited process keeps its mappings. Samples have user registers for only microseconds after an exit.
const SPACE_RETENTION_NS: u64 = 10_000_000;
/// The kernel reports no unmapping. A process with this many regions is checked for stale ones.
const MIN_REGIONS_TO_PRUNE: usize = 4096;
/// How many threads one tick looks up in /proc. Each lookup takes about 10 µs.
const CHECKS_PER_TICK: usize = 256;

/// A process's executable address ranges, as read from /proc.
struct MapsReading {
    pid: Pid,
    /// The times just before and just after /proc was read.
    began: Timestamp,
    ended: Timestamp,
    /// Ascending.
    code: Vec<Range<u64>>,
}

/// Each queue is oldest first.
#[derive(Default)]
pub struct Expiry {
    /// Threads that have exited, and processes whose last thread has.
    pub exited_threads: VecDeque<(Timestamp, Task)>,
    pub exited_processes: VecDeque<(Timestamp, Pid)>,
    /// The threads whose exit record may have been lost.
    unchecked: Vec<Task>,
    /// The value of `Tasks::gaps` when `unchecked` was filled.
    gaps_seen: u32,
    /// Threads that were missing from /proc, each with the time of that check.
    vanished: VecDeque<(Timestamp, Task)>,
    maps_readings: VecDeque<MapsReading>,
}

fn thread_of(task: Task) -> Thread {
    Thread { pid: task.pid, tid: task.tid }
}

impl Tasks {
    /// Call this some dozens of times a second while the target runs.
    pub fn tick(&mut self, now: Timestamp, segment: &mut Segment) {
        self.look_for_lost_exits();
        while let Some((_, task)) = self.expiry.vanished.pop_front_if(|(seen, _)| *seen <= now) {
            if self.remembers(task) {
                self.exit(thread_of(task), now, segment);
            }
        }
        while let Some(reading) = self.expiry.maps_readings.pop_front_if(|reading| reading.ended <= now) {
            if let Some(process) = self.processes.get_mut(&reading.pid) {
                process.space.keep_only_regions_in(&reading.code, reading.began);
                process.regions_after_pruning = process.space.len();
            }
        }
        self.forget_exited(now);
        self.reopen_binaries_of_exited_containers(now);
    }

    pub(super) fn forget_exited(&mut self, now: Timestamp) {
        let age = |then: &Timestamp| now.0.saturating_sub(then.0);
        while let Some((_, pid)) =
            self.expiry.exited_processes.pop_front_if(|(then, _)| age(then) > SPACE_RETENTION_NS)
        {
            if let Some(process) = self.processes.get_mut(&pid).filter(|process| process.living_threads == 0)
            {
                process.space = AddressSpace::default();
                process.jit = None;
                process.data_maps = Vec::new();
            }
        }
        while let Some((_, task)) =
            self.expiry.exited_threads.pop_front_if(|(then, _)| age(then) > THREAD_RETENTION_NS)
        {
            if self.remembers(task) {
                self.forget(task.tid);
            }
        }
    }

    fn look_for_lost_exits(&mut self) {
        let (expiry, locator) = (&mut self.expiry, &self.binaries.locator);
        if expiry.unchecked.is_empty() && expiry.gaps_seen != self.gaps {
            expiry.gaps_seen = self.gaps;
            // The idle task is not in /proc.
            let living = self.threads.values().filter(|state| !state.has_exited && state.task.tid != Tid(0));
            expiry.unchecked = living.map(|state| state.task).collect();
        }
        let first = expiry.unchecked.len().saturating_sub(CHECKS_PER_TICK);
        for task in expiry.unchecked.drain(first..) {
            if locator.has_exited(thread_of(task))
                && let Some(present) = locator.current_time()
            {
                expiry.vanished.push_back((present, task));
            }
        }
    }

    /// Containers of one image share their binaries. A binary that was opened through an exited container keeps that
    /// container's root mounted, so it is reopened through a container that still runs.
    fn reopen_binaries_of_exited_containers(&mut self, now: Timestamp) {
        let is_running = |pid| self.processes.get(&pid).is_some_and(|process| process.living_threads > 0);
        for (binary, map) in self.binaries.open.binaries_whose_opener_exited(is_running) {
            let mut running = self.processes.iter().filter(|(_, process)| process.living_threads > 0);
            let user = running.find_map(|(pid, process)| Some((*pid, process.space.region_of(&binary)?)));
            if let Some((pid, region)) = user {
                let map = Map { start: region.start, length: region.end - region.start, ..map };
                self.binaries.reopen_through(&binary, Thread::main_of(pid), &map, now);
            }
        }
    }

    /// Call it when a process has gained a region.
    pub(super) fn prune_regions_if_too_many(&mut self, thread: Thread) {
        let Some(process) = self.processes.get_mut(&thread.pid) else { return };
        if process.space.len() < MIN_REGIONS_TO_PRUNE.max(2 * process.regions_after_pruning)
            || self.expiry.maps_readings.iter().any(|reading| reading.pid == thread.pid)
        {
            return;
        }
        let locator = &mut self.binaries.locator;
        match (locator.current_time(), locator.current_maps(thread), locator.current_time()) {
            (Some(began), Some(maps), Some(ended)) => {
                let code = maps.iter().map(|map| map.start..map.start.saturating_add(map.length)).collect();
                self.expiry.maps_readings.push_back(MapsReading { pid: thread.pid, began, ended, code });
            }
            _ => {
                process.space.merge_generated_code();
                process.regions_after_pruning = process.space.len();
            }
        }
    }
}
