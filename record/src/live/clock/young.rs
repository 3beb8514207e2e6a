//! Follows the target's threads, to decide when fast clocks are needed and which event samples each thread. The
//! *regular events* are the two that take turns, and a thread is *young* for its first `YOUNG_PERIODS` regular
//! periods.
//!
//! A *fast clock* is a clock event with a shorter period. It is opened on a parent, and all later descendants inherit
//! it. Their samples come from the fast clock while they are young, and from the regular events afterwards. The parent
//! itself is always sampled by the regular events, because each change of the fast clock's period discards the parent's
//! progress towards its next sample.

use foldhash::HashMap;
use precord_format::{Tid, Timestamp};

use crate::kernel::{Serial, Thread, ThreadTree};

/// A thread is young for this many regular periods. After that, its unsampled first period is under 2% of its time.
const YOUNG_PERIODS: u32 = 50;
/// A parent gets a fast clock once this many of its children have exited young.
const YOUNG_EXITS: u32 = 3;
/// Fast clocks are opened once `demand` reaches this, and closed when `demand` is back at 0.
const DEMAND_TO_OPEN: u32 = 2 * YOUNG_PERIODS;
const HIGHEST_DEMAND: u32 = 4 * YOUNG_PERIODS;
const MOST_FAST_CLOCKS: usize = 64;
/// A fork that ends this soon after a fast clock was opened may have begun before the opening, so the child may lack
/// the clock.
const FORK_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FastClockId(u64);

/// When a fast clock was open.
struct Lifetime {
    opened: Timestamp,
    closed: Option<Timestamp>,
}

#[derive(Default)]
struct ThreadState {
    /// The thread's CPU time, in regular periods.
    age: u32,
    /// How many of its children have exited young.
    young_exits: u32,
    /// The fast clock that was opened on this thread, for its children to inherit.
    own_clock: Option<FastClockId>,
    inherited_clock: Option<FastClockId>,
    /// Whether the thread is certain to have `inherited_clock`. A thread that was being forked while the clock was
    /// opened may lack the clock.
    has_inherited: bool,
    /// (CPU, the sum of the periods of the fast clock's samples of this thread on that CPU).
    sampled_on: Vec<(u32, u64)>,
}

#[derive(Default)]
pub struct YoungThreads {
    may_have_fast_clocks: bool,
    threads: ThreadTree<ThreadState>,
    /// An exited thread is kept for one more round, because its last samples can arrive that late.
    exited_this_round: Vec<Serial>,
    exited_last_round: Vec<Serial>,
    /// How much fast clocks are needed. Each thread that exits young adds `YOUNG_PERIODS`, and each regular sample
    /// subtracts 1.
    demand: u32,
    clocks: HashMap<FastClockId, Lifetime>,
    next_id: u64,
    /// Threads whose children exit young, and that should get a fast clock.
    parents_in_need: Vec<Tid>,
    /// Fast clocks that must be closed, because the thread that they were opened on has exited.
    orphaned_clocks: Vec<FastClockId>,
}

impl YoungThreads {
    pub fn new(may_have_fast_clocks: bool) -> Self {
        Self { may_have_fast_clocks, ..Self::default() }
    }

    /// How many threads were born during the recording, and have not exited.
    pub fn living_new_thread_count(&self) -> usize {
        self.threads.living_new_thread_count()
    }

    /// The open clock that the thread's children inherit.
    fn clock_for_children_of(&self, tid: Tid) -> Option<FastClockId> {
        let thread = &self.threads.find(tid)?.state;
        let is_open = |id: &FastClockId| self.clocks.get(id).is_some_and(|clock| clock.closed.is_none());
        thread.own_clock.filter(is_open).or(thread.inherited_clock.filter(is_open))
    }

