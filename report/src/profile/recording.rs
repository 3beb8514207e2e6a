//! What is known of one recording as a whole: how it was made, its events, and the kernel's total count of each.

use std::fs::File;
use std::sync::Mutex;

use precord_format::{
    Caches, CounterTime, CpuTime, Event, EventId, EventKind, EventTotal, Loss, Marker, ProcessFacts, Remark,
    Run, Timestamp, Totals,
};

use super::heap::HeapLog;

pub struct Recording {
    /// As the user named it.
    pub name: String,
    /// `None` if the file's `Run` chunk is damaged.
    pub run: Option<Run>,
    /// The events as they were opened, each with its id in the profile.
    pub events: Vec<(Event, EventId)>,
    pub totals: Option<Totals>,
    /// The event ids in these are already translated to the profile's.
    pub(super) counter_times: Vec<CounterTime>,
    /// For each of `events`, the sum of the periods of all samples, including those that `--keep-last` dropped.
    pub(super) sampled_totals: Vec<u64>,
    /// The event ids in these are already translated to the profile's.
    pub losses: Vec<Loss>,
    pub remarks: Vec<Remark>,
    /// Their times are raw timestamps. `since_start` converts them to the profile's time.
    pub markers: Vec<Marker>,
    pub(super) process_facts: Vec<ProcessFacts>,
    pub heap: HeapLog,
    /// Whether the file has its `End` chunk.
    pub is_finished: bool,
    /// `--keep-last` has dropped the oldest segments, so the totals cover a longer time than the samples.
    pub is_trimmed: bool,
    pub damaged_bytes: u64,
    /// How many segments have been read.
    pub segments: usize,
    /// How many bytes of the file have been read.
    pub bytes: u64,
    /// The file's length up to the end of its last complete chunk.
    pub bytes_in_complete_chunks: u64,
    /// The size in the file of the `Names` and `Image` chunks.
    pub bytes_of_names: u64,
    /// Set for a recording that is being read as it grows.
    pub is_live: bool,
    /// See the method `origin`.
    pub(super) origin: Option<Timestamp>,
    /// The file that samples are read from. `None` if they are held in memory.
    pub(super) file: Option<Mutex<File>>,
}

impl Recording {
    pub(super) fn new(name: &str, file: Option<File>) -> Self {
        Self {
            name: name.into(),
            run: None,
            events: Vec::new(),
            totals: None,
            counter_times: Vec::new(),
            sampled_totals: Vec::new(),
            losses: Vec::new(),
            remarks: Vec::new(),
            markers: Vec::new(),
            process_facts: Vec::new(),
            heap: HeapLog::default(),
            is_finished: false,
            is_trimmed: false,
            damaged_bytes: 0,
            segments: 0,
            bytes: 0,
            bytes_in_complete_chunks: 0,
            bytes_of_names: 0,
            is_live: false,
            origin: None,
            file: file.map(Mutex::new),
        }
    }

    /// The timestamp, on the recording's clock, that is time 0 in the profile.
    pub fn origin(&self) -> Timestamp {
        self.origin.unwrap_or_default()
    }

    /// In nanoseconds.
    pub fn since_start(&self, time: Timestamp) -> u64 {
        time.0.saturating_sub(self.origin().0)
    }

    /// In nanoseconds. `None` if the recording has no totals, as when it is unfinished, or if it is simulated.
    pub fn duration(&self) -> Option<u64> {
        self.totals.as_ref().filter(|_| !self.is_simulated()).map(|totals| self.since_start(totals.end))
    }

    pub fn simulated_caches(&self) -> Option<Caches> {
        self.events.iter().find_map(|(event, _)| event.simulated_caches)
    }

    pub fn is_simulated(&self) -> bool {
        self.simulated_caches().is_some()
    }

