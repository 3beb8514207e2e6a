//! The recorder's methods for samples and their stacks.

use precord_format::{Sample, Timestamp};

use super::far_callers::StackUse;
use super::resolver::Resolved;
use super::{Observation, Recorder, StackInput};
use crate::kernel::Thread;

impl Recorder {
    pub fn observe(&mut self, observation: &Observation) {
        let Observation { thread, time, cpu, values, fields, ref stack } = *observation;
        let Resolved { task, stack, join } = self.resolve(thread, time, stack, StackUse::Sample);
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
            let joined = |join| self.resolver.far_callers.stack_of_sample(join, &mut self.segment);
            off_cpu.note_sample(thread, join.as_ref().map_or(stack, joined));
        }
        if let Some(join) = join {
            self.joins.push((first..first + values.len(), join));
        }
    }

    /// Whether, since the last call, a stack had far callers that more frequent reads could confirm. They are read when
    /// samples are handed over, so the source should then hand those over at short and random intervals.
    pub fn take_wish_for_frequent_reads(&mut self) -> bool {
        std::mem::take(&mut self.resolver.far_callers.wants_frequent_reads)
    }

    pub(super) fn resolve(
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
        resolved
    }
}
