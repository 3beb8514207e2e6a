//! Figures that are counted like events, but have no perf counter. They come from the clock, from the kernel's
//! accounts in /proc, or from the records of context switches.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Elapsed,
    UserTime,
    SystemTime,
    VoluntarySwitches,
    InvoluntarySwitches,
    /// A gauge: the amount at one moment. All the others accumulate over time.
    ResidentMemory,
    DiskReads,
    DiskWrites,
}

impl Usage {
    pub const ALL: [Self; 8] = [
        Self::Elapsed,
        Self::UserTime,
        Self::SystemTime,
        Self::VoluntarySwitches,
        Self::InvoluntarySwitches,
        Self::ResidentMemory,
        Self::DiskReads,
        Self::DiskWrites,
    ];

    /// The three `_time` events have the same names as in perf.
    pub fn name(self) -> &'static str {
        match self {
            Self::Elapsed => "duration_time",
            Self::UserTime => "user_time",
            Self::SystemTime => "system_time",
            Self::VoluntarySwitches => "voluntary-switches",
            Self::InvoluntarySwitches => "involuntary-switches",
            Self::ResidentMemory => "resident-memory",
            Self::DiskReads => "disk-reads",
            Self::DiskWrites => "disk-writes",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Elapsed => "time that passed, by the wall clock",
            Self::UserTime => "time on a CPU in user space",
            Self::SystemTime => "time on a CPU in the kernel",
            Self::VoluntarySwitches => "times that a thread left a CPU to wait",
            Self::InvoluntarySwitches => "times that a thread was preempted, and could have run on",
            Self::ResidentMemory => "bytes in RAM at the end of an interval, or the most in a whole run",
            Self::DiskReads => "bytes fetched from storage, not those that the page cache held",
            Self::DiskWrites => "bytes written that are bound for storage",
        }
    }

    /// Looks up a name, ignoring case and treating `-` and `_` as equal.
    pub(super) fn named(name: &str) -> Option<Self> {
        let name = name.replace('_', "-");
        Self::ALL.into_iter().find(|usage| usage.name().replace('_', "-").eq_ignore_ascii_case(&name))
    }
}
