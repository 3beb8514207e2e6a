//! Whether the kernel reports a thread's counts when it exits. Many kernels accept `inherit_stat` but never send the
//! reports. Distributions backport the fix, so the version number does not tell.

use std::io;
use std::time::{Duration, Instant};

use crate::event::dummy_attr;
use crate::sys::event_fd::{EventFd, Scope};
use crate::sys::ring::Ring;
use crate::sys::system::page_size;
use crate::target::procfs;

/// Finds out by starting a thread of our own that exits at once. The counter on each CPU sends a report, so any `cpu`
/// will do.
pub fn are_sent_by_kernel(cpu: u32) -> bool {
    probe(cpu).unwrap_or(false)
}

fn probe(cpu: u32) -> io::Result<bool> {
    const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
    // This event is a guard (see `event::swap_guard`).
    // Without it, the thread could exit with our event instead of its own copy, and send no report.
    let _guard = EventFd::open(&dummy_attr(), Scope::ThisThread, None, None)?;
    let mut attr = dummy_attr();
    attr.set_inherit(1);
    attr.set_inherit_stat(1);
    let counter = EventFd::open(&attr, Scope::ThisThread, Some(cpu), None)?;
    let mut ring = Ring::map(&counter, page_size())?;
    let thread = std::thread::Builder::new().spawn(procfs::own_tid)?;
    let tid = thread.join().map_err(|_| io::ErrorKind::Other)??;
    // Joining returns a little before the kernel is done with the thread.
    let start = Instant::now();
    while procfs::is_alive(tid) && start.elapsed() < EXIT_TIMEOUT {
        std::thread::sleep(Duration::from_micros(50));
    }
    let mut has_arrived = false;
    ring.drain(|_, _| has_arrived = true);
    Ok(has_arrived)
}
