//! From a sample to the id of its stack.

use std::rc::Rc;

use precord_format::{Arch, Module, ModuleKind, NameProblem, StackEnd, StackId, Timestamp, limits};

use super::address_space::{AddressSpace, Region};
use super::binary::{Binary, Located};
use super::far_callers::{LiveStack, Watch};
use super::segment::Segment;
use super::stack::Stack;
use super::tasks::Sampled;
use crate::kernel::{Map, RawSample};
use crate::unwind::Architecture;

pub struct Resolver {
    architecture: Option<&'static Architecture>,
    kernel: AddressSpace,
    /// Where the addresses outside all mappings go.
    rest_of_kernel: Region,
    unmapped: Region,
    skid: Region,
    stack: Stack,
    /// What the clock says, if the target is running.
    pub present: Timestamp,
}

fn everywhere(binary: Rc<Binary>) -> Region {
    Region::new(0, u64::MAX, 0, binary, Timestamp(0))
}

impl Resolver {
    pub fn new(arch: Arch) -> Self {
        let nameless = |kind, name, problem| {
            everywhere(Binary::new(Located::unavailable(Module::new(kind, name), problem)))
        };
        Self {
            architecture: Architecture::of(arch),
            kernel: AddressSpace::default(),
            rest_of_kernel: nameless(ModuleKind::Kernel, "[kernel]", NameProblem::OtherKernel),
            unmapped: nameless(ModuleKind::Unmapped, "[unknown]", NameProblem::Unmapped),
            skid: nameless(ModuleKind::Skid, "[kernel]", NameProblem::Unmapped),
            stack: Stack::new(arch),
            present: Timestamp(0),
        }
    }

    pub fn map_kernel(&mut self, binary: Rc<Binary>, map: &Map, time: Timestamp) {
        if binary.module().kind == ModuleKind::Kernel {
            self.rest_of_kernel = everywhere(binary);
        } else {
            self.kernel.insert(Region::new(map.start, map.length, 0, binary, time));
        }
    }

    /// With the watch that its outer frames depend on. A stack that `is_final` gets only those that hold already.
    pub fn resolve(
        &mut self,
        (raw, time): (&RawSample, Timestamp),
        sampled: &mut Sampled,
        is_final: bool,
        segment: &mut Segment,
    ) -> (StackId, Option<Rc<Watch>>) {
        let chain = segment.chains.fingerprint(raw, sampled.state, sampled.process);
        if let Some(stack) = chain.and_then(|chain| segment.chains.find(chain)) {
            return (stack, None);
        }
        let mut end = self.stack.assemble(self.architecture, raw, sampled.state, sampled.process);
        let watch =
            self.far_callers((raw, time), sampled, end).filter(|watch| !is_final || watch.holds_for_waits());
        if let Some(watch) = &watch {
            self.stack.frames.extend(&watch.callers);
            end = StackEnd::Root;
        }
        let stack = self.intern(raw, sampled, end, segment);
        chain.into_iter().for_each(|chain| segment.chains.remember(chain, stack));
        (stack, watch)
    }

    fn far_callers(
        &self,
        (raw, time): (&RawSample, Timestamp),
        Sampled { thread, state, process, locator }: &mut Sampled,
        end: StackEnd,
    ) -> Option<Rc<Watch>> {
        let frame = self.stack.large_frame?;
        let look = || {
            let live = LiveStack::new(locator.current_memory(*thread)?, frame);
            self.stack.callers_now(self.architecture?, (raw.user.as_ref()?, &live), &process.space)
        };
        let watch =
            state.watches.vouch((frame, end), (time, self.present), look, || locator.is_busy(*thread));
        watch.filter(|watch| self.stack.frames.len() + watch.callers.len() <= limits::STACK_DEPTH)
    }

    fn intern(
        &self,
        raw: &RawSample,
        sampled: &mut Sampled,
        end: StackEnd,
        segment: &mut Segment,
    ) -> StackId {
        let (Stack { frames, in_kernel, .. }, user) = (&self.stack, &sampled.process.space);
        let place = |index: usize| {
            if index == 0 && raw.has_skidded_into_kernel {
                return &self.skid;
            }
            let (space, rest) = if index < *in_kernel {
                (&self.kernel, &self.rest_of_kernel)
            } else {
                (user, &self.unmapped)
            };
            space.find(frames[index].kind.lookup_address(frames[index].address)).unwrap_or(rest)
        };
        segment.intern_stack(user.version(), (frames, end), &mut sampled.state.recent, place)
    }
}
