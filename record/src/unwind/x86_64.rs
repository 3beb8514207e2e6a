use precord_format::FrameKind;

use super::architecture::{Architecture, Register};
use super::rule::{Restore, Rule, Step};

const RBP: Register = 6;
const RSP: Register = 7;
const RIP: Register = 16;

pub static ARCHITECTURE: Architecture = Architecture {
    #[rustfmt::skip]
    perf_registers: &[
        (0, 0), (1, 3), (2, 2), (3, 1), (4, 4), (5, 5), (6, RBP), (7, RSP), (8, RIP),
        (16, 8), (17, 9), (18, 10), (19, 11), (20, 12), (21, 13), (22, 14), (23, 15),
    ],
    stack_pointer: RSP,
    frame_pointer: RBP,
    program_counter: RIP,
    vendor: gimli::Vendor::Default,
    signs_return_addresses: false,
    frame_record_is_on_top: true,
    recognize,
    in_plt,
};

/// The return address is under `pushed` words.
fn frameless(pushed: i64) -> Rule {
    Rule::Step(Step::new(RSP, 8 * (pushed + 1), RIP, [(RIP, Restore::At(-8))]))
}

fn recognize(code: &[u8], kind: FrameKind) -> Option<Rule> {
    match code {
        // mov $__NR_rt_sigreturn, %rax; syscall
        [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05, ..] => Some(signal_frame()),
        _ if kind == FrameKind::Return => None,
        // ret | endbr64 | push %rbp; mov %rsp, %rbp | jmp *slot(%rip)
        [0xc3, ..] | [0xf3, 0x0f, 0x1e, 0xfa, ..] | [0x55, 0x48, 0x89, 0xe5, ..] => Some(frameless(0)),
        [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..] => Some(frameless(0)),
        // mov %rsp, %rbp
        [0x48, 0x89, 0xe5, ..] => Some(frameless(1)),
        _ => None,
    }
}

/// The stack pointer is at a `ucontext_t`, whose registers start at byte 40.
fn signal_frame() -> Rule {
    const SAVED: [Register; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, RBP, 3, 1, 0, 2, RSP, RIP];
    let restores = SAVED.into_iter().zip(0..).map(|(register, slot)| (register, Restore::At(8 * slot)));
    Rule::Step(Step { is_signal_frame: true, ..Step::new(RSP, 40, RIP, restores) })
}

/// An entry of 16 bytes is `jmp *slot; push index; jmp first`, and the first is `push map; jmp *resolver`.
fn in_plt(offset: u64) -> Rule {
    frameless(match offset {
        0..6 => 1,
        6..16 => 2,
        _ => i64::from(offset % 16 >= 11),
    })
}
