//! Removes two biases from the samples of `cpu-clock` and `task-clock`. A clock that is sampled this way is called
//! *fair*.
//!
//! A plain clock event samples at multiples of one period, counted from each thread's birth. So it never samples during
//! a thread's first period. And a loop that repeats in lockstep with the period is sampled at the same point every
//! time. The period of an inherited event cannot be changed, so the `plan` has several events for one clock:
//!
//! - Two events with unrelated periods take `turns` on each CPU.
//! - While threads are short-lived, their parent gets a *fast clock*: an event with a shorter period. `fast_period`
//!   keeps choosing new periods for later children. `young` follows the threads, and decides which event samples each
//!   thread.

mod fast_period;
mod plan;
mod turns;
mod young;

use std::collections::BTreeMap;
use std::sync::Arc;

use perf_event_open_sys::bindings::perf_event_attr;
use precord_format::Tid;

use self::fast_period::FastPeriod;
pub use self::plan::{ClockPlan, ClockRole, SHORTEST_PERIOD_NS};
use self::turns::Turns;
use self::young::{FastClockId, YoungThreads};
use crate::event::{SwapGuard, SwapGuardPlan};
use crate::kernel::{Body, Record};
use crate::rings::{self, CpuRing, RingKind};
use crate::sys::bpf_objects::Program;
use crate::sys::event_fd::{EventFd, Scope};
use crate::sys::system;

/// The two events that take turns on one CPU.
struct CpuClock {
    turns: Turns,
    /// For each of the two turns, one event for each thread that was there at the start.
    events: [Vec<Arc<EventFd>>; 2],
}

impl CpuClock {
    fn set_enabled(&self, turn: usize, enabled: bool) {
        for event in &self.events[turn] {
            // This fails only if the thread has exited.
            let _ = event.set_enabled(enabled);
        }
    }
}

/// The faster events on one parent, one for each CPU.
struct FastClock {
    events: Vec<EventFd>,
    /// Without the guard, the kernel could swap a child's inherited events with the parent's. The parent's events would
    /// then end when the child exits.
    _guard: SwapGuard,
}

pub struct Clock {
    plan: ClockPlan,
    /// Indexed by `SourceId`. `None` for a source that is not part of the clock.
    roles: Vec<Option<ClockRole>>,
    by_cpu: BTreeMap<u32, CpuClock>,
    threads: YoungThreads,
    fast_clocks: BTreeMap<FastClockId, FastClock>,
    fast_period: FastPeriod,
    /// The BPF program that unwinds the fast clocks' stacks.
    pub fast_program: Option<Arc<Program>>,
    is_paused: bool,
    random: fastrand::Rng,
}

impl Clock {
    pub fn new(plan: ClockPlan, roles: Vec<Option<ClockRole>>) -> Self {
        Self {
            threads: YoungThreads::new(plan.fast.is_some()),
            fast_period: FastPeriod::new(plan.fast.map_or(0, |attr| attr.sample_period)),
            fast_program: None,
            plan,
            roles,
            by_cpu: BTreeMap::new(),
            fast_clocks: BTreeMap::new(),
            is_paused: false,
            random: fastrand::Rng::new(),
        }
    }

    pub fn add_event(&mut self, turn: usize, cpu: u32, event: Arc<EventFd>) {
        let new = || CpuClock { turns: Turns::new(self.random.fork()), events: Default::default() };
        self.by_cpu.entry(cpu).or_insert_with(new).events[turn].push(event);
    }

    /// Returns the events that the caller is to disable or enable.
    pub fn set_paused(&mut self, is_paused: bool) -> Vec<Arc<EventFd>> {
        self.is_paused = is_paused;
        if is_paused {
            self.fast_clocks.clear();
            self.threads.close_fast_clocks(system::now());
        }
        let mut events = Vec::new();
        for cpu in self.by_cpu.values() {
            if is_paused {
                events.extend(cpu.events.concat());
            } else {
                events.extend_from_slice(&cpu.events[cpu.turns.current()]);
            }
        }
        events
    }

    /// Handles the records of one pass over the rings. Drops the samples whose time another event covers, and returns
    /// their size in bytes.
    pub fn handle_round(&mut self, round: &mut Vec<Record>, rings: &[CpuRing]) -> usize {
        let has_births = round.iter().any(|record| matches!(record.body, Body::Fork { .. }));
        round.sort_by_key(|record| record.time);
        let mut dropped_bytes = 0;
        round.retain_mut(|record| {
            let should_keep = self.handle(record);
            if !should_keep {
                dropped_bytes += record.size_in_memory();
            }
            should_keep
        });
        self.threads.end_round();
        if !self.is_paused {
            self.take_turns(has_births);
            self.update_fast_clocks(has_births, rings);
        }
        dropped_bytes
    }

