//! Whether a difference between two costs is more than chance.

use distrs::{Normal, StudentsT};

/// The family-wise error rate: the chance that a comparison reports any significant change where there is none.
pub const FAMILY_ERROR: f64 = 0.01;

/// A sum of samples, with how uncertain it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The sum of the samples' periods.
    pub sum: f64,
    /// The variance of `sum`. Samples are modelled as a Poisson process, so this is the sum of the squared periods.
    pub variance: f64,
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.sum += other.sum;
        self.variance += other.variance;
    }
}

impl Cost {
    /// The typical sample period: the one that gives this sum and this variance if every sample has the same period.
    pub fn usual_period(&self) -> Option<f64> {
        (self.sum > 0.0 && self.variance > 0.0).then(|| self.variance / self.sum)
    }

    /// A confidence limit of `sum`, `z` standard deviations away: the lower limit if `z` is negative.
    /// It is Byar's approximation for a Poisson count, applied to the count `sum / usual_period`.
    fn limit(&self, z: f64) -> f64 {
        let Some(period) = self.usual_period() else { return self.sum };
        let count = self.sum / period;
        self.sum * (1.0 - 1.0 / (9.0 * count) + z / (3.0 * count.sqrt())).max(0.0).powi(3)
    }
}

/// One row's cost in one recording.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub cost: Cost,
    /// The recording's typical sample period. It bounds the true cost that a row without samples could have.
    pub usual_period: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    pub old: f64,
    pub new: f64,
    /// `low` and `high` bound the confidence interval of `new - old`.
    pub low: f64,
    pub high: f64,
}

impl Difference {
    pub fn change(&self) -> f64 {
        self.new - self.old
    }

    /// Whether the change is statistically significant: its confidence interval excludes zero.
    pub fn is_significant(&self) -> bool {
        self.low > 0.0 || self.high < 0.0
    }
}

/// The statistics of one row over the old runs, or over the new runs.
struct Side {
    runs: f64,
    mean: f64,
    /// How far the true mean may lie below and above `mean`, counting sampling error only.
    below: f64,
    above: f64,
    /// The variance of the cost between runs. `None` if there is only one run.
    variance: Option<f64>,
}

impl Side {
    /// Fay and Feuer's interval for a weighted sum of Poisson counts. Its upper end allows for one more sample, so it
    /// holds down to a count of zero, where a normal approximation would claim certainty.
    fn new(observations: &[Observation], z: f64) -> Self {
        let runs = observations.len() as f64;
        let mut all = Cost::default();
        for one in observations {
            all += one.cost;
        }
        let period = observations.iter().map(|one| one.usual_period).fold(0.0, f64::max);
        let with_one_more = Cost { sum: all.sum + period, variance: all.variance + period * period };
        let mean = all.sum / runs;
        let squares: f64 = observations.iter().map(|one| (one.cost.sum - mean).powi(2)).sum();
        Self {
            runs,
            mean,
            below: mean - all.limit(-z) / runs,
            above: with_one_more.limit(z) / runs - mean,
            variance: (runs > 1.0).then(|| squares / (runs - 1.0)),
        }
    }
}

