//! Follows the target's threads, to tell when young ones matter and which event samples each.
//!
//! A *fast clock* is opened on a parent, and all its later descendants inherit it. Their samples come from it while
//! they are young, and from the regular events afterwards. The parent itself always keeps the regular ones, because
//! each new draw of the fast clock's period discards the period that it had begun.

use foldhash::HashMap;
use precord_format::{Tid, Timestamp};

/// A thread is young for so many regular periods. The one that goes unsampled is then 2% of it.
const YOUTH: u32 = 50;
/// A parent gets a fast clock once so many of its children have exited young.
const YOUNG_EXITS: u32 = 3;
/// Each young exit adds `YOUTH` to the need for fast clocks, and each regular period takes 1 away.
const NEED_TO_OPEN: u32 = 2 * YOUTH;
const HIGHEST_NEED: u32 = 4 * YOUTH;
const MOST_FAST_CLOCKS: usize = 64;
/// A fork that ends this soon after a fast clock was opened may have begun before.
const FORK_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FastClockId(u64);

struct Span {
    opened: Timestamp,
    closed: Option<Timestamp>,
}

#[derive(Default)]
struct Thread {
    /// `None` if it was there at the start.
    parent: Option<Tid>,
    /// In regular periods.
    age: u32,
    young_exits: u32,
    own_clock: Option<FastClockId>,
    inherited_clock: Option<FastClockId>,
    /// Whether it has that clock for sure.
    has_inherited: bool,
    /// For each CPU on which the fast clock has sampled it, the sum of those samples' periods.
    sampled_on: Vec<(u32, u64)>,
}

pub struct YoungThreads {
    may_have_fast_clocks: bool,
    threads: HashMap<Tid, Thread>,
    born_and_living: usize,
    /// Those of this round, and of the one before. A sample can arrive a round after its thread's exit.
    exits: [Vec<Tid>; 2],
    need: u32,
    clocks: HashMap<FastClockId, Span>,
    next_id: u64,
    parents_in_need: Vec<Tid>,
    orphaned_clocks: Vec<FastClockId>,
}

impl YoungThreads {
    pub fn new(may_have_fast_clocks: bool) -> Self {
        Self {
            may_have_fast_clocks,
            threads: HashMap::default(),
            born_and_living: 0,
            exits: Default::default(),
            need: 0,
            clocks: HashMap::default(),
            next_id: 0,
            parents_in_need: Vec::new(),
            orphaned_clocks: Vec::new(),
        }
    }

    pub fn born_and_living(&self) -> usize {
        self.born_and_living
    }

    /// The open clock that the thread's children inherit.
    fn clock_for_children_of(&self, tid: Tid) -> Option<FastClockId> {
        let thread = self.threads.get(&tid)?;
        let is_open = |id: &FastClockId| self.clocks.get(id).is_some_and(|span| span.closed.is_none());
        thread.own_clock.filter(is_open).or(thread.inherited_clock.filter(is_open))
    }

    pub fn note_birth(&mut self, tid: Tid, parent: Tid, time: Timestamp) {
        let inherited_clock = self.clock_for_children_of(parent);
        let of_parent = self.threads.entry(parent).or_default();
        let has_inherited = match inherited_clock {
            Some(id) if of_parent.own_clock == Some(id) => time.0 > self.clocks[&id].opened.0 + FORK_NS,
            Some(_) => of_parent.has_inherited,
            None => false,
        };
        let thread = Thread { parent: Some(parent), inherited_clock, has_inherited, ..Thread::default() };
        // The tid may be one that has just been freed.
        self.exits.iter_mut().for_each(|exits| exits.retain(|exited| *exited != tid));
        let earlier = self.threads.insert(tid, thread);
        self.born_and_living += usize::from(earlier.is_none_or(|earlier| earlier.parent.is_none()));
    }

