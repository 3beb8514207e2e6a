//! The default interval between samples, in bytes.
//!
//! It starts short, so that a small program gets enough samples. The shim doubles it up to a ceiling as the samples add
//! up. The ceiling itself rises only while samples come so fast that they would slow the program.

use precord_format::Timestamp;

pub const FIRST_INTERVAL: u64 = 4 << 10;
pub const USUAL_CEILING: u64 = 512 << 10;
const HIGHEST_CEILING: u64 = 4 << 20;
const WINDOW_NS: u64 = 50_000_000;
/// A sample costs the program and the recorder a few microseconds each.
const MOST_SAMPLES_A_SECOND: u64 = 10_000;

pub struct Pace {
    ceiling: u64,
    window_start: Timestamp,
    samples_in_window: u64,
}

impl Pace {
    pub fn new(now: Timestamp) -> Self {
        Self { ceiling: USUAL_CEILING, window_start: now, samples_in_window: 0 }
    }

    /// `interval` is the one that the sample was taken with.
    pub fn note_sample(&mut self, interval: u64) {
        if interval >= USUAL_CEILING {
            self.samples_in_window += 1;
        }
    }

    pub fn ceiling(&mut self, now: Timestamp) -> u64 {
        let elapsed = now.0.saturating_sub(self.window_start.0);
        if elapsed >= WINDOW_NS {
            let rate = std::mem::take(&mut self.samples_in_window) * 1_000_000_000 / elapsed;
            self.window_start = now;
            if rate > MOST_SAMPLES_A_SECOND {
                self.ceiling = HIGHEST_CEILING.min(2 * self.ceiling);
            } else if rate < MOST_SAMPLES_A_SECOND / 4 {
                self.ceiling = USUAL_CEILING.max(self.ceiling / 2);
            }
        }
        self.ceiling
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ceiling_rises_only_while_samples_at_the_ceiling_come_fast() {
        let mut pace = Pace::new(Timestamp(0));
        let mut now = 0;
        let mut after_window = |samples, interval| {
            for _ in 0..samples {
                pace.note_sample(interval);
            }
            now += WINDOW_NS;
            pace.ceiling(Timestamp(now)) / USUAL_CEILING
        };
        assert_eq!(after_window(5000, FIRST_INTERVAL), 1);
        let windows = [5000, 5000, 5000, 5000, 300, 0, 0, 0, 0];
        assert_eq!(windows.map(|samples| after_window(samples, USUAL_CEILING)), [2, 4, 8, 8, 8, 4, 2, 1, 1]);
    }
}
