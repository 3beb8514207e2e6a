//! Time off the CPU, charged to the stack that left it.
//!
//! Switch records give exact durations. A sample of `context-switches` comes just before each, and gives
//! the stack, unless its ring was full or this user may not have it.

use foldhash::HashMap;
use precord_format::{EventId, Sample, SampleFlags, StackEnd, StackId, TaskId, Tid, Timestamp};

use super::segment::Segment;
use super::tasks::Tasks;
use crate::kernel::{Switch, Thread};

struct Absence {
    thread: Thread,
    /// Time before this has been added up already.
    since: Timestamp,
    stack: StackId,
    flags: SampleFlags,
}

pub struct OffCpu {
    event: EventId,
    /// Why a switch has no stack.
    without_stack: StackEnd,
    stacks: HashMap<Tid, StackId>,
    absent: HashMap<Tid, Absence>,
    /// (first time, nanoseconds). A thread can switch 100,000 times between two flushes.
    sums: HashMap<(TaskId, StackId, SampleFlags), (Timestamp, u64)>,
    is_paused: bool,
}

impl OffCpu {
    pub fn new(event: EventId, has_stacks: bool) -> Self {
        let without_stack = if has_stacks { StackEnd::Dropped } else { StackEnd::Forbidden };
        let (stacks, absent, sums) = Default::default();
        Self { event, without_stack, stacks, absent, sums, is_paused: false }
    }

    pub fn note_stack(&mut self, tid: Tid, stack: StackId) {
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
        let stack = self.stacks.remove(&thread.tid).unwrap_or(StackId::empty(self.without_stack));
        let flags = match switch {
            Switch::Waits => SampleFlags::WAITING,
            Switch::Preempted => SampleFlags::PREEMPTED,
            Switch::In => {
                if let Some(mut absence) = self.absent.remove(&thread.tid) {
                    self.charge(&mut absence, now, tasks, segment);
                }
                return;
            }
        };
        // The idle task is not waiting for anything, and a dead thread does not come back.
        if thread.tid != Tid(0) && thread.tid != Tid(u32::MAX) && !tasks.get(thread, now).0.has_exited {
            self.absent.insert(thread.tid, Absence { thread, since: now, stack, flags });
        }
    }

    /// The thread is known to be on a CPU, so if it seems absent, the record of its return was lost.
    pub fn note_running(&mut self, tid: Tid) {
        self.absent.remove(&tid);
    }

    fn charge(&mut self, absence: &mut Absence, until: Timestamp, tasks: &mut Tasks, segment: &mut Segment) {
        if until > absence.since && !self.is_paused {
            let task = tasks.get(absence.thread, absence.since).0.id(segment);
            self.sums.entry((task, absence.stack, absence.flags)).or_insert((absence.since, 0)).1 +=
                until.0 - absence.since.0;
        }
        absence.since = until.max(absence.since);
    }

    /// Turns all time up to now into samples, that of threads that are still away included.
    pub fn settle(&mut self, now: Timestamp, tasks: &mut Tasks, segment: &mut Segment) -> usize {
        let mut absent = std::mem::take(&mut self.absent);
        absent.values_mut().for_each(|absence| self.charge(absence, now, tasks, segment));
        self.absent = absent;
        let sample = |((task, stack, flags), (time, period))| Sample {
            event: self.event,
            task,
            time,
            period,
            stack,
            flags,
            ..Sample::default()
        };
        let mut samples: Vec<_> = self.sums.drain().map(sample).collect();
        samples.sort_unstable_by_key(|sample| (sample.time, sample.task));
        samples.iter().for_each(|sample| segment.add_sample(*sample));
        samples.len()
    }

    /// Settle first.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Settle first.
    pub fn move_to(&mut self, next: &mut Segment, earlier: &Segment) {
        let stacks =
            self.stacks.values_mut().chain(self.absent.values_mut().map(|absence| &mut absence.stack));
        stacks.for_each(|stack| *stack = next.adopt(earlier, *stack));
    }
}
