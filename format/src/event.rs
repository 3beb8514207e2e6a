//! The events that a recording samples.

use std::fmt;

use bincode::{Decode, Encode};

use crate::Field;

codes! {
    EventKind {
        /// Time on a CPU, sampled by a clock.
        CpuTime = 1,
        /// Time off the CPU.
        BlockedTime = 2,
        /// Occurrences of something, such as cycles or page faults.
        Counter = 3,
        /// Memory that was allocated.
        Allocated = 4,
        /// Allocated memory that has not been freed. A reader derives its samples from those of `Allocated`.
        InUse = 5,
    }
}

impl EventKind {
    pub fn is_heap(self) -> bool {
        matches!(self, Self::Allocated | Self::InUse)
    }
}

codes! {
    Unit {
        Events = 1,
        Nanoseconds = 2,
        Bytes = 3,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Rate {
    /// Samples per second.
    Frequency(u64),
    /// Events per sample.
    Period(u64),
    /// There is no set rate. Each sample has a measured amount: the increase of a group member's counter, time spent
    /// blocked, a simulator's count, or the weight of an allocation under an interval that grows.
    Measured,
}

/// An event with the settings that it was opened with, which can differ from those requested.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Event {
    /// As the user wrote it.
    pub name: String,
    pub kind: EventKind,
    pub unit: Unit,
    pub rate: Rate,
    /// The event's name on every machine, such as `cycles`, however the user spelled it. `None` if it has no such name.
    pub generic_name: Option<String>,
    /// The type of core, if the event counted on only one type. A ratio of two events is valid only if their core types
    /// match.
    pub core_type: Option<String>,
    /// `perf_event_attr`'s `precise_ip`, from 0 to 3.
    pub precision: u8,
    /// Whether the event counted in user space.
    pub user: bool,
    /// Whether the event counted in the kernel.
    pub kernel: bool,
    /// Kernel samples were requested, but the kernel did not permit them.
    pub kernel_refused: bool,
    /// The optional fields that the event's samples can have.
    pub fields: Vec<Field>,
    /// If this event replaces a default event that was unavailable: which event, and why.
    pub fallback: Option<String>,
    /// Set if a simulator counted the event, and not the processor.
    pub simulated_caches: Option<Caches>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Cache {
    pub bytes: u32,
    /// The associativity: in how many places the cache can keep a given line.
    pub ways: u32,
}

/// The caches of a simulated processor. The first two are at level 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Caches {
    pub instructions: Cache,
    pub data: Cache,
    pub last_level: Cache,
    pub line_bytes: u32,
}

/// In the syntax of the option `--caches`.
impl fmt::Display for Caches {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (name, Cache { bytes, ways }) in
            [("L1i", self.instructions), ("L1d", self.data), ("LLC", self.last_level)]
        {
            match bytes.trailing_zeros() {
                20.. => write!(f, "{name}={}M/{ways},", bytes >> 20)?,
                10.. => write!(f, "{name}={}K/{ways},", bytes >> 10)?,
                _ => write!(f, "{name}={bytes}/{ways},")?,
            }
        }
        write!(f, "line={}", self.line_bytes)
    }
}

impl Event {
    /// An event that covers both user space and the kernel, and has no fields.
    pub fn new(name: impl Into<String>, kind: EventKind, rate: Rate) -> Self {
        let unit = match kind {
            EventKind::CpuTime | EventKind::BlockedTime => Unit::Nanoseconds,
            EventKind::Counter => Unit::Events,
            EventKind::Allocated | EventKind::InUse => Unit::Bytes,
            EventKind::Other => Unit::Other,
        };
        Self {
            name: name.into(),
            kind,
            unit,
            rate,
            generic_name: None,
            core_type: None,
            precision: 0,
            user: true,
            kernel: true,
            kernel_refused: false,
            fields: Vec::new(),
            fallback: None,
            simulated_caches: None,
        }
    }

    pub fn is_simulated(&self) -> bool {
        self.simulated_caches.is_some()
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }
}
