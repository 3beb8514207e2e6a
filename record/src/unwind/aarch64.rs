use precord_format::{FrameKind, StackEnd};

use super::architecture::{Architecture, Register};
use super::rule::{Restore, Rule, Step};

const FP: Register = 29;
const LR: Register = 30;
const SP: Register = 31;
const PC: Register = 32;

const RET: u32 = 0xd65f_03c0;
const BTI_C: u32 = 0xd503_245f;

/// perf and DWARF number the registers alike.
const PERF_REGISTERS: [(u8, Register); 33] = {
    let mut all = [(0, 0); 33];
    let mut register = 0;
    while register <= PC {
        all[register as usize] = (register, register);
        register += 1;
    }
    all
};

pub static ARCHITECTURE: Architecture = Architecture {
    perf_registers: &PERF_REGISTERS,
    stack_pointer: SP,
    frame_pointer: FP,
    program_counter: PC,
    callee_saved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28],
    link_register: Some(LR),
    first_argument: None,
    vendor: gimli::Vendor::AArch64,
    signs_return_addresses: true,
    frame_record_is_on_top: false,
    has_decoder: false,
    is_coroutine_start,
    hotspot: &super::hotspot::AARCH64,
    recognize,
    // No inference is needed: the ABI requires a frame record (saved x29 and x30) in each function that makes calls.
    infer: |_, _, _| None,
    in_plt,
};

/// The rule for code that has pushed `pushed` words, and whose return address is still in the link register.
fn frameless(pushed: i64) -> Rule {
    Rule::Step(Step::new(SP, 8 * pushed, LR, []))
}

fn recognize(code: &[u8], kind: FrameKind) -> Option<Rule> {
    const MOV_X8_RT_SIGRETURN: u32 = 0xd280_1168;
    const SVC_0: u32 = 0xd400_0001;
    const PACIASP: u32 = 0xd503_233f;
    let mut instructions = code.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    match (instructions.next()?, instructions.next()) {
        (MOV_X8_RT_SIGRETURN, Some(SVC_0)) => Some(signal_frame()),
        // Where OCaml's caml_runstack goes on after a fiber's first function: add x8, sp, #32; ldr x19, [x8]
        (0x9100_83e8, Some(0xf940_0113)) if kind == FrameKind::Return => Some(Rule::End(StackEnd::Root)),
        _ if kind == FrameKind::Return => None,
        (RET | PACIASP | BTI_C, _) => Some(frameless(0)),
        // stp x29, x30, [sp, #-N]!
        (first, _) if first & 0xffc0_7fff == 0xa980_7bfd => Some(frameless(0)),
        _ => None,
    }
}

fn is_coroutine_start(before: [u8; 4], code: &[u8]) -> bool {
    const NOP: u32 = 0xd503_201f;
    const MOV_X0_X19: u32 = 0xaa13_03e0;
    const MOV_X0_0: u32 = 0xd280_0000;
    let instructions = code.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let mut instructions = instructions.skip_while(|first| [NOP, BTI_C].contains(first));
    let is_after_a_call = |before: u32| before >> 26 == 0b10_0101 || before >> 10 == 0xd63f_0000 >> 10;
    match (instructions.next(), instructions.next(), u32::from_le_bytes(before)) {
        // glibc's __startcontext: mov x0, x19; cbnz x0, setcontext
        (Some(MOV_X0_X19), Some(next), before) => {
            next & 0xff00_001f == 0xb500_0000 && !is_after_a_call(before)
        }
        // The end of Boost's make_fcontext: ret; mov x0, #0; bl _exit
        (Some(MOV_X0_0), Some(_), RET) => true,
        _ => false,
    }
}

/// The stack pointer is at a `siginfo_t` of 128 bytes and a `ucontext_t`, whose x0 is at byte 184.
fn signal_frame() -> Rule {
    let restores = (0..=PC).map(|register| (register, Restore::At(8 * i64::from(register))));
    Rule::Step(Step { is_signal_frame: true, ..Step::new(SP, 128 + 184, PC, restores) })
}

/// Only the first entry, of 32 bytes, touches the stack: it begins by pushing two registers.
fn in_plt(offset: u64) -> Rule {
    frameless(if (4..32).contains(&offset) { 2 } else { 0 })
}