    /// The target's CPU time by the scheduler's accounting. `None` if it is far less than the time for which the events
    /// were running, as when child processes were never waited for.
    pub fn cpu_time(&self) -> Option<CpuTime> {
        let totals = self.totals.as_ref()?;
        let longest_running_ns =
            totals.events.iter().flatten().map(|total| total.running_ns).max().unwrap_or(0);
        totals.cpu_time.filter(|cpu| {
            cpu.user_plus_kernel_ns() > 0
                && significant_excess(longest_running_ns, cpu.user_plus_kernel_ns()).is_none()
        })
    }

    /// How long the target's threads ran, in nanoseconds. `None` if whole CPUs were recorded, or `--keep-last` dropped
    /// the start.
    pub fn time_on_cpus(&self) -> Option<u64> {
        let totals = self.totals.as_ref().filter(|totals| totals.cpu_time.is_some() && !self.is_trimmed)?;
        let enabled = totals.events.iter().flatten().map(|total| total.enabled_ns).max();
        enabled.max(self.cpu_time().map(CpuTime::user_plus_kernel_ns))
    }

    /// The fraction of the time, from 0 to 1, for which a multiplexed event was on a hardware counter. `None` if the
    /// event was not multiplexed.
    pub fn share_on_counter(&self, event: EventId) -> Option<f64> {
        /// The kernel updates the two times a moment apart, which is not multiplexing.
        const NEARLY_ALL: f64 = 0.995;
        let time = self.counter_times.iter().find(|time| time.event == event)?;
        Some(time.running_ns as f64 / time.wanted_ns as f64).filter(|share| *share < NEARLY_ALL)
    }

    /// Scales an amount up for multiplexing, as if the event had been on a counter all the time.
    pub(super) fn scaled(&self, event: EventId, amount: u64) -> u64 {
        match self.share_on_counter(event) {
            Some(share) if share > 0.0 => (amount as f64 / share).round() as u64,
            _ => amount,
        }
    }

    /// The kernel's total count of the event, scaled for multiplexing. `None` for a trimmed recording, whose count
    /// covers a longer time than its samples.
    pub fn counted(&self, event: EventId) -> Option<u64> {
        self.counted_in_whole_run(event).filter(|_| !self.is_trimmed)
    }

    pub fn counted_in_whole_run(&self, event: EventId) -> Option<u64> {
        let total = (*self.totals.as_ref()?.events.get(self.index_of(event)?)?)?;
        Some(self.scaled(event, total.value))
    }

    /// For a trimmed recording: the sum of the periods of the event's samples, including the dropped samples.
    pub fn sampled_in_whole_run(&self, event: EventId) -> Option<u64> {
        Some(self.scaled(event, *self.sampled_totals.get(self.index_of(event)?)?))
    }

    /// The event as this recording opened it.
    pub fn event_as_opened(&self, event: EventId) -> Option<&Event> {
        Some(&self.events[self.index_of(event)?].0)
    }

    fn index_of(&self, event: EventId) -> Option<usize> {
        self.events.iter().position(|(_, id)| *id == event)
    }

    /// The first event that measures CPU time and has a total count.
    pub fn cpu_time_event(&self) -> Option<(EventId, EventTotal)> {
        let mut events = self.events.iter().zip(&self.totals.as_ref()?.events);
        events
            .find_map(|((event, id), total)| Some((*id, total.filter(|_| event.kind == EventKind::CpuTime)?)))
    }

    /// The nanoseconds by which the scheduler's CPU time exceeds the count of the `cpu_time_event`, if that is
    /// significant.
    pub fn unwatched_cpu_time(&self) -> Option<u64> {
        significant_excess(self.cpu_time()?.user_plus_kernel_ns(), self.cpu_time_event()?.1.value)
    }
}

/// Returns `more_ns - less_ns`, if that is over a fifth of `more_ns` plus an allowance for rounding.
fn significant_excess(more_ns: u64, less_ns: u64) -> Option<u64> {
    /// Two of the 10 ms clock ticks in which /proc reports CPU times.
    const SLACK_NS: u64 = 20_000_000;
    more_ns.checked_sub(less_ns).filter(|excess| *excess > SLACK_NS + more_ns / 5)
}
