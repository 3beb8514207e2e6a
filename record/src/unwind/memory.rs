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
    /// Reads the words past the end of the copy, when far callers are sought.
    pub beyond: Option<Peek<'a>>,
}

impl StackCopy<'_> {
    #[inline]
    pub fn word(&self, address: u64) -> Result<u64, StackEnd> {
        let offset = address.checked_sub(self.start).ok_or(StackEnd::BadUnwindInfo)?;
        let word = usize::try_from(offset).ok().and_then(|offset| self.bytes.word(offset));
        let shortage = if self.is_full { StackEnd::CopyLimit } else { StackEnd::PageAbsent };
        word.or_else(|| self.beyond?(address)).ok_or(shortage)
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.bytes.size() as u64)
    }
}
