//! The recorder's method for many samples whose stacks differ only in their innermost frames.

use precord_format::{EventId, FrameKind, Sample, Timestamp, UnwindMethod};

use super::far_callers::StackUse;
use super::resolver::Resolved;
use super::{Recorder, StackInput};
use crate::kernel::Thread;
use crate::unwind::RuntimeFrame;

/// What one instruction counted.
#[derive(Clone, Copy, Debug)]
pub struct Leaf {
    /// An address in the thread's process.
    pub address: u64,
    pub amount: u64,
}

impl Recorder {
    /// Adds a sample for each leaf. The callers are interned once, so a leaf's cost does not grow with their number.
    /// They must be `StackInput::Finished`, with fewer than `limits::STACK_DEPTH` frames.
    pub(crate) fn observe_leaves(
        &mut self,
        thread: Thread,
        time: Timestamp,
        event: EventId,
        callers: &StackInput,
        leaves: &[Leaf],
    ) {
        let Resolved { task, stack: callers, .. } = self.resolve(thread, time, callers, StackUse::Sample);
        let context = self.tasks.get(thread, time);
        let frames = leaves.iter().map(|&Leaf { address, .. }| {
            let region = context.process.space.find(address).unwrap_or(&self.resolver.unmapped);
            (region, RuntimeFrame { address, kind: FrameKind::Exact, method: UnwindMethod::Given })
        });
        for (stack, leaf) in self.segment.intern_leaves(callers, frames).into_iter().zip(leaves) {
            let period = leaf.amount;
            self.segment.add_sample(Sample { event, task, time, period, stack, ..Sample::default() });
        }
        self.samples += leaves.len() as u64;
    }
}
