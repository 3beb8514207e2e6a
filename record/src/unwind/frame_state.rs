//! A frame's registers and stack slots, as a walk passes through it.

use precord_format::FrameKind;

use super::architecture::Register;
use super::walk::{RuntimeFrame, Walk};

pub struct FrameState<'a> {
    pub(super) walk: &'a Walk<'a>,
    pub(super) frame: RuntimeFrame,
}

impl FrameState<'_> {
    pub fn position(&self) -> RuntimeFrame {
        self.frame
    }

    pub fn kind(&self) -> FrameKind {
        self.frame.kind
    }

    /// In a frame that is making a call, only the stack pointer and the callee-saved registers are the frame's own.
    pub fn register(&self, register: Register) -> Option<u64> {
        self.walk.registers.get(register)
    }

    pub fn stack_pointer(&self) -> Option<u64> {
        self.register(self.walk.architecture.stack_pointer)
    }

    /// The values of the callee-saved registers, in which a function keeps its variables across calls.
    pub fn callee_saved_values(&self) -> impl Iterator<Item = u64> {
        self.walk.architecture.callee_saved.iter().filter_map(|register| self.register(*register))
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.walk.stack.word(address).ok()
    }
}
