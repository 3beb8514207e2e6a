use precord_format::StackEnd;

use crate::kernel::StackBytes;

/// Reads a word of a thread's stack as it is now.
pub type Peek<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// The only memory of the program that the unwinder can see.
pub struct StackCopy<'a> {
    /// The sampled stack pointer.
    pub start: u64,
    pub bytes: &'a StackBytes,
    /// The kernel copied as many bytes as were asked for.
    pub is_full: bool,
    /// The stack pointer with which the walk arrived on another stack, if it has left the sampled one.
    pub other_start: Option<u64>,
    /// Reads the words past the end of the copy, when far callers are sought.
    pub beyond: Option<Peek<'a>>,
}

impl StackCopy<'_> {
    #[inline]
    pub fn word(&self, address: u64) -> Result<u64, StackEnd> {
        let offset = address.checked_sub(self.start).and_then(|offset| usize::try_from(offset).ok());
        if let Some(word) = offset.and_then(|offset| self.bytes.word(offset)) {
            return Ok(word);
        }
        let shortage = if self.is_popped(address) {
            return Err(StackEnd::BadUnwindInfo);
        } else if self.other_start.is_some() || address < self.start {
            StackEnd::OtherStack
        } else if self.is_full {
            StackEnd::CopyLimit
        } else {
            StackEnd::PageAbsent
        };
        self.beyond.and_then(|peek| peek(address)).ok_or(shortage)
    }

    fn stack_pointer(&self) -> u64 {
        self.other_start.unwrap_or(self.start)
    }

    /// Whether the address is in the unused part of the present stack.
    pub fn is_popped(&self, address: u64) -> bool {
        address < self.stack_pointer() && !self.is_on_a_lower_stack(address)
    }

    pub fn is_on_a_lower_stack(&self, address: u64) -> bool {
        /// A stack is taken to be this far from other stacks, and from address zero.
        const DISTANCE: u64 = 1 << 20;
        (DISTANCE..self.stack_pointer().saturating_sub(DISTANCE)).contains(&address)
    }

    /// Call this when a step may have led to another stack.
    pub fn note_switch_to(&mut self, stack_pointer: u64) {
        if self.other_start.is_some() || !(self.start..self.end()).contains(&stack_pointer) {
            self.other_start = Some(stack_pointer);
        }
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.bytes.size() as u64)
    }
}
