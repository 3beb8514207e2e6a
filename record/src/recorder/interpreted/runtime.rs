//! A process's interpreter, or the reason why its frames cannot be read.

use std::cell::Cell;

use super::{Interpreter, Unjoined};
use crate::recorder::memory::ProcessMemory;

/// After this many samples that got no interpreted frames, and none that got some, the user is told why.
const FAILURES_UNTIL_REMARK: u32 = 30;

/// The runtime of an interpreted language in one process.
pub struct Runtime {
    pub language: &'static str,
    /// The error says why this version or build is not understood.
    interpreter: Result<Box<dyn Interpreter>, String>,
    /// `None` once a sample has got an interpreted frame, or the user has been told.
    failures: Cell<Option<u32>>,
}

impl Runtime {
    pub fn new(language: &'static str, interpreter: Box<dyn Interpreter>) -> Self {
        Self { language, interpreter: Ok(interpreter), failures: Cell::new(Some(0)) }
    }

    pub fn unknown(language: &'static str, why: String) -> Self {
        Self { language, interpreter: Err(why), failures: Cell::new(Some(0)) }
    }

    pub fn in_child(&self) -> Self {
        match &self.interpreter {
            Ok(interpreter) => Self::new(self.language, interpreter.in_child()),
            Err(why) => Self::unknown(self.language, why.clone()),
        }
    }

    pub fn interpreter(&self) -> Option<&dyn Interpreter> {
        self.interpreter.as_deref().ok()
    }

    pub(super) fn note_success(&self) {
        self.failures.set(None);
    }

    /// If stacks keep getting no interpreted frames although they should, this returns the reason, once.
    pub fn note_stack(&self, stack: Option<&Unjoined>, memory: ProcessMemory) -> Option<&str> {
        let failures = self.failures.get()? + 1;
        if self.interpreter.is_ok() {
            let mut clues = stack?.clues().peekable();
            clues.peek()?;
            if clues.any(|clue| clue.line.is_some()) {
                self.note_success();
                return None;
            }
        }
        self.failures.set(Some(failures).filter(|failures| *failures < FAILURES_UNTIL_REMARK));
        if failures < FAILURES_UNTIL_REMARK || memory.locator.has_exited(memory.thread) {
            return None;
        }
        Some(match &self.interpreter {
            Err(why) => why,
            Ok(_) => {
                memory.locator.why_unreadable(memory.thread).unwrap_or("this build of it is not understood")
            }
        })
    }
}
