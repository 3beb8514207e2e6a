//! Checks the callers of a precise sample.
//!
//! On x86, such a sample has the address of the instruction that caused the event, and the stack as it was at the
//! interrupt, some instructions later. The function may have returned by then, or called another.

use std::ops::Range;
use std::rc::Rc;

use precord_format::FrameKind;

use super::address_space::AddressSpace;
use crate::unwind::{Architecture, CallMatch, RuntimeFrame};

/// The most calls or returns that are assumed to happen between the sampled instruction and the interrupt.
const DEEPEST_SKID: usize = 4;

/// How a caller's call instruction fits the function that the stack says it called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fit {
    /// The call's target is that function, or jumps to it.
    Named,
    /// The call goes through a pointer, which can hold any function.
    ThroughPointer,
    /// The function may have been entered again, by another call, since the sampled instruction.
    Ambiguous,
    /// The call cannot lead to that function.
    Impossible,
}

pub struct Verdict {
    /// The frames that can be the sampled function's own and its callers'.
    pub kept: Range<usize>,
    /// Whether the kept callers are trusted. If not, the stack ends with `StackEnd::Precise`.
    pub is_confirmed: bool,
}

impl Verdict {
    /// The verdict on a call chain. `sampled` is the index of the sampled function's frame, if the chain has one.
    fn of_chain(frames: &[RuntimeFrame], sampled: Option<usize>) -> Self {
        Self { kept: sampled.map_or(0..1, |first| first..frames.len()), is_confirmed: sampled.is_some() }
    }
}

pub struct Check<'a> {
    pub architecture: &'static Architecture,
    pub space: &'a AddressSpace,
}

impl Check<'_> {
    /// The frames are innermost first, and were unwound from the copy of the stack.
    pub fn check_unwound_stack(&self, frames: &[RuntimeFrame]) -> Verdict {
        let mut is_confirmed = true;
        for (depth, pair) in frames.windows(2).take(DEEPEST_SKID).enumerate() {
            // Skid most often changes the innermost call, so the test is strictest for that call.
            match (depth, self.fit(pair[1], pair[0])) {
                (_, Fit::Impossible) => return Verdict { kept: 0..depth + 1, is_confirmed: false },
                (0, Fit::ThroughPointer) | (0 | 1, Fit::Ambiguous) => is_confirmed = false,
                _ => {}
            }
        }
        Verdict { kept: 0..frames.len(), is_confirmed }
    }

    /// Whether the word `return_address` follows a call that leads to the function of `callee`.
    pub fn match_call(&self, return_address: u64, callee: RuntimeFrame) -> CallMatch {
        let callee_address = callee.kind.lookup_address(callee.address);
        let (Some(from), Some(to)) =
            (self.space.find(return_address.wrapping_sub(1)), self.space.find(callee_address))
        else {
            return CallMatch::No;
        };
        // Generated code has no call that could be read.
        let Some(callees) = from.binary.callees(self.architecture, from.offset_of(return_address)) else {
            return CallMatch::Maybe;
        };
        let offset = to.offset_of(callee_address).0;
        if Rc::ptr_eq(&from.binary, &to.binary) && callees.known.iter().any(|known| known.contains(&offset)) {
            CallMatch::Yes
        } else if callees.may_be_any {
            CallMatch::Maybe
        } else {
            CallMatch::No
        }
    }

    fn fit(&self, caller: RuntimeFrame, callee: RuntimeFrame) -> Fit {
        let Some(from) = self.space.find(caller.kind.lookup_address(caller.address)) else {
            return Fit::Impossible;
        };
        // A signal's frame has no call that could be read.
        if caller.kind != FrameKind::Return {
            return Fit::ThroughPointer;
        }
        let callees = from.binary.callees(self.architecture, from.offset_of(caller.address));
        match self.match_call(caller.address, callee) {
            CallMatch::No => Fit::Impossible,
            _ if callees.is_some_and(|callees| callees.has_other_way_in) => Fit::Ambiguous,
            CallMatch::Yes => Fit::Named,
            CallMatch::Maybe => Fit::ThroughPointer,
        }
    }

    /// Checks a call chain from the kernel, which starts at the interrupted instruction. The chain includes the sampled
    /// function, unless that function has returned.
    pub fn check_chain(&self, frames: &[RuntimeFrame], sampled: u64) -> Verdict {
        let region = self.space.find(sampled);
        let function = region.and_then(|region| {
            let offsets = region.binary.function_around(self.architecture, region.offset_of(sampled))?;
            let start = sampled.wrapping_sub(region.offset_of(sampled).0 - offsets.start);
            Some(start..start.wrapping_add(offsets.end - offsets.start))
        });
        let Some(function) = function else { return check_chain_by_distance(frames, sampled) };
        let is_in_it = |frame: &RuntimeFrame| function.contains(&frame.kind.lookup_address(frame.address));
        Verdict::of_chain(frames, frames.iter().take(DEEPEST_SKID).position(is_in_it))
    }
}

/// Like `Check::check_chain`, for code whose functions are not known while recording, such as the kernel's. A frame
/// near the sampled address counts as being in the sampled function.
pub fn check_chain_by_distance(frames: &[RuntimeFrame], sampled: u64) -> Verdict {
    /// About ten instructions.
    const BYTES: u64 = 48;
    let is_near = |frame: &RuntimeFrame| frame.address.abs_diff(sampled) <= BYTES;
    Verdict::of_chain(frames, frames.iter().take(DEEPEST_SKID).position(is_near))
}
