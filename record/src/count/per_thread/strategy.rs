//! What the two ways of counting by thread have to decide, and the counters that they may use.

use precord_format::Tid;

use super::thread::ThreadCounts;
use crate::count::RawCount;
use crate::count::counter_set::Counted;
use crate::kernel::{Serial, ThreadNode};

/// The index of a root, in the order in which they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RootId(pub usize);

/// The kernel's counters. All counts are by event, and from when the counters were started.
pub trait Counters {
    /// A newborn thread may get counters of its own. It gets none if own counters are not needed, or cannot be opened.
    fn open_own(&mut self, serial: Serial, tid: Tid);

    fn has_own(&self, serial: Serial) -> bool;

    /// A thread's own counters can still be read after the thread has exited.
    fn read_own(&self, serial: Serial) -> Option<Vec<RawCount>>;

    fn close_own(&mut self, serial: Serial);

    /// The sum over a root and all its descendants, living and dead.
    fn read_inherited(&self, root: RootId) -> Vec<RawCount>;
}

/// What one inherited counter on one CPU has counted of a thread that has exited.
#[derive(Clone, Copy)]
pub struct ExitReport {
    pub root: RootId,
    pub counted: Counted,
    pub count: RawCount,
}

/// A thread whose counts are incomplete at the end, so a part of its root's remainder may belong to it.
pub struct Claimant {
    pub serial: Serial,
    pub has_own_counters: bool,
}

/// The threads that a root's remainder could belong to.
pub struct Claims {
    pub root: RootId,
    pub root_serial: Serial,
    pub claimants: Vec<Claimant>,
    /// If records were lost, the remainder may also belong to threads that are not among the `claimants`.
    pub has_lost_records: bool,
}

/// Which thread a root's remainder is added to.
pub struct Assignment {
    /// `None` if the remainder could belong to several threads.
    pub owner: Option<Serial>,
    /// Whether the remainder is a difference of two measurements of the same threads: the inherited counters minus the
    /// threads' own counters. Such a remainder is dropped if the counters were multiplexed.
    pub is_difference: bool,
}

pub trait Strategy: Send {
    fn note_exit(&mut self, thread: &mut ThreadNode<ThreadCounts>, counters: &mut dyn Counters);

    fn note_exit_report(
        &mut self,
        thread: &mut ThreadNode<ThreadCounts>,
        report: ExitReport,
        counters: &mut dyn Counters,
    );

    fn assign_remainder(&self, claims: &Claims) -> Assignment;

    /// The message for the user if a remainder had no owner.
    fn why_unattributed(&self) -> &'static str;
}