/// Compares the mean costs. `rows` is the number of comparisons that share `FAMILY_ERROR` (Bonferroni correction).
pub fn compare(old: &[Observation], new: &[Observation], rows: usize) -> Difference {
    let confidence = 1.0 - FAMILY_ERROR / 2.0 / rows.max(1) as f64;
    let z = Normal::ppf(confidence, 0.0, 1.0);
    let (old, new) = (Side::new(old, z), Side::new(new, z));
    // Welch's interval. A side with one run is taken to vary as the other does.
    let between_runs = old.variance.or(new.variance).map_or(0.0, |either| {
        let variance_of_mean = |side: &Side| side.variance.unwrap_or(either) / side.runs;
        let (a, b) = (variance_of_mean(&old), variance_of_mean(&new));
        let degrees_of_freedom = match old.variance.and(new.variance) {
            Some(_) => (a + b).powi(2) / (a * a / (old.runs - 1.0) + b * b / (new.runs - 1.0)),
            None => old.runs + new.runs - 2.0,
        };
        if a + b > 0.0 {
            StudentsT::ppf(confidence, degrees_of_freedom.max(1.0)) * (a + b).sqrt()
        } else {
            0.0
        }
    });
    let change = new.mean - old.mean;
    let (below, above) = (new.below.hypot(old.above), new.above.hypot(old.below));
    Difference {
        old: old.mean,
        new: new.mean,
        low: change - below.max(between_runs),
        high: change + above.max(between_runs),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds spent in each function: a few hot ones, and a long tail that gets a sample now and then.
    fn profile() -> Vec<f64> {
        [2.0, 1.5, 1.0].into_iter().chain((1..=60).map(|rank| 0.05 / f64::from(rank))).collect()
    }

    /// A linear congruential random number generator.
    struct Random(u64);

    impl Random {
        fn uniform(&mut self) -> f64 {
            self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            ((self.0 >> 11) as f64 + 0.5) / (1u64 << 53) as f64
        }

        /// Simulates sampling at `hz` for `seconds` as a Poisson process, and returns the number of samples.
        fn count(&mut self, seconds: f64, hz: f64) -> f64 {
            let mut time = 0.0;
            let arrivals = std::iter::repeat_with(|| {
                time -= self.uniform().ln() / hz;
                time
            });
            arrivals.take_while(|time| *time < seconds).count() as f64
        }

        /// Simulates recordings. The result is indexed by function, then by run. Each run spends equal times at each of
        /// the sampling rates. Its duration varies at random, with a relative standard deviation of `run_noise`.
        fn record(
            &mut self,
            seconds: &[f64],
            rates: &[f64],
            runs: usize,
            run_noise: f64,
        ) -> Vec<Vec<Observation>> {
            let speeds: Vec<_> =
                (0..runs).map(|_| 1.0 + run_noise * Normal::ppf(self.uniform(), 0.0, 1.0)).collect();
            let usual_period = rates.iter().map(|hz| 1.0 / hz).sum::<f64>() / rates.len() as f64;
            let mut observe = |seconds: f64| {
                let mut cost = Cost::default();
                for hz in rates {
                    let samples = self.count(seconds / rates.len() as f64, *hz);
                    cost += Cost { sum: samples / hz, variance: samples / (hz * hz) };
                }
                Observation { cost, usual_period }
            };
            seconds
                .iter()
                .map(|seconds| speeds.iter().map(|speed| observe(seconds * speed)).collect())
                .collect()
        }
    }

    /// Simulates 200 comparisons. For each, returns the rows that it found significant.
    fn trials(new: &[f64], new_rates: &[f64], runs: usize, run_noise: f64) -> Vec<Vec<usize>> {
        let mut random = Random(1);
        let trial = |_| {
            let (before, after) = (
                random.record(&profile(), &[999.0], runs, run_noise),
                random.record(new, new_rates, runs, run_noise),
            );
            (0..new.len())
                .filter(|row| compare(&before[*row], &after[*row], new.len()).is_significant())
                .collect()
        };
        (0..200).map(trial).collect()
    }

    fn false_alarms(trials: &[Vec<usize>]) -> usize {
        trials.iter().filter(|flagged| !flagged.is_empty()).count()
    }

    #[test]
    fn the_same_program_is_rarely_flagged_at_any_rate() {
        for rates in [&[99.0][..], &[999.0], &[4000.0], &[400.0, 4000.0], &[50.0, 5000.0]] {
            assert!(false_alarms(&trials(&profile(), rates, 1, 0.0)) <= 4, "{rates:?} Hz");
        }
    }

    #[test]
    fn a_function_that_is_slower_is_flagged_alone() {
        let mut slower = profile();
        slower[1] *= 1.3;
        assert!(trials(&slower, &[999.0], 1, 0.0).iter().filter(|flagged| flagged[..] == [1]).count() >= 195);
    }

    #[test]
    fn several_runs_cover_the_noise_that_one_does_not() {
        assert!(false_alarms(&trials(&profile(), &[999.0], 1, 0.1)) > 40);
        assert!(false_alarms(&trials(&profile(), &[999.0], 5, 0.1)) <= 4);
    }
}
