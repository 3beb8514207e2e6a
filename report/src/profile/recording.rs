//! What is known of one recording as a whole: its run, its events, and their own counts.

use std::fs::File;
use std::sync::Mutex;

use precord_format::{
    CounterTime, CpuTime, Event, EventId, EventKind, EventTotal, Loss, Remark, Run, Timestamp, Totals,
};

pub struct Recording {
    /// As the user named it.
    pub name: String,
    /// `None` if that part of the file is damaged.
    pub run: Option<Run>,
    /// The events as they were opened, each with its id in the profile.
    pub events: Vec<(Event, EventId)>,
    pub totals: Option<Totals>,
    /// With the profile's event ids.
    pub(super) counter_times: Vec<CounterTime>,
    /// In the order of `events`.
    pub(super) sampled_totals: Vec<u64>,
    /// With the profile's event ids.
    pub losses: Vec<Loss>,
    pub remarks: Vec<Remark>,
    pub is_finished: bool,
    /// `--keep-last` has dropped its beginning, so its totals cover more than its samples.
    pub is_trimmed: bool,
    pub damaged_bytes: u64,
    pub segments: usize,
    pub bytes: u64,
    /// Up to the end of its last whole chunk.
    pub whole_bytes: u64,
    pub bytes_of_names: u64,
    /// Set for a recording that is being read as it grows.
    pub is_live: bool,
    pub(super) origin: Option<Timestamp>,
    /// Where its samples are read from. `None` if they are held in memory.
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
            is_finished: false,
            is_trimmed: false,
            damaged_bytes: 0,
            segments: 0,
            bytes: 0,
            whole_bytes: 0,
            bytes_of_names: 0,
            is_live: false,
            origin: None,
            file: file.map(Mutex::new),
        }
    }

    /// The moment on its own clock that the profile's times count from.
    pub fn origin(&self) -> Timestamp {
        self.origin.unwrap_or_default()
    }

    pub fn since_start(&self, time: Timestamp) -> u64 {
        time.0.saturating_sub(self.origin().0)
    }

    pub fn duration(&self) -> Option<u64> {
        self.totals.as_ref().map(|totals| self.since_start(totals.end))
    }

    /// The target's CPU time by the scheduler's accounting. `None` if far less than the events saw, as when children
    /// were never waited for.
    pub fn cpu_time(&self) -> Option<CpuTime> {
        let totals = self.totals.as_ref()?;
        let watched = totals.events.iter().flatten().map(|total| total.running_ns).max().unwrap_or(0);
        totals.cpu_time.filter(|cpu| cpu.both() > 0 && significant_excess(watched, cpu.both()).is_none())
    }

    /// From 0 to 1, for a hardware event that had to share the counters, or never got one.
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

    /// The event's own count, scaled as its samples are. `None` for a trimmed recording, whose count covers more than
    /// its samples.
    pub fn counted(&self, event: EventId) -> Option<u64> {
        self.counted_in_whole_run(event).filter(|_| !self.is_trimmed)
    }

    pub fn counted_in_whole_run(&self, event: EventId) -> Option<u64> {
        let total = (*self.totals.as_ref()?.events.get(self.index_of(event)?)?)?;
        Some(self.scaled(event, total.value))
    }

    /// For a trimmed recording: what its samples stood for, the dropped ones too.
    pub fn sampled_in_whole_run(&self, event: EventId) -> Option<u64> {
        Some(self.scaled(event, *self.sampled_totals.get(self.index_of(event)?)?))
    }

    /// The event as this recording opened it.
    pub fn opened(&self, event: EventId) -> Option<&Event> {
        Some(&self.events[self.index_of(event)?].0)
    }

    fn index_of(&self, event: EventId) -> Option<usize> {
        self.events.iter().position(|(_, id)| *id == event)
    }

    /// The first event of CPU time that has a count.
    pub fn clock(&self) -> Option<(EventId, EventTotal)> {
        let mut events = self.events.iter().zip(&self.totals.as_ref()?.events);
        events
            .find_map(|((event, id), total)| Some((*id, total.filter(|_| event.kind == EventKind::CpuTime)?)))
    }

    /// The CPU time that the scheduler charged beyond the clock's count, if that excess is significant.
    pub fn unwatched_cpu_time(&self) -> Option<u64> {
        significant_excess(self.cpu_time()?.both(), self.clock()?.1.value)
    }
}

/// The difference, if it exceeds a fifth of `more_ns` by more than ticks can explain.
fn significant_excess(more_ns: u64, less_ns: u64) -> Option<u64> {
    /// Two ticks of the times in /proc.
    const SLACK_NS: u64 = 20_000_000;
    more_ns.checked_sub(less_ns).filter(|excess| *excess > SLACK_NS + more_ns / 5)
}