    pub fn note_birth(&mut self, child: Thread, parent: Thread, time: Timestamp) {
        let mut state =
            ThreadState { inherited_clock: self.clock_for_children_of(parent.tid), ..ThreadState::default() };
        if let Some(id) = state.inherited_clock
            && let Some(parent) = self.threads.find(parent.tid)
        {
            state.has_inherited = if parent.state.own_clock == Some(id) {
                time.0 > self.clocks[&id].opened.0 + FORK_NS
            } else {
                parent.state.has_inherited
            };
        }
        self.threads.note_birth(child, parent, state);
    }

    pub fn note_exit(&mut self, tid: Tid) {
        let Some(thread) = self.threads.note_exit(tid) else { return };
        self.exited_this_round.push(thread.serial);
        // Once a thread has exited, its fast clock's period can no longer be changed, so that clock has to be closed.
        if let Some(id) = thread.state.own_clock {
            self.orphaned_clocks.push(id);
        }
        let Some(parent) = thread.parent() else { return };
        if thread.state.age >= YOUNG_PERIODS || !self.may_have_fast_clocks {
            return;
        }
        self.demand = (self.demand + YOUNG_PERIODS).min(HIGHEST_DEMAND);
        let Some(parent) = self.threads.get_mut(parent) else { return };
        parent.state.young_exits = parent.state.young_exits.saturating_add(1);
        if parent.state.young_exits >= YOUNG_EXITS && self.demand >= DEMAND_TO_OPEN {
            self.parents_in_need.push(parent.thread.tid);
        }
    }

    /// Ages the thread by one period. Returns false if the sample is to be dropped, because a fast clock was sampling
    /// the thread at `time`.
    pub fn accepts_regular_sample(&mut self, tid: Tid, time: Timestamp) -> bool {
        self.demand = self.demand.saturating_sub(1);
        let Some(node) = self.threads.find_mut(tid) else { return true };
        let thread = &mut node.state;
        thread.age = thread.age.saturating_add(1);
        let clock = thread.inherited_clock.and_then(|id| self.clocks.get(&id));
        let is_clock_open = clock.is_some_and(|clock| clock.closed.is_none_or(|closed| time < closed));
        !(thread.has_inherited && is_clock_open && thread.age <= YOUNG_PERIODS)
    }

    /// Counts a fast clock's sample, and returns the sum of such periods for this thread and CPU. `None` if the sample
    /// is to be dropped, because the regular events sample the thread.
    pub fn add_fast_sample(&mut self, tid: Tid, cpu: u32, period: u64) -> Option<u64> {
        let thread = &mut self.threads.find_mut(tid)?.state;
        if thread.inherited_clock.is_none() || thread.own_clock.is_some() || thread.age >= YOUNG_PERIODS {
            return None;
        }
        thread.has_inherited = true;
        if let Some((_, sum)) = thread.sampled_on.iter_mut().find(|(sampled_cpu, _)| *sampled_cpu == cpu) {
            *sum += period;
            return Some(*sum);
        }
        thread.sampled_on.push((cpu, period));
        Some(period)
    }

    pub fn end_round(&mut self) {
        for serial in self.exited_last_round.drain(..) {
            self.threads.remove(serial);
        }
        std::mem::swap(&mut self.exited_this_round, &mut self.exited_last_round);
        // A closed clock can be forgotten: all its samples have arrived by now.
        self.clocks.retain(|_, clock| clock.closed.is_none());
    }

    pub fn needs_fast_clocks(&self) -> bool {
        self.demand > 0
    }

    /// The threads that should get a fast clock now.
    pub fn take_parents_needing_fast_clock(&mut self) -> Vec<Tid> {
        let mut parents = std::mem::take(&mut self.parents_in_need);
        parents.sort_unstable();
        parents.dedup();
        parents.retain(|parent| self.clock_for_children_of(*parent).is_none());
        let room =
            if self.needs_fast_clocks() { MOST_FAST_CLOCKS.saturating_sub(self.clocks.len()) } else { 0 };
        parents.truncate(room);
        parents
    }

