//! The unwinder on stacks and tables that are built here byte by byte.

use std::rc::Rc;

use precord_format::FrameKind::{Exact, Return};
use precord_format::{Arch, FileOffset, FrameKind, StackEnd, UnwindMethod};

use super::*;
use crate::kernel::{StackBytes, UserState};

const SP: u64 = 0x7000_0000;
/// Each function is 0x100 bytes.
const LEAF: u64 = 0x1000;
const MIDDLE: u64 = 0x1100;
const ROOT: u64 = 0x1200;
const SPECIAL: u64 = 0x1300;
const NO_TABLES: u64 = 0x1400;

/// One binary, mapped where it was linked.
struct Program {
    arch: Arch,
    eh_frame: Vec<u8>,
    /// The bytes at `NO_TABLES`.
    code: Vec<u8>,
}

struct Mapped(Tables, Vec<u8>);

impl Code for Mapped {
    fn rule(&mut self, address: u64, kind: FrameKind) -> Option<Rc<Rule>> {
        let code = |offset: FileOffset| match self.1.is_empty() {
            // jmp *%rax, from which nothing can be inferred.
            true => vec![0xff, 0xe0],
            false => self.1.get(offset.0.wrapping_sub(NO_TABLES) as usize..).unwrap_or_default().to_vec(),
        };
        (0x1000..0x2000).contains(&address).then(|| self.0.rule(FileOffset(address), kind, code))
    }

    fn follows_a_call(&self, address: u64) -> bool {
        (0x1000..0x2000).contains(&address) && !address.is_multiple_of(0x100)
    }

    fn highest_address(&self) -> u64 {
        0xffff_ffff
    }

    fn version(&self) -> u32 {
        1
    }
}

impl Program {
    /// On x86-64, `MIDDLE` has pushed rbx and `LEAF` nothing. On aarch64, `MIDDLE` has a frame of 32 bytes
    /// with its frame record at the bottom, and has signed its return address.
    fn new(arch: Arch) -> Self {
        let program = Self { arch, eh_frame: Vec::new(), code: Vec::new() };
        let (middle, root): (&[u8], &[u8]) = match arch {
            Arch::X86_64 => (&[0x0e, 16, 0x83, 2], &[0x07, 16]),
            _ => (&[0x2d, 0x0e, 32, 0x9d, 4, 0x9e, 3], &[0x07, 30]),
        };
        program.with(LEAF, "z", &[]).with(MIDDLE, "z", middle).with(ROOT, "z", root)
    }

    fn with(mut self, start: u64, augmentation: &str, instructions: &[u8]) -> Self {
        let (return_address, at_entry): (u8, &[u8]) =
            if self.arch == Arch::X86_64 { (16, &[0x0c, 7, 8, 0x90, 1]) } else { (30, &[0x0c, 31, 0]) };
        let cie =
            [&[0, 0, 0, 0, 1], augmentation.as_bytes(), &[0, 1, 0x78, return_address, 0], at_entry].concat();
        let back_to_cie = (cie.len() as u32 + 8).to_le_bytes();
        let fde =
            [&back_to_cie[..], &start.to_le_bytes(), &0x100u64.to_le_bytes(), &[0], instructions].concat();
        for entry in [cie, fde] {
            self.eh_frame.extend((entry.len() as u32).to_le_bytes().into_iter().chain(entry));
        }
        self
    }

    /// `registers` are (perf's register number, value). The program counter and the stack pointer are set separately.
    fn frames(
        &self,
        pc: u64,
        registers: &[(usize, u64)],
        stack: &[u64],
        is_full: bool,
    ) -> (Vec<RuntimeFrame>, StackEnd) {
        let architecture = Architecture::of(self.arch).unwrap();
        let (sp_number, pc_number) = if self.arch == Arch::X86_64 { (7, 8) } else { (31, 32) };
        let mut user = UserState {
            register_mask: (1 << 33) - 1,
            registers: vec![0; 33],
            stack_copy_reached_limit: is_full,
            ..Default::default()
        };
        for &(number, value) in [(sp_number, SP), (pc_number, pc)].iter().chain(registers) {
            user.registers[number] = value;
        }
        user.stack = StackBytes::Owned(stack.iter().flat_map(|word| word.to_le_bytes()).collect());
        let sections = UnwindSections {
            segments: vec![Segment { in_file: 0..0x2000, address: 0 }],
            eh_frame: Section { address: 0x9000, bytes: self.eh_frame.clone() },
            plt: 0x1800..0x1900,
            ..Default::default()
        };
        let mut frames = Vec::new();
        let code = &mut Mapped(Tables::new(architecture, sections), self.code.clone());
        let walk = Walk::new(architecture, &user, code).unwrap();
        let (end, _) =
            walk.unwind_quickly(code, &mut Shortcuts::default(), &mut Trail::default(), &mut frames);
        (frames, end)
    }