    /// Returns whether to keep the record. A fast clock's sample is given its weight.
    fn handle(&mut self, record: &mut Record) -> bool {
        let (tid, time, cpu) = (record.thread.tid, record.time, record.cpu.unwrap_or(0));
        match (&mut record.body, self.roles.get(record.source.0).copied().flatten()) {
            (Body::Sample(_), Some(ClockRole::Turn(turn))) => {
                let is_its_turn = self.by_cpu.get_mut(&cpu).is_some_and(|cpu| cpu.turns.accepts(turn, time));
                is_its_turn && self.threads.accepts_regular_sample(tid, time)
            }
            (Body::Sample(sample), Some(ClockRole::Fast)) => {
                let Some(sampled_ns) = self.threads.add_fast_sample(tid, cpu, sample.period) else {
                    return false;
                };
                // If the kernel is excluded, ticks that land in it leave no samples, so the samples understate the
                // thread's age. The event's count includes those ticks. The count is read a moment after the tick, so
                // it is rounded to whole periods.
                let counted_ns =
                    std::mem::take(&mut sample.readings).first().map_or(0, |reading| reading.value);
                let ticks = (counted_ns + sample.period / 4) / sample.period.max(1);
                sample.period = self.fast_period.weight(sample.period, sampled_ns.max(ticks * sample.period));
                true
            }
            (Body::Fork { parent }, _) if self.plan.is_inherited => {
                self.threads.note_birth(record.thread, *parent, time);
                true
            }
            (Body::Exit, _) if self.plan.is_inherited => {
                self.threads.note_exit(tid);
                true
            }
            _ => true,
        }
    }

    fn take_turns(&mut self, has_births: bool) {
        let now = system::now();
        for cpu in self.by_cpu.values_mut() {
            let current = cpu.turns.current();
            if cpu.turns.is_turn_over(cpu.events[0].len() + self.threads.living_new_thread_count()) {
                // Enable the next event before disabling the current one, so that no time goes unsampled.
                cpu.set_enabled(1 - current, true);
                cpu.turns.change(system::now());
                cpu.set_enabled(current, false);
            } else if has_births && cpu.turns.has_just_changed(now) {
                // A thread that was being born during the change can have inherited both events disabled.
                cpu.set_enabled(current, true);
            }
        }
    }

    fn update_fast_clocks(&mut self, has_births: bool, rings: &[CpuRing]) {
        let Some(mut attr) = self.plan.fast else { return };
        if !self.threads.needs_fast_clocks() {
            self.fast_clocks.clear();
            self.threads.close_fast_clocks(system::now());
        }
        for id in self.threads.take_orphaned_fast_clocks(system::now()) {
            self.fast_clocks.remove(&id);
        }
        if has_births && self.fast_period.draw_if_due(system::now()) {
            // The new period applies only to the children that are born later.
            for event in self.fast_clocks.values().flat_map(|clock| &clock.events) {
                let _ = event.set_period(self.fast_period.current());
            }
        }
        attr.sample_period = self.fast_period.current();
        for parent in self.threads.take_parents_needing_fast_clock() {
            // If the kernel refuses, the report still shows how much time has no samples.
            if let Some(clock) = self.open_fast_clock(&attr, parent, rings) {
                let opened = system::now();
                self.fast_clocks.insert(self.threads.note_fast_clock(parent, opened), clock);
            }
        }
    }

    fn open_fast_clock(&self, attr: &perf_event_attr, parent: Tid, rings: &[CpuRing]) -> Option<FastClock> {
        let guard = SwapGuardPlan::default().open(Scope::Task(parent)).ok()?;
        let open = |&cpu: &u32| {
            let event = EventFd::open(attr, Scope::Task(parent), Some(cpu), None).ok()?;
            rings::find_ring(rings, cpu, RingKind::Samples)?.collect_from(&event).ok()?;
            if let Some(program) = &self.fast_program {
                // An event that refuses the program takes its samples as usual.
                let _ = event.attach(program);
            }
            Some(event)
        };
        Some(FastClock { events: self.by_cpu.keys().map(open).collect::<Option<_>>()?, _guard: guard })
    }
}
