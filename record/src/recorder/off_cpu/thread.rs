//! One thread's absences from the CPU, and how each becomes a sample.

use precord_format::{
    EventId, Field, Fields, Sample, SampleFlags, StackEnd, StackId, TaskId, Timestamp, UnwindMethod,
};

use super::bursts::{Burst, Grain};
use super::estimates::{Estimates, Site};
use crate::kernel::Thread;
use crate::recorder::far_callers::UnprovenStack;
use crate::recorder::segment::Segment;
use crate::recorder::tasks::Tasks;
use crate::unwind::UserPosition;

/// A wait of such a length makes the recorder read the thread's stack at random times. A shorter wait ends before a
/// reading could finish. A longer wait is still going on when its switch record is handled, so it gets its own reading.
const SAMPLED_LENGTHS_NS: std::ops::Range<u64> = 30_000..50_000_000;
/// How long the random readings go on after such a wait.
const SAMPLED_FOR_NS: u64 = 1_000_000_000;

/// Even an idle CPU can take this long to start running a thread that has been woken.
const USUAL_WAKE_UP_NS: u64 = 100_000;

#[derive(Clone, Copy)]
pub enum State {
    Running,
    Absent {
        began: Timestamp,
        /// Time before this has been charged already.
        charged_until: Timestamp,
        /// `WAITING` or `PREEMPTED`.
        flags: SampleFlags,
    },
    /// The thread's switch records may have been lost.
    Unknown,
}

impl State {
    pub fn absent_from(began: Timestamp, flags: SampleFlags) -> Self {
        Self::Absent { began, charged_until: began, flags }
    }
}

/// What ended a wait.
#[derive(Clone, Copy)]
pub struct Waker {
    /// `None` for an interrupt.
    pub task: Option<TaskId>,
    pub stack: StackId,
    pub time: Timestamp,
}

/// What all threads share when their absences become samples.
pub struct Accounting {
    pub event: EventId,
    /// Whether the kernel gives a stack at each switch.
    pub has_stacks: bool,
    pub grain: Grain,
    pub is_paused: bool,
}

pub struct TrackedThread {
    pub thread: Thread,
    pub state: State,
    /// The stack and reason of the current absence, or else of the last one. `None` if they are unknown.
    pub site: Option<Site>,
    /// Replaces the stack of `site` if the absence lasts long enough.
    pub unproven: Option<UnprovenStack>,
    /// The thread's program counter and stack pointer in user space when the stack of `site` was taken.
    pub position: Option<UserPosition>,
    /// What has woken the thread, until the thread runs again.
    pub waker: Option<Waker>,
    /// The stack of the thread's latest on-CPU sample. /proc does not show where a preempted thread is, so this is used
    /// as the estimate of its stack.
    pub last_sampled: Option<StackId>,
    /// ptrace's rules forbid reading the thread's stack.
    pub is_unreadable: bool,
    /// No further reading of the current wait is requested before this time.
    pub next_reading: Timestamp,
    /// Until this time, the thread's stack is read at random times.
    pub sampled_until: Timestamp,
    estimates: Estimates,
    burst: Burst,
}

impl TrackedThread {
    pub fn new(thread: Thread) -> Self {
        Self {
            thread,
            state: State::Running,
            site: None,
            unproven: None,
            position: None,
            waker: None,
            last_sampled: None,
            is_unreadable: false,
            next_reading: Timestamp(0),
            sampled_until: Timestamp(0),
            estimates: Estimates::default(),
            burst: Burst::default(),
        }
    }

    /// When the current wait began, if that wait has no stack yet.
    pub fn unread_wait(&self) -> Option<Timestamp> {
        match self.state {
            State::Absent { began, flags: SampleFlags::WAITING, .. } if self.site.is_none() => Some(began),
            _ => None,
        }
    }

    /// Call this with a time until which the thread is known to have stayed off the CPU.
    fn prove_stack(&mut self, absent_until: Timestamp) {
        if let Some(proven) = self.unproven.take_if(|unproven| unproven.read_ended <= absent_until)
            && let Some(site) = &mut self.site
        {
            site.stack = proven.stack;
        }
    }

