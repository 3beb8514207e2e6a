//! A streak is a series of reads that all found the same callers for one frame.
//!
//! Two callers can leave the same frames in a sample's copy, so no single read proves anything. But reads come at
//! random times. A second caller with a share `p` of the time escapes `n` of them with a probability of `(1 - p)^n`.

use std::cell::Cell;
use std::rc::Rc;

use precord_format::{StackId, Timestamp};

use super::read::Activation;

/// Whatever `p` is, a second caller then gives under 0.4% of the samples the wrong callers, on average.
const READS_FOR_FIRST_STREAK: u32 = 100;
/// Callers that have changed before get a new chance of a lucky streak at each change. This keeps the same bound.
const READS_FOR_LATER_STREAKS: u32 = 250;
/// A frame's first samples come before any read, and its last samples may come after all.
const MARGIN_NS: u64 = 5_000_000;

pub struct Streak {
    pub callers: StackId,
    first_read: Timestamp,
    last_read: Cell<Timestamp>,
    /// The reads that count as evidence. See `UncountedRead`.
    counted_reads: Cell<u32>,
    /// No earlier read found other callers.
    is_first: bool,
    /// No later read has found other callers.
    is_last: Cell<bool>,
}

impl Streak {
    pub fn first(callers: StackId, now: Timestamp) -> Rc<Self> {
        Self::new(callers, now, true)
    }

    fn new(callers: StackId, now: Timestamp, is_first: bool) -> Rc<Self> {
        Rc::new(Self {
            callers,
            first_read: now,
            last_read: Cell::new(now),
            counted_reads: Cell::new(0),
            is_first,
            is_last: Cell::new(true),
        })
    }

    /// Extends the streak, or replaces it with a new one.
    pub fn note_read(streak: &mut Rc<Self>, callers: StackId, now: Timestamp) {
        if streak.callers == callers {
            streak.last_read.set(now);
        } else {
            streak.is_last.set(false);
            *streak = Self::new(callers, now, false);
        }
    }

    /// A read has found other callers, but not all of them. The known callers stay, and their evidence starts again.
    pub fn note_doubt(streak: &mut Rc<Self>) {
        streak.is_last.set(false);
        *streak = Self::new(streak.callers, streak.last_read(), false);
    }

    fn count_read(&self) {
        self.counted_reads.set(self.counted_reads.get().saturating_add(1));
    }

    pub fn last_read(&self) -> Timestamp {
        self.last_read.get()
    }

    pub fn is_long_enough(&self) -> bool {
        self.counted_reads.get()
            >= if self.is_first { READS_FOR_FIRST_STREAK } else { READS_FOR_LATER_STREAKS }
    }

    /// Whether a sample that was taken at `time` can be said to have had these callers.
    pub fn confirms(&self, time: Timestamp) -> bool {
        let margin_if = |applies: bool| if applies { MARGIN_NS } else { 0 };
        let from = self.first_read.0.saturating_sub(margin_if(self.is_first));
        let until = self.last_read().0 + margin_if(self.is_last.get());
        self.is_long_enough() && (from..=until).contains(&time.0)
    }
}

/// A thread's last read, until the thread's next sample shows whether it counts as evidence.
pub struct UncountedRead {
    pub(super) time: Timestamp,
    /// Innermost first.
    pub(super) streaks: Vec<(Activation, Rc<Streak>)>,
}

impl UncountedRead {
    /// Frames stay in memory after their functions have returned, so a read can find callers that the thread has left.
    /// Such a read would agree with the last one whatever the thread does in between. So a read counts only for the
    /// frames that the next sample has too. `outermost` is that sample's last copied frame, if it has far callers.
    pub fn note_sample(read: &mut Option<Self>, time: Timestamp, outermost: Option<Activation>) {
        let Some(read) = read.take_if(|read| read.time < time) else { return };
        for (_, streak) in read.streaks.iter().skip_while(|(activation, _)| Some(*activation) != outermost) {
            streak.count_read();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a sample and then, a millisecond later, a read. `callers` is given a time in milliseconds.
    /// Returns the percentages of the samples that are confirmed with the right callers, and with wrong ones.
    fn confirmed(steps: u64, mut callers: impl FnMut(u64) -> u32) -> (f64, f64) {
        let at = |ms: u64| Timestamp(ms * 1_000_000);
        let (mut latest, mut samples) = (None, Vec::new());
        for ms in (0..2 * steps).step_by(2) {
            let (sampled, read) = (StackId(callers(ms)), StackId(callers(ms + 1)));
            let streak = latest.get_or_insert_with(|| Streak::first(read, at(ms + 1)));
            Streak::note_read(streak, read, at(ms + 1));
            streak.count_read();
            samples.push((at(ms), sampled, streak.clone()));
        }
        samples.retain(|(time, _, streak)| streak.confirms(*time));
        let right = samples.iter().filter(|(_, sampled, streak)| streak.callers == *sampled).count();
        let percent = |count: usize| 100.0 * count as f64 / steps as f64;
        (percent(right), percent(samples.len() - right))
    }

    #[test]
    fn callers_are_confirmed_only_within_a_long_streak() {
        assert_eq!(confirmed(100, |_| 1), (100.0, 0.0));
        assert_eq!(confirmed(99, |_| 1), (0.0, 0.0));
        assert_eq!(confirmed(1000, |ms| (ms / 50 % 2) as u32), (0.0, 0.0));
        // The sample between the last read of the first caller and the first read of the second is in doubt.
        assert_eq!(confirmed(1000, |ms| u32::from(ms > 1000)), (99.9, 0.0));
    }

    #[test]
    fn no_share_of_a_second_caller_makes_many_confirmed_samples_wrong() {
        let mut random = fastrand::Rng::with_seed(1);
        for share in [0.001, 0.003, 0.006, 0.01, 0.02, 0.1, 0.5] {
            for steps in [100, 5000] {
                let runs = 200_000 / steps;
                let wrong: f64 =
                    (0..runs).map(|_| confirmed(steps, |_| u32::from(random.f64() < share)).1).sum();
                assert!(wrong / (runs as f64) < 0.5, "{share} in {steps} steps: {wrong} in {runs} runs");
            }
        }
    }
}
