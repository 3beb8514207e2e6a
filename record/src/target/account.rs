//! What the kernel has charged to a task, a CPU or a cgroup.

use crate::sys::child::Ended;

/// A figure is `None` if the kernel does not report it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    pub user_ns: Option<u64>,
    pub system_ns: Option<u64>,
    /// From storage, and not from the page cache.
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    /// The memory held now. The other figures only grow.
    pub resident_bytes: Option<u64>,
}

impl Account {
    pub const ZERO: Self = Self {
        user_ns: Some(0),
        system_ns: Some(0),
        read_bytes: Some(0),
        written_bytes: Some(0),
        resident_bytes: None,
    };

    /// Combines each of the figures that only grow with its counterpart in `other`.
    fn combine(self, other: Self, join: fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            user_ns: join(self.user_ns, other.user_ns),
            system_ns: join(self.system_ns, other.system_ns),
            read_bytes: join(self.read_bytes, other.read_bytes),
            written_bytes: join(self.written_bytes, other.written_bytes),
            resident_bytes: self.resident_bytes,
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, |now, earlier| Some(now?.saturating_sub(earlier?)))
    }

    /// Fills in each unknown figure with its value in an `earlier` account.
    pub fn or(self, earlier: Self) -> Self {
        self.combine(earlier, Option::or)
    }
}

impl std::ops::Add for Account {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, |one, other| Some(one? + other?))
    }
}

/// The account's resident memory is the most that the command, or any one child that it waited for, ever held.
impl From<Ended> for Account {
    fn from(ended: Ended) -> Self {
        Self {
            user_ns: Some(ended.cpu_time.user_ns),
            system_ns: Some(ended.cpu_time.kernel_ns),
            read_bytes: Some(ended.read_bytes),
            written_bytes: Some(ended.written_bytes),
            resident_bytes: Some(ended.peak_resident_bytes),
        }
    }
}
