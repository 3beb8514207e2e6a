//! One event's ring, read as parsed records.

use std::io;
use std::sync::Arc;

use precord_format::{LossKind, Timestamp};

use crate::event::Refusal;
use crate::kernel::{Body, Parser, Record, StackBytes, Thread};
use crate::sys::event_fd::EventFd;
use crate::sys::ring::Ring;

#[derive(Debug)]
pub enum OpenError {
    Refused(Refusal),
    /// The ring would exceed the limit on locked memory. A smaller ring may fit.
    LockedMemory,
    Io(io::Error),
}

pub struct EventRing {
    ring: Ring,
    /// The event that the ring is mapped from. Polling it tells when there is something to read.
    pub owner: Arc<EventFd>,
}

/// What `EventRing::drain` has found out about the ring.
pub struct Drained {
    /// How many bytes were free when the ring was fullest. A record larger than this may have been lost.
    pub free_bytes: usize,
    /// The time of the last record.
    pub last_time: Timestamp,
}

impl EventRing {
    /// `bytes` is a power of two, and at least a page.
    pub fn map(owner: Arc<EventFd>, bytes: usize) -> Result<Self, OpenError> {
        match Ring::map(&owner, bytes) {
            Ok(ring) => Ok(Self { ring, owner }),
            // mmap answers EPERM at the limit on locked memory.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::OutOfMemory) =>
            {
                Err(OpenError::LockedMemory)
            }
            Err(error) => Err(OpenError::Io(error)),
        }
    }

    pub fn capacity(&self) -> usize {
        self.ring.capacity()
    }

    pub fn may_have_unreported_losses(&self) -> bool {
        self.ring.may_have_unreported_losses()
    }

    /// Calls `each` for every record now in the ring. A record that cannot be parsed is passed as `Body::Lost`, with
    /// the time of the record before it, or else `now`.
    pub fn drain(&mut self, parser: &Parser, now: Timestamp, mut each: impl FnMut(Record)) -> Drained {
        let mut last_time = now;
        let free_bytes = self.ring.drain(|bytes, borrow| {
            let keep_stack = |stack: &[u8]| match borrow(stack) {
                Some(borrowed) => StackBytes::Borrowed(borrowed),
                None => StackBytes::Owned(stack.into()),
            };
            let record = parser.parse_with_stack_storage(bytes, keep_stack).unwrap_or_else(|| {
                Record::synthetic(
                    last_time,
                    Thread::default(),
                    Body::Lost { kind: LossKind::Unreadable, count: 1 },
                )
            });
            last_time = record.time;
            each(record);
        });
        Drained { free_bytes, last_time }
    }
}
