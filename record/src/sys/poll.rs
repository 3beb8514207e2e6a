use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use super::check;

/// Waits for any of several descriptors to become readable. They must stay open while it is used.
#[derive(Default)]
pub struct Poller(Vec<libc::pollfd>);

impl Poller {
    pub fn add(&mut self, fd: BorrowedFd) {
        self.0.push(libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// May return early. A descriptor that has hung up would wake it for ever, so it leaves the set.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
        // SAFETY: the pointer and the count describe one vector, and the timeout outlives the call.
        let result =
            unsafe { libc::ppoll(self.0.as_mut_ptr(), self.0.len() as _, &timeout, std::ptr::null()) };
        self.0.retain(|entry| entry.revents & (libc::POLLHUP | libc::POLLERR | libc::POLLNVAL) == 0);
        match check(result) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    }
}
