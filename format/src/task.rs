use bincode::{Decode, Encode};

use crate::{Pid, TaskId, Tid, Timestamp};

/// One thread, from its start to its exit. A reused tid is another task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Task {
    pub pid: Pid,
    pub tid: Tid,
    /// When it started or, if it was already running, when it was first seen.
    pub start: Timestamp,
}

codes! {
    TaskChangeKind {
        /// The first name seen for the thread, or a rename without an exec.
        Named = 1,
        /// The thread called exec, and took the new program's name.
        Exec = 2,
        Exited = 3,
        /// The thread is outside the target, and is in the file only because it woke another. The change has its name.
        Outsider = 4,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct TaskChange {
    pub task: TaskId,
    pub time: Timestamp,
    pub kind: TaskChangeKind,
    /// The kernel cuts names at 15 bytes, so this need not be UTF-8.
    pub name: Vec<u8>,
}
