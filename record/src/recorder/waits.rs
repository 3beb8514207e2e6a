//! The recorder's methods for blocked time: switches, the stacks of waits, and what ended them.

use precord_format::{CallGraph, Remark, StackId, Task, TaskChangeKind, TaskId, Tid, Timestamp};

use super::far_callers::StackUse;
use super::off_cpu::{Flush, SwitchStack, Waker};
use super::resolver::Resolved;
use super::{Interrupt, KernelStack, Recorder, StackInput, UserStack, WantedReadings};
use crate::kernel::{BlockedThread, Switch, Thread};
use crate::unwind::Architecture;

/// A thread has made another thread runnable, or an interrupt has.
pub struct Wakeup<'a> {
    pub woken: Tid,
    /// `None` for an interrupt.
    pub waker: Option<Thread>,
    pub time: Timestamp,
    pub stack: Interrupt<'a>,
    /// Whether it comes from the event that watches the whole machine, which takes no user stack. If the waker is one
    /// of the target's threads, the same wake-up is also reported with a user stack.
    pub is_machine_wide: bool,
}

impl Recorder {
    pub fn switch(&mut self, thread: Thread, switch: Switch, time: Timestamp) {
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.switch(thread, switch, time, &mut self.tasks, &mut self.segment);
        }
    }

    pub fn note_lost_switches(&mut self, from: Timestamp, until: Timestamp) {
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.note_loss(from, until, &mut self.tasks, &mut self.segment);
        }
    }

    /// No blocked time is charged during a pause, and no time in the kernel.
    pub fn set_paused(&mut self, is_paused: bool) {
        if let Some(kernel_time) = &mut self.kernel_time {
            kernel_time.forget_threads();
        }
        self.flush_off_cpu(Flush::Everything);
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.set_paused(is_paused);
        }
    }

    pub(super) fn flush_off_cpu(&mut self, flush: Flush) {
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.flush(flush, self.now, &mut self.tasks, &mut self.segment);
        }
    }

    /// Notes the stack with which a thread is about to leave the CPU.
    pub fn note_stack_of_wait(&mut self, thread: Thread, time: Timestamp, interrupt: Interrupt) {
        let stack = self.unwind_wait(thread, time, interrupt);
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.note_stack(thread.tid, stack);
        }
    }

    /// The stack has its far callers, through a mark.
    pub(super) fn resolve_wait(&mut self, thread: Thread, time: Timestamp, interrupt: Interrupt) -> Resolved {
        let mut resolved = self.resolve(thread, time, &StackInput::Interrupt(interrupt), StackUse::Wait);
        if let Some(join) = &resolved.join {
            resolved.stack = self.resolver.far_callers.marked_stack(join, &mut self.segment);
        }
        resolved
    }

    fn unwind_wait(&mut self, thread: Thread, time: Timestamp, interrupt: Interrupt) -> SwitchStack {
        let resolved = self.resolve_wait(thread, time, interrupt);
        let (stack, unproven) = (resolved.stack, self.resolver.unproven_stack(resolved, &mut self.segment));
        let architecture = Architecture::of(self.settings.run.arch);
        let position = architecture.and_then(|architecture| interrupt.user_position(architecture));
        SwitchStack { stack, unproven, position }
    }

    pub fn wanted_readings(&mut self) -> WantedReadings {
        let Some(off_cpu) = &mut self.off_cpu else { return WantedReadings::default() };
        let mut wanted = off_cpu.wanted_readings(self.now);
        // A long wait has its far callers read afterwards. A short one is over by then, so it is read whole at once.
        for thread in &wanted.sampled {
            if let Some(top) = self.tasks.stack_top(thread.tid) {
                wanted.stack_tops.insert(thread.tid, top);
            }
        }
        wanted
    }

    /// Notes a stack that was read through /proc, in a reading that ended at `time`. The stack is dropped unless the
    /// thread stayed in one wait for the whole reading.
    pub fn note_blocked_thread(&mut self, thread: Thread, time: Timestamp, blocked: &BlockedThread) {
        if !self
            .off_cpu
            .as_ref()
            .is_some_and(|off_cpu| off_cpu.lacks_stack_since(thread.tid, blocked.read_from))
        {
            return;
        }
        let has_stacks = self.settings.run.call_graph != CallGraph::None;
        let user = if has_stacks { UserStack::Snapshot(&blocked.user) } else { UserStack::Missing };
        let interrupt =
            Interrupt { address: blocked.address, is_precise: false, kernel: KernelStack::NotInKernel, user };
        let stack = self.unwind_wait(thread, time, interrupt);
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.set_site(thread.tid, stack, blocked.reason);
        }
    }

    /// `why` says which rule forbids reading the thread's stack. The remark is skipped if the last one had the same
    /// `why`.
    pub fn note_unreadable_thread(&mut self, thread: Thread, why: &'static str) {
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.note_unreadable(thread.tid);
        }
        if self.last_unreadable_reason.replace(why) != Some(why) {
            let text = format!("The waits of process {} cannot be read: {why}", thread.pid.0);
            self.remark(Remark { is_doubt: true, text });
        }
    }

    pub fn note_wakeup(&mut self, Wakeup { woken, waker, time, stack, is_machine_wide }: Wakeup) {
        let Some(woken) = self.tasks.living_thread(woken) else { return };
        let waker = match waker {
            Some(waker) if self.tasks.knows(waker) => {
                let resolved = self.resolve_wait(waker, time, stack);
                Waker { task: Some(resolved.task), stack: resolved.stack, time }
            }
            // The mappings of a process outside the target are unknown, so only the kernel's frames are kept.
            outsider => Waker {
                task: outsider.map(|outsider| self.add_outsider(outsider)),
                stack: self.kernel_stack(woken, time, stack),
                time,
            },
        };
        if let Some(off_cpu) = &mut self.off_cpu {
            let is_repeat_without_stack =
                is_machine_wide && waker.task.is_some() && off_cpu.waking_task(woken.tid) == waker.task;
            if !is_repeat_without_stack {
                off_cpu.set_waker(woken, waker);
            }
        }
    }

    /// The kernel's part of `stack`. `thread` can be any known thread, because all threads share the kernel's mappings.
    fn kernel_stack(&mut self, thread: Thread, time: Timestamp, stack: Interrupt) -> StackId {
        let input = StackInput::Interrupt(Interrupt { user: UserStack::Missing, ..stack });
        self.resolve(thread, time, &input, StackUse::Wait).stack
    }

    /// Adds a thread outside the target to the segment, unless it is there already. Such a thread appears only as a
    /// waker.
    fn add_outsider(&mut self, thread: Thread) -> TaskId {
        if let Some(id) = self.segment.outsiders.get(&thread) {
            return *id;
        }
        let start = self.settings.run.start;
        let id = self.segment.add_task(Task { pid: thread.pid, tid: thread.tid, start });
        let name = self.tasks.binaries.locator.current_name(thread).unwrap_or_default();
        self.segment.add_change(id, start, TaskChangeKind::Outsider, name);
        self.segment.outsiders.insert(thread, id);
        id
    }
}