    fn addresses(&self, pc: u64, registers: &[(usize, u64)], stack: &[u64]) -> (Vec<u64>, StackEnd) {
        let (frames, end) = self.frames(pc, registers, stack, false);
        (frames.iter().map(|frame| frame.address).collect(), end)
    }
}

const RBX: usize = 1;
const RBP: usize = 6;

#[test]
fn calls_are_followed_to_the_root() {
    let stack = [MIDDLE + 9, 0xaaaa, MIDDLE + 20, 0xbbbb, ROOT + 5];
    let found = Program::new(Arch::X86_64).addresses(LEAF + 1, &[], &stack);
    assert_eq!(found, (vec![LEAF + 1, MIDDLE + 9, MIDDLE + 20, ROOT + 5], StackEnd::Root));
}

#[test]
fn a_call_at_the_very_end_of_a_function_belongs_to_it() {
    // The return address is the first byte of ROOT, and the call was MIDDLE's last instruction.
    let found = Program::new(Arch::X86_64).addresses(LEAF, &[], &[ROOT, 0xaaaa, ROOT + 5]);
    assert_eq!(found, (vec![LEAF, ROOT, ROOT + 5], StackEnd::Root));
}

#[test]
fn a_stack_that_is_cut_says_why_and_is_never_complete() {
    let program = Program::new(Arch::X86_64);
    assert_eq!(program.frames(LEAF, &[], &[MIDDLE + 9, 0], true).1, StackEnd::CopyLimit);
    assert_eq!(program.frames(LEAF, &[], &[MIDDLE + 9, 0], false).1, StackEnd::PageAbsent);
    assert_eq!(program.addresses(LEAF, &[], &[0]), (vec![LEAF], StackEnd::Unmapped));
    assert_eq!(program.addresses(LEAF, &[], &[0x5ec2e7]), (vec![LEAF], StackEnd::Unmapped));
    assert_eq!(
        program.addresses(NO_TABLES + 8, &[], &[ROOT + 5]),
        (vec![NO_TABLES + 8], StackEnd::NoUnwindInfo)
    );
}

#[test]
fn a_return_address_of_zero_ends_a_coroutine() {
    let found = Program::new(Arch::X86_64).addresses(LEAF, &[], &[MIDDLE + 9, 0xaaaa, 0]);
    assert_eq!(found, (vec![LEAF, MIDDLE + 9], StackEnd::Root));
}

#[test]
fn the_code_that_starts_a_coroutine_is_a_root() {
    let arm = |code: &[u32]| code.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let (start, nop, ret) = (NO_TABLES + 4, 0xd503_201f, 0xd65f_03c0);
    // Each has four bytes before the return address. They are glibc's, Boost's and OCaml's, and then ordinary code.
    for (arch, code, kind) in [
        (Arch::X86_64, vec![0x90, 0x90, 0x90, 0x90, 0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24], Some(Exact)),
        (Arch::X86_64, vec![0x90, 0x55, 0xff, 0xe3, 0x48, 0x31, 0xff, 0xe8], Some(Exact)),
        (
            Arch::X86_64,
            vec![0x89, 0xf8, 0xff, 0x13, 0x4c, 0x8d, 0x5c, 0x24, 0x20, 0x49, 0x8b, 0x1b],
            Some(Return),
        ),
        (Arch::X86_64, vec![0x90, 0x90, 0xff, 0xd3, 0x48, 0x31, 0xff, 0xe8], None),
        (Arch::Aarch64, arm(&[nop, nop, 0xaa13_03e0, 0xb5ff_f9c0]), Some(Exact)),
        (Arch::Aarch64, arm(&[ret, 0xd280_0000, 0x9400_0010]), Some(Exact)),
        (Arch::Aarch64, arm(&[0xd63f_0060, 0x9100_83e8, 0xf940_0113]), Some(Return)),
        (Arch::Aarch64, arm(&[0x9400_0010, 0xaa13_03e0, 0xb5ff_f9c0]), None),
    ] {
        let (frames, end) =
            Program { code, ..Program::new(arch) }.frames(LEAF, &[(30, start)], &[start], false);
        assert_eq!((end == StackEnd::Root).then_some(frames[1].kind), kind, "{arch:?} {frames:?}");
    }
}

