//! Lost records, and the totals at the end of the run.

use bincode::{Decode, Encode};

use crate::{EventId, Timestamp};

codes! {
    LossKind {
        /// Samples that the kernel dropped because its ring buffer was full.
        RingFull = 1,
        /// Samples that the recorder dropped because it was behind.
        QueueFull = 2,
        /// Records of mappings, names, starts and exits.
        TaskRecords = 3,
        /// Times that the kernel paused the event for sampling too fast.
        Throttled = 4,
        /// Samples that the kernel or the hardware did not deliver, although no full ring buffer was reported.
        Skipped = 5,
        /// Records that could not be parsed.
        Unreadable = 6,
    }
}

impl LossKind {
    pub fn counts_samples(self) -> bool {
        matches!(self, Self::RingFull | Self::QueueFull | Self::Skipped)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Loss {
    /// The loss was noticed no later than this.
    pub time: Timestamp,
    pub kind: LossKind,
    pub event: Option<EventId>,
    pub count: u64,
}

/// An event's counter when the recording ended, not scaled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct EventTotal {
    pub value: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

/// How long a hardware event has been counting so far. With multiplexing, `running_ns` is less than `wanted_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct CounterTime {
    pub event: EventId,
    /// The time for which the target ran on a CPU that has the event.
    pub wanted_ns: u64,
    pub running_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct CpuTime {
    pub user_ns: u64,
    pub kernel_ns: u64,
}

impl CpuTime {
    pub fn user_plus_kernel_ns(self) -> u64 {
        self.user_ns.saturating_add(self.kernel_ns)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    /// The status that a shell reports for it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Totals {
    pub end: Timestamp,
    /// By event id; `None` where the counter could not be read.
    pub events: Vec<Option<EventTotal>>,
    /// The target's CPU time, from the scheduler. `None` if whole CPUs were recorded, and zero if it could not be read.
    pub cpu_time: Option<CpuTime>,
    /// `None` if there was no command, or it was still running.
    pub exit: Option<Exit>,
}

/// Something that the recorder noticed, in words.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Remark {
    /// The remark casts doubt on the numbers, so every report should show it first.
    pub is_doubt: bool,
    pub text: String,
}
