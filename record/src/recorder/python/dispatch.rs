//! Finds where the evaluator keeps its variables `next_instr` and `frame`, from its x86-64 instructions.
//!
//! The places differ from build to build, and from one address to the next. A dead copy of either variable can point
//! into another function, so searching the registers and the stack for a likely value is not safe.
//!
//! Each bytecode instruction ends in a *dispatch*: the evaluator loads the next 16 bits of bytecode, and jumps through a
//! table. Any dispatch can lead to any handler, so a variable has the same place, its *home*, at all of them. From a
//! sampled address, we follow the code to a dispatch, and see where the values in the homes have come from.

use std::cell::RefCell;
use std::collections::VecDeque;

use foldhash::HashMap;
use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use precord_format::FrameKind;

use super::variables::{Origin, Variables};

/// The search from one address gives up after this many instructions.
const MOST_INSTRUCTIONS: usize = 3000;
/// Paths that meet can differ in what they know, so more than the first is followed.
const MOST_VISITS: u32 = 2;
/// A dispatch has at most this many instructions after its load.
const LONGEST_DISPATCH: usize = 24;
/// With fewer jumps out of the evaluator than this, they are tail calls and not jumps to its cold part.
const FEWEST_JUMPS_TO_COLD_PART: usize = 20;

pub struct MachineCode {
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl MachineCode {
    fn instructions_from(&self, address: u64) -> Option<Decoder<'_>> {
        let bytes = self.bytes.get(usize::try_from(address.checked_sub(self.address)?).ok()?..)?;
        (!bytes.is_empty()).then(|| Decoder::with_ip(64, bytes, address, DecoderOptions::NONE))
    }

    fn instructions(&self) -> impl Iterator<Item = Instruction> {
        self.instructions_from(self.address).into_iter().flatten()
    }

    /// An address in the function's cold part, if it has one.
    pub fn median_jump_out(&self) -> Option<u64> {
        let targets = self.instructions().filter_map(|instruction| jump_target(&instruction));
        let mut outside: Vec<_> =
            targets.filter(|target| self.instructions_from(*target).is_none()).collect();
        outside.sort_unstable();
        (outside.len() >= FEWEST_JUMPS_TO_COLD_PART).then(|| outside[outside.len() / 2])
    }
}

fn jump_target(instruction: &Instruction) -> Option<u64> {
    let is_jump = instruction.op0_kind() == OpKind::NearBranch64 && instruction.mnemonic() != Mnemonic::Call;
    is_jump.then(|| instruction.near_branch64())
}

fn is_indirect_jump(instruction: &Instruction) -> bool {
    instruction.code() == Code::Jmp_rm64
}

fn may_load_bytecode(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Movzx_r32_rm16 | Code::Movzx_r32_rm8)
        && instruction.op1_kind() == OpKind::Memory
        && !instruction.is_ip_rel_memory_operand()
}

/// Where the two variables are at one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Places {
    /// The address of the bytecode instruction that comes next.
    pub next_instruction: Origin,
    pub frame: Option<Origin>,
}

pub struct Dispatch {
    parts: Vec<MachineCode>,
    homes: Places,
    known: RefCell<HashMap<(u64, FrameKind), Option<Places>>>,
}

fn most_frequent(mut votes: Vec<Origin>) -> Option<Origin> {
    votes.sort_unstable();
    Some(votes.chunk_by(|a, b| a == b).max_by_key(|same| same.len())?[0])
}

impl Dispatch {
    /// Finds the homes. Each handler begins by storing to its frame at `instruction_field`, which shows the frame's.
    pub fn find(parts: Vec<MachineCode>, instruction_field: Option<u64>) -> Option<Self> {
        let (mut instruction_votes, mut frame_votes) = (Vec::new(), Vec::new());
        let (mut variables, mut loaded_from, mut steps) = (Variables::new(), None::<Origin>, 0);
        for instruction in parts.first()?.instructions() {
            if let (true, Some(loaded_from)) = (is_indirect_jump(&instruction), loaded_from) {
                for place in variables.places() {
                    if let Some(value) = variables.at(place).filter(|value| value.place == loaded_from.place)
                    {
                        instruction_votes
                            .push(Origin::of(place).plus(loaded_from.offset.wrapping_sub(value.offset)));
                    }
                }
            }
            if instruction.mnemonic() == Mnemonic::Jmp {
                (variables, loaded_from, steps) = (Variables::new(), None, 0);
                continue;
            }
            let is_store =
                instruction.code() == Code::Mov_rm64_r64 && instruction.op0_kind() == OpKind::Memory;
            if is_store
                && steps < LONGEST_DISPATCH
                && Some(instruction.memory_displacement64()) == instruction_field
            {
                let field = variables.address_of(&instruction);
                let frame = field.map(|field| field.plus(-(instruction.memory_displacement64() as i64)));
                frame_votes.extend(frame.filter(|frame| frame.offset == 0));
            }
            if may_load_bytecode(&instruction) {
                // 3.12 loads the opcode and its argument one by one.
                loaded_from = variables.address_of(&instruction).map(|at| at.plus(-(at.offset & 1)));
            }
            variables.run(&instruction);
            steps += 1;
        }
        let homes =
            Places { next_instruction: most_frequent(instruction_votes)?, frame: most_frequent(frame_votes) };
        Some(Self { parts, homes, known: RefCell::default() })
    }

