//! The ring buffer that the kernel writes records into.

use std::collections::VecDeque;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::event_fd::EventFd;
use super::loan::Loan;
use super::system::page_size;

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);
const RECORD_HEADER_BYTES: usize = 8;

/// A control page, then a power of two of data pages.
pub struct Ring {
    memory: Arc<MmapRaw>,
    data_start: usize,
    /// The position of the next record. The tail stays behind it while there are loans.
    next: u64,
    /// Each with the position of its record, oldest first.
    loans: VecDeque<(u64, Arc<Loan>)>,
    /// Holds a record that straddles the end.
    joined: Vec<u8>,
    /// How many bytes were free when it last had records.
    last_free: usize,
}

/// Keeps a part of the record in hand in the ring, if there is room for that.
pub type Lend<'a> = &'a mut dyn FnMut(&[u8]) -> Option<Arc<Loan>>;

impl Ring {
    pub fn map(owner: &EventFd, data_bytes: usize) -> io::Result<Self> {
        let memory = MmapOptions::new().len(page_size() + data_bytes).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Self::over(memory))
    }

    fn over(memory: MmapRaw) -> Self {
        let ring = Self {
            memory: memory.into(),
            data_start: page_size(),
            next: 0,
            loans: VecDeque::new(),
            joined: Vec::new(),
            last_free: usize::MAX,
        };
        assert!(ring.memory.len() > ring.data_start && ring.capacity().is_power_of_two());
        ring
    }

    pub fn capacity(&self) -> usize {
        self.memory.len() - self.data_start
    }

    /// Hands over each record that is there now, header included. Returns how many bytes were free when
    /// the ring was fullest. That can be at any release, if this thread was held up meanwhile.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8], Lend)) -> usize {
        let head = self.position(HEAD).load(Ordering::Acquire);
        let (mut tail, mut used) = (self.position(TAIL).load(Ordering::Relaxed), 0);
        let (has_records, may_lend) = (head != self.next, self.settle_loans(head));
        let (mut joined, mut loans) = (std::mem::take(&mut self.joined), std::mem::take(&mut self.loans));
        while head.wrapping_sub(self.next) >= RECORD_HEADER_BYTES as u64 {
            // Records are multiples of 8 bytes long, so a header never straddles the end.
            let header = self.data(self.next, RECORD_HEADER_BYTES).0;
            let size = header.get(6..8).map_or(0, |size| u16::from_ne_bytes([size[0], size[1]]) as usize);
            if size < RECORD_HEADER_BYTES || size > self.capacity() {
                // There is no way to find the next record. Give up what is there rather than stall.
                (self.next, used) = (head, self.capacity());
                break;
            }
            if head.wrapping_sub(self.next) < size as u64 {
                break;
            }
            let lend = &mut |part: &[u8]| {
                let loan = Arc::new(may_lend.then(|| Loan::new(&self.memory, part))??);
                loans.push_back((self.next, loan.clone()));
                Some(loan)
            };
            match self.data(self.next, size) {
                (whole, []) => each(whole, lend),
                (front, back) => {
                    joined.clear();
                    joined.extend_from_slice(front);
                    joined.extend_from_slice(back);
                    each(&joined, lend);
                }
            }
            self.next = self.next.wrapping_add(size as u64);
            if !may_lend {
                (used, tail) = (used.max(self.written_since(tail)), self.next);
                self.position(TAIL).store(self.next, Ordering::Release);
            }
        }
        (self.joined, self.loans) = (joined, loans);
        let used = used.max(self.written_since(tail));
        self.position(TAIL).store(self.oldest_needed(), Ordering::Release);
        let free = self.capacity().saturating_sub(used);
        self.last_free = if has_records { free } else { self.last_free };
        free
    }

    /// The kernel tells of the records that did not fit only before the next one that does.
    pub fn may_owe_losses(&self) -> bool {
        // No record is larger than either.
        self.last_free <= usize::from(u16::MAX).min(self.capacity() / 2)
    }

    fn written_since(&self, position: u64) -> usize {
        self.position(HEAD).load(Ordering::Relaxed).wrapping_sub(position) as usize
    }

    fn oldest_needed(&self) -> u64 {
        self.loans.front().map_or(self.next, |(position, _)| *position)
    }

    /// Returns whether there is room for more. If not, there are none left.
    fn settle_loans(&mut self, head: u64) -> bool {
        /// A smaller ring holds so few samples with their stacks that it needs all its room.
        const SMALLEST_TO_LEND: usize = 2 << 20;
        while self.loans.pop_front_if(|(_, loan)| Arc::strong_count(loan) == 1).is_some() {}
        let has_room = self.capacity() >= SMALLEST_TO_LEND
            && head.wrapping_sub(self.oldest_needed()) <= self.capacity() as u64 / 4;
        if !has_room {
            self.loans.drain(..).for_each(|(_, loan)| loan.recall());
        }
        // The borrowers' last reads, and the copies, come before the tail moves.
        fence(Ordering::SeqCst);
        has_room
    }

    fn position(&self, field: usize) -> &AtomicU64 {
        // SAFETY: both fields are aligned u64s inside the control page, which lives as long as `self`,
        // and the kernel too accesses them only whole.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(field).cast()) }
    }

    /// The bytes at a position between tail and head, in two parts if they straddle the end.
    fn data(&self, position: u64, size: usize) -> (&[u8], &[u8]) {
        let start = position as usize & (self.capacity() - 1);
        let front = size.min(self.capacity() - start);
        let back = (size - front).min(start);
        // SAFETY: both ranges lie inside the data pages, and the kernel does not write between tail and
        // head. `drain` moves the tail only after it has finished with the slices.
        unsafe {
            let data = self.memory.as_ptr().add(self.data_start);
            (std::slice::from_raw_parts(data.add(start), front), std::slice::from_raw_parts(data, back))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring_of(capacity: usize) -> Ring {
        Ring::over(memmap2::MmapMut::map_anon(page_size() + capacity).unwrap().into())
    }

    fn ring_at(position: u64) -> Ring {
        let ring = Ring { next: position, ..ring_of(page_size()) };
        ring.position(HEAD).store(position, Ordering::Release);
        ring.position(TAIL).store(position, Ordering::Release);
        ring
    }

    fn produce(ring: &Ring, bytes: &[u8]) {
        for &byte in bytes {
            let at = ring.position(HEAD).fetch_add(1, Ordering::AcqRel) as usize % ring.capacity();
            // SAFETY: `at` is inside the data pages, and no slice of them is alive.
            unsafe { ring.memory.as_mut_ptr().add(ring.data_start + at).write(byte) };
        }
    }

    fn record(size: u16, seed: u8) -> Vec<u8> {
        let mut bytes: Vec<u8> = (0..size).map(|i| (i as u8).wrapping_mul(7).wrapping_add(seed)).collect();
        bytes[6..8].copy_from_slice(&size.to_ne_bytes());
        bytes
    }

    fn drained(ring: &mut Ring) -> Vec<Vec<u8>> {
        let mut records = Vec::new();
        ring.drain(|record, _| records.push(record.to_vec()));
        records
    }

    #[test]
    fn records_come_out_whole_wherever_they_straddle_the_end() {
        for before_end in (0..=128).step_by(8) {
            let mut ring = ring_at(3 * page_size() as u64 - before_end);
            let records = [record(48, 1), record(8, 2), record(64, 3)];
            produce(&ring, &records.concat());
            assert_eq!(drained(&mut ring), records);
            assert!(drained(&mut ring).is_empty());
        }
    }

    #[test]
    fn positions_may_pass_the_largest_integer() {
        let mut ring = ring_at(u64::MAX - 15);
        produce(&ring, &record(40, 9));
        assert_eq!(drained(&mut ring), [record(40, 9)]);
    }

    #[test]
    fn a_partial_record_waits_for_its_rest() {
        let mut ring = ring_at(0);
        let second = record(64, 2);
        produce(&ring, &[&record(16, 1)[..], &second[..4]].concat());
        assert_eq!(drained(&mut ring), [record(16, 1)]);
        produce(&ring, &second[4..40]);
        assert!(drained(&mut ring).is_empty());
        produce(&ring, &second[40..]);
        assert_eq!(drained(&mut ring), [second]);
    }

    #[test]
    fn a_full_ring_says_so_and_is_free_afterwards() {
        let mut ring = ring_of(128 << 10);
        for seed in 0..ring.capacity() / 512 {
            produce(&ring, &record(512, seed as u8));
        }
        assert_eq!([(); 2].map(|()| ring.drain(|_, _| {})), [0, ring.capacity()]);
        assert!(ring.may_owe_losses());
        produce(&ring, &record(512, 0));
        assert_eq!(ring.drain(|_, _| {}), ring.capacity() - 512);
        assert!(!ring.may_owe_losses());
    }

    #[test]
    fn a_loan_holds_its_place_until_the_ring_needs_it_and_reads_the_same_afterwards() {
        let (mut ring, first, mut loan) = (ring_of(2 << 20), record(64, 1), None);
        produce(&ring, &first);
        ring.drain(|record, lend| loan = lend(&record[8..]));
        assert_eq!(ring.position(TAIL).load(Ordering::Relaxed), 0);
        for _ in 0..100 {
            let words = [0, 3, 48, 49].map(|offset| loan.as_ref().unwrap().word(offset));
            assert_eq!(
                words,
                [8, 11, 56, 57].map(|at| first[at..].first_chunk().copied().map(u64::from_le_bytes))
            );
            produce(&ring, &record(32 << 10, 2));
            assert!(ring.drain(|_, _| {}) > ring.capacity() / 2);
        }
    }

    #[test]
    fn a_record_without_a_size_does_not_stall_the_ring() {
        let mut ring = ring_at(0);
        produce(&ring, &[0; 32]);
        assert!(drained(&mut ring).is_empty());
        produce(&ring, &record(16, 5));
        assert_eq!(drained(&mut ring), [record(16, 5)]);
    }
}