    pub fn note_fast_clock(&mut self, parent: Tid, opened: Timestamp) -> FastClockId {
        let id = FastClockId(self.next_id);
        self.next_id += 1;
        self.clocks.insert(id, Lifetime { opened, closed: None });
        if let Some(parent) = self.threads.find_mut(parent) {
            parent.state.own_clock = Some(id);
        }
        id
    }

    /// The fast clocks that were opened on threads that have since exited. They count as closed from `now`.
    pub fn take_orphaned_fast_clocks(&mut self, now: Timestamp) -> Vec<FastClockId> {
        for id in &self.orphaned_clocks {
            if let Some(clock) = self.clocks.get_mut(id) {
                clock.closed.get_or_insert(now);
            }
        }
        std::mem::take(&mut self.orphaned_clocks)
    }

    pub fn close_fast_clocks(&mut self, now: Timestamp) {
        for clock in self.clocks.values_mut() {
            clock.closed.get_or_insert(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: Tid = Tid(1);
    const CHILD: Tid = Tid(100);
    const LATER: Timestamp = Timestamp(10 * FORK_NS);

    fn thread(tid: Tid) -> Thread {
        Thread { tid, ..Thread::default() }
    }

    fn after_children_of_age(age: u32) -> YoungThreads {
        let mut threads = YoungThreads::new(true);
        for tid in (2..).map(Tid).take(YOUNG_EXITS as usize) {
            threads.note_birth(thread(tid), thread(PARENT), Timestamp(0));
            assert!((0..age).all(|_| threads.accepts_regular_sample(tid, Timestamp(0))));
            threads.note_exit(tid);
        }
        threads
    }

    fn with_a_fast_clock() -> YoungThreads {
        let mut threads = after_children_of_age(5);
        threads.note_fast_clock(PARENT, Timestamp(0));
        threads.note_birth(thread(CHILD), thread(PARENT), LATER);
        threads
    }

    #[test]
    fn only_a_parent_of_short_lived_threads_gets_a_fast_clock() {
        assert_eq!(after_children_of_age(5).take_parents_needing_fast_clock(), [PARENT]);
        assert_eq!(after_children_of_age(YOUNG_PERIODS).take_parents_needing_fast_clock(), []);
        assert_eq!(with_a_fast_clock().take_parents_needing_fast_clock(), []);
    }

    #[test]
    fn each_thread_is_sampled_by_one_event_at_a_time() {
        let mut threads = with_a_fast_clock();
        let mut sampled_by = |tid| {
            (threads.add_fast_sample(tid, 0, 250).is_some(), threads.accepts_regular_sample(tid, LATER))
        };
        assert_eq!(sampled_by(PARENT), (false, true));
        assert!((0..YOUNG_PERIODS).all(|_| sampled_by(CHILD) == (true, false)));
        assert_eq!(sampled_by(CHILD), (false, true));
    }

    #[test]
    fn a_threads_periods_start_anew_on_each_cpu() {
        let mut threads = with_a_fast_clock();
        assert_eq!(
            [0, 0, 1, 0].map(|cpu| threads.add_fast_sample(CHILD, cpu, 250).unwrap()),
            [250, 500, 250, 750]
        );
    }

    #[test]
    fn fast_clocks_end_once_the_work_is_steady_and_the_regular_events_take_over() {
        let mut threads = with_a_fast_clock();
        assert!(threads.needs_fast_clocks());
        for _ in 0..HIGHEST_DEMAND {
            threads.accepts_regular_sample(PARENT, LATER);
        }
        assert!(!threads.needs_fast_clocks());
        threads.close_fast_clocks(LATER);
        assert_eq!(
            [Timestamp(1), LATER].map(|time| threads.accepts_regular_sample(CHILD, time)),
            [false, true]
        );
    }

    #[test]
    fn exited_threads_are_forgotten() {
        let mut threads = after_children_of_age(0);
        threads.end_round();
        threads.end_round();
        assert_eq!((threads.threads.iter().count(), threads.living_new_thread_count()), (1, 0));
    }
}
