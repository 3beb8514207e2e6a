//! Reads the side-band records (tasks, switches and exit reports) while counting, and keeps the state built from them.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use precord_format::{Tid, Timestamp};

use super::counter_set::set_layout;
use super::per_thread::{ExitReport, PerThreadCounts};
use super::side_band_rings::SideBandRings;
use super::switches::SwitchCounter;
use super::thread_counters::ThreadCounters;
use crate::event::dummy_attr;
use crate::kernel::{Body, DetachWatch, Layout, Parser, Record, Sorter, SourceId, Thread};
use crate::rings::{DrainThread, EventRing, RingKind};
use crate::sys::system;

/// The size in bytes that we allow for a mapping record with a long path.
const LARGEST_TASK_RECORD_BYTES: usize = 1024;
/// The size in bytes that we allow for a switch record or an exit report.
const LARGEST_OTHER_RECORD_BYTES: usize = 64;

/// A program whose counters the kernel has detached.
pub struct DetachedProgram {
    pub tid: Tid,
    pub name: String,
}

pub struct SideBand {
    rings: SideBandRings,
    parser: Parser,
    sorter: Sorter,
    /// `None` once records may have been lost, since an exec whose mapping records were lost would look like a detach.
    detach_watch: Option<DetachWatch>,
    pub detached: Vec<DetachedProgram>,
    pub switches: SwitchCounter,
    pub has_lost_switches: bool,
    /// `None` unless the rows are threads or processes.
    pub per_thread: Option<PerThreadCounts<ThreadCounters>>,
}

impl SideBand {
    pub fn new(rings: SideBandRings, per_thread: Option<PerThreadCounts<ThreadCounters>>) -> Self {
        let mut attr = dummy_attr();
        set_layout(&mut attr);
        let mut parser = Parser::default();
        parser.add_source(Layout::of(&attr));
        Self {
            rings,
            parser,
            sorter: Sorter::default(),
            detach_watch: Some(DetachWatch::default()),
            detached: Vec::new(),
            switches: SwitchCounter::default(),
            has_lost_switches: false,
            per_thread,
        }
    }

    /// Handles every record up to this moment. The sorter releases a record only one round after it was pushed, so this
    /// takes two rounds.
    pub fn catch_up(&mut self) {
        for _ in 0..2 {
            self.drain_rings();
            let mut sorter = std::mem::take(&mut self.sorter);
            for record in sorter.end_round() {
                self.handle(&record);
            }
            self.sorter = sorter;
        }
    }

    fn drain_rings(&mut self) {
        let now = system::now();
        self.sorter.push(Record::synthetic(now, Thread::default(), Body::Tick));
        let mut has_lost_thread_records = false;
        for cpu in &mut self.rings.by_cpu {
            let drained = drain(&mut cpu.ring, SourceId(0), &self.parser, now, &mut self.sorter);
            if cpu.kind == RingKind::Switches {
                self.has_lost_switches |= drained.has_lost_records;
                continue;
            }
            has_lost_thread_records |= drained.has_lost_records;
            if drained.free_bytes < LARGEST_TASK_RECORD_BYTES {
                self.detach_watch = None;
            }
        }
        // An exit report does not name its counter. So the index of its ring is passed as its `SourceId`.
        for (index, reports) in self.rings.reports.iter_mut().enumerate() {
            has_lost_thread_records |=
                drain(&mut reports.ring, SourceId(index), &self.parser, now, &mut self.sorter)
                    .has_lost_records;
        }
        if has_lost_thread_records && let Some(per_thread) = &mut self.per_thread {
            per_thread.note_lost_records();
        }
    }

    fn handle(&mut self, record: &Record) {
        let detached = self.detach_watch.as_mut().and_then(|watch| watch.handle(record));
        let switches = self.switches.handle(record);
        if let Some(per_thread) = &mut self.per_thread {
            if detached.is_some() {
                per_thread.note_detached(record.thread);
            }
            if let Some(switches) = switches {
                per_thread.add_switches(record.thread, switches);
            }
            if let Body::Counts(readings) = &record.body
                && let Some(ring) = self.rings.reports.get(record.source.0)
            {
                for &reading in readings {
                    let report = ExitReport { root: ring.root, counted: ring.counted, count: reading.into() };
                    per_thread.note_exit_report(record.thread, report);
                }
            }
            per_thread.handle(record);
        }
        if let Some(name) = detached {
            self.detached.push(DetachedProgram { tid: record.thread.tid, name });
        }
    }

    pub fn set_enabled(&mut self, enabled: bool) -> io::Result<()> {
        self.rings.set_enabled(enabled)?;
        match &mut self.per_thread {
            Some(per_thread) => per_thread.counters.set_enabled(enabled),
            None => Ok(()),
        }
    }
}

/// What `drain` found out about a ring.
struct RingState {
    has_lost_records: bool,
    free_bytes: usize,
}

fn drain(
    ring: &mut EventRing,
    source: SourceId,
    parser: &Parser,
    now: Timestamp,
    sorter: &mut Sorter,
) -> RingState {
    let mut has_lost_records = false;
    let drained = ring.drain(parser, now, |record| {
        has_lost_records |= matches!(record.body, Body::Lost { .. });
        sorter.push(Record { source, ..record });
    });
    // The kernel reports a loss only with the next record, which may never come. So a full ring counts as a loss.
    has_lost_records |= drained.free_bytes < LARGEST_OTHER_RECORD_BYTES;
    RingState { has_lost_records, free_bytes: drained.free_bytes }
}

/// A thread that keeps a `SideBand` up to date, until this is dropped.
pub struct SideBandReader {
    _thread: DrainThread,
    side_band: Arc<Mutex<SideBand>>,
}

impl SideBandReader {
    pub fn start(side_band: SideBand) -> io::Result<Self> {
        const LONGEST_WAIT: Duration = Duration::from_secs(1);
        let ring_owners = side_band.rings.owners();
        let side_band = Arc::new(Mutex::new(side_band));
        let shared = side_band.clone();
        let thread = DrainThread::spawn(ring_owners, LONGEST_WAIT, move |is_last| {
            if !is_last {
                shared.lock().unwrap_or_else(PoisonError::into_inner).catch_up();
            }
            Some(LONGEST_WAIT)
        })?;
        Ok(Self { _thread: thread, side_band })
    }

    pub fn lock(&self) -> MutexGuard<'_, SideBand> {
        self.side_band.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
