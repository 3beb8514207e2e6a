use crate::{EventId, Field, Fields, StackId, TaskId, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SampleFlags(pub u32);

impl SampleFlags {
    /// The period is time off the CPU, during which the thread was blocked.
    pub const WAITING: Self = Self(1);
    /// The period is time off the CPU, during which the thread was preempted but runnable.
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
    pub fields: Fields,
}

/// A sample of off-CPU time covers a range of time, and not a moment.
impl Sample {
    /// The range of time that the sample covers, in nanoseconds.
    pub fn stretch(&self) -> std::ops::Range<u64> {
        self.time.0..self.time.0.saturating_add(self.length())
    }

    fn length(&self) -> u64 {
        self.fields.get(Field::Span).unwrap_or(0).max(self.period)
    }

    /// How much of the period lies before that time, if it is spread evenly over the stretch.
    pub fn period_before(&self, time: u64) -> u64 {
        let length = self.length();
        let passed = time.saturating_sub(self.time.0).min(length);
        if length == self.period {
            return passed;
        }
        (u128::from(self.period) * u128::from(passed) / u128::from(length)) as u64
    }
}
