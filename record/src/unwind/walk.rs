//! The walk from the sampled frame to the thread's outermost frame.

use std::ops::Range;
use std::rc::Rc;

use precord_format::{FrameKind, StackEnd, UnwindMethod, limits};

use super::Architecture;
use super::expression::evaluate;
use super::frame_state::FrameState;
use super::memory::{Peek, StackCopy};
use super::prologue::FrameSize;
use super::quick::{self, Shortcuts, Trail};
use super::registers::Registers;
use super::rule::{Cfa, Restore, Rule, Step};
use crate::kernel::UserState;

/// Leaves room under the file's limit for the kernel's frames.
pub const MAX_FRAMES: usize = limits::STACK_DEPTH - 1500;

/// A walk through a running thread's memory gives up after this many frames.
const MAX_FAR_FRAMES: usize = 1 << 20;

/// A process's executable memory.
pub trait Code {
    /// `None` if there is no code at the address.
    fn rule(&mut self, address: u64, kind: FrameKind) -> Option<Rc<Rule>>;
    /// Whether the address can be a return address, as opposed to a pointer to a function.
    fn follows_a_call(&self, address: u64) -> bool;
    fn highest_address(&self) -> u64;
    /// Two address spaces with the same version, other than 0, have the same rules.
    fn version(&self) -> u32;

    /// Lookup addresses that are known to have the rule that `rule` has given for the frame.
    fn addresses_with_same_rule(&self, _frame: RuntimeFrame) -> Option<Range<u64>> {
        None
    }

    /// Only for stacks that come without a frame pointer. `None` if the function's instructions cannot tell.
    fn frame_size(&self, _frame: RuntimeFrame) -> Option<FrameSize> {
        None
    }

    /// Whether the call before `return_address` leads to the function of `callee`.
    fn match_call(&self, _return_address: u64, _callee: RuntimeFrame) -> CallMatch {
        CallMatch::No
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallMatch {
    Yes,
    /// The call goes through a pointer.
    Maybe,
    No,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuntimeFrame {
    pub address: u64,
    pub kind: FrameKind,
    pub method: UnwindMethod,
}

/// The outermost frame that a copy of the stack reveals, when there are more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boundary {
    pub frame: RuntimeFrame,
    /// The number of frames that the walk found before it.
    pub depth: usize,
    /// The frame's CFA: the address just above it.
    pub top: u64,
    /// Where the copy has the frame's address. `None` if the address came from a register.
    pub return_slot: Option<u64>,
}

/// A walk that has gone on beyond the copy.
pub struct FarWalk {
    /// Innermost first.
    pub frames: Vec<RuntimeFrame>,
    /// The CFA of each frame. That of a root is not known, and repeats the one before.
    pub tops: Vec<u64>,
    pub end: StackEnd,
}

pub struct Walk<'a> {
    pub(super) architecture: &'a Architecture,
    pub(super) registers: Registers,
    pub(super) stack: StackCopy<'a>,
    /// Strips Arm's pointer-authentication bits from a return address.
    pub(super) address_mask: u64,
    /// The lowest stack address that the next frame can have.
    pub(super) floor: u64,
    /// The CFA (canonical frame address) of the last frame whose caller was sought.
    pub(super) ceiling: u64,
    /// Where the address of the last frame was found, if that is a return address on the stack.
    pub(super) return_slot: Option<u64>,
    pub(super) sampled: RuntimeFrame,
    is_32_bit: bool,
    /// The registers came from /proc, which gives only the stack pointer and the program counter.
    lacks_registers: bool,
}

impl<'a> Walk<'a> {
    /// `None` if the sample lacks the registers to start from.
    pub fn new(architecture: &'a Architecture, user: &'a UserState, code: &impl Code) -> Option<Self> {
        let registers = Registers::sampled(architecture, user);
        let (address, start) =
            (registers.get(architecture.program_counter)?, registers.get(architecture.stack_pointer)?);
        Some(Self {
            lacks_registers: registers.get(architecture.frame_pointer).is_none(),
            architecture,
            registers,
            stack: StackCopy {
                start,
                bytes: &user.stack,
                is_full: user.stack_copy_reached_limit,
                other_start: None,
                beyond: None,
            },
            address_mask: architecture.address_mask(code),
            floor: start,
            ceiling: start,
            return_slot: None,
            sampled: RuntimeFrame { address, kind: FrameKind::Exact, method: UnwindMethod::Sampled },
            is_32_bit: user.is_32_bit,
        })
    }

