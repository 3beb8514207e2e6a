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
        /// A simulator followed each call and return.
        Simulated = 4,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Run {
    /// The program that wrote the file, and its version.
    pub recorder: String,
    /// The launched command's arguments. Empty if there was none.
    pub command: Vec<Vec<u8>>,
    /// A description of what was profiled, if that is not the command.
    pub target: String,
    pub host: String,
    pub kernel: String,
    /// Identifies the boot. Kernel addresses are valid only within one boot.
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
