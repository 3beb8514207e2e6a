//! Charges a thread's time in the kernel to its interpreted functions, for a user who may not sample the kernel.
//!
//! The scheduler's account of that time grows in steps of 10 ms. Each step is charged to the frames that the thread has
//! when the step is noticed. That is only an estimate, and the stack's last frame says so.

use std::rc::Rc;

use foldhash::HashMap;
use precord_format::{Event, EventId, EventKind, Sample, Tid, Timestamp};

use super::{Joiner, Run, Unjoined};
use crate::kernel::Thread;
use crate::recorder::budget::Budget;
use crate::recorder::segment::Segment;
use crate::recorder::tasks::{Tasks, ThreadContext};

const POLL_INTERVAL_NS: u64 = 4_000_000;
/// A thread is watched for this long after its last sample, or the last step of its account.
const PATIENCE_NS: u64 = 250_000_000;
/// If the frames cannot be read, those of a sample that is at most this old stand in for them.
const RECENT_NS: u64 = 20_000_000;

struct Watched {
    thread: Thread,
    last_sample: Rc<Unjoined>,
    last_active: Timestamp,
    /// The account at the last poll.
    kernel_ns: Option<u64>,
}

pub struct KernelTime {
    event: EventId,
    threads: HashMap<Tid, Watched>,
    next_poll: Timestamp,
    budget: Budget,
}

impl KernelTime {
    /// `None` unless one of the events is a clock whose samples in the kernel were refused.
    pub fn new(events: &[Event]) -> Option<Self> {
        let index =
            events.iter().position(|event| event.kind == EventKind::CpuTime && event.kernel_refused)?;
        Some(Self {
            event: EventId(index as u32),
            threads: HashMap::default(),
            next_poll: Timestamp(0),
            budget: Budget::default(),
        })
    }

    pub fn note_sample(&mut self, thread: Thread, stack: &Rc<Unjoined>) {
        let kernel_ns = self.threads.get(&thread.tid).and_then(|watched| watched.kernel_ns);
        self.threads.insert(
            thread.tid,
            Watched { thread, last_sample: stack.clone(), last_active: stack.time, kernel_ns },
        );
    }

    /// Call this when sampling pauses, and when the ids of a segment become invalid.
    pub fn forget_threads(&mut self) {
        self.threads.clear();
    }

    pub fn poll(&mut self, now: Timestamp, tasks: &mut Tasks, joiner: &mut Joiner, segment: &mut Segment) {
        if self.threads.is_empty() || now < self.next_poll || !self.budget.allows(now) {
            return;
        }
        self.next_poll = Timestamp(now.0 + POLL_INTERVAL_NS);
        self.threads
            .retain(|tid, watched| tasks.is_living(*tid) && now.0 < watched.last_active.0 + PATIENCE_NS);
        let began = tasks.binaries.locator.current_time().unwrap_or(now);
        for watched in self.threads.values_mut() {
            let context = tasks.get(watched.thread, now);
            let account = context.locator.kernel_time(watched.thread);
            let before = std::mem::replace(&mut watched.kernel_ns, account);
            let Some(period @ 1..) =
                account.zip(before).map(|(account, before)| account.saturating_sub(before))
            else {
                continue;
            };
            watched.last_active = now;
            let sample = &watched.last_sample;
            let runs = present_runs(&context, now);
            let is_usable =
                sample.time >= context.process.since && (runs.is_some() || now.0 < sample.time.0 + RECENT_NS);
            if is_usable && let Some(stack) = joiner.in_kernel(sample, runs, segment) {
                let task = context.state.id(segment);
                segment.add_sample(Sample {
                    event: self.event,
                    task,
                    time: now,
                    period,
                    stack,
                    ..Sample::default()
                });
            }
        }
        self.budget.spend(began, tasks.binaries.locator.current_time().unwrap_or(now));
    }
}

/// `None` if the thread is blocked, because it then is somewhere else than where it used the CPU.
fn present_runs(context: &ThreadContext, now: Timestamp) -> Option<Vec<Run>> {
    let interpreter = context.process.interpreter().filter(|interpreter| interpreter.needs_reads())?;
    context.locator.is_runnable(context.thread).then(|| interpreter.read_stack(context.memory(), now).ok())?
}