    pub fn without_signature(&self, return_address: u64) -> u64 {
        return_address & self.address_mask
    }

    /// Appends the frames, innermost first, and says why there are no more.
    pub fn unwind(
        self,
        code: &mut impl Code,
        frames: &mut Vec<RuntimeFrame>,
    ) -> (StackEnd, Option<Boundary>) {
        self.unwind_and_watch(code, frames, |_| ())
    }

    /// Like `unwind`, but also shows each frame to `watch`.
    pub fn unwind_and_watch(
        mut self,
        code: &mut impl Code,
        frames: &mut Vec<RuntimeFrame>,
        mut watch: impl FnMut(&FrameState),
    ) -> (StackEnd, Option<Boundary>) {
        let first = frames.len();
        frames.push(self.sampled);
        if self.is_32_bit {
            return (StackEnd::ForeignAbi, None);
        }
        watch(&FrameState { walk: &self, frame: self.sampled });
        let end = self.run(code, MAX_FRAMES, |state| {
            frames.push(state.frame);
            watch(state);
        });
        let last = frames.len() - 1;
        let boundary = Boundary {
            frame: frames[last],
            depth: last - first,
            top: self.ceiling,
            return_slot: self.return_slot,
        };
        let has_more = matches!(end, StackEnd::CopyLimit | StackEnd::PageAbsent | StackEnd::OtherStack);
        (end, has_more.then_some(boundary))
    }

    /// Like `unwind_and_watch`, but `peek` supplies the words that the copy lacks.
    pub fn unwind_beyond_the_copy(
        mut self,
        peek: Peek<'a>,
        code: &mut impl Code,
        mut watch: impl FnMut(&FrameState),
    ) -> FarWalk {
        self.stack.beyond = Some(peek);
        let (mut frames, mut tops) = (vec![self.sampled], Vec::new());
        watch(&FrameState { walk: &self, frame: self.sampled });
        let end = self.run(code, MAX_FAR_FRAMES, |state| {
            frames.push(state.frame);
            tops.push(state.walk.ceiling);
            watch(state);
        });
        tops.push(self.ceiling);
        FarWalk { frames, tops, end }
    }

    /// Like `unwind`, but tries the quick walk first. `trail` must be the sampled thread's own.
    pub fn unwind_quickly(
        self,
        code: &mut impl Code,
        shortcuts: &mut Shortcuts,
        trail: &mut Trail,
        frames: &mut Vec<RuntimeFrame>,
    ) -> (StackEnd, Option<Boundary>) {
        let first = frames.len();
        frames.push(self.sampled);
        if self.is_32_bit || quick::walk_to_root(&self, code, shortcuts, trail, frames).is_none() {
            frames.truncate(first);
            return self.unwind(code, frames);
        }
        if cfg!(debug_assertions) {
            let mut expected = Vec::new();
            assert_eq!(
                (self.unwind(code, &mut expected).0, &expected[..]),
                (StackEnd::Root, &frames[first..])
            );
        }
        (StackEnd::Root, None)
    }

