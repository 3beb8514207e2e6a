//! A sample's stack copy that stays in the ring while another thread unwinds it.
//!
//! A stack copy is tens of kilobytes, of which the unwinder reads a few hundred bytes, so copying it out would be most
//! of the work. The ring never waits for the unwinding thread. When it needs the space, it calls `copy_out`, and
//! then lets the kernel overwrite the stack.

use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, OnceLock};

use memmap2::MmapRaw;

#[derive(Debug)]
pub struct BorrowedStack {
    memory: Arc<MmapRaw>,
    /// `start` and `length` are multiples of 8, and the range lies inside `memory`.
    start: usize,
    length: usize,
    /// Set before the kernel may overwrite the range.
    copy: OnceLock<Box<[u64]>>,
}

impl BorrowedStack {
    /// `None` unless `stack` lies inside `memory`, and its start and length are multiples of 8.
    pub(super) fn new(memory: &Arc<MmapRaw>, stack: &[u8]) -> Option<Self> {
        let start = stack.as_ptr().addr().checked_sub(memory.as_ptr().addr())?;
        let length = stack.len();
        if !start.is_multiple_of(8) || !length.is_multiple_of(8) || start + length > memory.len() {
            return None;
        }
        Some(Self { memory: memory.clone(), start, length, copy: OnceLock::new() })
    }

    /// After this, the kernel may overwrite the stack's part of the ring.
    pub(super) fn copy_out(&self) {
        self.copy.get_or_init(|| self.in_ring().iter().map(|word| word.load(Ordering::Relaxed)).collect());
    }

    fn in_ring(&self) -> &[AtomicU64] {
        // SAFETY: `new` has checked that the range is aligned and inside the mapping, which `memory` keeps alive.
        // The words are only ever loaded atomically, so the kernel may be writing them.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(self.start).cast(), self.length / 8) }
    }

    pub fn size(&self) -> usize {
        self.length
    }

    /// Brings these offsets into this CPU's cache; another CPU wrote them. Loading them all at once lets their cache
    /// misses overlap. During a stack walk, each miss would wait for the one before.
    pub fn prefetch(&self, offsets: impl Iterator<Item = usize>) {
        let words = offsets.filter_map(|offset| self.in_ring().get(offset / 8));
        std::hint::black_box(words.fold(0, |all, word| all | word.load(Ordering::Relaxed)));
    }

    /// The eight bytes at an offset, which need not be aligned.
    #[inline]
    pub fn word(&self, offset: usize) -> Option<u64> {
        let low = self.aligned_word(offset / 8)?;
        let shift = 8 * (offset % 8);
        if shift == 0 {
            return Some(low);
        }
        let high = self.aligned_word(offset / 8 + 1)?;
        Some(low >> shift | high << (64 - shift))
    }

    #[inline]
    fn aligned_word(&self, index: usize) -> Option<u64> {
        let word = self.in_ring().get(index)?.load(Ordering::Relaxed);
        // As with a sequence lock: if there is still no copy after the read, nothing had overwritten the word.
        fence(Ordering::Acquire);
        Some(self.copy.get().map_or(word, |copy| copy[index]))
    }
}
