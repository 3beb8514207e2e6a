//! What a pipeline is to make of its records.

use std::time::Duration;

use foldhash::HashMap;
use precord_format::{Event, EventId, Run, Tid};

/// What the records of one attr are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Samples(EventId),
    SwitchStacks,
    /// Mappings, names, starts, exits and switches.
    Tasks,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub run: Run,
    pub events: Vec<Event>,
    /// By `SourceId`.
    pub sources: Vec<Source>,
    /// For counts that are read in samples: the event of each of the kernel's ids.
    pub events_by_id: HashMap<u64, EventId>,
    /// Whether those counts are each thread's own, and not those of a CPU.
    pub reads_per_thread: bool,
    /// A thread that starts during an attach can both inherit an event and have one opened on it.
    pub may_sample_twice: bool,
    pub off_cpu: Option<EventId>,
    /// A reader at the end of a pipe cannot wait for the names until the end.
    pub names_at_each_flush: bool,
    pub keep_last: Option<Duration>,
    pub share: Share,
}

/// Which of the target's threads a pipeline writes down, where several write to one file.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub index: u32,
    pub count: u32,
}

impl Share {
    pub const ALL: Self = Self { index: 0, count: 1 };

    /// Mixed, because busy threads often have every second or fourth tid.
    pub fn index_of(tid: Tid, count: u32) -> u32 {
        ((u64::from(tid.0.wrapping_mul(0x9e37_79b9)) * u64::from(count)) >> 32) as u32
    }

    pub fn has(self, tid: Tid) -> bool {
        Self::index_of(tid, self.count) == self.index
    }
}
