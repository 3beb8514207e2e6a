//! The events that a recording samples.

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
    }
}

codes! {
    Unit {
        Events = 1,
        Nanoseconds = 2,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Rate {
    /// Samples per second.
    Frequency(u64),
    /// Events per sample.
    Period(u64),
    /// There is no set rate. Each sample has a measured amount: the increase of a group member's counter, or time spent
    /// blocked.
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
}

impl Event {
    /// An event that covers both user space and the kernel, and has no fields.
    pub fn new(name: impl Into<String>, kind: EventKind, rate: Rate) -> Self {
        let unit = match kind {
            EventKind::CpuTime | EventKind::BlockedTime => Unit::Nanoseconds,
            EventKind::Counter => Unit::Events,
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
        }
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }
}
