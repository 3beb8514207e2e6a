//! Time off the CPU, charged to the stack that the thread had when it was switched out.
//!
//! Switch records give exact durations. Where the kernel may be sampled, a sample of `context-switches` comes just
//! before each record, and gives the stack. Otherwise the stack is read through /proc during the wait (a *reading*). If
//! the wait ends too soon for that, its stack comes from `estimates`. `thread` follows one thread's *absences* from the
//! CPU, and `bursts` merges them into samples. To *charge* a stretch of time is to add it to a sample.
//!
//! While switch records are being lost, any thread may be running, so no time is charged. Afterwards, a thread's state
//! is known again from its next switch, or from /proc if it is still asleep.

mod bursts;
mod estimates;
mod thread;

use foldhash::HashMap;
use precord_format::{SampleFlags, StackId, TaskId, Tid, Timestamp, WaitReason};

use self::bursts::Grain;
use self::estimates::Site;
use self::thread::{Accounting, State, TrackedThread};
use super::far_callers::UnprovenStack;
use super::segment::Segment;
use super::settings::BlockedTime;
use super::tasks::Tasks;
use crate::kernel::{Switch, Thread};
use crate::unwind::UserPosition;

pub use self::thread::Waker;

/// The least time between two scans of /proc. A scan takes about 10 µs a thread, and losses come when the recorder is
/// already behind.
const SCAN_INTERVAL_NS: u64 = 100_000_000;
/// The longest time that a reading is expected to take to arrive. After that, the reading is requested again.
const READING_DELAY_NS: u64 = 100_000_000;

/// An unfinished wait is kept out of the file for this long, so that it can be written with its waker.
const WAKER_DELAY_NS: u64 = 10_000_000_000;

/// The stack with which a thread left the CPU.
#[derive(Clone, Copy)]
pub struct SwitchStack {
    pub stack: StackId,
    /// Set if `stack` has a mark that the length of the wait may yet remove.
    pub unproven: Option<UnprovenStack>,
    /// The thread's program counter and stack pointer in user space, if they were sampled.
    pub position: Option<UserPosition>,
}

/// The threads whose stacks should be read through /proc.
#[derive(Default)]
pub struct WantedReadings {
    /// Threads to read once, now. Each is in a wait that has no stack yet.
    pub once: Vec<Thread>,
    /// Threads to read at random times, because they have had short waits lately.
    pub sampled: Vec<Thread>,
    /// Where the stacks end, for those threads whose stacks have been deeper than the usual copy.
    pub stack_tops: HashMap<Tid, u64>,
}

/// Which unfinished waits a flush charges.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flush {
    /// Leaves out the unfinished waits whose stack or waker is still to come.
    Routine,
    Everything,
}

pub struct OffCpu {
    accounting: Accounting,
    has_wakers: bool,
    /// The stacks whose switch record is still to come.
    stacks: HashMap<Tid, SwitchStack>,
    threads: HashMap<Tid, TrackedThread>,
    /// Switch records before this may be missing.
    lost_until: Timestamp,
    /// When /proc is next scanned for sleeping threads. `None` if no loss calls for a scan.
    next_scan: Option<Timestamp>,
    last_scan: Timestamp,
}

