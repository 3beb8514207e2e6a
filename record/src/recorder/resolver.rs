//! Turns a `StackInput` into a stack id.

use std::rc::Rc;

use precord_format::{
    Arch, FrameKind, Module, ModuleKind, NameProblem, StackEnd, StackId, TaskId, Timestamp, UnwindMethod,
    limits,
};

use super::address_space::{AddressSpace, Region};
use super::binary::{Binary, Located};
use super::far_callers::{CutSample, FarCallers, LiveStack};
use super::interpreted::InterpretedCode;
use super::observation::{FinishedFrame, Interrupt, KernelStack, StackInput};
use super::segment::{RecentStack, Segment, StackToIntern};
use super::stack::Stack;
use super::tasks::ThreadContext;
use crate::kernel::Map;
use crate::unwind::{Architecture, RuntimeFrame};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StackUse {
    Sample,
    /// The stack of a wait. Blocked time is summed by stack immediately, so far callers cannot be removed later. Only
    /// those that are already confirmed are used.
    Wait,
}

pub struct Resolved {
    pub task: TaskId,
    pub stack: StackId,
    /// The stack's outer frames, if they were read after the sample.
    pub far_callers: Option<Rc<FarCallers>>,
}

pub struct Resolver {
    architecture: Option<&'static Architecture>,
    kernel: AddressSpace,
    /// The region for kernel addresses outside the kernel's modules.
    rest_of_kernel: Region,
    /// The region for user addresses outside all mappings.
    unmapped: Region,
    /// The region for `KernelStack::Skidded` samples.
    skid: Region,
    interpreted_region: Region,
    pub interpreted: InterpretedCode,
    stack: Stack,
    /// The current time, if the target is running.
    pub present: Timestamp,
}

fn region_of_all_addresses(binary: Rc<Binary>) -> Region {
    Region::new(0, u64::MAX, 0, binary, Timestamp(0))
}

impl Resolver {
    pub fn new(arch: Arch) -> Self {
        let nameless = |kind, name, problem| {
            region_of_all_addresses(Binary::new(Located::unavailable(Module::new(kind, name), problem)))
        };
        Self {
            architecture: Architecture::of(arch),
            kernel: AddressSpace::default(),
            rest_of_kernel: nameless(ModuleKind::Kernel, "[kernel]", NameProblem::OtherKernel),
            unmapped: nameless(ModuleKind::Unmapped, "[unknown]", NameProblem::Unmapped),
            skid: nameless(ModuleKind::Skid, "[kernel]", NameProblem::Unmapped),
            interpreted_region: nameless(ModuleKind::Interpreted, "[interpreted]", NameProblem::Unmapped),
            interpreted: InterpretedCode::default(),
            stack: Stack::new(arch),
            present: Timestamp(0),
        }
    }

    pub fn map_kernel(&mut self, binary: Rc<Binary>, map: &Map, time: Timestamp) {
        if binary.module().kind == ModuleKind::Kernel {
            self.rest_of_kernel = region_of_all_addresses(binary);
        } else {
            self.kernel.insert(Region::new(map.start, map.length, 0, binary, time));
        }
    }

    pub fn resolve(
        &mut self,
        input: &StackInput,
        time: Timestamp,
        context: &mut ThreadContext,
        usage: StackUse,
        segment: &mut Segment,
    ) -> Resolved {
        let task = context.state.id(segment);
        let interrupt = match input {
            StackInput::Interrupt(interrupt) => interrupt,
            StackInput::Finished { frames, end } => {
                let stack = self.intern_finished(frames, *end, context, segment);
                return Resolved { task, stack, far_callers: None };
            }
        };
        let chain = segment.chains.fingerprint(interrupt, context.state, context.process);
        if let Some(stack) = chain.and_then(|chain| segment.chains.find(chain)) {
            return Resolved { task, stack, far_callers: None };
        }
        let mut end = self.stack.assemble(self.architecture, interrupt, context.state, context.process);
        let far_callers = self
            .far_callers(interrupt, time, context, end)
            .filter(|far_callers| usage == StackUse::Sample || far_callers.are_confirmed_for_waits());
        if let Some(far_callers) = &far_callers {
            self.stack.frames.extend(&far_callers.frames);
            end = StackEnd::Root;
        }
        let stack = self.intern_assembled(interrupt, context, end, segment);
        if let Some(chain) = chain {
            segment.chains.remember(chain, stack);
        }
        Resolved { task, stack, far_callers }
    }

    fn far_callers(
        &self,
        interrupt: &Interrupt,
        time: Timestamp,
        ThreadContext { thread, state, process, locator }: &mut ThreadContext,
        end: StackEnd,
    ) -> Option<Rc<FarCallers>> {
        let frame = self.stack.large_frame?;
        let read = || {
            let live = LiveStack::new(locator.current_memory(*thread)?, frame);
            self.stack.callers_now(self.architecture?, interrupt.snapshot()?, &live, &process.space)
        };
        let sample = CutSample { frame, end, time };
        let found =
            state.large_frames.callers_for(sample, self.present, read, || locator.is_runnable(*thread))?;
        (self.stack.frames.len() + found.frames.len() <= limits::STACK_DEPTH).then_some(found)
    }

    fn intern_assembled(
        &self,
        interrupt: &Interrupt,
        context: &mut ThreadContext,
        end: StackEnd,
        segment: &mut Segment,
    ) -> StackId {
        let Stack { frames, in_kernel, .. } = &self.stack;
        let user = &context.process.space;
        let region_of = |index: usize| {
            let address = frames[index].kind.lookup_address(frames[index].address);
            if index == 0 && interrupt.kernel == KernelStack::Skidded {
                &self.skid
            } else if index < *in_kernel {
                self.kernel.find(address).unwrap_or(&self.rest_of_kernel)
            } else {
                user.find(address).unwrap_or(&self.unmapped)
            }
        };
        let stack = StackToIntern { frames, end, space_version: user.version() };
        segment.intern_stack(stack, &mut context.state.recent, region_of)
    }

    fn intern_finished(
        &mut self,
        given: &[FinishedFrame],
        end: StackEnd,
        context: &mut ThreadContext,
        segment: &mut Segment,
    ) -> StackId {
        let space = &context.process.space;
        let end = if given.len() > limits::STACK_DEPTH { StackEnd::DepthLimit } else { end };
        let frames = &mut self.stack.frames;
        frames.clear();
        for frame in given.iter().take(limits::STACK_DEPTH) {
            frames.push(match frame {
                FinishedFrame::Native(frame) => *frame,
                FinishedFrame::Interpreted(line) => {
                    let address = self.interpreted.offset_of(line).0;
                    RuntimeFrame { address, kind: FrameKind::Exact, method: UnwindMethod::Given }
                }
            });
        }
        let region_of = |index: usize| match given[index] {
            FinishedFrame::Native(frame) => {
                space.find(frame.kind.lookup_address(frame.address)).unwrap_or(&self.unmapped)
            }
            FinishedFrame::Interpreted(_) => &self.interpreted_region,
        };
        let stack = StackToIntern { frames, end, space_version: space.version() };
        if given.iter().all(|frame| matches!(frame, FinishedFrame::Native(_))) {
            return segment.intern_stack(stack, &mut context.state.recent, region_of);
        }
        // An interpreted frame's offset could equal a native address in the thread's `RecentStack`.
        segment.intern_stack(stack, &mut RecentStack::default(), region_of)
    }
}
