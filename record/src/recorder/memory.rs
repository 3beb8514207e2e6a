//! The memory of a running process. Nothing in it is trusted.

use super::locator::Locator;
use crate::kernel::Thread;

#[derive(Clone, Copy)]
pub struct ProcessMemory<'a> {
    pub thread: Thread,
    pub locator: &'a dyn Locator,
}

impl ProcessMemory<'_> {
    pub fn fill(self, address: u64, buffer: &mut [u8]) -> Option<()> {
        // The sampled thread may have exited by now.
        let main_thread = Thread::main_of(self.thread.pid);
        let mut read_through = |thread| self.locator.read_memory(thread, address, buffer);
        read_through(self.thread).or_else(|| read_through(main_thread))
    }

    pub fn bytes<const N: usize>(self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    pub fn word(self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }

    /// The first 64 bytes at most of a C string.
    pub fn text(self, address: u64) -> Option<Vec<u8>> {
        Some(self.bytes::<64>(address)?.into_iter().take_while(|byte| *byte != 0).collect())
    }
}
