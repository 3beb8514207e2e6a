//! The thread that orders, unwinds and writes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use precord_format::{CpuTime, Exit, LossKind, SegmentId, Timestamp, Totals};

use super::Error;
use super::drain::Shared;
use super::open::Events;
use crate::kernel::{Body, Record, Sorter};
use crate::sample::{Journal, Pipeline, Source};

/// With the wait for the next round, a sample is in the file within a second.
const FLUSH_INTERVAL: Duration = Duration::from_millis(850);

pub enum Message {
    /// One pass over all rings.
    Round(Vec<Record>),
    /// Records of our own making, to be sorted in with the others.
    Extra(Vec<Record>),
    Finish {
        end: Timestamp,
        cpu_time: Option<CpuTime>,
        exit: Option<Exit>,
    },
}

#[derive(Default)]
pub struct Counters {
    pub samples: AtomicU64,
    pub lost: AtomicU64,
    pub bytes: AtomicU64,
}

pub struct Worker {
    pub pipeline: Pipeline,
    pub events: Arc<Events>,
    pub shared: Arc<Shared>,
    pub counters: Arc<Counters>,
    /// By `SourceId`, the losses that have been written. `None` if the kernel does not count them, and
    /// all that we have is a ring's total, which says nothing of a loss at the very end.
    pub known_losses: Option<Vec<u64>>,
    pub has_new_losses: bool,
}

impl Worker {
    pub fn run(mut self, messages: mpsc::Receiver<Message>) -> Result<(Journal, SegmentId), Error> {
        let mut sorter = Sorter::default();
        let mut flushed = Instant::now();
        loop {
            match messages.recv().map_err(|_| Error::Unusable("the recording was abandoned".into()))? {
                Message::Extra(records) => records.into_iter().for_each(|record| sorter.push(record)),
                Message::Round(records) => {
                    records.into_iter().for_each(|record| sorter.push(record));
                    sorter.end_round().try_for_each(|record| self.handle(&record))?;
                    self.pipeline.watch_perf_maps(crate::sys::system::now());
                }
                Message::Finish { end, cpu_time, exit } => {
                    sorter.finish().try_for_each(|record| self.handle(&record))?;
                    return self.finish(Totals { end, events: Vec::new(), cpu_time, exit });
                }
            }
            if flushed.elapsed() >= FLUSH_INTERVAL {
                flushed = Instant::now();
                if std::mem::take(&mut self.has_new_losses) {
                    self.read_events();
                }
                self.pipeline.flush()?;
                self.counters.bytes.store(self.pipeline.bytes_written(), Ordering::Relaxed);
            }
            self.counters.samples.store(self.pipeline.samples, Ordering::Relaxed);
            self.counters.lost.store(self.pipeline.lost_samples, Ordering::Relaxed);
        }
    }

    fn handle(&mut self, record: &Record) -> Result<(), precord_format::Error> {
        match &record.body {
            Body::Sample(sample) => {
                self.shared.queued_bytes.fetch_sub(sample.size_in_memory(), Ordering::Relaxed);
            }
            Body::Lost { kind: LossKind::RingFull | LossKind::TaskRecords, .. }
                if self.known_losses.is_some() =>
            {
                self.has_new_losses = true;
                return Ok(());
            }
            _ => {}
        }
        self.pipeline.handle(record)
    }

    /// Notes new losses, and returns each sampled event's count.
    fn read_events(&mut self) -> Vec<Option<precord_format::EventTotal>> {
        let mut totals = Vec::new();
        for (index, (reading, &source)) in
            self.events.read().into_iter().zip(&self.events.sources).enumerate()
        {
            if let Some(((_, lost), known)) = reading.zip(self.known_losses.as_mut()) {
                let kind = if source == Source::Tasks { LossKind::TaskRecords } else { LossKind::RingFull };
                self.pipeline.note_loss(
                    source,
                    kind,
                    lost.saturating_sub(std::mem::replace(&mut known[index], lost)),
                );
            }
            if matches!(source, Source::Samples(_)) {
                totals.push(reading.map(|(total, _)| total));
            }
        }
        totals
    }

    fn finish(mut self, totals: Totals) -> Result<(Journal, SegmentId), Error> {
        let events = self.read_events();
        Ok(self.pipeline.finish(Totals { events, ..totals })?)
    }
}
