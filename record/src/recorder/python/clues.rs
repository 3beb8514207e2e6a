//! What a sample's own copy of an evaluator's registers and stack slots says about the Python function that it runs.

use std::rc::Rc;

use foldhash::HashMap;
use precord_format::{FrameKind, Timestamp};

use super::code::{Code, CodeObjects};
use super::dispatch::Places;
use super::objects::Objects;
use crate::recorder::interpreted::{Clue, Line};
use crate::unwind::FrameState;

/// The evaluator's variables lie within this many words of its stack pointer.
const SLOTS: u64 = 48;
/// Searching those slots for an unknown code object takes a system call for each, so it is done at most this often.
const SEARCH_INTERVAL_NS: u64 = 200_000;
const VOTES_FOR_CODE_SLOT: u32 = 100;

/// The slot in which the evaluator of 3.10 keeps its code object. Other slots may hold a dead copy, so it is elected.
#[derive(Default)]
pub struct CodeSlot {
    votes: HashMap<u64, u32>,
    leader: Option<(u64, u32)>,
    next_search: Timestamp,
}

impl CodeSlot {
    fn is_elected(&self) -> bool {
        self.leader.is_some_and(|(_, votes)| votes >= VOTES_FOR_CODE_SLOT)
    }

    fn vote_for(&mut self, slot: u64) {
        let votes = self.votes.entry(slot).or_default();
        *votes += 1;
        if self.leader.is_none_or(|(_, most)| *votes > most) {
            self.leader = Some((slot, *votes));
        }
    }
}

pub struct ClueFinder<'a> {
    pub frame: &'a FrameState<'a>,
    /// `None` if the evaluator's instructions do not tell.
    pub places: Option<Places>,
    pub objects: &'a Objects<'a>,
    pub code_objects: &'a mut CodeObjects,
    pub now: Timestamp,
}

impl ClueFinder<'_> {
    /// The address of the bytecode that is running: the last 16 bits before the next instruction.
    fn instruction(&self) -> Option<u64> {
        Some(self.places?.next_instruction.value_in(self.frame)?.wrapping_sub(2))
    }

    /// From 3.11, where one evaluator runs many Python frames.
    pub fn of_run(&mut self) -> Clue {
        let line = self.instruction().and_then(|instruction| self.line_of_instruction(instruction));
        let frame_address = self.places.and_then(|places| places.frame?.value_in(self.frame));
        let is_certain = line.is_some();
        let addresses = match frame_address {
            Some(address) if is_certain => vec![address],
            _ => self.frame.callee_saved_values().collect(),
        };
        Clue {
            line: line.or_else(|| self.guess_from_registers()),
            is_certain,
            addresses,
            is_whole_run: false,
        }
    }

    fn line_of_instruction(&mut self, instruction: u64) -> Option<Line> {
        // In a function that has just been entered, the address is before the bytecode.
        let (code, offset) =
            self.code_objects.around(instruction.wrapping_add(2), self.objects, self.now).or_else(|| {
                let (code, offset) = self.code_objects.known_around(instruction, self.objects, self.now)?;
                Some((code, offset + 2))
            })?;
        self.is_believable(&code).then(|| self.line_at(&code, offset.saturating_sub(2)))
    }

    fn is_believable(&self, code: &Code) -> bool {
        !code.is_internal() && code.known_since <= self.now
    }

    /// Some jumps count from the start of the bytecode. The registers may then still show where the jump is.
    fn line_at(&self, code: &Code, offset: u64) -> Line {
        if offset > 0 || self.places.is_none_or(|places| places.next_instruction.is_exact) {
            return code.line_at(offset);
        }
        let inside = code.bytecode.start + 2..=code.bytecode.end;
        let next = self.frame.callee_saved_values().find(|value| inside.contains(value));
        match next {
            Some(next) => code.line_at(next - 2 - code.bytecode.start),
            None => code.unknown_line(),
        }
    }

    /// The line that the registers point into, unless they point into several functions.
    fn guess_from_registers(&mut self) -> Option<Line> {
        let mut guess: Option<(Rc<Code>, u64)> = None;
        for value in self.frame.callee_saved_values() {
            match (self.code_objects.known_around(value, self.objects, self.now), &guess) {
                (Some((code, _)), Some((earlier, _))) if !Rc::ptr_eq(&code, earlier) => return None,
                (Some(found), None) => guess = Some(found),
                _ => {}
            }
        }
        guess
            .filter(|(code, _)| self.is_believable(code))
            .map(|(code, offset)| code.line_at(offset.saturating_sub(2)))
    }

    /// In 3.10, where each Python frame has an evaluator of its own.
    pub fn of_single_frame(&mut self, code_slot: &mut CodeSlot) -> Clue {
        let pointers: Vec<_> = match self.instruction() {
            Some(instruction) => vec![instruction, instruction.wrapping_add(2)],
            None => self.frame.callee_saved_values().map(|value| value.wrapping_sub(2)).collect(),
        };
        let offset_in = |code: &Code| {
            pointers
                .iter()
                .find(|pointer| code.bytecode.contains(pointer))
                .map(|pointer| pointer - code.bytecode.start)
        };
        if !code_slot.is_elected() && self.now >= code_slot.next_search {
            code_slot.next_search = Timestamp(self.now.0 + SEARCH_INTERVAL_NS);
            for slot in 0..SLOTS {
                if self.code_in_slot(slot).is_some_and(|code| offset_in(&code).is_some()) {
                    code_slot.vote_for(slot);
                }
            }
        }
        let code = code_slot.leader.and_then(|(slot, _)| self.code_in_slot(slot));
        let offset = code.as_deref().and_then(offset_in);
        let code = code.filter(|code| offset.is_some() || self.is_believable(code));
        // Until the evaluator has stored its code object, the slot has an earlier call's. It calls nothing before that.
        let is_certain = offset.is_some() || code.is_some() && self.frame.kind() == FrameKind::Return;
        let line = code.map(|code| match offset {
            Some(offset) => self.line_at(&code, offset),
            None => code.unknown_line(),
        });
        Clue { line, is_certain, addresses: Vec::new(), is_whole_run: true }
    }

    fn code_in_slot(&mut self, slot: u64) -> Option<Rc<Code>> {
        let object = self.frame.word(self.frame.stack_pointer()?.wrapping_add(8 * slot))?;
        let may_be_pointer = object >= 1 << 16 && object.is_multiple_of(8);
        may_be_pointer.then(|| self.code_objects.at(object, self.objects, self.now))?
    }
}
