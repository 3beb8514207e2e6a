//! What was recorded, where and how.

use bincode::{Decode, Encode};

use crate::Timestamp;

codes! {
    Arch {
        X86_64 = 1,
        Aarch64 = 2,
        X86 = 3,
        Arm = 4,
    }
}

impl Arch {
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::X86 => "x86",
            Self::Arm => "arm",
            Self::Other => "unknown",
        }
    }
}

codes! {
    CallGraph {
        None = 1,
        FramePointer = 2,
        Dwarf = 3,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Run {
    /// The program that wrote the file, and its version.
    pub recorder: String,
    /// The launched command's arguments. Empty if there was none.
    pub command: Vec<Vec<u8>>,
    /// What was watched, in words, if that is not the command.
    pub target: String,
    pub host: String,
    pub kernel: String,
    /// Tells whether a kernel address still means the same.
    pub boot_id: String,
    pub arch: Arch,
    pub cpus: u32,
    pub page_size: u32,
    pub start: Timestamp,
    /// The same moment as `start`, in nanoseconds since 1970.
    pub start_unix: u64,
    pub call_graph: CallGraph,
    /// How much of the stack each sample asked for.
    pub stack_bytes: u32,
    /// Further facts for people to read, as (name, value).
    pub properties: Vec<(String, String)>,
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
    pub name: String,
    pub unit: Unit,
    pub rate: Rate,
    /// `type` of `perf_event_attr`.
    pub attr_type: u32,
    /// `config`, `config1` and `config2` of `perf_event_attr`.
    pub attr_config: (u64, u64, u64),
    pub precision: u8,
    pub user: bool,
    pub kernel: bool,
    /// Kernel samples were wanted, and refused.
    pub kernel_refused: bool,
    pub has_data_addresses: bool,
    /// The default event that this one stands in for, and why.
    pub fallback: Option<String>,
}
