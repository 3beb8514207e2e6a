//! How long each sampled allocation lived.
//!
//! A block is in use from its sample until it is freed, or its process calls exec or exits. Times are nanoseconds since
//! the start of the recording, unless they are `Timestamp`s.

use std::sync::OnceLock;

use precord_format::{BlockId, EventKind, Field, Free, HeapUpdate, Pid, ResidentMemory, Sample, Timestamp};

use super::{Level, Profile};

/// One recording's heap updates, joined.
#[derive(Default)]
pub struct HeapLog {
    /// Sorted by block, once the profile is finalized.
    frees: Vec<Free>,
    /// The pid and the time of each exec. Sorted, once the profile is finalized.
    pub(super) execs: Vec<(Pid, u64)>,
    pub resident: Vec<ResidentMemory>,
    /// The longest mean interval between samples, in bytes.
    pub interval: u64,
    complete_until: Timestamp,
    /// The frees of blocks that were allocated up to this time may have been lost.
    pub frees_lost_until: Option<Timestamp>,
    /// A part of the file is damaged, and no update has come since.
    is_after_damage: bool,
    /// Of all processes together. It is found on first use.
    pub(super) peak: OnceLock<Level>,
}

impl HeapLog {
    pub(super) fn add(&mut self, update: HeapUpdate) {
        self.complete_until = self.complete_until.max(update.complete_until);
        self.interval = self.interval.max(update.interval);
        self.frees_lost_until = self.frees_lost_until.max(update.frees_lost_at);
        if self.is_after_damage && update.complete_until == self.complete_until {
            self.frees_lost_until = self.frees_lost_until.max(Some(update.complete_until));
            self.is_after_damage = false;
        }
        self.frees.extend(update.frees);
        self.resident.extend(update.resident);
    }

    /// The damaged part may have held frees.
    pub(super) fn note_damage(&mut self) {
        self.is_after_damage = true;
    }

    pub fn has_lost_frees(&self) -> bool {
        self.frees_lost_until.is_some() || self.is_after_damage
    }

    pub(super) fn finalize(&mut self) {
        self.frees.sort_unstable_by_key(|free| (free.block, free.time));
        self.execs.sort_unstable();
        self.peak.take();
    }

    fn frees_of(&self, block: BlockId) -> &[Free] {
        let from_first = &self.frees[self.frees.partition_point(|free| free.block < block)..];
        &from_first[..from_first.partition_point(|free| free.block == block)]
    }

    fn next_exec(&self, pid: Pid, after: u64) -> Option<u64> {
        let next = self.execs.get(self.execs.partition_point(|exec| *exec <= (pid, after)))?;
        (next.0 == pid).then_some(next.1)
    }
}

/// The end of some of a block's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub time: u64,
    pub bytes: u64,
}

/// What became of one sampled allocation. It is reused from sample to sample.
#[derive(Default)]
pub struct Lifetime {
    start: u64,
    /// In order of time.
    releases: Vec<Release>,
    /// The bytes that were never freed.
    pub bytes_at_end: u64,
    /// When its process exited.
    exit: Option<u64>,
}

impl Lifetime {
    /// The releases in order of time, with the process's exit as the last.
    pub fn releases(&self) -> impl Iterator<Item = Release> {
        let at_exit = self.exit.map(|time| Release { time, bytes: self.bytes_at_end });
        self.releases.iter().copied().chain(at_exit.filter(|release| release.bytes > 0))
    }

    pub fn bytes_at(&self, time: u64) -> u64 {
        if time < self.start {
            return 0;
        }
        let released = self.releases().filter(|release| release.time <= time);
        self.bytes_at_start() - released.map(|release| release.bytes).sum::<u64>()
    }

    /// The sample's period, less the bytes of which it is unknown whether they were freed.
    pub fn bytes_at_start(&self) -> u64 {
        self.bytes_at_end + self.releases.iter().map(|release| release.bytes).sum::<u64>()
    }

    fn release(&mut self, time: u64, bytes: u64) {
        let bytes = bytes.min(self.bytes_at_end);
        self.bytes_at_end -= bytes;
        self.releases.push(Release { time: time.max(self.start), bytes });
    }
}

impl Profile {
    pub fn has_heap(&self) -> bool {
        self.events.iter().any(|event| event.kind == EventKind::Allocated)
    }

    /// Fills in the lifetime of a sample of `allocated`.
    pub fn find_lifetime(&self, sample: &Sample, lifetime: &mut Lifetime) {
        let thread = &self[sample.task];
        let recording = &self.recordings[thread.recording];
        let (log, start) = (&recording.heap, sample.time.0);
        lifetime.releases.clear();
        (lifetime.start, lifetime.bytes_at_end, lifetime.exit) = (start, sample.period, None);

        if let Some(lived) = sample.fields.lifetime_ns() {
            return lifetime.release(start.saturating_add(lived), sample.period);
        }
        for free in log.frees_of(BlockId(sample.fields.get(Field::Block).unwrap_or(0))) {
            lifetime.release(recording.since_start(free.time), free.part.unwrap_or(sample.period));
        }
        // A block whose free may be missing is left out, because it would look like a leak.
        let may_lack_free = log.is_after_damage
            || start > recording.since_start(log.complete_until) && !recording.is_finished
            || log.frees_lost_until.is_some_and(|lost| start <= recording.since_start(lost));
        if may_lack_free {
            lifetime.bytes_at_end = 0;
            return;
        }
        lifetime.exit = self.process_of(sample.task).end;
        let is_of_this_process = |exec: &u64| lifetime.exit.is_none_or(|exit| *exec <= exit);
        if let Some(exec) = log.next_exec(thread.pid, start).filter(is_of_this_process) {
            lifetime.release(exec, sample.period);
        }
    }
}
