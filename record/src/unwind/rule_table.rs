//! The rules that the BPF program unwinds with, in memory that it shares with the recorder.
//!
//! The table is a cache: each key has one place, and a new entry overwrites the old. Nothing is locked. A key holds the
//! version of an address space, and each thread has an entry that says which version to use.
//!
//! Nothing here needs to be up to date, because the recorder checks each rule that a walk has used.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use precord_format::{FrameKind, Tid};

use super::quick::Shortcut;
use super::walk::RuntimeFrame;

/// The program gives up on a stack with more frames.
pub const MOST_FRAMES: usize = 512;

/// There are 2 to this power of entries for rules. An entry is two words: the key XOR the rule, and the rule. So a
/// half-written entry matches no key.
pub const ENTRY_BITS: u32 = 18;
/// A thread's entry is two words: its tid and its version, and the mask that strips a return address's signature.
pub const THREADS: usize = 1 << 13;
pub const FIRST_WORD_OF_THREADS: usize = 2 << ENTRY_BITS;
pub const WORDS: usize = FIRST_WORD_OF_THREADS + 2 * THREADS;

/// A *block* is an aligned piece of code of 2 to this power of bytes.
pub const BLOCK_BITS: u32 = 7;
pub const BLOCK_MASK: u64 = (1 << BLOCK_BITS) - 1;

/// A product with this has well-mixed top bits (Fibonacci hashing).
pub const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// The low two bits of a key.
#[derive(Clone, Copy)]
pub enum KeyKind {
    ReturnAddress,
    SampledAddress,
    /// The entry's rule holds for a range of addresses in one block. A large program is seldom sampled twice at one
    /// address, but one rule covers most of a function.
    Block,
}

/// A `Shortcut` in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackedRule(pub u64);

impl PackedRule {
    // The lowest bit of each field. A slot is given as its distance below the top of the frame.
    pub const SIZE: u32 = 0;
    pub const RETURN_SLOT: u32 = 16;
    pub const FRAME_POINTER_SLOT: u32 = 32;
    pub const IS_BY_FRAME_POINTER: u32 = 48;
    pub const IS_ROOT: u32 = 49;
    pub const FIRST_IN_BLOCK: u32 = 50;
    pub const LAST_IN_BLOCK: u32 = Self::FIRST_IN_BLOCK + BLOCK_BITS;
    pub const DISTANCE_MASK: u64 = 0xffff;

    pub const ROOT: Self = Self(1 << Self::IS_ROOT);

    /// `None` if the program cannot apply the rule.
    pub(super) fn of(shortcut: Shortcut) -> Option<Self> {
        match shortcut {
            Shortcut::None => None,
            Shortcut::Root => Some(Self::ROOT),
            Shortcut::Step { is_by_frame_pointer, size, return_slot, frame_pointer_slot } => Some(Self(
                u64::from(u16::try_from(size).ok()?) << Self::SIZE
                    | u64::from(return_slot.unsigned_abs()) << Self::RETURN_SLOT
                    | u64::from(frame_pointer_slot.unsigned_abs()) << Self::FRAME_POINTER_SLOT
                    | u64::from(is_by_frame_pointer) << Self::IS_BY_FRAME_POINTER,
            )),
        }
    }

    pub fn without_range(self) -> Self {
        Self(self.0 & ((1 << Self::FIRST_IN_BLOCK) - 1))
    }

    fn with_range(self, first: u64, last: u64) -> Self {
        Self(
            self.0
                | (first & BLOCK_MASK) << Self::FIRST_IN_BLOCK
                | (last & BLOCK_MASK) << Self::LAST_IN_BLOCK,
        )
    }

    /// The offsets in a block for which the rule holds.
    fn range(self) -> Range<u64> {
        self.0 >> Self::FIRST_IN_BLOCK & BLOCK_MASK..(self.0 >> Self::LAST_IN_BLOCK) + 1
    }
}

pub struct RuleTable(Box<dyn AsRef<[AtomicU64]> + Send + Sync>);

fn key(version: u32, kind: KeyKind, position: u64) -> u64 {
    (position << 2 | kind as u64).wrapping_add(u64::from(version).wrapping_mul(SPREAD))
}

fn key_of_address(version: u32, frame: RuntimeFrame) -> u64 {
    let kind = if frame.kind == FrameKind::Exact { KeyKind::SampledAddress } else { KeyKind::ReturnAddress };
    key(version, kind, frame.address)
}

fn tid_and_version(tid: Tid, version: u32) -> u64 {
    u64::from(tid.0) << 32 | u64::from(version)
}

