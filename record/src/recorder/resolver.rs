//! Turns a `StackInput` into a stack id.

use std::rc::Rc;

use precord_format::{
    Arch, FrameKind, Module, ModuleKind, NameProblem, StackEnd, StackId, TaskId, Timestamp, UnwindMethod,
    limits,
};

use super::address_space::{AddressSpace, Region};
use super::binary::{Binary, Located};
use super::far_callers::{CutStack, FarCallers, Join, StackUse};
use super::interpreted::InterpretedCode;
use super::observation::{FinishedFrame, Interrupt, KernelStack, StackInput};
use super::segment::{RecentStack, Segment, StackToIntern};
use super::stack::Stack;
use super::tasks::ThreadContext;
use crate::kernel::Map;
use crate::unwind::{Architecture, RuntimeFrame};

pub struct Resolved {
    pub task: TaskId,
    pub stack: StackId,
    /// Set if `stack` lacks far callers.
    pub join: Option<Join>,
}

pub struct Resolver {
    architecture: Option<&'static Architecture>,
    kernel: AddressSpace,
    /// The region for kernel addresses outside the kernel's modules.
    rest_of_kernel: Region,
    /// The region for user addresses outside all mappings.
    pub unmapped: Region,
    /// The region for `KernelStack::Skidded` samples.
    skid: Region,
    interpreted_region: Region,
    pub interpreted: InterpretedCode,
    stack: Stack,
    pub far_callers: FarCallers,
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
            far_callers: FarCallers::new(),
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
                return Resolved { task, stack, join: None };
            }
        };
        let chain = segment.chains.fingerprint(interrupt, context.state, context.process);
        if let Some(stack) = chain.and_then(|chain| segment.chains.find(chain)) {
            return Resolved { task, stack, join: None };
        }
        if let Some(jvm) = &mut context.process.jvm {
            jvm.now = time;
        }
        let end = self.stack.assemble(self.architecture, interrupt, context);
        if end == StackEnd::DepthLimit {
            context.state.stack_top = None;
        }
        let stack = self.intern_assembled(interrupt, context, end, segment);
        if let Some(chain) = chain {
            segment.chains.remember(chain, stack);
        }
        let cut = self.cut_stack(stack, interrupt, time);
        let join = cut.and_then(|cut| self.far_callers.seek(&cut, usage, context, segment));
        if usage == StackUse::Sample && join.is_none() {
            self.far_callers.note_sample_without_far_callers(time, context);
        }
        Resolved { task, stack, join }
    }

    /// `None` unless the stack that has just been assembled goes on beyond its copy.
    fn cut_stack<'a>(&self, id: StackId, interrupt: &Interrupt<'a>, time: Timestamp) -> Option<CutStack<'a>> {
        Some(CutStack {
            boundary: self.stack.boundary?,
            id,
            depth: self.stack.frames.len(),
            time,
            architecture: self.architecture?,
            user: interrupt.snapshot()?,
        })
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
