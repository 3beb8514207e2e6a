//! The ring buffer that the kernel writes records into.

use std::collections::VecDeque;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::borrowed_stack::BorrowedStack;
use super::event_fd::EventFd;
use super::system::page_size;

/// `HEAD` and `TAIL` are offsets into the control page.
const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);
const RECORD_HEADER_BYTES: usize = 8;
/// In bytes. Stacks are always copied out of a ring smaller than this, which has no room to hold them while they are
/// unwound.
const MIN_CAPACITY_FOR_BORROWING: usize = 2 << 20;

/// A control page, then a power of two of data pages. The kernel writes at the head, up to the tail.
/// Both positions only ever grow, and are taken modulo the capacity.
pub struct Ring {
    memory: Arc<MmapRaw>,
    /// The byte offset of the data pages in `memory`.
    data_start: usize,
    /// The position of the next record to read. The tail stays behind it while stacks are borrowed.
    next: u64,
    /// The stacks that are borrowed, each with the position of its record, oldest first.
    borrowed: VecDeque<(u64, Arc<BorrowedStack>)>,
    /// Holds a record that wraps around the end of the ring.
    joined: Vec<u8>,
    /// How many bytes were free at the last `drain` that found records.
    last_free_bytes: usize,
}

/// Borrows a stack copy inside the current record, so that it stays in the ring. Returns `None` if the ring cannot
/// spare the room.
pub type BorrowStack<'a> = &'a mut dyn FnMut(&[u8]) -> Option<Arc<BorrowedStack>>;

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
            borrowed: VecDeque::new(),
            joined: Vec::new(),
            last_free_bytes: usize::MAX,
        };
        assert!(ring.memory.len() > ring.data_start && ring.capacity().is_power_of_two());
        ring
    }

    pub fn capacity(&self) -> usize {
        self.memory.len() - self.data_start
    }

    /// Calls `each` for every record now in the ring, header included. Returns how many bytes were free when the ring
    /// was fullest. The kernel keeps writing during the call, so the free space is checked each time that the tail
    /// moves.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8], BorrowStack)) -> usize {
        let head = self.position(HEAD).load(Ordering::Acquire);
        let mut tail = self.position(TAIL).load(Ordering::Relaxed);
        let mut most_used = 0;
        let has_records = head != self.next;
        let may_borrow = self.reclaim_borrowed(head);
        let mut joined = std::mem::take(&mut self.joined);
        let mut borrowed = std::mem::take(&mut self.borrowed);
        while head.wrapping_sub(self.next) >= RECORD_HEADER_BYTES as u64 {
            let size = self.size_of_next_record();
            if size < RECORD_HEADER_BYTES || size > self.capacity() {
                // There is no way to find the next record. Discard the ring's contents rather than stall.
                self.next = head;
                most_used = self.capacity();
                break;
            }
            if head.wrapping_sub(self.next) < size as u64 {
                break;
            }
            let borrow = &mut |stack: &[u8]| {
                if !may_borrow {
                    return None;
                }
                let stack = Arc::new(BorrowedStack::new(&self.memory, stack)?);
                borrowed.push_back((self.next, stack.clone()));
                Some(stack)
            };
            match self.data(self.next, size) {
                (whole, []) => each(whole, borrow),
                (front, back) => {
                    joined.clear();
                    joined.extend_from_slice(front);
                    joined.extend_from_slice(back);
                    each(&joined, borrow);
                }
            }
            self.next = self.next.wrapping_add(size as u64);
            if !may_borrow {
                most_used = most_used.max(self.written_since(tail));
                tail = self.next;
                self.position(TAIL).store(tail, Ordering::Release);
            }
        }
        self.joined = joined;
        self.borrowed = borrowed;
        most_used = most_used.max(self.written_since(tail));
        self.position(TAIL).store(self.oldest_needed(), Ordering::Release);
        let free = self.capacity().saturating_sub(most_used);
        if has_records {
            self.last_free_bytes = free;
        }
        free
    }

    /// Whether the ring was nearly full at the last `drain` that found records. The kernel reports lost records only
    /// when it next has a record that fits.
    pub fn may_have_unreported_losses(&self) -> bool {
        let largest_record = usize::from(u16::MAX).min(self.capacity() / 2);
        self.last_free_bytes <= largest_record
    }

    fn size_of_next_record(&self) -> usize {
        // Records are multiples of 8 bytes long, so a header never straddles the end.
        let (header, _) = self.data(self.next, RECORD_HEADER_BYTES);
        // A `perf_event_header` is a u32 type, a u16 misc and a u16 size.
        header.get(6..8).map_or(0, |size| u16::from_ne_bytes([size[0], size[1]]) as usize)
    }

    fn written_since(&self, position: u64) -> usize {
        self.position(HEAD).load(Ordering::Relaxed).wrapping_sub(position) as usize
    }

    fn oldest_needed(&self) -> u64 {
        self.borrowed.front().map_or(self.next, |(position, _)| *position)
    }

    /// Forgets the stacks that their readers have dropped, and copies out the others if room is short.
    /// Returns whether more stacks may be borrowed.
    fn reclaim_borrowed(&mut self, head: u64) -> bool {
        while self.borrowed.pop_front_if(|(_, stack)| Arc::strong_count(stack) == 1).is_some() {}
        let has_room = self.capacity() >= MIN_CAPACITY_FOR_BORROWING
            && head.wrapping_sub(self.oldest_needed()) <= self.capacity() as u64 / 4;
        if !has_room {
            for (_, stack) in self.borrowed.drain(..) {
                stack.copy_out();
            }
        }
        // The readers' last reads, and the copies, must complete before the tail moves.
        fence(Ordering::SeqCst);
        has_room
    }

    fn position(&self, field: usize) -> &AtomicU64 {
        // SAFETY: `field` is `HEAD` or `TAIL`. Both are aligned u64s inside the control page, which lives as long as
        // `self`, and the kernel also accesses them atomically.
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

    /// Writes a record with this body, as the kernel does, while other threads may be reading the ring.
    fn produce_atomically(ring: &Ring, body: &[u64]) {
        let size = 8 + 8 * body.len() as u64;
        let head = ring.position(HEAD).load(Ordering::Relaxed);
        assert!(head + size - ring.position(TAIL).load(Ordering::Acquire) <= ring.capacity() as u64);
        for (index, word) in [size << 48].iter().chain(body).enumerate() {
            let at = ring.data_start + (head as usize + 8 * index) % ring.capacity();
            // SAFETY: `at` is an aligned word inside the data pages, which other threads only load atomically.
            let slot = unsafe { AtomicU64::from_ptr(ring.memory.as_mut_ptr().add(at).cast()) };
            slot.store(*word, Ordering::Relaxed);
        }
        ring.position(HEAD).store(head + size, Ordering::Release);
    }

    fn borrow_body_of_next(ring: &mut Ring) -> Arc<BorrowedStack> {
        let mut stack = None;
        ring.drain(|record, borrow| stack = borrow(&record[8..]));
        stack.unwrap()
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
        assert_eq!(ring.drain(|_, _| {}), 0);
        assert_eq!(ring.drain(|_, _| {}), ring.capacity());
        assert!(ring.may_have_unreported_losses());
        produce(&ring, &record(512, 0));
        assert_eq!(ring.drain(|_, _| {}), ring.capacity() - 512);
        assert!(!ring.may_have_unreported_losses());
    }

    #[test]
    fn a_borrowed_stack_holds_its_room_until_the_ring_needs_it_and_reads_the_same_afterwards() {
        let mut ring = ring_of(MIN_CAPACITY_FOR_BORROWING);
        let first = record(64, 1);
        produce(&ring, &first);
        let stack = borrow_body_of_next(&mut ring);
        assert_eq!(ring.position(TAIL).load(Ordering::Relaxed), 0);
        for _ in 0..100 {
            for offset in [0, 3, 48, 49] {
                let expected = first[8 + offset..].first_chunk().copied().map(u64::from_le_bytes);
                assert_eq!(stack.word(offset), expected);
            }
            produce(&ring, &record(32 << 10, 2));
            assert!(ring.drain(|_, _| {}) > ring.capacity() / 2);
        }
    }

    #[test]
    fn a_borrowed_stack_reads_the_same_while_another_thread_overwrites_the_ring() {
        const FILLER: u64 = u64::MAX;
        let mut ring = ring_of(MIN_CAPACITY_FOR_BORROWING);
        for lap in 0..20 {
            let expected: Vec<u64> = (0..511).map(|index| lap << 32 | index).collect();
            produce_atomically(&ring, &expected);
            let stack = borrow_body_of_next(&mut ring);
            std::thread::scope(|scope| {
                let writer = scope.spawn(|| {
                    for _ in 0..ring.capacity() / 4096 {
                        produce_atomically(&ring, &[FILLER; 511]);
                        assert_ne!(ring.drain(|_, _| {}), 0, "the reader has held up the writer");
                    }
                });
                loop {
                    let is_overwritten = writer.is_finished();
                    for (index, word) in expected.iter().enumerate() {
                        assert_eq!(stack.word(8 * index), Some(*word));
                    }
                    if is_overwritten {
                        break;
                    }
                }
            });
            let first_word = lap as usize * 4096 + 8;
            assert_eq!(ring.data(first_word as u64, 8).0, FILLER.to_ne_bytes());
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
