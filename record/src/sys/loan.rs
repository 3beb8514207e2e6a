//! Bytes that stay in a ring while another thread reads them. A stack copy is tens of kilobytes, of which the
//! unwinder needs a few hundred bytes.

use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, OnceLock};

use memmap2::MmapRaw;

#[derive(Debug)]
pub struct Loan {
    memory: Arc<MmapRaw>,
    /// Both are multiples of 8, and the range lies inside `memory`.
    start: usize,
    length: usize,
    /// Set before the kernel may write there again. The ring never waits for the borrower.
    copy: OnceLock<Box<[u64]>>,
}

impl Loan {
    /// `None` unless `part` is whole words of `memory`.
    pub(super) fn new(memory: &Arc<MmapRaw>, part: &[u8]) -> Option<Self> {
        let (start, length) = (part.as_ptr().addr().checked_sub(memory.as_ptr().addr())?, part.len());
        ((start | length) % 8 == 0 && start + length <= memory.len()).then(|| Self {
            memory: memory.clone(),
            start,
            length,
            copy: OnceLock::new(),
        })
    }

    pub(super) fn recall(&self) {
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

    /// Another CPU wrote the bytes. Touched at once, their cache misses overlap; in a walk, each waits for the last.
    pub fn prefetch(&self, offsets: impl Iterator<Item = usize>) {
        let words = offsets.filter_map(|offset| self.in_ring().get(offset / 8));
        std::hint::black_box(words.fold(0, |all, word| all | word.load(Ordering::Relaxed)));
    }

    #[inline]
    pub fn word(&self, offset: usize) -> Option<u64> {
        let (low, shift) = (self.aligned_word(offset / 8)?, 8 * (offset % 8));
        Some(if shift == 0 { low } else { low >> shift | self.aligned_word(offset / 8 + 1)? << (64 - shift) })
    }

    #[inline]
    fn aligned_word(&self, index: usize) -> Option<u64> {
        let word = self.in_ring().get(index)?.load(Ordering::Relaxed);
        // As with a sequence lock: if there is still no copy after the read, nothing had overwritten the word.
        fence(Ordering::Acquire);
        Some(self.copy.get().map_or(word, |copy| copy[index]))
    }
}