    pub fn note_exit(&mut self, tid: Tid) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        self.exits[0].push(tid);
        // The period of a thread's events cannot be changed once it has gone.
        self.orphaned_clocks.extend(thread.own_clock);
        let Some(parent) = thread.parent.take() else { return };
        self.born_and_living -= 1;
        if thread.age >= YOUTH || !self.may_have_fast_clocks {
            return;
        }
        self.need = (self.need + YOUTH).min(HIGHEST_NEED);
        let Some(of_parent) = self.threads.get_mut(&parent) else { return };
        of_parent.young_exits = of_parent.young_exits.saturating_add(1);
        if of_parent.young_exits >= YOUNG_EXITS && self.need >= NEED_TO_OPEN {
            self.parents_in_need.push(parent);
        }
    }

    pub fn accepts_regular_sample(&mut self, tid: Tid, time: Timestamp) -> bool {
        self.need = self.need.saturating_sub(1);
        let Some(thread) = self.threads.get_mut(&tid) else { return true };
        thread.age = thread.age.saturating_add(1);
        let span = thread.inherited_clock.and_then(|id| self.clocks.get(&id));
        let is_clock_open = span.is_some_and(|span| span.closed.is_none_or(|closed| time < closed));
        !(thread.has_inherited && is_clock_open && thread.age <= YOUTH)
    }

    /// The sum of the fast clock's periods for this thread and CPU. `None` if the regular events sample the thread.
    pub fn add_fast_sample(&mut self, tid: Tid, cpu: u32, period: u64) -> Option<u64> {
        let thread = self.threads.get_mut(&tid)?;
        if thread.inherited_clock.is_none() || thread.own_clock.is_some() || thread.age >= YOUTH {
            return None;
        }
        thread.has_inherited = true;
        if let Some((_, sum)) = thread.sampled_on.iter_mut().find(|(known, _)| *known == cpu) {
            *sum += period;
            return Some(*sum);
        }
        thread.sampled_on.push((cpu, period));
        Some(period)
    }

    pub fn end_round(&mut self) {
        for tid in self.exits[1].drain(..) {
            self.threads.remove(&tid);
        }
        self.exits.swap(0, 1);
        // All samples from before they were closed have come by now.
        self.clocks.retain(|_, span| span.closed.is_none());
    }

    pub fn needs_fast_clocks(&self) -> bool {
        self.need > 0
    }

    pub fn take_parents_in_need(&mut self) -> Vec<Tid> {
        let mut parents = std::mem::take(&mut self.parents_in_need);
        parents.sort_unstable();
        parents.dedup();
        parents.retain(|parent| self.clock_for_children_of(*parent).is_none());
        parents.truncate(if self.need > 0 { MOST_FAST_CLOCKS.saturating_sub(self.clocks.len()) } else { 0 });
        parents
    }

    pub fn note_fast_clock(&mut self, parent: Tid, opened: Timestamp) -> FastClockId {
        let id = FastClockId(self.next_id);
        self.next_id += 1;
        self.clocks.insert(id, Span { opened, closed: None });
        self.threads.entry(parent).or_default().own_clock = Some(id);
        id
    }

    /// Those whose parents have exited. They count as closed from `now`.
    pub fn take_orphaned_fast_clocks(&mut self, now: Timestamp) -> Vec<FastClockId> {
        for id in &self.orphaned_clocks {
            if let Some(span) = self.clocks.get_mut(id) {
                span.closed.get_or_insert(now);
            }
        }
        std::mem::take(&mut self.orphaned_clocks)
    }

    pub fn close_fast_clocks(&mut self, now: Timestamp) {
        for span in self.clocks.values_mut() {
            span.closed.get_or_insert(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: Tid = Tid(1);
    const CHILD: Tid = Tid(100);
    const LATER: Timestamp = Timestamp(10 * FORK_NS);

    fn after_children_of_age(age: u32) -> YoungThreads {
        let mut threads = YoungThreads::new(true);
        for tid in (2..).map(Tid).take(YOUNG_EXITS as usize) {
            threads.note_birth(tid, PARENT, Timestamp(0));
            assert!((0..age).all(|_| threads.accepts_regular_sample(tid, Timestamp(0))));
            threads.note_exit(tid);
        }
        threads
    }

    fn with_a_fast_clock() -> YoungThreads {
        let mut threads = after_children_of_age(5);
        threads.note_fast_clock(PARENT, Timestamp(0));
        threads.note_birth(CHILD, PARENT, LATER);
        threads
    }

    #[test]
    fn only_a_parent_of_short_lived_threads_gets_a_fast_clock() {
        assert_eq!(after_children_of_age(5).take_parents_in_need(), [PARENT]);
        assert_eq!(after_children_of_age(YOUTH).take_parents_in_need(), []);
        assert_eq!(with_a_fast_clock().take_parents_in_need(), []);
    }

    #[test]
    fn each_thread_is_sampled_by_one_event_at_a_time() {
        let mut threads = with_a_fast_clock();
        let mut sampled_by = |tid| {
            (threads.add_fast_sample(tid, 0, 250).is_some(), threads.accepts_regular_sample(tid, LATER))
        };
        assert_eq!(sampled_by(PARENT), (false, true));
        assert!((0..YOUTH).all(|_| sampled_by(CHILD) == (true, false)));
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
        (0..HIGHEST_NEED).for_each(|_| _ = threads.accepts_regular_sample(PARENT, LATER));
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
        (0..2).for_each(|_| threads.end_round());
        assert_eq!((threads.threads.len(), threads.born_and_living()), (1, 0));
    }
}
