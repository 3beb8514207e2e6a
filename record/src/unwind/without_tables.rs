//! The steps of a walk through code whose rule does not say where the caller is.

use precord_format::{FrameKind, StackEnd, UnwindMethod};

use super::rule::{Rule, Step};
use super::walk::{Code, RuntimeFrame, Walk};

impl Walk<'_> {
    /// Searches the stack for the caller of a function that never returns, and so has no epilogue to tell its frame's
    /// size. If the caller is the thread's first function, the return address is a few words up.
    pub(super) fn by_search(
        &mut self,
        frameless: Option<&Step>,
        kind: FrameKind,
        code: &mut impl Code,
    ) -> Result<RuntimeFrame, StackEnd> {
        const WORDS: u64 = 8;
        let is_trampoline =
            |address| code.rule(address, FrameKind::Return).is_some_and(|rule| rule.is_signal_frame());
        // A signal handler returns to a trampoline, which no call precedes.
        if let Some(step) = frameless.filter(|_| self.stack.word(self.floor).is_ok_and(is_trampoline)) {
            return self.by_tables(step, kind);
        }
        let mut words = (0..WORDS)
            .map_while(|index| Some((index, self.stack.word(self.floor.wrapping_add(8 * index)).ok()?)));
        let nearest = words.find(|(_, word)| code.follows_a_call(*word));
        match (nearest, frameless) {
            (Some((0, _)), Some(step)) => self.by_tables(step, kind),
            (Some((_, address)), _)
                if code.rule(address, FrameKind::Return).as_deref() == Some(&Rule::End(StackEnd::Root)) =>
            {
                Ok(self.arrive(address, FrameKind::Return, UnwindMethod::Instructions))
            }
            _ => self.by_frame_pointer(StackEnd::NoUnwindInfo),
        }
    }

    /// Takes the caller from the link register. A leaf, such as those in aarch64's vdso, has no frame record, so the
    /// frame pointer would skip its caller. In a function that has made a call, the link register points into that same
    /// function, which has no tables. Such an address is rejected.
    pub(super) fn by_link_register(&mut self, kind: FrameKind, code: &mut impl Code) -> Option<RuntimeFrame> {
        let register = self.architecture.link_register.filter(|_| kind == FrameKind::Exact)?;
        let address = self.registers.get(register)? & self.address_mask;
        let record = self.registers.get(self.architecture.frame_pointer)?;
        let has_record =
            self.stack.word(record.saturating_add(8)).is_ok_and(|saved| saved & self.address_mask == address);
        if has_record || !matches!(*code.rule(address, FrameKind::Return)?, Rule::Step(_)) {
            return None;
        }
        self.registers.set(register, None);
        self.registers.set(self.architecture.stack_pointer, None);
        Some(self.arrive(address, FrameKind::Return, UnwindMethod::FramePointer))
    }

    /// The frame pointer is trusted only if it is aligned and points into the part of the stack that is not unwound
    /// yet. `run` checks that the return address is code.
    pub(super) fn by_frame_pointer(&mut self, why: StackEnd) -> Result<RuntimeFrame, StackEnd> {
        /// A frame pointer that is outside the copy, and at least this far above `floor`, is assumed to be data.
        const MAX_FRAME_BYTES: u64 = 1 << 16;
        let record = self.registers.get(self.architecture.frame_pointer).ok_or(why)?;
        if record < self.floor || record % 8 != 0 {
            return Err(why);
        }
        self.ceiling = record.saturating_add(16);
        let address = self.stack.word(record.saturating_add(8));
        let address = address.map_err(|end| if record - self.floor < MAX_FRAME_BYTES { end } else { why })?;
        self.registers.set(self.architecture.frame_pointer, self.stack.word(record).ok());
        self.floor = self.ceiling;
        self.return_slot = Some(record.saturating_add(8));
        let stack_pointer = self.architecture.frame_record_is_on_top.then_some(self.floor);
        self.registers.set(self.architecture.stack_pointer, stack_pointer);
        Ok(self.arrive(address, FrameKind::Return, UnwindMethod::FramePointer))
    }
}
