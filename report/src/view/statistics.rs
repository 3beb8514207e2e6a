//! Whether a difference between two costs is more than chance.

use distrs::{Normal, StudentsT};

/// The chance that any row of a whole comparison is flagged wrongly.
pub const FAMILY_ERROR: f64 = 0.01;

/// One row's cost in one recording.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub cost: f64,
    pub samples: u64,
    /// What a sample of that recording stands for, which also says how much could hide behind none.
    pub usual_period: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    pub old: f64,
    pub new: f64,
    /// Of `new - old`.
    pub low: f64,
    pub high: f64,
}

impl Difference {
    pub fn change(&self) -> f64 {
        self.new - self.old
    }

    pub fn is_sure(&self) -> bool {
        self.low > 0.0 || self.high < 0.0
    }
}

struct Side {
    runs: f64,
    mean: f64,
    /// How far the true mean may lie below and above, by sampling alone.
    below: f64,
    above: f64,
    /// Between runs.
    variance: Option<f64>,
}

impl Side {
    /// Samples are taken as a Poisson count. Byar's limits for it hold down to a count of zero, where a
    /// normal approximation would claim certainty.
    fn new(observations: &[Observation], z: f64) -> Self {
        let runs = observations.len() as f64;
        let sum = |of: fn(&Observation) -> f64| observations.iter().map(of).sum::<f64>();
        let (mean, count) = (sum(|one| one.cost) / runs, sum(|one| one.samples as f64));
        let period = (sum(|one| one.usual_period) / runs).max(mean * runs / count.max(1.0));
        let limit = |count: f64, z: f64| {
            if count == 0.0 {
                0.0
            } else {
                count * (1.0 - 1.0 / (9.0 * count) + z / (3.0 * count.sqrt())).max(0.0).powi(3)
            }
        };
        let squares: f64 = observations.iter().map(|one| (one.cost - mean).powi(2)).sum();
        Self {
            runs,
            mean,
            below: ((count - limit(count, -z)) * period / runs).min(mean),
            above: (limit(count + 1.0, z) - count) * period / runs,
            variance: (runs > 1.0).then(|| squares / (runs - 1.0)),
        }
    }
}

/// The interval is widened for being one of `rows`, by Bonferroni's rule.
pub fn compare(old: &[Observation], new: &[Observation], rows: usize) -> Difference {
    let confidence = 1.0 - FAMILY_ERROR / 2.0 / rows.max(1) as f64;
    let z = Normal::ppf(confidence, 0.0, 1.0);
    let (old, new) = (Side::new(old, z), Side::new(new, z));
    // Welch's interval. A side with one run is taken to vary as the other does.
    let between_runs = old.variance.or(new.variance).map_or(0.0, |either| {
        let [a, b] = [&old, &new].map(|side| side.variance.unwrap_or(either) / side.runs);
        let freedom = match old.variance.and(new.variance) {
            Some(_) => (a + b).powi(2) / (a * a / (old.runs - 1.0) + b * b / (new.runs - 1.0)),
            None => old.runs + new.runs - 2.0,
        };
        if a + b > 0.0 { StudentsT::ppf(confidence, freedom.max(1.0)) * (a + b).sqrt() } else { 0.0 }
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

    /// Seconds in each function: a few hot ones, and a long tail that gets a sample now and then.
    fn profile() -> Vec<f64> {
        [2.0, 1.5, 1.0].into_iter().chain((1..=60).map(|rank| 0.05 / f64::from(rank))).collect()
    }

    struct Dice(u64);

    impl Dice {
        fn uniform(&mut self) -> f64 {
            self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            ((self.0 >> 11) as f64 + 0.5) / (1u64 << 53) as f64
        }

        /// By function, then by run. Each run is slower or faster as a whole, by about `wobble`.
        fn record(&mut self, seconds: &[f64], hz: f64, runs: usize, wobble: f64) -> Vec<Vec<Observation>> {
            let speeds: Vec<_> =
                (0..runs).map(|_| 1.0 + wobble * Normal::ppf(self.uniform(), 0.0, 1.0)).collect();
            let mut observe = |seconds: f64| {
                let mut time = 0.0;
                let arrivals = std::iter::repeat_with(|| {
                    time -= self.uniform().ln() / hz;
                    time
                });
                let samples = arrivals.take_while(|time| *time < seconds).count() as u64;
                Observation { cost: samples as f64 / hz, samples, usual_period: 1.0 / hz }
            };
            seconds
                .iter()
                .map(|seconds| speeds.iter().map(|speed| observe(seconds * speed)).collect())
                .collect()
        }
    }

    /// The rows that each of 200 comparisons flags.
    fn trials(new: &[f64], new_hz: f64, runs: usize, wobble: f64) -> Vec<Vec<usize>> {
        let mut dice = Dice(1);
        let trial = |_| {
            let (before, after) =
                (dice.record(&profile(), 999.0, runs, wobble), dice.record(new, new_hz, runs, wobble));
            (0..new.len()).filter(|row| compare(&before[*row], &after[*row], new.len()).is_sure()).collect()
        };
        (0..200).map(trial).collect()
    }

    fn false_alarms(trials: &[Vec<usize>]) -> usize {
        trials.iter().filter(|flagged| !flagged.is_empty()).count()
    }

    #[test]
    fn the_same_program_is_rarely_flagged_at_any_rate() {
        for hz in [99.0, 999.0, 4000.0] {
            assert!(false_alarms(&trials(&profile(), hz, 1, 0.0)) <= 4, "{hz} Hz");
        }
    }

    #[test]
    fn a_function_that_is_slower_is_flagged_alone() {
        let mut slower = profile();
        slower[1] *= 1.3;
        assert!(trials(&slower, 999.0, 1, 0.0).iter().filter(|flagged| flagged[..] == [1]).count() >= 195);
    }

    #[test]
    fn several_runs_cover_the_noise_that_one_does_not() {
        assert!(false_alarms(&trials(&profile(), 999.0, 1, 0.1)) > 40);
        assert!(false_alarms(&trials(&profile(), 999.0, 5, 0.1)) <= 4);
    }
}
