//! Which of two events samples a CPU.
//!
//! A disabled clock event keeps what is left of its period. So where in the program each event resumes depends on the
//! other event's period, and no loop can run in lockstep with both.

use precord_format::Timestamp;

/// The length of a turn in samples, for a program with few threads.
const SAMPLES: std::ops::RangeInclusive<usize> = 10..=30;
/// A change of turn interrupts the program once for each thread, even a sleeping one. So turns get longer as the number
/// of threads grows. Above this many threads, turns stop changing, because a small ring would fill up during one
/// change.
const MOST_THREADS: usize = 256;

pub struct Turns {
    /// Whose turn it is: 0 or 1.
    current: usize,
    /// When the current turn began.
    since: Timestamp,
    /// How many samples the current turn has had.
    samples: usize,
    /// How many samples the current turn lasts, for every two threads.
    length: usize,
    random: fastrand::Rng,
}

impl Turns {
    pub fn new(mut random: fastrand::Rng) -> Self {
        Self { current: 0, since: Timestamp(0), samples: 0, length: random.usize(SAMPLES), random }
    }

    pub fn current(&self) -> usize {
        self.current
    }

    /// Counts a sample. Returns whether it was that event's turn when it took the sample.
    pub fn accepts(&mut self, turn: usize, time: Timestamp) -> bool {
        let is_current = turn == self.current;
        self.samples += usize::from(is_current);
        is_current == (time >= self.since)
    }

    pub fn is_turn_over(&self, threads: usize) -> bool {
        threads <= MOST_THREADS && self.samples >= self.length * threads.div_ceil(2)
    }

    /// Gives the turn to the other event, which must have been enabled before `now`.
    pub fn change(&mut self, now: Timestamp) {
        self.current = 1 - self.current;
        self.since = now;
        self.samples = 0;
        self.length = self.random.usize(SAMPLES);
    }

    /// Whether the last change of turn was so recent that a fork reported now may have been in progress during it.
    pub fn has_just_changed(&self, now: Timestamp) -> bool {
        const LONGEST_FORK_NS: u64 = 200_000_000;
        now.0.saturating_sub(self.since.0) < LONGEST_FORK_NS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn while_both_events_run_each_moment_belongs_to_one() {
        let mut turns = Turns::new(fastrand::Rng::with_seed(1));
        turns.change(Timestamp(100));
        let accepted =
            [(0, 99), (1, 99), (0, 100), (1, 100)].map(|(turn, time)| turns.accepts(turn, Timestamp(time)));
        assert_eq!(accepted, [true, false, false, true]);
    }

    #[test]
    fn turns_get_longer_with_the_number_of_threads() {
        let length_for = |threads| {
            let mut turns = Turns::new(fastrand::Rng::with_seed(1));
            (1..100_000).find(|_| turns.accepts(0, Timestamp(1)) && turns.is_turn_over(threads))
        };
        let short = length_for(1).unwrap();
        assert!(SAMPLES.contains(&short));
        assert_eq!([length_for(100), length_for(1000)], [Some(50 * short), None]);
    }
}
