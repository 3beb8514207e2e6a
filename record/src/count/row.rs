//! How counts are broken down, and the counts of one part.

use precord_format::{Pid, Tid};

use super::RawCount;
use crate::kernel::Serial;

/// What one row stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breakdown {
    Whole,
    Thread,
    Process,
    Cpu,
    Core,
    Socket,
}

impl Breakdown {
    pub fn is_by_task(self) -> bool {
        matches!(self, Self::Thread | Self::Process)
    }

    /// Whether each row is a CPU, a core or a socket.
    pub fn is_cpus_or_cgroup(self) -> bool {
        matches!(self, Self::Cpu | Self::Core | Self::Socket)
    }

    pub(super) fn row_of_cpu(self, cpu: u32) -> RowKey {
        let id = |name| {
            let text =
                std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}_id"));
            text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
        };
        match self {
            Self::Cpu => RowKey::Cpu(cpu),
            Self::Core => RowKey::Core { socket: id("physical_package"), die: id("die"), core: id("core") },
            Self::Socket => RowKey::Socket(id("physical_package")),
            Self::Whole | Self::Thread | Self::Process => RowKey::Whole,
        }
    }
}

/// The part of the target that a row covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowKey {
    Whole,
    /// The kernel reuses tids, so `serial` is what distinguishes two threads with the same tid.
    Thread {
        serial: Serial,
        tid: Tid,
    },
    /// The serial is that of its first thread.
    Process {
        serial: Serial,
        pid: Pid,
    },
    /// Counts that belong to several threads, and cannot be divided among them.
    Unattributed,
    Cpu(u32),
    Core {
        socket: u32,
        die: u32,
        core: u32,
    },
    Socket(u32),
}

/// What one part of the target counted since the last reading.
#[derive(Clone, Debug)]
pub struct Row {
    pub key: RowKey,
    /// The name of the thread or process. Empty for other rows.
    pub name: String,
    /// How many CPUs a core or socket has in the target.
    pub cpus: usize,
    /// By event. `None` where it was not counted.
    pub counts: Vec<Option<RawCount>>,
}
