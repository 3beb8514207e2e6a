//! The recorder's methods for samples and their stacks.

use precord_format::{Remark, Sample, Timestamp};

use super::far_callers::StackUse;
use super::resolver::Resolved;
use super::{Observation, Recorder, StackInput};
use crate::kernel::Thread;

impl Recorder {
    pub fn observe(&mut self, observation: &Observation) {
        let Observation { thread, time, cpu, values, fields, ref stack } = *observation;
        let mut resolved = self.resolve_for_later(thread, time, stack, StackUse::Sample);
        let Resolved { task, stack, .. } = resolved;
        let first = self.segment.unwritten_samples();
        for value in values {
            let (event, period) = (value.event, value.amount);
            self.segment.add_sample(Sample {
                event,
                task,
                cpu,
                time,
                period,
                stack,
                fields,
                ..Sample::default()
            });
        }
        self.samples += values.len() as u64;
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.note_sample(thread, self.resolver.stack_of_sample(&mut resolved, &mut self.segment));
        }
        if let (Some(kernel_time), Some(unjoined)) = (&mut self.kernel_time, &resolved.unjoined) {
            kernel_time.note_sample(thread, unjoined);
        }
        if resolved.join.is_some() || resolved.unjoined.is_some() {
            self.waiting_frames += resolved.unjoined.as_ref().map_or(0, |unjoined| unjoined.frames.len());
            self.joins.push((first..first + values.len(), resolved));
        }
    }

    /// Call this at random moments, between two samples.
    pub(super) fn read_interpreters(&mut self) {
        self.resolver.reads.read_due_threads(self.now, &mut self.tasks);
        if let Some(kernel_time) = &mut self.kernel_time {
            kernel_time.poll(self.now, &mut self.tasks, &mut self.resolver.joiner, &mut self.segment);
        }
    }

    /// Gives their whole stacks to the samples that lack far callers or interpreted frames.
    pub(super) fn join_waiting_samples(&mut self) {
        for (samples, mut resolved) in self.joins.drain(..) {
            let stack = self.resolver.stack_of_sample(&mut resolved, &mut self.segment);
            self.segment.replace_stack(samples, stack);
        }
        self.waiting_frames = 0;
    }

    /// Whether, since the last call, a stack had far callers or interpreted frames that more frequent reads could
    /// confirm. They are read when samples are handed over, so the source should then hand those over at short and random intervals.
    pub fn take_wish_for_frequent_reads(&mut self) -> bool {
        std::mem::take(&mut self.resolver.far_callers.wants_frequent_reads)
            | self.resolver.reads.take_wish_for_frequent_reads()
    }

    /// The stack has its interpreted frames, by the evidence so far.
    pub(super) fn resolve(
        &mut self,
        thread: Thread,
        time: Timestamp,
        input: &StackInput,
        usage: StackUse,
    ) -> Resolved {
        let mut resolved = self.resolve_for_later(thread, time, input, usage);
        self.resolver.add_interpreted_frames(&mut resolved, &mut self.segment);
        resolved
    }

    fn resolve_for_later(
        &mut self,
        thread: Thread,
        time: Timestamp,
        input: &StackInput,
        usage: StackUse,
    ) -> Resolved {
        let user_address = match input {
            StackInput::Interrupt(interrupt) if !interrupt.is_in_kernel() => Some(interrupt.address),
            _ => None,
        };
        let (gaps, is_live) = (self.tasks.gaps, self.tasks.is_live);
        let mut context = self.tasks.get(thread, time);
        if context.may_need_repair(gaps, is_live, user_address) {
            self.tasks.repair_from_proc(thread, user_address, time, &mut self.segment);
            context = self.tasks.get(thread, time);
        }
        let resolved = self.resolver.resolve(input, time, &mut context, usage, &mut self.segment);
        if context.process.jvm.as_ref().is_some_and(|jvm| jvm.should_announce()) {
            self.new_jvms.push(thread.pid);
        }
        if let Some(runtime) = &context.process.runtime
            && let Some(why) = runtime.note_stack(resolved.unjoined.as_deref(), context.memory())
            && self.reasons_for_native_stacks.insert(why.into())
        {
            let text = format!("Process {} has no {} frames: {why}", thread.pid.0, runtime.language);
            self.segment.remarks.push(Remark { is_doubt: true, text });
        }
        resolved
    }
}
