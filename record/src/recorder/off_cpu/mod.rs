//! Time off the CPU, charged to the stack that the thread had when it was switched out.
//!
//! Switch records give exact durations. A sample of `context-switches` comes just before each, and gives
//! the stack, unless its ring was full or this user may not have it. `bursts` turns the absences into samples.
//!
//! While switch records are being lost, any thread may be running, so no time is charged. Afterwards, a thread's state
//! is known again from its next switch, or from /proc if it is still asleep.

mod bursts;

use foldhash::HashMap;
use precord_format::{EventId, Sample, SampleFlags, StackEnd, StackId, Tid, Timestamp};

use self::bursts::{Burst, Grain};
use super::segment::Segment;
use super::tasks::Tasks;
use crate::kernel::{Switch, Thread};
use crate::unwind::UserPosition;

/// The least time between two scans of /proc. A scan takes about 10 µs a thread, and losses come when the recorder is
/// already behind.
const SCAN_INTERVAL_NS: u64 = 100_000_000;

/// The stack with which a thread left the CPU.
#[derive(Clone, Copy)]
pub struct SwitchStack {
    pub stack: StackId,
    pub position: Option<UserPosition>,
}

#[derive(Clone, Copy)]
enum State {
    Running,
    /// Time before `since` has been charged already.
    Absent {
        since: Timestamp,
        flags: SampleFlags,
    },
    /// The thread's switch records may have been lost.
    Unknown,
}

struct TrackedThread {
    thread: Thread,
    state: State,
    /// The stack with which it last left the CPU.
    stack: Option<SwitchStack>,
    burst: Burst,
}

/// The state that all threads share when their absences become samples.
struct Accounting {
    event: EventId,
    /// The `StackEnd` for a switch that has no stack.
    without_stack: StackEnd,
    grain: Grain,
    is_paused: bool,
}

pub struct OffCpu {
    accounting: Accounting,
    /// The stacks whose switch record is still to come.
    stacks: HashMap<Tid, SwitchStack>,
    threads: HashMap<Tid, TrackedThread>,
    /// Switch records before this may be missing.
    lost_until: Timestamp,
    /// When /proc is next scanned for sleeping threads. `None` if no loss calls for a scan.
    next_scan: Option<Timestamp>,
    last_scan: Timestamp,
}

impl Accounting {
    /// Adds an absent thread's time up to `until` to its burst. During a pause, the time is discarded.
    fn charge(
        &mut self,
        tracked: &mut TrackedThread,
        until: Timestamp,
        tasks: &mut Tasks,
        segment: &mut Segment,
    ) {
        let State::Absent { since, flags } = tracked.state else { return };
        if until <= since {
            return;
        }
        tracked.state = State::Absent { since: until, flags };
        if !self.is_paused {
            let absence = Sample {
                event: self.event,
                task: tasks.get(tracked.thread, since).state.id(segment),
                time: since,
                period: until.0 - since.0,
                stack: tracked.stack.map_or(StackId::empty(self.without_stack), |known| known.stack),
                flags,
                ..Sample::default()
            };
            tracked.burst.add(absence, &mut self.grain, |sample| segment.add_sample(sample));
        }
    }
}

impl OffCpu {
    pub fn new(event: EventId, has_stacks: bool) -> Self {
        let without_stack = if has_stacks { StackEnd::Dropped } else { StackEnd::Forbidden };
        Self {
            accounting: Accounting { event, without_stack, grain: Grain::default(), is_paused: false },
            stacks: HashMap::default(),
            threads: HashMap::default(),
            lost_until: Timestamp(0),
            next_scan: None,
            last_scan: Timestamp(0),
        }
    }

    pub fn note_stack(&mut self, tid: Tid, stack: SwitchStack) {
        self.stacks.insert(tid, stack);
    }

