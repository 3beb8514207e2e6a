use precord_format::FrameKind;

use super::architecture::{Architecture, Register};
use super::rule::{Restore, Rule, Step};

const FP: Register = 29;
const LR: Register = 30;
const SP: Register = 31;
const PC: Register = 32;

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
    link_register: Some(LR),
    first_argument: None,
    vendor: gimli::Vendor::AArch64,
    signs_return_addresses: true,
    frame_record_is_on_top: false,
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
    const RET: u32 = 0xd65f_03c0;
    const PACIASP: u32 = 0xd503_233f;
    const BTI_C: u32 = 0xd503_245f;
    let mut instructions = code.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    match (instructions.next()?, instructions.next()) {
        (MOV_X8_RT_SIGRETURN, Some(SVC_0)) => Some(signal_frame()),
        _ if kind == FrameKind::Return => None,
        (RET | PACIASP | BTI_C, _) => Some(frameless(0)),
        // stp x29, x30, [sp, #-N]!
        (first, _) if first & 0xffc0_7fff == 0xa980_7bfd => Some(frameless(0)),
        _ => None,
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
