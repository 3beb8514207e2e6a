//! A System V segment of shared memory.
//!
//! Other processes attach it by a number, so they need no descriptor, path or /proc. It disappears when the last of
//! them has exited, even if we are killed.

use std::io;
use std::ops::Range;
use std::ptr::{NonNull, null, null_mut};
use std::sync::atomic::AtomicU64;

use super::check;

pub struct SharedMemory {
    id: i32,
    start: NonNull<AtomicU64>,
    words: usize,
}

// SAFETY: the mapping belongs to the process, and is reached only through atomics and raw copies.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// It is filled with zeros, and only this user can attach it.
    pub fn new(words: usize) -> io::Result<Self> {
        // SAFETY: these calls are given no pointer but null, and the kernel chooses the address.
        unsafe {
            let id = check(libc::shmget(libc::IPC_PRIVATE, 8 * words, 0o600))?;
            let attached = check(libc::shmat(id, null(), 0) as isize);
            // Linux lets a segment that is marked for removal be attached for as long as it exists.
            check(libc::shmctl(id, libc::IPC_RMID, null_mut()))?;
            let start = NonNull::new(attached? as *mut AtomicU64).ok_or(io::ErrorKind::OutOfMemory)?;
            Ok(Self { id, start, words })
        }
    }

    pub fn id(&self) -> i32 {
        self.id
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, has this length, and lasts until `drop`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.words) }
    }

    /// The bytes of a range of words. If another process is writing them, they are a mix of old and new.
    pub fn copy(&self, words: Range<usize>) -> Vec<u8> {
        let source = &self.words()[words];
        let mut bytes = Vec::with_capacity(size_of_val(source));
        // SAFETY: the vector has room for all of `source`, and any byte is a valid `u8`.
        unsafe {
            std::ptr::copy_nonoverlapping(source.as_ptr().cast(), bytes.as_mut_ptr(), size_of_val(source));
            bytes.set_len(size_of_val(source));
        }
        bytes
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from the mapping any more.
        unsafe { libc::shmdt(self.start.as_ptr().cast()) };
    }
}
