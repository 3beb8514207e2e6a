//! Waiting for descriptors to become readable.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

#[derive(Default)]
pub struct Poller<'fd>(Vec<PollFd<'fd>>);

impl<'fd> Poller<'fd> {
    pub fn add(&mut self, fd: BorrowedFd<'fd>) {
        self.0.push(PollFd::from_borrowed_fd(fd, PollFlags::IN));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// May return early. A descriptor that has hung up would end every later wait at once, so it is removed from the
    /// set.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let timeout = Timespec::try_from(timeout).ok();
        let result = poll(&mut self.0, timeout.as_ref());
        self.0.retain(|entry| !entry.revents().intersects(PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL));
        match result {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