#[test]
fn a_signal_that_switched_stacks_says_so() {
    let program =
        Program::new(Arch::X86_64).with(SPECIAL, "zS", &[0x0f, 3, 0x77, 8, 0x06, 0x10, 16, 2, 0x77, 0]);
    for interrupted_at in [SP - 4096, SP + (1 << 30)] {
        let found = program.addresses(LEAF, &[], &[SPECIAL + 1, LEAF, interrupted_at]);
        assert_eq!(found, (vec![LEAF, SPECIAL + 1, LEAF], StackEnd::OtherStack));
    }
}

#[test]
fn a_cfa_may_depend_on_a_register_that_a_callee_saved() {
    // SPECIAL's CFA is rbx + 8, as in the dynamic loader's resolver. MIDDLE has overwritten rbx.
    let program = Program::new(Arch::X86_64).with(SPECIAL, "z", &[0x0c, 3, 8]);
    let found = program.addresses(MIDDLE + 3, &[(RBX, 1)], &[SP + 32, SPECIAL + 7, 0, 0, ROOT + 5]);
    assert_eq!(found, (vec![MIDDLE + 3, SPECIAL + 7, ROOT + 5], StackEnd::Root));
}

#[test]
fn a_realigned_stack_is_crossed_by_an_expression_that_reads_memory() {
    // The CFA is *(rbp - 8).
    let program = Program::new(Arch::X86_64).with(SPECIAL, "z", &[0x0f, 3, 0x76, 0x78, 0x06]);
    let found = program.addresses(SPECIAL + 9, &[(RBP, SP + 16)], &[0, SP + 40, 0, 0, ROOT + 5]);
    assert_eq!(found, (vec![SPECIAL + 9, ROOT + 5], StackEnd::Root));
}

#[test]
fn the_frame_under_a_signal_is_exact() {
    // The CFA is *(rsp + 8) and the interrupted address is at rsp. It is LEAF's first instruction.
    let program =
        Program::new(Arch::X86_64).with(SPECIAL, "zS", &[0x0f, 3, 0x77, 8, 0x06, 0x10, 16, 2, 0x77, 0]);
    let (frames, end) = program.frames(MIDDLE + 3, &[], &[0, SPECIAL + 1, LEAF, SP + 40, 0, ROOT + 5], false);
    let frames: Vec<_> = frames.iter().map(|frame| (frame.address, frame.kind)).collect();
    assert_eq!(
        (frames, end),
        (vec![(MIDDLE + 3, Exact), (SPECIAL + 1, Exact), (LEAF, Exact), (ROOT + 5, Return)], StackEnd::Root)
    );
}

#[test]
fn tables_that_loop_end_the_walk() {
    let endless_expression = Program::new(Arch::X86_64).with(SPECIAL, "z", &[0x0f, 3, 0x2f, 0xfd, 0xff]);
    assert_eq!(endless_expression.addresses(SPECIAL, &[], &[0; 4]).1, StackEnd::BadUnwindInfo);
    let frame_of_no_size = Program::new(Arch::X86_64).with(SPECIAL, "z", &[0x0e, 0, 0x90, 0]);
    assert_eq!(frame_of_no_size.addresses(SPECIAL + 1, &[], &[SPECIAL + 1]).1, StackEnd::BadUnwindInfo);
}

#[test]
fn code_without_tables_is_crossed_by_a_checked_frame_pointer() {
    let program = Program::new(Arch::X86_64);
    let stack = [7, 0, MIDDLE + 9, 0xaaaa, ROOT + 5];
    let (frames, end) = program.frames(NO_TABLES + 8, &[(RBP, SP + 8)], &stack, false);
    let methods: Vec<_> = frames.iter().map(|frame| frame.method).collect();
    assert_eq!(
        (methods, end),
        (vec![UnwindMethod::Sampled, UnwindMethod::FramePointer, UnwindMethod::Tables], StackEnd::Root)
    );
    for wrong in [0, SP - 8, SP + 9, SP + 16, SP + (1 << 30)] {
        assert_eq!(
            program.addresses(NO_TABLES + 8, &[(RBP, wrong)], &stack),
            (vec![NO_TABLES + 8], StackEnd::NoUnwindInfo)
        );
    }
}

