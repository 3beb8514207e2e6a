//! The periods of a fast clock (see `young`), and the weights of its samples: the CPU time that each stands for.
//!
//! A thread is sampled at the multiples of its period. The periods are spread evenly from 0.5 to 1.5 times the mean. So
//! over many threads, some ages (CPU time since the thread's birth) get more samples than others. The weights correct
//! that bias.

use precord_format::Timestamp;

/// The least time between two draws of a new period. A draw at every round would be biased: a short period fills the
/// rings sooner and so ends the round sooner. Short periods would then be in use for less time than long ones.
const DRAW_INTERVAL_NS: u64 = 10_000_000;
/// Each draw adds this to `fraction`, modulo 1. That spreads any sequence of consecutive draws evenly.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
/// From this age on, in mean periods, all ages are sampled equally often to within 1%, so weights need no correction.
const UNBIASED_FROM_AGE: f64 = 100.0;

pub struct FastPeriod {
    mean_ns: u64,
    /// Where the current period lies between the shortest and the longest, from 0 to 1.
    fraction: f64,
    /// When the current period was drawn.
    drawn: Timestamp,
}

impl FastPeriod {
    pub fn new(mean_ns: u64) -> Self {
        Self { mean_ns, fraction: fastrand::f64(), drawn: Timestamp(0) }
    }

    /// The current period, in nanoseconds.
    pub fn current(&self) -> u64 {
        (self.mean_ns as f64 * (0.5 + self.fraction)) as u64
    }

    /// Draws a new period if `DRAW_INTERVAL_NS` have passed since the last draw. Returns whether it did.
    pub fn draw_if_due(&mut self, now: Timestamp) -> bool {
        let is_due = now.0.saturating_sub(self.drawn.0) >= DRAW_INTERVAL_NS;
        if is_due {
            self.fraction = (self.fraction + GOLDEN_RATIO).fract();
            self.drawn = now;
        }
        is_due
    }

    /// The nanoseconds that a sample stands for, if its thread had run for `age` nanoseconds on that CPU.
    pub fn weight(&self, period: u64, age: u64) -> u64 {
        let age = (age as f64 / self.mean_ns as f64).max(0.5);
        // A thread has its nth sample at this age if its period is age / n, so only the n in `ticks` are possible.
        // `coverage` adds up, over those n, how much sampled time falls at this age for each unit of real time.
        let ticks = (age / 1.5).ceil() as u32..=(age / 0.5) as u32;
        let coverage =
            if age < UNBIASED_FROM_AGE { ticks.map(|tick| age / f64::from(tick * tick)).sum() } else { 1.0 };
        // No sample is taken in a thread's first half of a mean period. Half of all threads get a sample before one
        // mean period, so adding a whole mean period to those samples accounts for that time.
        let before_any_sample = if age < 1.0 { self.mean_ns } else { 0 };
        (period as f64 / coverage) as u64 + before_any_sample
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn over_many_threads_the_samples_up_to_any_age_add_up_to_it() {
        const THREADS: u64 = 2000;
        for age in [250_000, 300_000, 370_000, 400_000, 800_000, 5_100_000, 40_000_000] {
            let (mut periods, mut sum) = (FastPeriod::new(250_000), 0);
            for thread in 1..=THREADS {
                assert!(periods.draw_if_due(Timestamp(thread * DRAW_INTERVAL_NS)));
                let period = periods.current();
                sum += (1..=age / period).map(|tick| periods.weight(period, tick * period)).sum::<u64>();
            }
            let found = sum as f64 / (THREADS * age) as f64;
            assert!((found - 1.0).abs() < 0.01, "{found} of {age}");
        }
    }
}
