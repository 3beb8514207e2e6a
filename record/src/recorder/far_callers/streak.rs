//! A streak is a series of reads that all found the same callers for one frame.
//!
//! Two callers can leave the same frames in a sample's copy, so no single read proves anything. But reads come at
//! random times. A second caller with a share `p` of the time escapes `n` of them with a probability of `(1 - p)^n`.

use std::cell::Cell;
use std::rc::Rc;

use foldhash::HashSet;
use precord_format::{StackId, Timestamp};

use super::read::Activation;

/// Whatever `p` is, a second caller then gives under 0.4% of the samples the wrong callers, on average.
const READS_IF_NEVER_CHANGED: u32 = 100;
/// Callers that change get a new chance of a lucky streak at each change. This keeps the same bound.
const READS_IF_CHANGED: u32 = 250;
/// A streak of fewer reads than this shows a brief caller. Such a caller is likely to come again between two reads.
const READS_OF_BRIEF_CALLER: u32 = 10;
const READS_AFTER_BRIEF_CALLER: u32 = 1000;
/// A frame's first samples come before any read, and its last samples may come after all.
const MARGIN_NS: u64 = 5_000_000;
/// Two samples that are at most this far apart show that the thread ran from one to the other.
const WITNESS_GAP_NS: u64 = 2_500_000;

/// The callers that some read found between two close samples of the same frame.
///
/// A read of a frame that the thread has left can lead into newer frames, and so find callers that the frame never had.
/// Such callers are seldom witnessed.
pub type Witnessed = HashSet<StackId>;

pub struct Streak {
    pub callers: StackId,
    /// The callers of the last earlier streak that had been witnessed when it ended.
    earlier_callers: Option<StackId>,
    first_read: Timestamp,
    last_read: Cell<Timestamp>,
    /// The reads that count as evidence. See `UncountedRead`.
    counted_reads: Cell<u32>,
    needed_reads: Cell<u32>,
    /// No earlier read found other callers.
    is_first: bool,
    /// No later read has found other callers.
    is_last: Cell<bool>,
}

impl Streak {
    pub fn first(callers: StackId, now: Timestamp) -> Rc<Self> {
        Rc::new(Self::new(callers, now))
    }

    fn new(callers: StackId, now: Timestamp) -> Self {
        Self {
            callers,
            earlier_callers: None,
            first_read: now,
            last_read: Cell::new(now),
            counted_reads: Cell::new(0),
            needed_reads: Cell::new(READS_IF_NEVER_CHANGED),
            is_first: true,
            is_last: Cell::new(true),
        }
    }

    /// Ends this streak, and returns the one that follows it.
    fn end(&self, callers: StackId, now: Timestamp, witnessed: &Witnessed) -> Rc<Self> {
        self.is_last.set(false);
        self.needed_reads.set(self.needed_reads.get().max(READS_IF_CHANGED));
        let was_brief = self.counted_reads.get() < READS_OF_BRIEF_CALLER;
        let needed_reads = Cell::new(if was_brief { READS_AFTER_BRIEF_CALLER } else { READS_IF_CHANGED });
        let earlier_callers = witnessed.get(&self.callers).copied().or(self.earlier_callers);
        Rc::new(Self { earlier_callers, needed_reads, is_first: false, ..Self::new(callers, now) })
    }

    /// Extends the streak, or replaces it with a new one.
    pub fn note_read(streak: &mut Rc<Self>, callers: StackId, now: Timestamp, witnessed: &Witnessed) {
        if streak.callers == callers {
            streak.last_read.set(now);
        } else {
            *streak = streak.end(callers, now, witnessed);
        }
    }

    /// A read has found other callers, but not all of them. The known callers stay, and their evidence starts again.
    pub fn note_doubt(streak: &mut Rc<Self>, witnessed: &Witnessed) {
        *streak = streak.end(streak.callers, streak.last_read(), witnessed);
    }

    /// The best guess for a sample that this streak does not confirm.
    pub fn likeliest_callers(&self, witnessed: &Witnessed) -> StackId {
        self.earlier_callers.filter(|_| !witnessed.contains(&self.callers)).unwrap_or(self.callers)
    }

    fn count_read(&self) {
        self.counted_reads.set(self.counted_reads.get().saturating_add(1));
    }

    pub fn last_read(&self) -> Timestamp {
        self.last_read.get()
    }

    pub fn is_long_enough(&self) -> bool {
        self.counted_reads.get() >= self.needed_reads.get()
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
    /// The time of the thread's last sample before the read.
    pub(super) sample_before: Timestamp,
    /// Innermost first.
    pub(super) streaks: Vec<(Activation, Rc<Streak>)>,
}

impl UncountedRead {
    /// Frames stay in memory after their functions have returned, so a read can find callers that the thread has left.
    /// Such a read would agree with the last one whatever the thread does in between. So a read counts only for the
    /// frames that the next sample has too. `outermost` is that sample's last copied frame, if it has far callers.
    pub(super) fn note_sample(
        latest: &mut Option<Self>,
        time: Timestamp,
        outermost: Option<Activation>,
        witnessed: &mut Witnessed,
    ) {
        let Some(read) = latest else { return };
        if time <= read.time {
            // A sample without far callers is no witness.
            if outermost.is_some() {
                read.sample_before = time;
            }
            return;
        }
        let is_witnessed = time.0.saturating_sub(read.sample_before.0) <= WITNESS_GAP_NS;
        for (_, streak) in read.streaks.iter().skip_while(|(activation, _)| Some(*activation) != outermost) {
            streak.count_read();
            if is_witnessed {
                witnessed.insert(streak.callers);
            }
        }
        *latest = None;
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
            Streak::note_read(streak, read, at(ms + 1), &Witnessed::default());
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
        assert_eq!(confirmed(600, |ms| u32::from(ms == 401)), (0.0, 0.0));
        // The sample between the last read of the first caller and the first read of the second is in doubt.
        assert_eq!(confirmed(1000, |ms| u32::from(ms > 1000)), (99.9, 0.0));
    }

    #[test]
    fn callers_that_were_never_witnessed_give_way_to_earlier_ones_that_were() {
        let (real, other, now) = (StackId(1), StackId(2), Timestamp(0));
        let mut witnessed = Witnessed::from_iter([real]);
        let mut streak = Streak::first(real, now);
        Streak::note_read(&mut streak, other, now, &witnessed);
        assert_eq!(streak.likeliest_callers(&witnessed), real);
        witnessed.insert(other);
        assert_eq!(streak.likeliest_callers(&witnessed), other);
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
