use bincode::{Decode, Encode};

use crate::{Exit, Pid, Timestamp};

/// What the recorder learnt about a process at one moment. A field is `None` if this row says nothing about it.
///
/// When the process started and ended is in the tasks of its threads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ProcessFacts {
    pub pid: Pid,
    /// It tells apart the processes that have had this pid, and the programs that one of them has run.
    pub time: Timestamp,
    pub parent: Option<Pid>,
    /// For a process that is older than the recording: how long it had lived when the recording began.
    pub age_ns: Option<u64>,
    /// The arguments of its program, as they were first seen.
    pub command: Option<Vec<Vec<u8>>>,
    /// What stood in the place of the arguments later. Servers write their role there.
    pub title: Option<Vec<Vec<u8>>>,
    pub exit: Option<Exit>,
}

impl ProcessFacts {
    pub fn about(pid: Pid, time: Timestamp) -> Self {
        Self { pid, time, ..Self::default() }
    }

    /// Roughly the bytes that it takes in memory.
    pub fn size_in_memory(&self) -> usize {
        let words = self.command.iter().chain(&self.title).flatten();
        size_of::<Self>() + words.map(|word| size_of::<Vec<u8>>() + word.len()).sum::<usize>()
    }
}