impl OffCpu {
    pub fn new(BlockedTime { event, has_stacks, has_wakers }: BlockedTime) -> Self {
        Self {
            accounting: Accounting { event, has_stacks, grain: Grain::default(), is_paused: false },
            has_wakers,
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

    /// Notes the stack of an on-CPU sample, as the estimate for the thread's next preemption.
    pub fn note_sample(&mut self, thread: Thread, stack: StackId) {
        if !self.accounting.has_stacks {
            self.threads.entry(thread.tid).or_insert_with(|| TrackedThread::new(thread)).last_sampled =
                Some(stack);
        }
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
                    tracked.resume(now, &mut self.accounting, tasks, segment);
                }
                return;
            }
        };
        // The idle task (tid 0) is not waiting for anything. A dead thread, whose tid may read as -1, does not come
        // back.
        if thread.tid == Tid(0) || thread.tid == Tid(u32::MAX) || tasks.get(thread, now).state.has_exited {
            return;
        }
        let tracked = self.threads.entry(thread.tid).or_insert_with(|| TrackedThread::new(thread));
        tracked.thread = thread;
        tracked.state = if now < self.lost_until { State::Unknown } else { State::absent_from(now, flags) };
        tracked.site = stack.map(|switch_stack| Site { stack: switch_stack.stack, reason: None });
        tracked.position = stack.and_then(|switch_stack| switch_stack.position);
        tracked.unproven =
            stack.and_then(|switch_stack| switch_stack.unproven).filter(|_| now >= self.lost_until);
        tracked.next_reading = Timestamp(0);
    }

    pub fn wanted_readings(&mut self, now: Timestamp) -> WantedReadings {
        let mut wanted = WantedReadings::default();
        for tracked in self.threads.values_mut().filter(|tracked| !tracked.is_unreadable) {
            if tracked.unread_wait().is_some() && tracked.next_reading <= now {
                tracked.next_reading = Timestamp(now.0 + READING_DELAY_NS);
                wanted.once.push(tracked.thread);
            }
            if now < tracked.sampled_until && !self.accounting.is_paused {
                wanted.sampled.push(tracked.thread);
            }
        }
        wanted
    }

    /// Whether the thread has been in one wait from `since` until now, and that wait lacks a stack.
    pub fn lacks_stack_since(&self, tid: Tid, since: Timestamp) -> bool {
        self.threads.get(&tid).and_then(TrackedThread::unread_wait).is_some_and(|began| began <= since)
    }

    /// Gives the thread's current wait its stack.
    pub fn set_site(&mut self, tid: Tid, switch_stack: SwitchStack, reason: Option<WaitReason>) {
        if let Some(tracked) = self.threads.get_mut(&tid) {
            tracked.site = Some(Site { stack: switch_stack.stack, reason });
            tracked.unproven = switch_stack.unproven;
            tracked.position = switch_stack.position;
        }
    }

    pub fn note_unreadable(&mut self, tid: Tid) {
        if let Some(tracked) = self.threads.get_mut(&tid) {
            tracked.is_unreadable = true;
        }
    }

    /// The task that has woken the thread, if the thread has not run since.
    pub fn waking_task(&self, woken: Tid) -> Option<TaskId> {
        self.threads.get(&woken)?.waker?.task
    }

    /// A thread can be woken just before it leaves the CPU, so its wait need not have begun.
    pub fn set_waker(&mut self, woken: Thread, waker: Waker) {
        self.threads.entry(woken.tid).or_insert_with(|| TrackedThread::new(woken)).waker = Some(waker);
    }

    pub fn exit(&mut self, tid: Tid, segment: &mut Segment) {
        self.stacks.remove(&tid);
        if let Some(mut tracked) = self.threads.remove(&tid) {
            tracked.write_samples(segment);
        }
    }

    /// Switch records from `now` to `until` may be missing.
    pub fn note_loss(&mut self, now: Timestamp, until: Timestamp, tasks: &mut Tasks, segment: &mut Segment) {
        for tracked in self.threads.values_mut() {
            tracked.charge(now, &mut self.accounting, tasks, segment);
            tracked.state = State::Unknown;
            tracked.unproven = None;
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
            // The thread may have woken during the loss, and now be waiting somewhere else.
            if tracked.position.is_none() || tracked.position != locator.blocked_position(tracked.thread) {
                tracked.site = None;
            }
            if let Some(since) = locator.current_time() {
                tracked.state = State::absent_from(since, SampleFlags::WAITING);
            }
        }
    }

    /// Turns the off-CPU time up to `now` into samples, including that of threads that are still off the CPU.
    pub fn flush(&mut self, flush: Flush, now: Timestamp, tasks: &mut Tasks, segment: &mut Segment) {
        self.stacks.retain(|tid, _| tasks.is_living(*tid));
        self.threads.retain(|tid, tracked| {
            // Not every exit has a record.
            let is_living = tasks.is_living(*tid);
let awaits_stack = tracked.unread_wait().is_some_and(|began| now.0 < began.0 + READING_DELAY_NS)
                || tracked.unproven.is_some_and(|unproven| now < unproven.read_ended);
            let awaits_waker = self.has_wakers
                && matches!(tracked.state, State::Absent { charged_until, .. } if now.0 < charged_until.0 + WAKER_DELAY_NS);
            if is_living && (flush == Flush::Everything || !awaits_stack && !awaits_waker) {
                tracked.charge(now, &mut self.accounting, tasks, segment);
            }
            tracked.write_samples(segment);
            is_living
        });
    }

    /// Call `flush` with `Flush::Everything` first.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.accounting.is_paused = is_paused;
    }

    /// Copies the stacks of unfinished waits into the next segment. Call `flush` with `Flush::Everything` first.
    pub fn copy_wait_stacks_to(&mut self, next: &mut Segment, earlier: &Segment) {
        for tracked in self.threads.values_mut() {
            tracked.move_to_segment(next, earlier);
        }
        for switch_stack in self.stacks.values_mut() {
            switch_stack.stack = next.copy_stack_from(earlier, switch_stack.stack);
            switch_stack.unproven = None;
        }
    }
}
