//! The offsets in the buffer that holds the programs' variables. Each CPU has its own, and the kernel never runs two
//! such programs on one CPU at a time.
//!
//! The verifier does not track the values there, so it checks the walk's loop only once or twice.

use super::assembler::Condition::Equal;
use super::assembler::Register::{self, *};
use super::assembler::{Assembler, Helper, Label};
use crate::sys::bpf_objects::Map;
use crate::unwind::rule_table::MOST_FRAMES;

/// The register that holds the buffer's address.
pub const BUFFER: Register = R6;

/// What the version of the address space adds to each key.
pub const SALT: i16 = 0;
pub const ADDRESS_MASK: i16 = 8;
/// The current frame's address.
pub const ADDRESS: i16 = 16;
/// 1 in the sampled frame, and 0 in its callers.
pub const IS_SAMPLED: i16 = 24;
/// The stack pointer in the current frame.
pub const FLOOR: i16 = 32;
pub const FRAME_POINTER: i16 = 40;
pub const LINK_REGISTER: i16 = 48;
pub const HAS_REACHED_ROOT: i16 = 56;
/// The address of the stack memory that is in `WINDOW`, and at how many of its offsets a whole word begins.
pub const WINDOW_START: i16 = 64;
pub const WINDOW_OFFSETS: i16 = 72;
/// The index of the source's output event for CPU 0.
pub const FIRST_OUTPUT: i16 = 80;
/// How many bytes of `STACKS` are in use.
pub const STACK_BYTES: i16 = 88;

// The record that is written follows. `kernel::walked` reads it.
pub const RECORD: i16 = 96;
pub const PERIOD: i16 = RECORD;
pub const STACK_POINTER: i16 = RECORD + 8;
pub const CHAIN_BYTES: i16 = RECORD + 16;
/// The kernel's call chain, and then an address and a rule for each user frame.
pub const STACKS: i16 = RECORD + 24;
/// `bpf_get_stack` cuts a chain at `kernel.perf_event_max_stack`, which is 127 by default.
pub const MOST_CHAIN_BYTES: i32 = 8 * 127;
pub const FRAME_BYTES: i32 = 16;
pub const MOST_STACK_BYTES: i32 = MOST_CHAIN_BYTES + FRAME_BYTES * MOST_FRAMES as i32;

/// A copy of the stack, up to the end of a page. One read for many frames is much faster than one for each.
pub const WINDOW: i16 = STACKS + MOST_STACK_BYTES as i16;
pub const PAGE_BYTES: i32 = 4096;

pub const SIZE: usize = WINDOW as usize + PAGE_BYTES as usize + 8;

/// Sets `BUFFER`.
pub fn find(code: &mut Assembler, map: &Map, on_failure: Label) {
    code.store(Frame, -8, 0);
    code.set_map(R1, map);
    code.set_sum(R2, Frame, -8);
    code.call(Helper::MapLookupElem);
    code.jump_if(R0, Equal, 0, on_failure);
    code.set(BUFFER, R0);
}
