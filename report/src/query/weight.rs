//! The cost of samples, which every view adds up.

use std::ops::{AddAssign, SubAssign};

/// The cost of some samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    /// How many events or nanoseconds they stand for.
    pub period: u64,
    pub samples: u64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.period = self.period.saturating_add(other.period);
        self.samples = self.samples.saturating_add(other.samples);
    }
}

impl SubAssign for Weight {
    fn sub_assign(&mut self, other: Self) {
        self.period = self.period.saturating_sub(other.period);
        self.samples = self.samples.saturating_sub(other.samples);
    }
}

impl std::iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut sum = Self::default();
        for weight in weights {
            sum += weight;
        }
        sum
    }
}

impl Weight {
    pub fn percent_of(self, whole: Self) -> f64 {
        if whole.period == 0 { 0.0 } else { 100.0 * self.period as f64 / whole.period as f64 }
    }
}
