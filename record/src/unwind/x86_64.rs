//! Unwinding on x86-64. Registers have their DWARF numbers: 0 to 7 are rax, rdx, rcx, rbx, rsi, rdi, rbp and rsp.

use iced_x86::Register as X86;
use precord_format::{FrameKind, StackEnd};

use super::architecture::{Architecture, Register};
use super::rule::{Restore, Rule, Step};

const RDI: Register = 5;
pub const RBP: Register = 6;
pub const RSP: Register = 7;
pub const RIP: Register = 16;
/// rbx, rbp and r12 to r15.
pub const CALLEE_SAVED: [Register; 6] = [3, RBP, 12, 13, 14, 15];
/// The DWARF number of each register, indexed by its number in the instruction encoding.
const DWARF_NUMBERS: [Register; 16] = [0, 2, 1, 3, RSP, RBP, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

pub static ARCHITECTURE: Architecture = Architecture {
    #[rustfmt::skip]
    perf_registers: &[
        (0, 0), (1, 3), (2, 2), (3, 1), (4, 4), (5, 5), (6, RBP), (7, RSP), (8, RIP),
        (16, 8), (17, 9), (18, 10), (19, 11), (20, 12), (21, 13), (22, 14), (23, 15),
    ],
    stack_pointer: RSP,
    frame_pointer: RBP,
    program_counter: RIP,
    callee_saved: &CALLEE_SAVED,
    link_register: None,
    first_argument: Some(RDI),
    vendor: gimli::Vendor::Default,
    signs_return_addresses: false,
    frame_record_is_on_top: true,
    has_decoder: true,
    is_coroutine_start,
    hotspot: &super::hotspot::X86_64,
    recognize,
    infer: super::epilogue::infer,
    in_plt,
};

/// The DWARF number of a general register, given in any width.
pub fn dwarf_number(register: X86) -> Option<usize> {
    // The 8-bit registers are al, cl, dl and bl, then ah, ch, dh and bh, then the low bytes of the other twelve.
    if let Some(index @ 0..20) = (register as usize).checked_sub(X86::AL as usize) {
        return Some(DWARF_NUMBERS[if index < 4 { index } else { index - 4 }].into());
    }
    // The wider ones are in runs of sixteen, in the same order.
    let first = [X86::RAX, X86::EAX, X86::AX]
        .into_iter()
        .find(|first| (*first as usize..*first as usize + 16).contains(&(register as usize)))?;
    Some(DWARF_NUMBERS[register as usize - first as usize].into())
}

/// The DWARF number of a general register, only if it is given in its 64-bit form.
pub fn dwarf_number_of_64_bit(register: X86) -> Option<usize> {
    dwarf_number(register).filter(|_| register >= X86::RAX)
}

/// The rule for code that has pushed `pushed` words since it was called.
fn frameless(pushed: i64) -> Rule {
    Rule::Step(Step::new(RSP, 8 * (pushed + 1), RIP, [(RIP, Restore::At(-8))]))
}

fn recognize(code: &[u8], kind: FrameKind) -> Option<Rule> {
    match code {
        // mov $__NR_rt_sigreturn, %rax; syscall
        [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05, ..] => Some(signal_frame()),
        // What musl's clone does when the thread's function returns: mov %eax, %edi; exit
        [0x89, 0xc7, 0x31, 0xc0, 0xb0, 0x3c, 0x0f, 0x05, ..] => Some(Rule::End(StackEnd::Root)),
        // Go's goexit, which every goroutine seems to have been called from: call goexit1; nop; padding
        [0xe8, _, _, _, _, 0x90, 0xcc, ..] if kind == FrameKind::Return => Some(Rule::End(StackEnd::Root)),
        // Where OCaml's caml_runstack goes on after a fiber's first function: lea 32(%rsp), %r11; mov (%r11), %rbx
        [0x4c, 0x8d, 0x5c, 0x24, _, 0x49, 0x8b, 0x1b, ..] if kind == FrameKind::Return => {
            Some(Rule::End(StackEnd::Root))
        }
        // Just after glibc's clone, where a new thread starts too: test %rax, %rax; jl; jz; ret
        [0x48, 0x85, 0xc0, 0x7c, _, 0x74, 0x01, 0xc3, ..] => Some(Rule::Step(Step {
            root_if_zero: Some(0),
            ..Step::new(RSP, 8, RIP, [(RIP, Restore::At(-8))])
        })),
        _ => None,
    }
}

fn is_coroutine_start(before: [u8; 4], code: &[u8]) -> bool {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    match code.strip_prefix(&ENDBR64).unwrap_or(code) {
        // glibc's __start_context: mov %rbx, %rsp; mov (%rsp), %rdi
        [0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24, ..] => true,
        // The end of Boost's make_fcontext, which follows `jmp *%rbx`: xor %rdi, %rdi; call _exit
        [0x48, 0x31, 0xff, 0xe8, ..] => before.ends_with(&[0xff, 0xe3]),
        _ => false,
    }
}

/// The stack pointer is at a `ucontext_t`, whose registers start at byte 40.
fn signal_frame() -> Rule {
    const SAVED: [Register; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, RBP, 3, 1, 0, 2, RSP, RIP];
    let restores = SAVED.into_iter().zip(0..).map(|(register, slot)| (register, Restore::At(8 * slot)));
    Rule::Step(Step { is_signal_frame: true, ..Step::new(RSP, 40, RIP, restores) })
}

/// A PLT entry of 16 bytes is `jmp *slot; push index; jmp first`, and its push ends at byte 11. The first entry is
/// `push map; jmp *resolver`. It is entered with the index pushed, and its own push ends at byte 6.
fn in_plt(offset: u64) -> Rule {
    frameless(match offset {
        0..6 => 1,
        6..16 => 2,
        _ => i64::from(offset % 16 >= 11),
    })
}
