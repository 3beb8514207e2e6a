//! Rules for the code that a HotSpot JVM generates.
//!
//! On both architectures, a finished frame has the return address in its top word, and the caller's frame pointer
//! below that. Compiled methods use the frame pointer as an ordinary register.

use iced_x86::{Instruction, Mnemonic, OpKind, Register as X86};
use precord_format::FrameKind;

use super::Architecture;
use super::architecture::Register;
use super::calls::decoder;
use super::rule::{Restore, Rule, Step};

/// An epilogue's last instructions, after the frame is popped, poll for a safepoint and return.
const MOST_EPILOGUE_INSTRUCTIONS: usize = 6;

/// One piece of generated code.
#[derive(Clone, Copy)]
pub struct Blob {
    pub code_start: u64,
    pub kind: BlobKind,
}

#[derive(Clone, Copy)]
pub enum BlobKind {
    /// A compiled method, or a stub that calls into the JVM.
    FixedFrame {
        bytes: u64,
        prologue_bytes: Option<u64>,
    },
    Interpreter,
    /// Code that only jumps to a method.
    Frameless,
    /// Hand-written code, such as that which copies arrays. It keeps a frame pointer.
    Stub,
}

/// A frame that is being built or taken down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PartialFrame {
    /// By how much the stack pointer is lower than at the function's entry.
    bytes: u64,
    has_saved_frame_pointer: bool,
}

/// How to read one architecture's prologues and epilogues.
pub(super) struct Instructions {
    /// The frame after this part of a prologue has run.
    after_prologue: fn(&[u8]) -> PartialFrame,
    /// The frame, if this code is the rest of an epilogue that has begun to take it down.
    before_return: fn(&[u8]) -> Option<PartialFrame>,
    /// The instruction with which a stub begins to build its frame.
    push_frame_pointer: &'static [u8],
}

impl Blob {
    /// `read` fills a buffer with the code at an address.
    pub fn rule(
        self,
        architecture: &Architecture,
        address: u64,
        kind: FrameKind,
        read: &dyn Fn(u64, &mut [u8]) -> Option<()>,
    ) -> Rule {
        let Architecture { stack_pointer, frame_pointer, program_counter, link_register, .. } = *architecture;
        let return_address = link_register.unwrap_or(program_counter);
        let step = |base, size: u64, restores: &[(Register, Restore)]| {
            let step = Step::new(base, size as i64, return_address, restores.iter().cloned());
            Rule::Step(Step { is_inferred: true, ..step })
        };
        let saved = [
            (return_address, Restore::At(-8)),
            (frame_pointer, Restore::At(-16)),
            // Only the interpreter saves this. It moves its caller's stack pointer, to make room for local variables.
            (stack_pointer, Restore::At(-24)),
        ];
        let partial = match kind {
            FrameKind::Exact => self.partial_frame(architecture.hotspot, address, read),
            _ => None,
        };
        match (partial, self.kind) {
            (Some(PartialFrame { bytes, has_saved_frame_pointer }), _) => {
                let pushed_by_call = usize::from(link_register.is_none());
                let saved_count = if has_saved_frame_pointer { 2 } else { pushed_by_call };
                step(stack_pointer, bytes + 8 * pushed_by_call as u64, &saved[..saved_count])
            }
            (None, BlobKind::FixedFrame { bytes, .. }) => step(stack_pointer, bytes, &saved[..2]),
            (None, BlobKind::Interpreter) => step(frame_pointer, 16, &saved),
            (None, BlobKind::Stub | BlobKind::Frameless) => step(frame_pointer, 16, &saved[..2]),
        }
    }

    /// `None` if the frame is whole when the instruction at `address` is about to run.
    fn partial_frame(
        self,
        instructions: &Instructions,
        address: u64,
        read: &dyn Fn(u64, &mut [u8]) -> Option<()>,
    ) -> Option<PartialFrame> {
        let offset = address.checked_sub(self.code_start)?;
        let mut next = [0; 48];
        read(address, &mut next)?;
        match self.kind {
            BlobKind::FixedFrame { prologue_bytes: Some(end), .. } if offset < end => {
                let mut done = vec![0; offset as usize];
                read(self.code_start, &mut done)?;
                Some((instructions.after_prologue)(&done))
            }
            BlobKind::Frameless => Some(PartialFrame::default()),
            BlobKind::Stub if next.starts_with(instructions.push_frame_pointer) => {
                Some(PartialFrame::default())
            }
            BlobKind::FixedFrame { .. } | BlobKind::Stub => (instructions.before_return)(&next),
            BlobKind::Interpreter => None,
        }
    }
}

pub(super) static X86_64: Instructions = Instructions {
    after_prologue: after_x86_prologue,
    before_return: before_x86_return,
    push_frame_pointer: &[0x55],
};

fn first_operand_is(instruction: &Instruction, register: X86) -> bool {
    instruction.op0_kind() == OpKind::Register && instruction.op0_register() == register
}

fn after_x86_prologue(code: &[u8]) -> PartialFrame {
    let mut frame = PartialFrame::default();
    for instruction in decoder(code, 0) {
        match (instruction.mnemonic(), instruction.try_immediate(1)) {
            (Mnemonic::Push, _) if first_operand_is(&instruction, X86::RBP) => {
                frame = PartialFrame { bytes: 8, has_saved_frame_pointer: true };
            }
            (Mnemonic::Sub, Ok(bytes)) if first_operand_is(&instruction, X86::RSP) => {
                frame.bytes += u64::from(bytes as u32);
            }
            _ => {}
        }
    }
    frame
}

