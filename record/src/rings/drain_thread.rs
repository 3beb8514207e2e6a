//! A thread that empties rings before they overflow.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::sys::event_fd::EventFd;
use crate::sys::poll::Poller;
use crate::sys::system;

/// Dropping it stops the thread and waits for it, so that the rings' locked memory is free again afterwards.
pub struct DrainThread {
    is_stopping: Arc<AtomicBool>,
    /// The thread polls the other end of this pipe, so closing this end wakes it at once.
    waker: Option<PipeWriter>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl DrainThread {
    /// Calls `drain` whenever one of the `ring_owners` has records, or the wait times out. The argument of `drain` is
    /// true in the last call. `drain` returns the longest that the next wait may be, or `None` to end the thread.
    pub fn spawn(
        ring_owners: Vec<Arc<EventFd>>,
        first_timeout: Duration,
        mut drain: impl FnMut(bool) -> Option<Duration> + Send + 'static,
    ) -> io::Result<Self> {
        let (woken, waker) = io::pipe()?;
        let is_stopping = Arc::new(AtomicBool::new(false));
        let stop_flag = is_stopping.clone();
        let thread = thread::Builder::new().name("drain".into()).spawn(move || {
            system::request_low_wakeup_latency();
            let mut poller = Poller::default();
            poller.add(woken.as_fd());
            for owner in &ring_owners {
                poller.add(owner.as_fd());
            }
            let mut timeout = first_timeout;
            loop {
                poller.wait(timeout)?;
                let is_last = stop_flag.load(Ordering::Acquire);
                match drain(is_last) {
                    Some(next) if !is_last => timeout = next,
                    _ => return Ok(()),
                }
            }
        })?;
        Ok(Self { is_stopping, waker: Some(waker), thread: Some(thread) })
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Returns after one last drain.
    pub fn stop(&mut self) -> io::Result<()> {
        self.is_stopping.store(true, Ordering::Release);
        self.waker = None;
        let Some(thread) = self.thread.take() else { return Ok(()) };
        thread.join().unwrap_or_else(|_| Err(io::Error::other("one of the recorder's threads has failed")))
    }
}

impl Drop for DrainThread {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
