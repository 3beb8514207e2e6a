//! Rules for x86-64 code that has no tables, such as musl and hand-written assembly.
//!
//! The instructions are followed from the sampled address to a `ret`, keeping track of nothing but where
//! each register's value came from. At the `ret`, that says where the return address and the caller's
//! registers are now.

use std::collections::VecDeque;

use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register as X86};
use precord_format::{FileOffset, FrameKind};

use super::architecture::Register;
use super::rule::{Cfa, Restore, Rule, Step};
use super::x86_64::{CALLEE_SAVED, RBP, RIP, RSP, dwarf_number, dwarf_number_of_64_bit};

const MAX_INSTRUCTIONS: usize = 2000;

/// A register as it was at the sampled address, plus an offset.
type Address = (Register, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Value {
    /// The address itself.
    Is(Address),
    /// What memory held there at the time of the sample.
    At(Address),
    Unknown,
}

/// One route through the code, and what is known at its current instruction.
#[derive(Clone)]
struct Path {
    /// The file offset of the next instruction.
    at: u64,
    registers: [Value; 16],
    stores: Vec<(Address, Value)>,
    /// The stack pointer at the path's first call. A call may never return, and what follows it may be another
    /// function.
    sp_at_first_call: Option<Value>,
    is_just_after_a_call: bool,
}

enum Outcome {
    Next,
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    Call,
    Return,
    /// Execution goes on at an address that cannot be known.
    Lost,
    /// Execution cannot go on.
    Stop,
}

pub fn infer(offset: FileOffset, kind: FrameKind, code: &dyn Fn(FileOffset) -> Vec<u8>) -> Option<Rule> {
    let registers = std::array::from_fn(|register| Value::Is((register as Register, 0)));
    let start = Path {
        at: offset.0,
        registers,
        stores: Vec::new(),
        sp_at_first_call: None,
        is_just_after_a_call: false,
    };
    let (mut paths, mut seen) = (VecDeque::from([start]), HashSet::default());
    let (mut window, mut window_start) = (Vec::new(), 0);
    let (mut may_return, mut doubtful) = (false, None);
    while let Some(mut path) = paths.pop_front() {
        if seen.len() > MAX_INSTRUCTIONS {
            return None;
        }
        if !seen.insert(path.at) {
            continue;
        }
        // An x86 instruction has at most 15 bytes.
        if path.at.checked_sub(window_start).is_none_or(|skip| skip.saturating_add(15) > window.len() as u64)
        {
            (window, window_start) = (code(FileOffset(path.at)), path.at);
        }
        let instruction =
            Decoder::with_ip(64, &window[(path.at - window_start) as usize..], path.at, DecoderOptions::NONE)
                .decode();
        path.at = instruction.next_ip();
        match path.run(&instruction) {
            Outcome::Next => paths.push_front(path),
            Outcome::Jump(at) => paths.push_front(Path { at, ..path }),
            Outcome::Branch(at) => {
                paths.push_front(Path { at, ..path.clone() });
                paths.push_front(path);
            }
            // Paths with calls are tried last, because a path to a `ret` without calls is more reliable.
            Outcome::Call => paths.push_back(path),
            Outcome::Return => match path.step() {
                Some(step) if path.is_doubtful(&step, kind) => doubtful = doubtful.or(Some(step)),
                Some(step) => return Some(Rule::Step(step)),
                None => may_return |= path.sp_at_first_call.is_none(),
            },
            Outcome::Lost => may_return |= path.sp_at_first_call.is_none(),
            Outcome::Stop => {}
        }
    }
    (!may_return || doubtful.is_some()).then_some(Rule::MayNeverReturn(doubtful))
}

fn moved(value: Value, by: i64) -> Value {
    if let Value::Is((base, offset)) = value {
        Value::Is((base, offset.wrapping_add(by)))
    } else {
        Value::Unknown
    }
}

impl Path {
    fn load(&self, from: Value) -> Value {
        let Value::Is(address) = from else { return Value::Unknown };
        self.stores.iter().rfind(|(at, _)| *at == address).map_or(Value::At(address), |(_, value)| *value)
    }

    fn store(&mut self, to: Value, value: Value) {
        if let Value::Is(address @ (RSP | RBP, _)) = to {
            self.stores.push((address, value));
        }
    }

    fn push(&mut self, value: Value) {
        self.registers[RSP as usize] = moved(self.registers[RSP as usize], -8);
        self.store(self.registers[RSP as usize], value);
    }

    fn pop(&mut self) -> Value {
        let top = self.registers[RSP as usize];
        self.registers[RSP as usize] = moved(top, 8);
        self.load(top)
    }

    fn run(&mut self, instruction: &Instruction) -> Outcome {
        use Mnemonic::*;
        let of_register = |register| {
            dwarf_number_of_64_bit(register).map_or(Value::Unknown, |register| self.registers[register])
        };
        let is_plain = instruction.memory_index() == X86::None;
        let address = if is_plain {
            moved(of_register(instruction.memory_base()), instruction.memory_displacement64() as i64)
        } else {
            Value::Unknown
        };
        let operand = |index| match instruction.op_kind(index) {
            OpKind::Register => of_register(instruction.op_register(index)),
            OpKind::Memory => self.load(address),
            _ => Value::Unknown,
        };
        let (first, second) = (operand(0), operand(1));
        let immediate = instruction.try_immediate(1).ok().map(|immediate| immediate as i64);
        let target = (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64());
        let is_after_a_call = std::mem::take(&mut self.is_just_after_a_call);

        let result = match (instruction.mnemonic(), target) {
            (INVALID | Int3 | Ud2 | Hlt, _) => return Outcome::Stop,
            // Padding, or the start of the next function.
            (Nop | Endbr64, _) if is_after_a_call && self.sp_at_first_call.is_some() => {
                return Outcome::Stop;
            }
            (Ret, _) if instruction.op_count() == 0 => return Outcome::Return,
            (Jmp, Some(target)) => return Outcome::Jump(target),
            // A tail call through the GOT.
            (Jmp, None) if instruction.memory_base() == X86::RIP => return Outcome::Return,
            (Jmp | Ret, _) => return Outcome::Lost,
            (Call, _) => {
                let clobbered =
                    (0..16).filter(|register| *register != RSP && !CALLEE_SAVED.contains(register));
                clobbered.for_each(|register| self.registers[register as usize] = Value::Unknown);
                self.sp_at_first_call.get_or_insert(self.registers[RSP as usize]);
                self.is_just_after_a_call = true;
                return Outcome::Call;
            }
            (_, Some(target)) => return Outcome::Branch(target),
            (Cmp | Test | Nop | Bt, _) => return Outcome::Next,
            (Push | Pushfq, _) => {
                self.push(if instruction.op_count() > 0 { first } else { Value::Unknown });
                return Outcome::Next;
            }
            (Leave, _) => {
                self.registers[RSP as usize] = self.registers[RBP as usize];
                self.registers[RBP as usize] = self.pop();
                return Outcome::Next;
            }
            (Pop | Popfq, _) => self.pop(),
            (Mov, _) => second,
            (Lea, _) => address,
            (Add, _) => immediate.map_or(Value::Unknown, |by| moved(first, by)),
            (Sub, _) => immediate.map_or(Value::Unknown, |by| moved(first, by.wrapping_neg())),
            _ => Value::Unknown,
        };
        match (instruction.op_count(), instruction.op0_kind(), instruction.op0_register()) {
            (0, ..) => {}
            (_, OpKind::Memory, _) => self.store(address, result),
            (_, OpKind::Register, register) => {
                dwarf_number(register).into_iter().for_each(|index| {
                    self.registers[index] =
                        dwarf_number_of_64_bit(register).map_or(Value::Unknown, |_| result)
                });
            }
            _ => {}
        }
        Outcome::Next
    }

    /// Whether the `ret` may belong to another function. A function that makes a call usually has a frame, because it
    /// must align the stack. If `step` has no frame, the path may have run past a call that never returns, into the
    /// next function.
    fn is_doubtful(&self, step: &Step, kind: FrameKind) -> bool {
        let is_frameless = step.cfa == Cfa::Register(RSP, 8);
        is_frameless && (kind == FrameKind::Return || self.sp_at_first_call == Some(Value::Is((RSP, 0))))
    }

    /// The unwind step for a path that has reached a `ret`. `None` if that cannot be the sampled function's `ret`.
    fn step(&self) -> Option<Step> {
        let Value::At((base @ (RSP | RBP), slot @ 0..)) = self.load(self.registers[RSP as usize]) else {
            return None;
        };
        let cfa = slot.checked_add(8)?;
        let restores =
            CALLEE_SAVED.into_iter().filter_map(|register| match self.registers[register as usize] {
                Value::Is((same, 0)) if same == register => None,
                Value::At((from, offset)) if from == base => {
                    Some((register, Restore::At(offset.wrapping_sub(cfa))))
                }
                _ => Some((register, Restore::Lost)),
            });
        let restores = restores.chain([(RIP, Restore::At(-8))]);
        Some(Step { is_inferred: true, ..Step::new(base, cfa, RIP, restores) })
    }
}
