//! Turns a `StackInput` into a stack id.

use std::rc::Rc;

use precord_format::{
    Arch, Module, ModuleKind, NameProblem, StackEnd, StackId, TaskId, Timestamp, UnwindMethod, limits,
};

use super::address_space::{AddressSpace, Region};
use super::binary::{Binary, Located};
use super::far_callers::{CutStack, FarCallers, Join, StackUse, UnprovenStack};
use super::interpreted::{Joiner, MOST_COPIED_LINES, MOST_FAR_LINES, Reads, Site, Unjoined};
use super::observation::{FinishedFrame, Interrupt, KernelStack, StackInput};
use super::segment::{Segment, StackToIntern};
use super::stack::Stack;
use super::tasks::ThreadContext;
use crate::kernel::Map;
use crate::unwind::{Architecture, RuntimeFrame};

pub struct Resolved {
    pub task: TaskId,
    pub stack: StackId,
    /// Set if `stack` lacks far callers.
    pub join: Option<Join>,
    /// Set if the stack has interpreted frames. `stack` is then empty until `Resolver::add_interpreted_frames`.
    pub unjoined: Option<Rc<Unjoined>>,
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
    pub joiner: Joiner,
    pub reads: Reads,
    pub(super) stack: Stack,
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
            joiner: Joiner::default(),
            reads: Reads::default(),
            stack: Stack::new(arch),
            far_callers: FarCallers::default(),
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
                return Resolved { task, stack, join: None, unjoined: None };
            }
        };
        let chain = segment.chains.fingerprint(interrupt, context.state, context.process);
        if let Some(stack) = chain.and_then(|chain| segment.chains.find(chain)) {
            return Resolved { task, stack, join: None, unjoined: None };
        }
        if let Some(jvm) = &mut context.process.jvm {
            jvm.now = time;
        }
        let end = self.stack.assemble(self.architecture, interrupt, time, context);
        if end == StackEnd::DepthLimit {
            context.state.stack_top = None;
        }
        let mut unjoined = self.unjoined(interrupt, time, end, context, usage, segment);
        let stack = if unjoined.is_some() {
            StackId::empty(end)
        } else {
            let (frames, space) = (&self.stack.frames, &context.process.space);
            let stack = StackToIntern { frames, end, space_version: space.version() };
            segment.intern_stack(stack, &mut context.state.recent, |index| {
                self.region_of(index, interrupt, space)
            })
        };
        if let Some(chain) = chain {
            segment.chains.remember(chain, stack);
        }
        let room = if context.process.runtime.is_some() { MOST_COPIED_LINES + MOST_FAR_LINES } else { 0 };
        let cut = self.cut_stack(stack, interrupt, time, usage, room);
        let join = cut.and_then(|cut| self.far_callers.seek(&cut, context, &mut self.joiner, segment));
        if usage == StackUse::Sample && join.is_none() {
            self.far_callers.note_sample_without_far_callers(time, context);
        }
        if let Some(unjoined) = &mut unjoined {
            unjoined.has_far_callers = join.is_some();
        }
        Resolved { task, stack, join, unjoined: unjoined.map(Rc::new) }
    }

    /// Sets the stack by the evidence so far, if it has interpreted frames.
    pub fn add_interpreted_frames(&mut self, resolved: &mut Resolved, segment: &mut Segment) {
        let Some(unjoined) = &resolved.unjoined else { return };
        resolved.stack = self.joiner.join(unjoined, segment);
        if let Some(join) = &mut resolved.join {
            join.cut_stack = resolved.stack;
        }
    }

    /// A sample's whole stack, by the evidence so far.
    pub fn stack_of_sample(&mut self, resolved: &mut Resolved, segment: &mut Segment) -> StackId {
        self.add_interpreted_frames(resolved, segment);
        resolved.join.as_ref().map_or(resolved.stack, |join| self.far_callers.stack_of_sample(join, segment))
    }

    /// A wait's stack with all that has been read since the wait began, and no mark. `None` if there is no such read.
    pub fn unproven_stack(&mut self, resolved: Resolved, segment: &mut Segment) -> Option<UnprovenStack> {
        let read_ended = self.reads.last_ended;
        let with_runs =
            resolved.unjoined.and_then(|unjoined| self.joiner.join_to_last_read(&unjoined, segment));
        let Some(mut join) = resolved.join else {
            return with_runs
                .filter(|stack| *stack != resolved.stack)
                .map(|stack| UnprovenStack { stack, read_ended });
        };
        join.cut_stack = with_runs.unwrap_or(join.cut_stack);
        let whole = self.far_callers.unproven_stack(&join, segment)?;
        Some(UnprovenStack { read_ended: whole.read_ended.max(read_ended), ..whole })
    }

    /// `None` unless the stack that has just been assembled goes on beyond its copy. `room` is for interpreted frames.
    fn cut_stack<'a>(
        &self,
        id: StackId,
        interrupt: &Interrupt<'a>,
        time: Timestamp,
        usage: StackUse,
        room: usize,
    ) -> Option<CutStack<'a>> {
        Some(CutStack {
            boundary: self.stack.boundary?,
            id,
            depth: self.stack.frames.len() + room,
            time,
            usage,
            architecture: self.architecture?,
            user: interrupt.snapshot()?,
        })
    }

    /// `None` unless the stack that has just been assembled may have interpreted frames.
    fn unjoined(
        &mut self,
        interrupt: &Interrupt,
        time: Timestamp,
        end: StackEnd,
        context: &mut ThreadContext,
        usage: StackUse,
        segment: &mut Segment,
    ) -> Option<Unjoined> {
        let needs_reads = context.process.interpreter()?.needs_reads();
        let Stack { frames, in_kernel, sites, .. } = &self.stack;
        let may_hide_evaluators = needs_reads && (end != StackEnd::Root || sites.is_empty());
        if end == StackEnd::NotRecorded
            || !(in_kernel + 1..=limits::STACK_DEPTH - MOST_COPIED_LINES).contains(&frames.len())
            || !may_hide_evaluators && sites.iter().all(|site| matches!(site, Site::Other))
        {
            return None;
        }
        if needs_reads {
            self.reads.note_stack(time, usage, context);
        } else if usage == StackUse::Sample {
            self.reads.wish_for_prompt_samples();
        }
        let space = &context.process.space;
        let id_of = |(index, frame)| segment.native_frame_id(frame, self.region_of(index, interrupt, space));
        Some(Unjoined {
            frames: frames.iter().copied().enumerate().map(id_of).collect(),
            first_site: *in_kernel,
            sites: std::mem::take(&mut self.stack.sites),
            end,
            has_far_callers: false,
            time,
            history: context.state.histories.get_or_insert_default().of(usage).clone(),
        })
    }

    /// The region of a frame of the stack that has just been assembled.
    #[inline]
    fn region_of<'a>(&'a self, index: usize, interrupt: &Interrupt, user: &'a AddressSpace) -> &'a Region {
        let RuntimeFrame { address, kind, .. } = self.stack.frames[index];
        let address = kind.lookup_address(address);
        if index == 0 && interrupt.kernel == KernelStack::Skidded {
            &self.skid
        } else if index < self.stack.in_kernel {
            self.kernel.find(address).unwrap_or(&self.rest_of_kernel)
        } else {
            user.find(address).unwrap_or(&self.unmapped)
        }
    }

    fn intern_finished(
        &mut self,
        frames: &[FinishedFrame],
        end: StackEnd,
        context: &ThreadContext,
        segment: &mut Segment,
    ) -> StackId {
        let end = if frames.len() > limits::STACK_DEPTH { StackEnd::DepthLimit } else { end };
        frames.iter().take(limits::STACK_DEPTH).rev().fold(StackId::empty(end), |callers, frame| {
            let frame = match *frame {
                FinishedFrame::Native(frame) => {
                    let region = context.process.space.find(frame.kind.lookup_address(frame.address));
                    segment.native_frame_id(frame, region.unwrap_or(&self.unmapped))
                }
                FinishedFrame::Interpreted(line) => {
                    self.joiner.files.frame_of(line, UnwindMethod::Given, segment)
                }
            };
            segment.extend_with(callers, frame)
        })
    }
}
