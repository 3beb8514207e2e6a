//! Estimates the variance of a cost, which is a sum of sample periods.
//!
//! Samples are modelled as a Poisson process, so the variance of the sum is the sum of the squared periods.
//! The number of samples is not enough to compute that, because periods vary within one recording.

use precord_format::{EventKind, Sample};

use crate::Error;
use crate::profile::Profile;
use crate::query::{HeapSums, Selection, Tally, Weight};
use crate::view::statistics::Cost;

/// The sampling period that is assumed for the variance of blocked time: about that of the default sampling rate.
/// Blocked time is measured exactly, so it has no sampling error, but it does vary from run to run. To allow for that,
/// it is given the variance that the same amount of CPU time would have if sampled with this period.
const BLOCKED_PERIOD_NS: f64 = 1e6;

/// What one sample adds to the variance of a cost, if this `period` of it is kept. For most events that is the period
/// squared. A simulated count is exact, and adds nothing.
pub fn variance_of_sample(profile: &Profile, sample: &Sample, period: u64) -> f64 {
    let (event, period) = (&profile[sample.event], period as f64);
    match event.kind {
        _ if event.is_simulated() => 0.0,
        EventKind::BlockedTime => period * BLOCKED_PERIOD_NS,
        EventKind::Allocated | EventKind::InUse => HeapSums::of(sample).variance,
        _ => period * period,
    }
}

/// A copy of a tally in which each entry's `period` holds the entry's variance. Variances add up as periods do, so a
/// table or tree that is built from this copy has the variance of each row or branch.
pub struct Squares {
    pub tally: Tally,
    /// The factor that turns a `period` in `tally` back into a variance. The variances are scaled to sum to about 2^60,
    /// so that they fit a `u64`.
    variance_per_unit: f64,
}

impl Squares {
    /// `tally` must have been made from `selection`. This reads the samples again.
    pub fn of(selection: &Selection, tally: &Tally) -> Result<Self, Error> {
        let profile = selection.profile;
        let mut variances =
            tally.sum_by_entry(selection, |sample, period| variance_of_sample(profile, sample, period))?;
        // A tally by time splits one sample of blocked time over several entries, and `sum_by_entry` finds only one.
        // The variance of blocked time is proportional to the period, so compute it from each entry's period instead.
        for (variance, entry) in variances.iter_mut().zip(&tally.entries) {
            if profile[entry.event].kind == EventKind::BlockedTime {
                *variance = entry.weight.period as f64 * BLOCKED_PERIOD_NS;
            }
        }
        let variance_per_unit = variances.iter().sum::<f64>().max(1.0) / (1u64 << 60) as f64;
        let mut tally = tally.clone();
        for (entry, variance) in tally.entries.iter_mut().zip(variances) {
            entry.weight.period = (variance / variance_per_unit).ceil() as u64;
        }
        Ok(Self { tally, variance_per_unit })
    }

    /// Pairs a sum with its variance. `weight` is a row's or branch's weight in a view of the original tally.
    /// `squared` is the weight of the same row or branch in a view of `self.tally`.
    pub fn cost(&self, weight: Weight, squared: Weight) -> Cost {
        Cost { sum: weight.period as f64, variance: self.variance(squared) }
    }

    pub fn variance(&self, squared: Weight) -> f64 {
        squared.period as f64 * self.variance_per_unit
    }
}
