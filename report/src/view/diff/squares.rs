//! The squares of the samples' periods, whose sum is the variance of a cost.
//!
//! The number of samples would tell that only if all weighed the same. Periods vary within one recording.

use precord_format::{EventId, EventKind};

use crate::Error;
use crate::profile::Profile;
use crate::query::{Selection, Tally, Weight};
use crate::view::statistics::Cost;

/// A sample of blocked time is the exact sum of many waits. No two runs wait equally long, though, so it gets
/// the noise of as much running time at the default rate.
const BLOCKED_PERIOD_NS: f64 = 1e6;

fn is_blocked_time(profile: &Profile, event: EventId) -> bool {
    profile[event].kind == EventKind::BlockedTime
}

pub fn square(profile: &Profile, event: EventId, period: u64) -> f64 {
    let period = period as f64;
    period * if is_blocked_time(profile, event) { BLOCKED_PERIOD_NS } else { period }
}

/// A tally with the squares in place of the periods, so that a view adds them up as it does the periods.
pub struct Squares {
    pub tally: Tally,
    /// What a period of 1 in `tally` stands for. The squares are scaled to sum to about 2^60, so that they fit a `u64`.
    unit: f64,
}

impl Squares {
    /// `tally` is of this selection.
    pub fn of(selection: &Selection, tally: &Tally) -> Result<Self, Error> {
        let profile = selection.profile;
        let mut buffer = Vec::new();
        let mut sums = vec![0.0; tally.entries.len()];
        profile.scan(selection.blocks.clone(), |samples| {
            for sample in &*samples {
                if let Some(period) = selection.kept_period(sample)
                    && let Some(index) = tally.entry_of(selection, sample, &mut buffer)
                {
                    sums[index] += square(profile, sample.event, period);
                }
            }
            Ok(())
        })?;
        // A tally by time cuts a wait into several entries, which its sample alone does not lead to.
        for (sum, entry) in sums.iter_mut().zip(&tally.entries) {
            if is_blocked_time(profile, entry.event) {
                *sum = square(profile, entry.event, entry.weight.period);
            }
        }
        let unit = sums.iter().sum::<f64>().max(1.0) / (1u64 << 60) as f64;
        let mut tally = tally.clone();
        for (entry, sum) in tally.entries.iter_mut().zip(sums) {
            entry.weight.period = (sum / unit).ceil() as u64;
        }
        Ok(Self { tally, unit })
    }

    /// `weight` is from a view of the original tally, and `squared` from the same place in a view of `self.tally`.
    pub fn cost(&self, weight: Weight, squared: Weight) -> Cost {
        Cost { sum: weight.period as f64, variance: squared.period as f64 * self.unit }
    }
}