    pub fn switch(
        &mut self,
        thread: Thread,
        switch: Switch,
        now: Timestamp,
        tasks: &mut Tasks,
        segment: &mut Segment,
    ) {
        let stack = self.stacks.remove(&thread.tid);
        let flags = match switch {
            Switch::Waits => SampleFlags::WAITING,
            Switch::Preempted => SampleFlags::PREEMPTED,
            Switch::In => {
                if let Some(tracked) = self.threads.get_mut(&thread.tid).filter(|_| now >= self.lost_until) {
                    self.accounting.charge(tracked, now, tasks, segment);
                    tracked.state = State::Running;
                }
                return;
            }
        };
        // The idle task (tid 0) is not waiting for anything. A dead thread, whose tid may read as -1, does not come
        // back.
        if thread.tid == Tid(0) || thread.tid == Tid(u32::MAX) || tasks.get(thread, now).state.has_exited {
            return;
        }
        let state = if now < self.lost_until { State::Unknown } else { State::Absent { since: now, flags } };
        let new = || TrackedThread { thread, state, stack, burst: Burst::default() };
        let tracked = self.threads.entry(thread.tid).or_insert_with(new);
        (tracked.thread, tracked.state, tracked.stack) = (thread, state, stack);
    }

    pub fn exit(&mut self, tid: Tid, segment: &mut Segment) {
        self.stacks.remove(&tid);
        if let Some(mut tracked) = self.threads.remove(&tid) {
            tracked.burst.close(|sample| segment.add_sample(sample));
        }
    }

    /// Switch records from `now` to `until` may be missing.
    pub fn note_loss(&mut self, now: Timestamp, until: Timestamp, tasks: &mut Tasks, segment: &mut Segment) {
        for tracked in self.threads.values_mut() {
            self.accounting.charge(tracked, now, tasks, segment);
            tracked.state = State::Unknown;
        }
        self.lost_until = self.lost_until.max(until);
        self.next_scan = Some(self.lost_until.max(Timestamp(self.last_scan.0 + SCAN_INTERVAL_NS)));
    }

    /// After a loss, finds in /proc the threads that are still asleep. Their waits are counted again from this moment.
    pub fn tick(&mut self, now: Timestamp, tasks: &Tasks) {
        if self.next_scan.take_if(|due| *due <= now).is_none() {
            return;
        }
        self.last_scan = now;
        let locator = &tasks.binaries.locator;
        for tracked in self.threads.values_mut().filter(|tracked| matches!(tracked.state, State::Unknown)) {
            if !locator.is_asleep(tracked.thread) {
                continue;
            }
            // It may have woken meanwhile, and be waiting somewhere else.
            let is_still_there = |known: &SwitchStack| {
                known.position.is_some() && known.position == locator.blocked_position(tracked.thread)
            };
            tracked.stack = tracked.stack.filter(is_still_there);
            if let Some(since) = locator.current_time() {
                tracked.state = State::Absent { since, flags: SampleFlags::WAITING };
            }
        }
    }

    /// Turns all off-CPU time up to `now` into samples, including that of threads that are still off the CPU.
    pub fn flush(&mut self, now: Timestamp, tasks: &mut Tasks, segment: &mut Segment) {
        self.stacks.retain(|tid, _| tasks.is_living(*tid));
        self.threads.retain(|tid, tracked| {
            // Not every exit has a record.
            let is_living = tasks.is_living(*tid);
            if is_living {
                self.accounting.charge(tracked, now, tasks, segment);
            }
            tracked.burst.close(|sample| segment.add_sample(sample));
            is_living
        });
    }

    /// Call `flush` first.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.accounting.is_paused = is_paused;
    }

    /// Copies the stacks of unfinished waits into the next segment. Call `flush` first.
    pub fn copy_wait_stacks_to(&mut self, next: &mut Segment, earlier: &Segment) {
        for tracked in self.threads.values_mut().filter(|tracked| matches!(tracked.state, State::Running)) {
            tracked.stack = None;
        }
        let of_waits = self.threads.values_mut().filter_map(|tracked| tracked.stack.as_mut());
        for known in self.stacks.values_mut().chain(of_waits) {
            known.stack = next.copy_stack_from(earlier, known.stack);
        }
    }
}
