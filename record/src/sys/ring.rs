//! The ring buffer that the kernel writes records into.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::event_fd::EventFd;
use super::system::page_size;

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);
const RECORD_HEADER_BYTES: usize = 8;

/// A control page, then a power of two of data pages.
pub struct Ring {
    memory: MmapRaw,
    data_start: usize,
    /// Holds a record that straddles the end.
    joined: Vec<u8>,
}

impl Ring {
    pub fn map(owner: &EventFd, data_bytes: usize) -> io::Result<Self> {
        let memory = MmapOptions::new().len(page_size() + data_bytes).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Self::over(memory))
    }

    fn over(memory: MmapRaw) -> Self {
        let ring = Self { memory, data_start: page_size(), joined: Vec::new() };
        assert!(ring.memory.len() > ring.data_start && ring.capacity().is_power_of_two());
        ring
    }

    pub fn capacity(&self) -> usize {
        self.memory.len() - self.data_start
    }

    /// Hands over each record that is there now, header included. Returns how many bytes were free when
    /// the ring was fullest, which is just before the first of them was released.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) -> usize {
        let head = self.position(HEAD).load(Ordering::Acquire);
        let first = self.position(TAIL).load(Ordering::Relaxed);
        let mut tail = first;
        let mut used = 0;
        while head.wrapping_sub(tail) >= RECORD_HEADER_BYTES as u64 {
            // Records are multiples of 8 bytes long, so a header never straddles the end.
            let header = self.data(tail, RECORD_HEADER_BYTES).0;
            let size = header.get(6..8).map_or(0, |size| u16::from_ne_bytes([size[0], size[1]]) as usize);
            if size < RECORD_HEADER_BYTES || size > self.capacity() {
                // There is no way to find the next record. Give up what is there rather than stall.
                self.position(TAIL).store(head, Ordering::Release);
                return 0;
            }
            if head.wrapping_sub(tail) < size as u64 {
                break;
            }
            let mut joined = std::mem::take(&mut self.joined);
            match self.data(tail, size) {
                (whole, []) => each(whole),
                (front, back) => {
                    joined.clear();
                    joined.extend_from_slice(front);
                    joined.extend_from_slice(back);
                    each(&joined);
                }
            }
            self.joined = joined;
            if tail == first {
                used = self.position(HEAD).load(Ordering::Relaxed).wrapping_sub(first) as usize;
            }
            tail = tail.wrapping_add(size as u64);
            self.position(TAIL).store(tail, Ordering::Release);
        }
        self.capacity().saturating_sub(used)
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

    fn ring_at(position: u64) -> Ring {
        let ring = Ring::over(memmap2::MmapMut::map_anon(2 * page_size()).unwrap().into());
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
        ring.drain(|record| records.push(record.to_vec()));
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
        let mut ring = ring_at(24);
        for seed in 0..ring.capacity() / 512 {
            produce(&ring, &record(512, seed as u8));
        }
        assert_eq!(ring.drain(|_| {}), 0);
        produce(&ring, &record(512, 0));
        assert_eq!(ring.drain(|_| {}), ring.capacity() - 512);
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
