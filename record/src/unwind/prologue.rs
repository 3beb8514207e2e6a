//! Works out from an x86-64 function's instructions how far its frame pointer lies above its stack pointer.
//!
//! /proc gives a blocked thread's stack pointer, but not its frame pointer. Some functions' unwind tables need that.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::calls::decoder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameSize {
    /// The frame pointer minus the stack pointer.
    pub bytes: u64,
    /// If not, the frame has at least `bytes`, as when the function calls `alloca` or aligns its stack.
    pub is_exact: bool,
}

/// `code` is a function from its start up to the instruction of interest.
pub fn frame_size(code: &[u8]) -> FrameSize {
    let mut instructions = decoder(code, 0).into_iter().skip_while(|one| !sets_frame_pointer(one));
    // The cold part of a function has no prologue of its own.
    let mut size = FrameSize { bytes: 0, is_exact: instructions.next().is_some() };
    // The size at the first call or jump. Code that follows a `ret` or a `jmp` is reached with that size.
    let mut after_prologue = None;
    for instruction in instructions {
        let writes_stack_pointer =
            instruction.op0_kind() == OpKind::Register && instruction.op0_register() == Register::RSP;
        let immediate = instruction.try_immediate(1).ok();
        match (instruction.mnemonic(), immediate) {
            (Mnemonic::Push, _) => size.bytes = size.bytes.wrapping_add(8),
            (Mnemonic::Pop, _) => size.bytes = size.bytes.wrapping_sub(8),
            (Mnemonic::Sub, Some(bytes)) if writes_stack_pointer => {
                size.bytes = size.bytes.wrapping_add(bytes)
            }
            (Mnemonic::Add, Some(bytes)) if writes_stack_pointer => {
                size.bytes = size.bytes.wrapping_sub(bytes)
            }
            (Mnemonic::Sub | Mnemonic::And | Mnemonic::Mov, _) if writes_stack_pointer => {
                size.is_exact = false
            }
            (Mnemonic::Ret | Mnemonic::Jmp, _) => size.bytes = *after_prologue.get_or_insert(size.bytes),
            // A loop that probes a large frame page by page jumps backward, and runs its `sub` many times.
            _ if instruction.op0_kind() == OpKind::NearBranch64
                || instruction.mnemonic() == Mnemonic::Call =>
            {
                let loops = instruction.mnemonic() != Mnemonic::Call
                    && instruction.near_branch64() < instruction.ip();
                size.is_exact &= after_prologue.is_some() || !loops || size.bytes < PAGE_BYTES;
                after_prologue.get_or_insert(size.bytes);
            }
            _ => {}
        }
    }
    size
}

const PAGE_BYTES: u64 = 4096;

fn sets_frame_pointer(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Mov
        && instruction.op0_register() == Register::RBP
        && instruction.op1_register() == Register::RSP
}

#[cfg(test)]
mod tests {
    use super::*;

    /// push rbp; mov rbp, rsp; push rbx; sub rsp, 0x18
    const PROLOGUE: &[u8] = &[0x55, 0x48, 0x89, 0xe5, 0x53, 0x48, 0x83, 0xec, 0x18];
    const CALL: &[u8] = &[0xe8, 0, 0, 0, 0];
    /// add rsp, 0x18; pop rbx; pop rbp; ret
    const EPILOGUE: &[u8] = &[0x48, 0x83, 0xc4, 0x18, 0x5b, 0x5d, 0xc3];

    fn size_after(parts: &[&[u8]]) -> (u64, bool) {
        let FrameSize { bytes, is_exact } = frame_size(&parts.concat());
        (bytes, is_exact)
    }

    #[test]
    fn the_size_counts_pushed_arguments_but_not_an_earlier_epilogue() {
        let push_minus_one: &[u8] = &[0x6a, 0xff];
        assert_eq!(size_after(&[PROLOGUE, CALL]), (32, true));
        assert_eq!(size_after(&[PROLOGUE, CALL, EPILOGUE, push_minus_one, CALL]), (40, true));
    }

    #[test]
    fn alloca_and_a_missing_prologue_give_only_a_least_size() {
        let sub_rsp_rax: &[u8] = &[0x48, 0x29, 0xc4];
        assert_eq!(size_after(&[PROLOGUE, sub_rsp_rax, CALL]), (32, false));
        assert_eq!(size_after(&[CALL]), (0, false));
    }
}
