use crate::{EventId, StackId, TaskId, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SampleFlags(pub u32);

impl SampleFlags {
    /// The period is time off the CPU, which the thread gave up to wait for something.
    pub const WAITING: Self = Self(1);
    /// The period is time off the CPU, which was taken from the thread.
    pub const PREEMPTED: Self = Self(2);

    pub fn contains(self, flags: Self) -> bool {
        self.0 & flags.0 == flags.0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub event: EventId,
    pub task: TaskId,
    pub cpu: Option<u32>,
    pub time: Timestamp,
    /// How much of the event this sample stands for, in the event's unit.
    pub period: u64,
    pub stack: StackId,
    pub flags: SampleFlags,
    /// Zero where there is none.
    pub data_address: u64,
}
