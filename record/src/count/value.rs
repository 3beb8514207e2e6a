//! A count as the kernel keeps it, and as it is shown.

use crate::kernel::Reading;

/// A counter as the kernel keeps it, with its times in nanoseconds. With more events than the processor has counters,
/// each is `running` for only a part of the time that it is `enabled`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawCount {
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
    pub coverage: Coverage,
}

/// How much of the target a count covers. The variants go from best to worst, and a sum takes the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    #[default]
    Whole,
    /// The kernel detached the counters from a program.
    Partial,
    /// A pinned event that cannot have a counter is stopped for good, and can no longer be read.
    Unreadable,
}

impl From<Reading> for RawCount {
    fn from(Reading { value, enabled, running, .. }: Reading) -> Self {
        Self { value, enabled, running, coverage: Coverage::Whole }
    }
}

impl std::ops::Add for RawCount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            enabled: self.enabled + other.enabled,
            running: self.running + other.running,
            coverage: self.coverage.max(other.coverage),
        }
    }
}

impl RawCount {
    pub const UNREADABLE: Self = Self { value: 0, enabled: 0, running: 0, coverage: Coverage::Unreadable };

    /// A value that did not come from a counter, and so was never multiplexed.
    pub fn exact(value: u64, nanoseconds: u64) -> Self {
        Self { value, enabled: nanoseconds, running: nanoseconds, coverage: Coverage::Whole }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            value: self.value.saturating_sub(earlier.value),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
            coverage: self.coverage,
        }
    }

    pub fn as_partial(self) -> Self {
        Self { coverage: self.coverage.max(Coverage::Partial), ..self }
    }

    /// Whether the event was on a counter all the time. A tiny gap between `enabled` and `running` is tolerated,
    /// because the kernel updates them a moment apart.
    pub fn is_exact(self) -> bool {
        self.enabled.saturating_sub(self.running) <= self.enabled / 100_000
    }

    /// Adds one task's counts from two CPUs, or two types of core. Both counters were enabled over the same time, so
    /// the enabled times are not added.
    pub fn merge_with_other_cpus(self, other: Self) -> Self {
        Self { enabled: self.enabled.max(other.enabled), ..self + other }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    /// The event was on a counter all the time. `running` is in nanoseconds, here and in `Scaled`.
    Exact { value: u64, running: u64 },
    /// The event was on a counter for only `share` (0 to 1) of the time, and `estimate` is scaled up to the whole time.
    Scaled { estimate: f64, running: u64, share: f64 },
    /// A lower bound, because a part of the target was not counted.
    AtLeast(f64),
    /// It never got a counter, or its records were lost.
    NotCounted,
    /// This machine cannot count the event.
    Unsupported,
}

impl From<RawCount> for Count {
    fn from(raw @ RawCount { value, enabled, running, coverage }: RawCount) -> Self {
        match coverage {
            Coverage::Unreadable => Self::NotCounted,
            Coverage::Partial => {
                let counted_part = Self::from(RawCount { coverage: Coverage::Whole, ..raw });
                counted_part.value().map_or(Self::NotCounted, Self::AtLeast)
            }
            // A thread that never ran is exact too: it really caused no events.
            Coverage::Whole if raw.is_exact() => Self::Exact { value, running },
            Coverage::Whole if running == 0 => Self::NotCounted,
            Coverage::Whole => Self::Scaled {
                estimate: value as f64 * enabled as f64 / running as f64,
                running,
                share: running as f64 / enabled as f64,
            },
        }
    }
}

impl Count {
    pub fn value(self) -> Option<f64> {
        match self {
            Self::Exact { value, .. } => Some(value as f64),
            Self::Scaled { estimate, .. } => Some(estimate),
            Self::AtLeast(_) | Self::NotCounted | Self::Unsupported => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raw(value: u64, enabled: u64, running: u64) -> RawCount {
        RawCount { value, enabled, running, coverage: Coverage::Whole }
    }

    #[test]
    fn a_count_is_exact_scaled_or_missing_but_never_a_false_zero() {
        let count = |value, enabled, running| Count::from(raw(value, enabled, running));
        assert_eq!(count(5, 100, 100), Count::Exact { value: 5, running: 100 });
        assert_eq!(count(0, 0, 0), Count::Exact { value: 0, running: 0 });
        assert_eq!(count(5, 100, 25), Count::Scaled { estimate: 20.0, running: 25, share: 0.25 });
        assert_eq!(count(0, 100, 0), Count::NotCounted);
        assert_eq!(Count::from(RawCount::UNREADABLE.since(RawCount::UNREADABLE)), Count::NotCounted);
        assert_eq!(Count::from(raw(5, 100, 100) + RawCount::UNREADABLE), Count::NotCounted);
    }

    #[test]
    fn a_core_type_that_was_hardly_used_adds_no_phantom_counts() {
        let both = raw(990, 100, 99).merge_with_other_cpus(raw(50, 100, 1));
        assert_eq!(Count::from(both).value(), Some(1040.0));
    }
}
