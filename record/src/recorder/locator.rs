//! The way to the recorded machine: through /proc while it runs, or by build id afterwards.

use std::fs::File;
use std::sync::Arc;

use precord_format::{Module, Timestamp};

use super::binary::Located;
use super::jit::PerfMapPath;
use crate::kernel::{Map, Thread};
use crate::unwind::UserPosition;

/// The methods with defaults ask about the present, which only a running target has.
pub trait Locator {
    /// Finds a file, the vdso, the kernel or a kernel module that was mapped at `time`. `module` holds what the
    /// record said.
    fn locate(&mut self, thread: Thread, map: &Map, time: Timestamp, module: Module) -> Located;

    fn perf_map(&mut self, thread: Thread) -> Option<PerfMapPath>;

    /// A runtime announces its jitdump by mapping it.
    fn jitdump(&mut self, thread: Thread, map: &Map) -> Option<Arc<File>>;

    /// What the records' clock says. It is ahead of the record in hand, and so are all answers below.
    fn present(&self) -> Option<Timestamp> {
        None
    }

    /// What a process has mapped now, for when records are missing.
    fn current_maps(&mut self, _thread: Thread) -> Option<Vec<Map>> {
        None
    }

    fn current_name(&mut self, _thread: Thread) -> Option<Vec<u8>> {
        None
    }

    fn is_busy(&self, _thread: Thread) -> bool {
        false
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

    fn current_memory(&self, _thread: Thread) -> Option<File> {
        None
    }
}