impl RuleTable {
    /// `words` has `WORDS` zeros.
    pub fn new(words: Box<dyn AsRef<[AtomicU64]> + Send + Sync>) -> Self {
        Self(words)
    }

    fn pair_at(&self, first_word: usize) -> &[AtomicU64] {
        &(*self.0).as_ref()[first_word..first_word + 2]
    }

    fn entry(&self, key: u64) -> &[AtomicU64] {
        self.pair_at(2 * (key.wrapping_mul(SPREAD) >> (64 - ENTRY_BITS)) as usize)
    }

    fn get(&self, key: u64) -> Option<PackedRule> {
        let entry = self.entry(key);
        let rule = entry[1].load(Relaxed);
        (entry[0].load(Relaxed) ^ rule == key).then_some(PackedRule(rule))
    }

    fn set(&self, key: u64, rule: PackedRule) {
        let entry = self.entry(key);
        entry[0].store(key ^ rule.0, Relaxed);
        entry[1].store(rule.0, Relaxed);
    }

    /// The rule that the program would use for the frame.
    pub fn find(&self, version: u32, frame: RuntimeFrame) -> Option<PackedRule> {
        self.get(key_of_address(version, frame)).or_else(|| {
            let address = frame.kind.lookup_address(frame.address);
            let rule = self.get(key(version, KeyKind::Block, address >> BLOCK_BITS))?;
            rule.range().contains(&(address & BLOCK_MASK)).then_some(rule.without_range())
        })
    }

    pub fn add(&self, version: u32, frame: RuntimeFrame, rule: PackedRule) {
        self.set(key_of_address(version, frame), rule);
    }

    /// A block has room for one range, so it keeps the longest.
    pub fn add_range(&self, version: u32, addresses: Range<u64>, rule: PackedRule) {
        let mut first = addresses.start;
        while first < addresses.end {
            let last = (first | BLOCK_MASK).min(addresses.end - 1);
            let key = key(version, KeyKind::Block, first >> BLOCK_BITS);
            if self.get(key).is_none_or(|old| old.range().count() as u64 <= last - first) {
                self.set(key, rule.with_range(first, last));
            }
            first = last + 1;
        }
    }

    fn thread(&self, tid: Tid) -> &[AtomicU64] {
        self.pair_at(FIRST_WORD_OF_THREADS + 2 * (tid.0 as usize % THREADS))
    }

    /// Has the program unwind the thread's stacks, with the rules of this version.
    pub fn add_thread(&self, tid: Tid, version: u32, address_mask: u64) {
        // A needless write would take the cache line away from the thread's CPU.
        if !self.has_thread(tid, version) {
            let entry = self.thread(tid);
            entry[1].store(address_mask, Relaxed);
            entry[0].store(tid_and_version(tid, version), Relaxed);
        }
    }

    pub fn has_thread(&self, tid: Tid, version: u32) -> bool {
        self.thread(tid)[0].load(Relaxed) == tid_and_version(tid, version)
    }

    pub fn remove_thread(&self, tid: Tid) {
        let entry = self.thread(tid);
        if entry[0].load(Relaxed) >> 32 == u64::from(tid.0) {
            entry[0].store(0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use precord_format::UnwindMethod;

    use super::*;

    fn table() -> RuleTable {
        RuleTable::new(Box::new(Vec::from_iter((0..WORDS).map(|_| AtomicU64::new(0)))))
    }

    fn frame(address: u64, kind: FrameKind) -> RuntimeFrame {
        RuntimeFrame { address, kind, method: UnwindMethod::Tables }
    }

    #[test]
    fn a_rule_holds_for_its_own_address_kind_and_version() {
        let (table, rule) = (table(), PackedRule(24));
        table.add(7, frame(0x1000, FrameKind::Return), rule);
        assert_eq!(table.find(7, frame(0x1000, FrameKind::Return)), Some(rule));
        assert_eq!(table.find(7, frame(0x1000, FrameKind::Exact)), None);
        assert_eq!(table.find(7, frame(0x1001, FrameKind::Return)), None);
        assert_eq!(table.find(8, frame(0x1000, FrameKind::Return)), None);
    }

    #[test]
    fn a_range_covers_its_addresses_and_no_others() {
        let (table, rule) = (table(), PackedRule(24));
        table.add_range(7, 0x1010..0x1234, rule);
        table.add_range(7, 0x1234..0x1238, PackedRule(8));
        let covered =
            |kind| Vec::from_iter((0xf00..0x1300).filter(|at| table.find(7, frame(*at, kind)) == Some(rule)));
        assert_eq!(covered(FrameKind::Exact), Vec::from_iter(0x1010..0x1234));
        assert_eq!(covered(FrameKind::Return), Vec::from_iter(0x1011..0x1235));
    }
}