#[test]
fn code_without_tables_is_followed_to_its_return_and_skips_no_caller() {
    // push %rbp; mov %rsp, %rbp; push %rbx; sub $8, %rsp; call; test; je back; add $8, %rsp; pop %rbx; pop %rbp; ret
    let code = vec![
        0x55, 0x48, 0x89, 0xe5, 0x53, 0x48, 0x83, 0xec, 8, 0xe8, 0, 1, 0, 0, 0x85, 0xc0, 0x74, 0xf7, 0x48,
        0x83, 0xc4, 8, 0x5b, 0x5d, 0xc3,
    ];
    let program = Program { code, ..Program::new(Arch::X86_64) };
    // A frame pointer that is left over from further out would lead straight to the root.
    for (offset, pushed) in
        [(0, 0), (1, 1), (4, 1), (5, 2), (9, 3), (14, 3), (22, 2), (23, 1), (24, 0), (0x410, 0)]
    {
        let (pc, stack) = (NO_TABLES + offset, [vec![7; pushed], vec![MIDDLE + 9, 0, ROOT + 5]].concat());
        let found = program.addresses(pc, &[(RBP, SP + 8 * pushed as u64 + 8)], &stack);
        assert_eq!(found, (vec![pc, MIDDLE + 9, ROOT + 5], StackEnd::Root), "at {offset}");
    }
}

#[test]
fn a_function_that_never_returns_is_joined_only_to_a_root_right_above_it() {
    // call *%rbx; call exit; and then the next function, which is a bare ret.
    let program = Program { code: vec![0xff, 0xd3, 0xe8, 0, 1, 0, 0, 0xc3], ..Program::new(Arch::X86_64) };
    let found = program.addresses(LEAF, &[], &[NO_TABLES + 2, 7, LEAF, 7, ROOT + 5]);
    assert_eq!(found, (vec![LEAF, NO_TABLES + 2, ROOT + 5], StackEnd::Root));
    let found = program.addresses(LEAF, &[], &[NO_TABLES + 2, 7, MIDDLE + 9, 7, ROOT + 5]);
    assert_eq!(found, (vec![LEAF, NO_TABLES + 2], StackEnd::NoUnwindInfo));
}

#[test]
fn on_aarch64_a_leaf_returns_by_the_link_register_and_signatures_are_stripped() {
    let signed = 0x003a_0000_0000_0000 | (ROOT + 4);
    let found = Program::new(Arch::Aarch64).addresses(LEAF + 4, &[(30, MIDDLE + 8)], &[0, signed, 0, 0]);
    assert_eq!(found, (vec![LEAF + 4, MIDDLE + 8, ROOT + 4], StackEnd::Root));
}

#[test]
fn on_aarch64_tables_resume_after_a_frame_pointer_step() {
    let stack = [SP + 48, MIDDLE + 8, 0, 0, 0, 0, 0, ROOT + 4, 0, 0];
    let found = Program::new(Arch::Aarch64).addresses(NO_TABLES + 8, &[(29, SP)], &stack);
    assert_eq!(found, (vec![NO_TABLES + 8, MIDDLE + 8, ROOT + 4], StackEnd::Root));
}

#[test]
fn on_aarch64_a_leaf_without_tables_keeps_its_caller() {
    let registers = [(29, SP + 16), (30, MIDDLE + 8)];
    let found = Program::new(Arch::Aarch64).addresses(NO_TABLES + 8, &registers, &[0, 0, 0, ROOT + 4, 0, 0]);
    assert_eq!(found, (vec![NO_TABLES + 8, MIDDLE + 8, ROOT + 4], StackEnd::Root));
}

#[test]
fn on_aarch64_the_signal_trampoline_is_known_by_its_instructions() {
    let program =
        Program { code: vec![0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4], ..Program::new(Arch::Aarch64) };
    let mut stack = vec![0; 100];
    let x0 = (128 + 184) / 8;
    (stack[x0 + 30], stack[x0 + 31], stack[x0 + 32]) = (ROOT + 4, SP + 720, LEAF + 12);
    let found = program.addresses(LEAF, &[(30, NO_TABLES)], &stack);
    assert_eq!(found, (vec![LEAF, NO_TABLES, LEAF + 12, ROOT + 4], StackEnd::Root));
}
