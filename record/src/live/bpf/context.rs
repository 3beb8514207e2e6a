//! What the kernel gives a program at a sample, and what it expects back.

use precord_format::Arch;

use super::assembler::Register;
use crate::live::machine::ARCH;

/// The register that holds the `bpf_perf_event_data`.
pub const SAMPLE: Register = Register::R9;

pub const DROP_THE_SAMPLE: i32 = 0;
pub const TAKE_THE_SAMPLE: i32 = 1;

pub const IS_X86_64: bool = matches!(ARCH, Arch::X86_64);
pub const REGISTERS: SavedRegisters = if IS_X86_64 { X86_64 } else { AARCH64 };

/// Offsets in the kernel's `struct pt_regs`, with which a `bpf_perf_event_data` begins.
pub struct SavedRegisters {
    pub program_counter: i16,
    pub stack_pointer: i16,
    pub frame_pointer: i16,
    pub link_register: Option<i16>,
    /// The register that tells 32-bit code from 64-bit code: `cs` or `pstate`.
    pub mode: i16,
    /// The size of the part that user space knows. The sample's period follows it.
    pub size: i16,
}

const X86_64: SavedRegisters = SavedRegisters {
    program_counter: 8 * 16,
    stack_pointer: 8 * 19,
    frame_pointer: 8 * 4,
    link_register: None,
    mode: 8 * 17,
    size: 8 * 21,
};

const AARCH64: SavedRegisters = SavedRegisters {
    program_counter: 8 * 32,
    stack_pointer: 8 * 31,
    frame_pointer: 8 * 29,
    link_register: Some(8 * 30),
    mode: 8 * 33,
    size: 8 * 34,
};
