//! Collects the clues of one stack while it is unwound.

use precord_format::{FrameKind, Timestamp};

use super::{Clue, Interpreter};
use crate::recorder::address_space::AddressSpace;
use crate::recorder::memory::ProcessMemory;
use crate::recorder::tasks::Process;
use crate::unwind::FrameState;

/// What one native frame is to the interpreter.
#[derive(Clone, Debug)]
pub enum Site {
    Evaluator(Clue),
    /// It is left out of the stack, because its function gets a frame anyway.
    Trampoline,
    Other,
}

/// One for each native frame that has been shown to it, innermost first.
pub struct Sites<'a> {
    interpreter: &'a dyn Interpreter,
    space: &'a AddressSpace,
    memory: ProcessMemory<'a>,
    now: Timestamp,
    pub all: Vec<Site>,
}

impl<'a> Sites<'a> {
    /// `None` unless the process has an interpreter.
    pub fn of(process: &'a Process, memory: ProcessMemory<'a>, now: Timestamp) -> Option<Self> {
        Some(Self {
            interpreter: process.interpreter()?,
            space: &process.space,
            memory,
            now,
            all: Vec::new(),
        })
    }

    pub fn add(&mut self, frame: &FrameState) {
        let site = match self.interpreter.clue(frame, self.memory, self.now) {
            Some(clue) => Site::Evaluator(clue),
            None if self.is_trampoline(frame) => {
                if let Some(Site::Evaluator(clue)) = self.all.last_mut() {
                    clue.is_whole_run = true;
                }
                Site::Trampoline
            }
            None => Site::Other,
        };
        self.all.push(site);
    }

    fn is_trampoline(&self, frame: &FrameState) -> bool {
        let (address, kind) = (frame.position().address, frame.kind());
        let is_generated = || {
            self.space.find(kind.lookup_address(address)).is_some_and(|region| region.binary.jit.is_some())
        };
        match (self.all.last(), kind) {
            (Some(Site::Evaluator(_)), _) => is_generated(),
            (_, FrameKind::Exact) => {
                is_generated() && self.interpreter.trampoline_rule(address, kind, self.memory).is_some()
            }
            _ => false,
        }
    }
}
