//! The live heap and the resident memory over time, for the timeline and the HTML page.

use foldhash::HashSet;

use crate::Error;
use crate::profile::Level;
use crate::query::Selection;

/// The names of the two curves in CSV and JSON, and for people.
const LIVE_HEAP: &str = "live-heap";
const RESIDENT: &str = "resident";

/// Time, divided into steps. The times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Steps {
    pub start: u64,
    pub interval: u64,
    pub count: usize,
}

/// Each curve has the most bytes in each step, so that a short peak is not lost. Several recordings are added up.
pub struct Memory {
    pub steps: Steps,
    pub heap: Vec<u64>,
    pub resident: Vec<u64>,
}

/// Finds the highest level in each step. The levels must come in order of time.
struct Maxima {
    steps: Steps,
    /// The last one is of the step that `current` began in.
    by_step: Vec<u64>,
    current: u64,
}

impl Maxima {
    fn new(steps: Steps) -> Self {
        Self { steps, by_step: Vec::new(), current: 0 }
    }

    fn note(&mut self, Level { time, bytes }: Level) {
        if let Some(since_start) = time.checked_sub(self.steps.start) {
            let step = (since_start / self.steps.interval).min(self.steps.count as u64) as usize;
            self.by_step.resize(self.by_step.len().max(step + 1), self.current);
            self.by_step[step] = self.by_step[step].max(bytes);
        }
        self.current = bytes;
    }

    fn add_to(mut self, sums: &mut [u64]) {
        self.by_step.resize(self.steps.count, self.current);
        for (sum, bytes) in sums.iter_mut().zip(self.by_step) {
            *sum = sum.saturating_add(bytes);
        }
    }
}

impl Memory {
    /// `None` if the heap was not recorded. The heap is that of the allocations that the filters keep, and the resident
    /// memory that of the processes.
    pub fn of(selection: &Selection, steps: Steps) -> Result<Option<Self>, Error> {
        let profile = selection.profile;
        if !profile.has_heap() {
            return Ok(None);
        }
        // A block that was allocated before `--time` can still be in use within it.
        let mut at_any_time = selection.clone();
        at_any_time.filter.time = None;
        let kept_threads = profile.thread_ids().filter(|task| selection.keeps_thread(*task));
        let processes: HashSet<_> =
            kept_threads.map(|task| (profile[task].recording, profile[task].pid)).collect();

        let mut memory = Self { steps, heap: vec![0; steps.count], resident: vec![0; steps.count] };
        for recording in 0..profile.recordings.len() {
            let (mut heap, mut resident) = (Maxima::new(steps), Maxima::new(steps));
            profile.heap_levels(
                recording,
                |sample| at_any_time.kept_period(sample).is_some(),
                |level| heap.note(level),
            )?;
            profile.resident_levels(
                recording,
                |pid| processes.contains(&(recording, pid)),
                |level| resident.note(level),
            );
            heap.add_to(&mut memory.heap);
            resident.add_to(&mut memory.resident);
        }
        Ok(Some(memory))
    }

    pub fn curves(&self) -> [(&'static str, &[u64]); 2] {
        [(LIVE_HEAP, &self.heap), (RESIDENT, &self.resident)]
    }

    /// The highest value of either curve, and at least 1. Both are drawn to this scale.
    pub fn highest(&self) -> u64 {
        self.heap.iter().chain(&self.resident).copied().max().unwrap_or(0).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_lasts_until_the_next_and_a_short_peak_is_kept() {
        let mut maxima = Maxima::new(Steps { start: 100, interval: 10, count: 5 });
        for (time, bytes) in [(50, 9), (60, 3), (121, 8), (122, 1), (145, 2), (150, 7), (900, 6)] {
            maxima.note(Level { time, bytes });
        }
        let mut sums = [0; 5];
        maxima.add_to(&mut sums);
        assert_eq!(sums, [3, 3, 8, 1, 2]);
    }
}