    /// `found` is given each caller. `ceiling` is then the CFA of its callee.
    fn run(
        &mut self,
        code: &mut impl Code,
        most_frames: usize,
        mut found: impl FnMut(&FrameState),
    ) -> StackEnd {
        let mut frame = self.sampled;
        let mut rule = code.rule(frame.address, frame.kind);
        for _ in 1..most_frames {
            if let (true, Some(Rule::Step(step))) = (self.lacks_registers, rule.as_deref()) {
                self.recover_frame_pointer(step, frame, code);
            }
            let (caller, end_if_not_code) = match rule.as_deref() {
                None => return StackEnd::Unmapped,
                Some(Rule::End(end)) => return *end,
                Some(Rule::CoroutineStart) => return StackEnd::Root,
                Some(Rule::Step(step)) if step.is_inferred => {
                    (self.by_tables(step, frame.kind), StackEnd::NoUnwindInfo)
                }
                Some(Rule::Step(step)) => (self.by_tables(step, frame.kind), StackEnd::Unmapped),
                Some(Rule::MayNeverReturn(step)) => {
                    (self.by_search(step.as_ref(), frame.kind, code), StackEnd::NoUnwindInfo)
                }
                Some(Rule::TryFramePointer(why)) => {
                    let caller = self.by_link_register(frame.kind, code);
                    (caller.map_or_else(|| self.by_frame_pointer(*why), Ok), *why)
                }
            };
            frame = match caller {
                Ok(caller) if self.is_end_marker(caller, frame) => return StackEnd::Root,
                Ok(caller) => caller,
                Err(StackEnd::BadUnwindInfo) if self.lacks_registers => return StackEnd::UnknownRegister,
                Err(end) => return end,
            };
            rule = code.rule(frame.address, frame.kind);
            if rule.is_none() {
                // Whatever was read there is no return address, and might be the program's data.
                return end_if_not_code;
            }
            // A planted address follows no call. It is its function's first byte, so it must not be looked up one byte
            // earlier.
            let is_planted = rule.as_deref().is_some_and(Rule::is_planted);
            let kind = if is_planted { FrameKind::Exact } else { frame.kind };
            found(&FrameState { walk: self, frame: RuntimeFrame { kind, ..frame } });
        }
        StackEnd::DepthLimit
    }

    /// Many coroutine libraries give a coroutine's first function a return address of zero. A walk that has gone astray
    /// finds zeros too. So this is believed only of the copy, and only if tables led both to the callee and from it.
    fn is_end_marker(&self, caller: RuntimeFrame, callee: RuntimeFrame) -> bool {
        let is_copied =
            self.return_slot.is_some_and(|slot| (self.stack.start..self.stack.end()).contains(&slot));
        caller.address == 0 && is_copied && [caller.method, callee.method] == [UnwindMethod::Tables; 2]
    }

    /// If `step` needs the frame pointer, and no callee has saved it, works it out from the size of the frame.
    fn recover_frame_pointer(&mut self, step: &Step, frame: RuntimeFrame, code: &impl Code) {
        let register = self.architecture.frame_pointer;
        let Cfa::Register(base, offset) = step.cfa else { return };
        if base != register
            || !self.architecture.frame_record_is_on_top
            || self.registers.get(register).is_some()
        {
            return;
        }
        let Some(size) = code.frame_size(frame) else { return };
        let match_at = |frame_pointer: u64| {
            let return_address = self.stack.word(frame_pointer.wrapping_add_signed(offset).wrapping_sub(8));
            return_address.map_or(CallMatch::No, |address| code.match_call(address, frame))
        };
        let least = self.floor.saturating_add(size.bytes);
        let found = if size.is_exact {
            Some(least).filter(|least| match_at(*least) != CallMatch::No)
        } else {
            // The frame may hold stale return addresses. So only a call that names this function is believed.
            (least..self.stack.end()).step_by(8).find(|candidate| match_at(*candidate) == CallMatch::Yes)
        };
        self.registers.set(register, found);
    }

