//! How much memory was in use over time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use precord_format::{Error, EventKind, Pid, Sample};

use super::Profile;
use super::heap::{Lifetime, Release};

/// So many bytes, from this time until the next level's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub time: u64,
    pub bytes: u64,
}

impl Level {
    /// The higher of the two, or the earlier if they are equal.
    pub fn higher(self, later: Self) -> Self {
        if later.bytes > self.bytes { later } else { self }
    }
}

/// Adds up allocations that come in order of time, and reports each level. It holds only the blocks that are in use.
struct LiveHeap<Report> {
    level: Level,
    releases: BinaryHeap<Reverse<Release>>,
    report: Report,
}

impl<Report: FnMut(Level)> LiveHeap<Report> {
    /// A level is reported only when time has moved on, so that it includes all the changes of its moment.
    fn move_to(&mut self, time: u64) {
        if time > self.level.time {
            (self.report)(self.level);
            self.level.time = time;
        }
    }

    fn release_until(&mut self, time: u64) {
        while let Some(&Reverse(release)) = self.releases.peek().filter(|next| next.0.time <= time) {
            self.releases.pop();
            self.move_to(release.time);
            self.level.bytes = self.level.bytes.saturating_sub(release.bytes);
        }
    }

    fn add(&mut self, time: u64, lifetime: &Lifetime) {
        self.release_until(time);
        self.move_to(time);
        self.level.bytes = self.level.bytes.saturating_add(lifetime.bytes_at_start());
        self.releases.extend(lifetime.releases().map(Reverse));
    }

    fn finish(mut self) {
        self.release_until(u64::MAX);
        (self.report)(self.level);
    }
}

impl Profile {
    /// Reports each level of one recording's live heap, in order of time. Only the allocations that are kept count.
    pub fn heap_levels(
        &self,
        recording: usize,
        is_kept: impl Fn(&Sample) -> bool,
        report: impl FnMut(Level),
    ) -> Result<(), Error> {
        let mut heap = LiveHeap { level: Level::default(), releases: BinaryHeap::new(), report };
        let mut lifetime = Lifetime::default();
        self.scan(self.blocks_of(recording), |samples| {
            samples.sort_by_key(|sample| sample.time);
            for sample in samples.iter_mut().filter(|sample| self[sample.event].kind == EventKind::Allocated)
            {
                sample.stack = self.allocation_site(sample.stack);
                if is_kept(sample) {
                    self.find_lifetime(sample, &mut lifetime);
                    heap.add(sample.time.0, &lifetime);
                }
            }
            Ok(())
        })?;
        heap.finish();
        Ok(())
    }

    /// The first time at which the kept allocations of one recording held the most.
    pub fn peak_of_heap(&self, recording: usize, is_kept: impl Fn(&Sample) -> bool) -> Result<Level, Error> {
        let mut peak = Level::default();
        self.heap_levels(recording, is_kept, |level| peak = peak.higher(level))?;
        Ok(peak)
    }

    /// As `peak_of_heap`, for all allocations.
    pub fn peak_of_whole_heap(&self, recording: usize) -> Result<Level, Error> {
        let known = &self.recordings[recording].heap.peak;
        let peak = known.get().map_or_else(|| self.peak_of_heap(recording, |_| true), |peak| Ok(*peak))?;
        Ok(*known.get_or_init(|| peak))
    }

    /// Reports each level of the resident memory of one recording's kept processes, in order of time.
    pub fn resident_levels(
        &self,
        recording: usize,
        is_kept: impl Fn(Pid) -> bool,
        mut report: impl FnMut(Level),
    ) {
        let recording = &self.recordings[recording];
        let mut by_process = HashMap::default();
        let mut bytes = 0u64;
        for readings in recording.heap.resident.chunk_by(|one, next| one.time == next.time) {
            for reading in readings.iter().filter(|reading| is_kept(reading.pid)) {
                let before = by_process.insert(reading.pid, reading.bytes).unwrap_or(0);
                bytes = bytes.saturating_sub(before).saturating_add(reading.bytes);
            }
            report(Level { time: recording.since_start(readings[0].time), bytes });
        }
    }
}
