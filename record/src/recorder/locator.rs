//! How the recorder finds binaries and process state: through /proc while the target runs, or by build id afterwards.

use std::fs::File;
use std::sync::Arc;

use precord_format::{Module, Tid, Timestamp};

use super::binary::Located;
use super::jit::PerfMapPath;
use crate::kernel::{Map, Thread};
use crate::unwind::UserPosition;

/// The defaults find nothing. From `current_time` on, the methods ask about the target's current state, so their
/// defaults suit a target that is no longer running.
pub trait Locator {
    /// Finds a file, the vdso, the kernel or a kernel module that was mapped at `time`. `module` holds what the
    /// record said. A file that is not an ELF file is found too, and its module has no code ranges.
    fn locate(&mut self, thread: Thread, map: &Map, time: Timestamp, module: Module) -> Located;

    fn perf_map(&mut self, _thread: Thread) -> Option<PerfMapPath> {
        None
    }

    /// Opens a file that a program has announced by mapping it: a jitdump, or a file of markers.
    fn announced_file(&mut self, _thread: Thread, _map: &Map) -> Option<Arc<File>> {
        None
    }

    /// The current time on the records' clock. It is later than the record being handled. The methods below also answer
    /// for the current time.
    fn current_time(&self) -> Option<Timestamp> {
        None
    }

    /// What a process has mapped now, for when records are missing.
    fn current_maps(&mut self, _thread: Thread) -> Option<Vec<Map>> {
        None
    }

    fn current_name(&mut self, _thread: Thread) -> Option<Vec<u8>> {
        None
    }

    /// Whether the thread is running or runnable.
    fn is_runnable(&self, _thread: Thread) -> bool {
        false
    }

    /// The nanoseconds that the thread has spent in the kernel, by the scheduler's account.
    fn kernel_time(&self, _thread: Thread) -> Option<u64> {
        None
    }

    fn is_asleep(&self, _thread: Thread) -> bool {
        false
    }

    /// Where a sleeping thread entered the kernel.
    fn blocked_position(&self, _thread: Thread) -> Option<UserPosition> {
        None
    }

    fn has_exited(&self, _thread: Thread) -> bool {
        false
    }

    /// Fills the whole buffer from the thread's memory, or fails.
    fn read_memory(&self, _thread: Thread, _address: u64, _buffer: &mut [u8]) -> Option<()> {
        None
    }

    /// Which rule forbids reading the thread's memory, if one does, and what to do about it.
    fn why_unreadable(&self, _thread: Thread) -> Option<&'static str> {
        None
    }

    /// The text of a source file that the thread names. Of a very large file, only the start.
    fn source_text(&self, _thread: Thread, _path: &str) -> Option<String> {
        None
    }

    /// The thread's id in its own PID namespace.
    fn inner_tid(&self, _thread: Thread) -> Option<Tid> {
        None
    }

    fn current_memory(&self, _thread: Thread) -> Option<File> {
        None
    }
}
