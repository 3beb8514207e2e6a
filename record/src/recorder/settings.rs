//! What a recorder is to write.

use std::time::Duration;

use precord_format::{Event, EventId, Run, Tid};

#[derive(Clone, Debug)]
pub struct Settings {
    pub run: Run,
    pub events: Vec<Event>,
    pub blocked_time: Option<BlockedTime>,
    /// Write names with each flush, because the reader of a pipe cannot wait for them until the end.
    pub names_at_each_flush: bool,
    /// `--keep-last`: segments that ended at least this long ago are dropped.
    pub keep_last: Option<Duration>,
    /// Whether interpreted frames are read. That needs a process that is running.
    pub reads_interpreters: bool,
    pub share: Share,
}

impl Settings {
    /// For one recorder that writes a whole file, without blocked time.
    pub fn new(run: Run, events: Vec<Event>) -> Self {
        Self {
            run,
            events,
            blocked_time: None,
            names_at_each_flush: false,
            keep_last: None,
            reads_interpreters: false,
            share: Share::ALL,
        }
    }
}

/// Asks for the time between a thread's switches to be recorded.
#[derive(Clone, Copy, Debug)]
pub struct BlockedTime {
    pub event: EventId,
    /// Whether this user may have the stacks with which threads leave the CPU.
    pub has_stacks: bool,
    pub has_wakers: bool,
}

/// The subset of the target's threads that one recorder handles, when `count` recorders write to one file.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub index: u32,
    pub count: u32,
}

impl Share {
    pub const ALL: Self = Self { index: 0, count: 1 };

    /// The share that a thread belongs to. The tid is hashed (Fibonacci hashing), because busy threads often have every
    /// second or fourth tid.
    pub fn index_of(tid: Tid, count: u32) -> u32 {
        ((u64::from(tid.0.wrapping_mul(0x9e37_79b9)) * u64::from(count)) >> 32) as u32
    }

    pub fn has(self, tid: Tid) -> bool {
        Self::index_of(tid, self.count) == self.index
    }
}