    /// Ends the current absence, because the thread is running again.
    pub fn resume(
        &mut self,
        now: Timestamp,
        accounting: &mut Accounting,
        tasks: &mut Tasks,
        segment: &mut Segment,
    ) {
        self.prove_stack(now);
        self.unproven = None;
        if let State::Absent { began, flags: SampleFlags::WAITING, .. } = self.state
            && !accounting.has_stacks
        {
            let length_ns = now.0.saturating_sub(began.0);
            if SAMPLED_LENGTHS_NS.contains(&length_ns) {
                self.sampled_until = Timestamp(now.0 + SAMPLED_FOR_NS);
            }
            if let Some(site) = self.site {
                self.estimates
                    .add_example(length_ns, Site { stack: as_estimate(site.stack, segment), ..site });
            }
        }
        if let (Some(waker), State::Absent { flags: SampleFlags::WAITING, .. }) = (self.waker, self.state) {
            self.waker = None;
            // From its wake-up on, the thread waited only for a CPU. If that took unusually long, it counts as
            // preempted.
            let was_delayed = now.0.saturating_sub(waker.time.0) > USUAL_WAKE_UP_NS;
            let wait_end = if was_delayed { waker.time } else { now };
            self.charge_with(
                Fields::default().with_waker(waker.task, waker.stack),
                wait_end,
                accounting,
                tasks,
                segment,
            );
            if let State::Absent { charged_until, .. } = self.state {
                self.state = State::absent_from(charged_until, SampleFlags::PREEMPTED);
            }
        }
        self.charge(now, accounting, tasks, segment);
        self.state = State::Running;
    }

    /// Makes a sample of the thread's absence up to `until`. During a pause, the time is discarded.
    pub fn charge(
        &mut self,
        until: Timestamp,
        accounting: &mut Accounting,
        tasks: &mut Tasks,
        segment: &mut Segment,
    ) {
        self.prove_stack(until);
        self.charge_with(Fields::default(), until, accounting, tasks, segment);
    }

    fn charge_with(
        &mut self,
        fields: Fields,
        until: Timestamp,
        accounting: &mut Accounting,
        tasks: &mut Tasks,
        segment: &mut Segment,
    ) {
        let State::Absent { began, charged_until: since, flags } = self.state else { return };
        if until <= since {
            return;
        }
        self.state = State::Absent { began, charged_until: until, flags };
        if accounting.is_paused {
            return;
        }
        let absence = Sample {
            event: accounting.event,
            task: tasks.get(self.thread, since).state.id(segment),
            time: since,
            period: until.0 - since.0,
            stack: StackId::empty(self.why_no_stack(accounting)),
            flags,
            fields,
            cpu: None,
        };
        let site = if self.site.is_some() || accounting.has_stacks {
            self.site
        } else if flags == SampleFlags::PREEMPTED {
            self.last_sampled.map(|stack| Site { stack: as_estimate(stack, segment), reason: None })
        } else {
            let length_ns = until.0 - began.0;
            let site = self.estimates.site_for(length_ns);
            if site.is_none() && SAMPLED_LENGTHS_NS.contains(&length_ns) && self.estimates.hold(absence) {
                return;
            }
            site
        };
        self.burst.add(at_site(absence, site), &mut accounting.grain, |sample| segment.add_sample(sample));
    }

    fn why_no_stack(&self, accounting: &Accounting) -> StackEnd {
        if accounting.has_stacks {
            StackEnd::Dropped
        } else if self.is_unreadable {
            StackEnd::Forbidden
        } else {
            StackEnd::NotCaught
        }
    }

    /// Adds to the segment all the time that has been charged.
    pub fn write_samples(&mut self, segment: &mut Segment) {
        self.burst.close(|sample| segment.add_sample(sample));
        for wait in self.estimates.take_held() {
            segment.add_sample(at_site(wait, self.estimates.site_for(wait.period)));
        }
    }

    /// Copies the current absence's stack into `next`, and forgets the other stacks, whose ids are not valid there.
    /// Call `write_samples` first.
    pub fn move_to_segment(&mut self, next: &mut Segment, earlier: &Segment) {
        let site = self.site.filter(|_| !matches!(self.state, State::Running));
        self.site = site.map(|site| Site { stack: next.copy_stack_from(earlier, site.stack), ..site });
        if let Some(unproven) = &mut self.unproven {
            unproven.stack = next.copy_stack_from(earlier, unproven.stack);
        }
        self.estimates = Estimates::default();
        self.last_sampled = None;
        self.waker = None;
    }
}

/// The same stack, marked as estimated.
fn as_estimate(stack: StackId, segment: &mut Segment) -> StackId {
    segment.with_innermost_method(stack, UnwindMethod::Estimated)
}

/// The absence with the stack and reason of `site`, if there is one. A `Field::Reason` of 0 means that none is known.
fn at_site(absence: Sample, site: Option<Site>) -> Sample {
    let Some(Site { stack, reason }) = site else { return absence };
    Sample {
        stack,
        fields: absence.fields.with(Field::Reason, reason.map_or(0, |reason| reason as u64)),
        ..absence
    }
}