    pub(super) fn by_tables(&mut self, step: &Step, kind: FrameKind) -> Result<RuntimeFrame, StackEnd> {
        if step.root_if_zero.is_some_and(|register| self.registers.get(register) == Some(0)) {
            return Err(StackEnd::Root);
        }
        let cfa = self.cfa(step)?;
        self.ceiling = cfa;
        // The CFA must rise. The exceptions are an interrupted function, which may have no frame yet, and a switch
        // of stacks, by a signal or by a runtime that calls C.
        let advanced = cfa > self.floor || cfa == self.floor && kind == FrameKind::Exact;
        let is_switch = step.is_signal_frame || !step.is_inferred && self.stack.is_on_a_lower_stack(cfa);
        if !advanced && !is_switch {
            return Err(StackEnd::BadUnwindInfo);
        }
        let old = step
            .restores
            .first()
            .filter(|(_, restore)| restore.reads_registers())
            .map(|_| self.registers.clone());
        self.registers.set(self.architecture.stack_pointer, Some(cfa));
        let mut return_slot = None;
        for (register, restore) in &step.restores {
            let old = old.as_ref().unwrap_or(&self.registers);
            let saved_at = |slot: u64| {
                if self.stack.is_popped(slot) && *register != step.return_address {
                    // An epilogue has popped it already. Compilers do not update the tables for that.
                    old.get(*register).ok_or(StackEnd::BadUnwindInfo)
                } else {
                    self.stack.word(slot)
                }
            };
            let value = match restore {
                Restore::At(offset) => saved_at(cfa.wrapping_add_signed(*offset)),
                Restore::Is(offset) => Ok(cfa.wrapping_add_signed(*offset)),
                Restore::In(other) => old.get(*other).ok_or(StackEnd::BadUnwindInfo),
                Restore::AtExpression(code) => evaluate(code, Some(cfa), old, &self.stack).and_then(saved_at),
                Restore::IsExpression(code) => evaluate(code, Some(cfa), old, &self.stack),
                Restore::Lost => Err(StackEnd::BadUnwindInfo),
            };
            if *register == step.return_address {
                value?;
                if let (Restore::At(offset), false) = (restore, step.is_signal_frame) {
                    return_slot = Some(cfa.wrapping_add_signed(*offset));
                }
            }
            self.registers.set(*register, value.ok());
        }
        let address = self.registers.get(step.return_address).ok_or(StackEnd::BadUnwindInfo)?;
        // The same register must not supply the next return address too.
        self.registers.set(step.return_address, None);
        self.floor = self.registers.get(self.architecture.stack_pointer).unwrap_or(cfa);
        self.return_slot = return_slot;
        if is_switch {
            self.stack.note_switch_to(self.floor);
        }
        let kind = if step.is_signal_frame { FrameKind::Exact } else { FrameKind::Return };
        Ok(self.arrive(
            address,
            kind,
            if step.is_inferred { UnwindMethod::Instructions } else { UnwindMethod::Tables },
        ))
    }

    fn cfa(&self, step: &Step) -> Result<u64, StackEnd> {
        let (base, offset) = match &step.cfa {
            Cfa::Expression(code) => return evaluate(code, None, &self.registers, &self.stack),
            Cfa::Register(base, offset) => (*base, *offset),
        };
        let from_frame_record = || {
            // A frame-pointer step has left the stack pointer unknown. This function's frame pointer is
            // the address at which it saved its caller's, and the tables give that relative to the CFA.
            let frame_pointer = self.architecture.frame_pointer;
            match step.restores.iter().find(|(register, _)| *register == frame_pointer)? {
                (_, Restore::At(slot)) if base == self.architecture.stack_pointer => {
                    Some(self.registers.get(frame_pointer)?.wrapping_sub(*slot as u64))
                }
                _ => None,
            }
        };
        let cfa = self.registers.get(base).map(|base| base.wrapping_add_signed(offset));
        cfa.or_else(from_frame_record).ok_or(StackEnd::BadUnwindInfo)
    }

    /// Moves the program counter to the caller, and returns the caller's frame.
    pub(super) fn arrive(&mut self, address: u64, kind: FrameKind, method: UnwindMethod) -> RuntimeFrame {
        let address = address & self.address_mask;
        self.registers.set(self.architecture.program_counter, Some(address));
        RuntimeFrame { address, kind, method }
    }
}
