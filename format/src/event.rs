//! What a recording's samples are of.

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
    /// Samples a second.
    Frequency(u64),
    /// Events a sample.
    Period(u64),
    /// Each sample states what it stands for: a group member's share, or time spent blocked.
    Measured,
}

/// An event as it was really opened.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Event {
    /// As the user wrote it.
    pub name: String,
    pub kind: EventKind,
    pub unit: Unit,
    pub rate: Rate,
    /// The event's name on every machine, such as `cycles`, however the user spelled it. `None` if it has no such name.
    pub generic_name: Option<String>,
    /// The type of core, if the event counted on only one type. Only counts of the same cores can be divided.
    pub core_type: Option<String>,
    /// The attr's `precise_ip`, from 0 to 3.
    pub precision: u8,
    /// Whether the event counted in user space.
    pub user: bool,
    /// Whether the event counted in the kernel.
    pub kernel: bool,
    /// Kernel samples were wanted, and refused.
    pub kernel_refused: bool,
    /// The optional fields that the event's samples can have.
    pub fields: Vec<Field>,
    /// The default event that this one stands in for, and why.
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