    /// `None` if no dispatch goes on with the same bytecode, as in a call of a Python function or in a return.
    pub fn places_at(&self, address: u64, kind: FrameKind) -> Option<Places> {
        *self.known.borrow_mut().entry((address, kind)).or_insert_with(|| self.search(address, kind))
    }

    fn search(&self, start: u64, kind: FrameKind) -> Option<Places> {
        #[derive(Clone)]
        struct Path {
            address: u64,
            variables: Variables,
            /// The instructions since the start, or since bytecode was loaded.
            steps: usize,
        }
        let mut variables = Variables::new();
        if kind == FrameKind::Return {
            variables.note_call();
        }
        let mut paths = VecDeque::from([Path { address: start, variables, steps: 0 }]);
        let mut visits = HashMap::<u64, u32>::default();
        // A jump in the bytecode keeps the function and loses the line. So does the handling of an exception.
        let mut after_jump = None;
        for _ in 0..MOST_INSTRUCTIONS {
            let Some(mut path) = paths.pop_front() else { break };
            let visits = visits.entry(path.address).or_default();
            *visits += 1;
            let decoder = self.parts.iter().find_map(|part| part.instructions_from(path.address));
            let Some(mut decoder) = decoder.filter(|_| *visits <= MOST_VISITS) else { continue };
            let instruction = decoder.decode();
            path.address = instruction.next_ip();
            path.steps = if may_load_bytecode(&instruction) { 0 } else { path.steps + 1 };
            match (instruction.mnemonic(), jump_target(&instruction)) {
                (Mnemonic::INVALID | Mnemonic::Ret | Mnemonic::Ud2 | Mnemonic::Int3, _) => {}
                (Mnemonic::Jmp, Some(address)) => paths.push_back(Path { address, ..path }),
                // A jump that follows no load of bytecode belongs to some other `switch`.
                (Mnemonic::Jmp, None) if path.steps > LONGEST_DISPATCH => {}
                (Mnemonic::Jmp, None) => match self.origins(&path.variables) {
                    Some(places) if places.next_instruction.is_exact => return Some(places),
                    inexact => after_jump = after_jump.or(inexact),
                },
                (_, Some(address)) => paths.extend([path.clone(), Path { address, ..path }]),
                (_, None) => {
                    path.variables.run(&instruction);
                    paths.push_back(path);
                }
            }
        }
        after_jump
    }

    fn origins(&self, at_dispatch: &Variables) -> Option<Places> {
        let origin = |home: Origin| Some(at_dispatch.at(home.place)?.plus(home.offset));
        Some(Places {
            next_instruction: origin(self.homes.next_instruction)?,
            frame: self.homes.frame.and_then(origin).filter(|frame| frame.is_exact),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::variables::Place;
    use super::*;

    #[test]
    fn variables_are_traced_from_a_call_to_the_next_dispatch() {
        #[rustfmt::skip]
        let bytes = vec![
            // A simple handler.
            0x4c, 0x89, 0x7b, 0x38,       // 0x00 mov %r15, 0x38(%rbx)
            0x49, 0x83, 0xc7, 0x02,       // 0x04 add $2, %r15
            0x41, 0x0f, 0xb7, 0x07,       // 0x08 movzwl (%r15), %eax
            0xff, 0xe0,                   // 0x0c jmp *%rax
            // A handler that moves both variables for the length of a call.
            0x4c, 0x89, 0x7b, 0x38,       // 0x0e mov %r15, 0x38(%rbx)
            0xff, 0xd1,                   // 0x12 call *%rcx
            0x4c, 0x8b, 0x7c, 0x24, 0x10, // 0x14 mov 0x10(%rsp), %r15
            0x4c, 0x89, 0xe3,             // 0x19 mov %r12, %rbx
            0x49, 0x83, 0xc7, 0x08,       // 0x1c add $8, %r15
            0x41, 0x0f, 0xb7, 0x07,       // 0x20 movzwl (%r15), %eax
            0xff, 0xe0,                   // 0x24 jmp *%rax
            // A return to the calling frame.
            0x4c, 0x8b, 0x7b, 0x38,       // 0x26 mov 0x38(%rbx), %r15
            0x41, 0x0f, 0xb7, 0x07,       // 0x2a movzwl (%r15), %eax
            0xff, 0xe0,                   // 0x2e jmp *%rax
        ];
        let dispatch = Dispatch::find(vec![MachineCode { address: 0, bytes }], Some(0x38)).unwrap();
        let places = |instruction, offset, frame| {
            let frame = Some(Origin::of(Place::Register(frame)));
            Some(Places { next_instruction: Origin::of(instruction).plus(offset), frame })
        };
        assert_eq!(dispatch.places_at(0x04, FrameKind::Exact), places(Place::Register(15), 2, 3));
        assert_eq!(dispatch.places_at(0x0c, FrameKind::Exact), places(Place::Register(15), 0, 3));
        assert_eq!(dispatch.places_at(0x14, FrameKind::Return), places(Place::Slot(7, 0x10), 8, 12));
        assert_eq!(dispatch.places_at(0x26, FrameKind::Exact), None);
    }
}
