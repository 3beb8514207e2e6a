use precord_format::{Pid, Tid};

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

    pub fn is_by_cpu(self) -> bool {
        matches!(self, Self::Cpu | Self::Core | Self::Socket)
    }

    pub(super) fn place_of(self, cpu: u32) -> Place {
        let id = |name| {
            let text =
                std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}_id"));
            text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
        };
        match self {
            Self::Cpu => Place::Cpu(cpu),
            Self::Core => Place::Core { socket: id("physical_package"), die: id("die"), core: id("core") },
            Self::Socket => Place::Socket(id("physical_package")),
            Self::Whole | Self::Thread | Self::Process => Place::Whole,
        }
    }
}

/// What a row of counts is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Whole,
    /// Ids are reused, so `serial` is what tells two apart.
    Thread {
        serial: u64,
        tid: Tid,
    },
    Process {
        serial: u64,
        pid: Pid,
    },
    /// Counts of several threads that were still running at the end, and cannot be divided among them.
    Unattributed,
    Cpu(u32),
    Core {
        socket: u32,
        die: u32,
        core: u32,
    },
    Socket(u32),
}
