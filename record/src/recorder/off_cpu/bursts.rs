//! Turns absences into samples, at a bounded rate. An absence is one stretch that a thread spends off the CPU.
//!
//! A thread can leave the CPU 100,000 times a second, which is too often to store each absence. So its absences within
//! a short interval, the grain, are merged into a burst. A burst has one sample for each combination of stack, state
//! (waiting or preempted), reason and waker. An absence that is alone in its burst is stored exactly.

use std::ops::Range;

use precord_format::{Field, Sample, Timestamp};

/// No report divides time more finely than this by default, so a finer grain would show nothing more.
const FINEST_GRAIN_NS: u64 = 1_000_000;
const COARSEST_GRAIN_NS: u64 = 1024 * FINEST_GRAIN_NS;
/// The grain doubles once a window has this many samples. It halves after a window with under a quarter as many.
const SAMPLES_PER_WINDOW: usize = 2000;
const WINDOW_NS: u64 = 100_000_000;

/// The longest time that a burst of several absences may span. It adapts to the rate of samples.
pub struct Grain {
    ns: u64,
    window_start: u64,
    samples_in_window: usize,
}

impl Default for Grain {
    fn default() -> Self {
        Self { ns: FINEST_GRAIN_NS, window_start: 0, samples_in_window: 0 }
    }
}

impl Grain {
    fn note_samples(&mut self, count: usize, now: u64) {
        self.samples_in_window += count;
        let windows = now.saturating_sub(self.window_start) / WINDOW_NS;
        if windows > 0 {
            if self.samples_in_window < SAMPLES_PER_WINDOW / 4 {
                self.ns = (self.ns >> windows.min(32)).max(FINEST_GRAIN_NS);
            }
        } else if self.samples_in_window >= SAMPLES_PER_WINDOW {
            self.ns = (2 * self.ns).min(COARSEST_GRAIN_NS);
        } else {
            return;
        }
        (self.window_start, self.samples_in_window) = (now, 0);
    }
}

/// The latest absences of one thread.
#[derive(Default)]
pub struct Burst {
    time: Range<u64>,
    /// One sample for each set of absences that differ only in their times. Its period is their total length.
    sums: Vec<Sample>,
}

impl Burst {
    /// The `time` and `period` of `absence` are its start and length. If it begins a new burst, `emit` gets the samples
    /// of the previous burst.
    pub fn add(&mut self, absence: Sample, grain: &mut Grain, emit: impl FnMut(Sample)) {
        let end = absence.time.0 + absence.period;
        if self.sums.is_empty() || end.saturating_sub(self.time.start) > grain.ns {
            grain.note_samples(self.sums.len(), end);
            self.close(emit);
            self.time.start = absence.time.0;
        }
        self.time.end = end;
        let is_alike = |sum: &&mut Sample| {
            (sum.task, sum.stack, sum.flags, sum.fields)
                == (absence.task, absence.stack, absence.flags, absence.fields)
        };
        match self.sums.iter_mut().find(is_alike) {
            Some(sum) => sum.period += absence.period,
            None => self.sums.push(absence),
        }
    }

    /// Emits the burst's samples. All are spread over the whole burst, so that their sum never exceeds the elapsed time
    /// in any part of the burst.
    pub fn close(&mut self, mut emit: impl FnMut(Sample)) {
        let length = self.time.end.saturating_sub(self.time.start);
        for sum in self.sums.drain(..) {
            // A span of 0 means that the sample lasts exactly its period. Any other span is rounded up to whole
            // microseconds, which take less room in the file.
            let span = if sum.period == length { 0 } else { length.next_multiple_of(1000) };
            let fields = sum.fields.with(Field::Span, span);
            emit(Sample { time: Timestamp(self.time.start), fields, ..sum });
        }
    }
}

#[cfg(test)]
mod tests {
    use precord_format::{StackId, TaskId};

    use super::*;

    const MS: u64 = 1_000_000;

    /// Each thread is off the CPU for the first half of every `cycle`, with two stacks in turn.
    fn samples_of_regular_absences(
        threads: u32,
        cycle: u64,
        time: Range<u64>,
        grain: &mut Grain,
    ) -> Vec<Sample> {
        let mut bursts: Vec<_> = (0..threads).map(|_| Burst::default()).collect();
        let mut samples = Vec::new();
        for (start, turn) in time.step_by(cycle as usize).zip(0..) {
            for (burst, task) in bursts.iter_mut().zip(0..) {
                let (time, task, stack) = (Timestamp(start), TaskId(task), StackId(turn % 2));
                let absence = Sample { time, period: cycle / 2, task, stack, ..Sample::default() };
                burst.add(absence, grain, |sample| samples.push(sample));
            }
        }
        for burst in &mut bursts {
            burst.close(|sample| samples.push(sample));
        }
        samples
    }

    fn absent_ns_in(samples: &[Sample], time: Range<u64>) -> u64 {
        samples.iter().map(|sample| sample.period_before(time.end) - sample.period_before(time.start)).sum()
    }

    #[test]
    fn absences_that_are_far_apart_are_exact() {
        let samples = samples_of_regular_absences(1, 4 * MS, 0..1000 * MS, &mut Grain::default());
        assert_eq!(samples.len(), 250);
        assert_eq!(
            [400 * MS..402 * MS, 402 * MS..404 * MS].map(|time| absent_ns_in(&samples, time)),
            [2 * MS, 0]
        );
    }

    #[test]
    fn frequent_switches_give_few_samples_that_are_spread_evenly() {
        let mut grain = Grain::default();
        let samples = samples_of_regular_absences(200, MS / 2, 0..2000 * MS, &mut grain);
        assert_eq!(absent_ns_in(&samples, 0..u64::MAX), 200 * 1000 * MS);
        // There are 800,000 absences. The bound is 20 windows, plus one window's samples for each of 10 doublings of
        // the grain.
        assert!(samples.len() <= (20 + 10) * SAMPLES_PER_WINDOW, "{}", samples.len());
        for start in (100..1900).step_by(10) {
            let share = absent_ns_in(&samples, start * MS..(start + 10) * MS) as f64 / (200 * 10 * MS) as f64;
            assert!((0.48..0.52).contains(&share), "{share} at {start} ms");
        }
        assert!(grain.ns > FINEST_GRAIN_NS);
        samples_of_regular_absences(1, 4 * MS, 2000 * MS..3000 * MS, &mut grain);
        assert_eq!(grain.ns, FINEST_GRAIN_NS);
    }
}