fn before_x86_return(code: &[u8]) -> Option<PartialFrame> {
    let mut frame = PartialFrame::default();
    for instruction in decoder(code, 0).into_iter().take(MOST_EPILOGUE_INSTRUCTIONS) {
        match instruction.mnemonic() {
            Mnemonic::Ret => return Some(frame),
            Mnemonic::Pop if first_operand_is(&instruction, X86::RBP) => {
                frame = PartialFrame { bytes: 8, has_saved_frame_pointer: true };
            }
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Ja => {}
            Mnemonic::Mov if first_operand_is(&instruction, X86::R10) => {}
            _ => return None,
        }
    }
    None
}

/// stp x29, x30, [sp, #-16]!
const PUSH_FRAME_RECORD: u32 = 0xa9bf_7bfd;
const WITH_FRAME_RECORD: PartialFrame = PartialFrame { bytes: 16, has_saved_frame_pointer: true };

pub(super) static AARCH64: Instructions = Instructions {
    after_prologue: after_arm_prologue,
    before_return: before_arm_return,
    push_frame_pointer: &PUSH_FRAME_RECORD.to_le_bytes(),
};

fn arm_instructions(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// The constant of an instruction that is `opcode` apart from that constant.
fn arm_constant(instruction: u32, opcode: u32) -> Option<u64> {
    const CONSTANT: u32 = 0xfff << 10;
    (instruction & !CONSTANT == opcode).then_some(u64::from((instruction & CONSTANT) >> 10))
}

fn after_arm_prologue(code: &[u8]) -> PartialFrame {
    const SUB_FROM_SP: u32 = 0xd100_03ff;
    let mut frame = PartialFrame::default();
    for instruction in arm_instructions(code) {
        if instruction == PUSH_FRAME_RECORD {
            frame = WITH_FRAME_RECORD;
        }
        frame.bytes += arm_constant(instruction, SUB_FROM_SP).unwrap_or(0);
    }
    frame
}

fn before_arm_return(code: &[u8]) -> Option<PartialFrame> {
    const ADD_TO_SP: u32 = 0x9100_03ff;
    /// ldr x8, [x28, #0], which loads the thread's polling word.
    const LOAD_FROM_THREAD: u32 = 0xf940_0388;
    const POP_FRAME_RECORD: u32 = 0xa8c1_7bfd;
    const CMP_SP_X8: u32 = 0xeb28_63ff;
    const RET: u32 = 0xd65f_03c0;
    let is_branch_if_higher = |instruction: u32| instruction & 0xff00_001f == 0x5400_0008;
    let mut frame = PartialFrame::default();
    for instruction in arm_instructions(code).take(MOST_EPILOGUE_INSTRUCTIONS) {
        match (instruction, arm_constant(instruction, ADD_TO_SP)) {
            (RET, _) => return Some(frame),
            (_, Some(bytes)) => frame.bytes += bytes,
            (POP_FRAME_RECORD, _) => frame = PartialFrame { bytes: frame.bytes + 16, ..WITH_FRAME_RECORD },
            (CMP_SP_X8, _) => {}
            _ if is_branch_if_higher(instruction)
                || arm_constant(instruction, LOAD_FROM_THREAD).is_some() => {}
            _ => return None,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(bytes: u64, has_saved_frame_pointer: bool) -> PartialFrame {
        PartialFrame { bytes, has_saved_frame_pointer }
    }

    #[test]
    fn x86_frames_are_followed_through_prologue_and_epilogue() {
        // mov %eax, -0x14000(%rsp); push %rbp; sub $0x30, %rsp
        let prologue = [0x89, 0x84, 0x24, 0x00, 0xc0, 0xfe, 0xff, 0x55, 0x48, 0x83, 0xec, 0x30];
        let after = [7, 8, 12].map(|done| after_x86_prologue(&prologue[..done]));
        assert_eq!(after, [frame(0, false), frame(8, true), frame(0x38, true)]);
        // add $0x30, %rsp; pop %rbp; cmp 0x28(%r15), %rsp; ja; ret
        let epilogue = [0x48, 0x83, 0xc4, 0x30, 0x5d, 0x49, 0x3b, 0x67, 0x28, 0x77, 0x01, 0xc3];
        let before = [0, 4, 5, 11].map(|done| before_x86_return(&epilogue[done..]));
        assert_eq!(before, [None, Some(frame(8, true)), Some(frame(0, false)), Some(frame(0, false))]);
    }

    #[test]
    fn arm_frames_are_followed_through_prologue_and_epilogue() {
        let bytes = |code: &[u32]| code.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        // sub x9, sp, #0x14000; str xzr, [x9]; sub sp, sp, #0x30; stp x29, x30, [sp, #0x20]
        let prologue = [0xd140_53e9, 0xf900_013f, 0xd100_c3ff, 0xa902_7bfd];
        let after = [2, 3].map(|done| after_arm_prologue(&bytes(&prologue[..done])));
        assert_eq!(after, [frame(0, false), frame(0x30, false)]);
        // ldp x29, x30, [sp, #0x20]; add sp, sp, #0x30; ldr x8, [x28, #0x340]; cmp sp, x8; b.hi; ret
        let epilogue = [0xa942_7bfd, 0x9100_c3ff, 0xf941_a388, 0xeb28_63ff, 0x5400_0048, 0xd65f_03c0];
        let before = [0, 1, 2].map(|done| before_arm_return(&bytes(&epilogue[done..])));
        assert_eq!(before, [None, Some(frame(0x30, false)), Some(frame(0, false))]);
    }
}
