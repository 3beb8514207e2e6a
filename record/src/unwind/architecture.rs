use precord_format::{Arch, FileOffset, FrameKind};

use super::rule::Rule;
use super::{Code, UserPosition, aarch64, hotspot, x86_64};
use crate::kernel::UserState;

/// A register's number in DWARF.
pub type Register = u8;

/// Gives some instructions' worth of bytes at an offset.
pub type ReadCode<'a> = &'a dyn Fn(FileOffset) -> Vec<u8>;

/// What the unwinder knows of a processor.
pub struct Architecture {
    /// (bit in perf's register mask, register).
    pub(super) perf_registers: &'static [(u8, Register)],
    pub(super) stack_pointer: Register,
    pub(super) frame_pointer: Register,
    pub(super) program_counter: Register,
    pub(super) callee_saved: &'static [Register],
    /// Where a call leaves its return address, if not on the stack.
    pub(super) link_register: Option<Register>,
    /// The register of a system call's first argument, if the call preserves it.
    pub(super) first_argument: Option<Register>,
    pub(super) vendor: gimli::Vendor,
    /// Whether a return address can carry a signature in its upper bits.
    pub(super) signs_return_addresses: bool,
    /// Whether the frame record (saved frame pointer and return address) is at a frame's highest addresses. If so, the
    /// caller's stack pointer is just above the record.
    pub(super) frame_record_is_on_top: bool,
    /// Whether `calls` can decode its instructions.
    pub has_decoder: bool,
    /// Whether a coroutine library makes first functions return to `code`. `before` has the bytes that precede it.
    pub(super) is_coroutine_start: fn(before: [u8; 4], code: &[u8]) -> bool,
    pub(super) hotspot: &'static hotspot::Instructions,
    /// A rule for code without tables, from the instructions that it is about to run.
    pub(super) recognize: fn(code: &[u8], kind: FrameKind) -> Option<Rule>,
    /// A rule for code without tables, from following its instructions to a return.
    pub(super) infer: fn(FileOffset, FrameKind, ReadCode) -> Option<Rule>,
    /// A rule for an offset in a `.plt` without tables.
    pub(super) in_plt: fn(offset: u64) -> Rule,
}

impl Architecture {
    pub fn of(arch: Arch) -> Option<&'static Self> {
        match arch {
            Arch::X86_64 => Some(&x86_64::ARCHITECTURE),
            Arch::Aarch64 => Some(&aarch64::ARCHITECTURE),
            _ => None,
        }
    }

    /// The registers that /proc gives for a blocked thread, with no stack yet. On x86-64, `vfork` keeps its return address in
    /// the register of a system call's first argument.
    pub fn registers_in_system_call(&self, position: UserPosition, first_argument: Option<u64>) -> UserState {
        let mut user = UserState::default();
        for &(bit, register) in self.perf_registers {
            let value = match register {
                _ if register == self.stack_pointer => Some(position.stack_pointer),
                _ if register == self.program_counter => Some(position.program_counter),
                _ if Some(register) == self.first_argument => first_argument,
                _ => None,
            };
            if let Some(value) = value {
                user.register_mask |= 1 << bit;
                user.registers.push(value);
            }
        }
        user
    }

    /// The rule for the code at offset 0 of `code`, from following its instructions to a return.
    pub fn infer_rule(&self, kind: FrameKind, code: ReadCode) -> Option<Rule> {
        (self.infer)(FileOffset(0), kind, code)
    }

    /// Strips Arm's pointer-authentication bits from a return address.
    pub fn address_mask(&self, code: &impl Code) -> u64 {
        if self.signs_return_addresses {
            u64::MAX >> (code.highest_address() | 1).leading_zeros()
        } else {
            u64::MAX
        }
    }

    /// The `sample_regs_user` that gives the unwinder what it needs.
    pub fn perf_register_mask(&self) -> u64 {
        self.perf_registers.iter().fold(0, |mask, (bit, _)| mask | 1 << bit)
    }
}
