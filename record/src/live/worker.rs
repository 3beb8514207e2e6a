//! The thread that orders, unwinds and writes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use precord_format::{CpuTime, Exit, LossKind, Remark, Timestamp, Totals};

use super::Error;
use super::drain::Shared;
use super::open::Events;
use crate::kernel::{Body, Record, Sorter};
use crate::sample::{Pipeline, Source};
use crate::target::procfs;

/// With the wait for the next round, a sample is in the file within a second.
const FLUSH_INTERVAL: Duration = Duration::from_millis(850);

pub enum Message {
    /// One pass over all rings, and when it began.
    Round(Timestamp, Vec<Record>),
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
    /// By `SourceId`, the losses that have been written.
    pub known_losses: Vec<u64>,
    pub has_new_losses: bool,
    /// Once is enough to tell of setuid programs.
    pub may_remark: bool,
    pub is_launched: bool,
}

impl Worker {
    /// Returns whether all names are in.
    pub fn run(mut self, messages: mpsc::Receiver<Message>) -> Result<bool, Error> {
        let mut sorter = Sorter::default();
        let mut flushed = Instant::now();
        loop {
            match messages.recv().map_err(|_| Error::Unusable("the recording was abandoned".into()))? {
                Message::Extra(records) => records.into_iter().for_each(|record| sorter.push(record)),
                Message::Round(begun, records) => {
                    records.into_iter().for_each(|record| sorter.push(record));
                    self.pipeline.set_present(crate::sys::system::now());
                    sorter.end_round_begun_at(begun).try_for_each(|record| self.handle(&record))?;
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
        self.shared.queued_bytes.fetch_sub(record.size_in_memory(), Ordering::Relaxed);
        match record.body {
            Body::Lost { kind: LossKind::RingFull, .. } if self.shared.counts_losses => {
                self.has_new_losses = true;
                return Ok(());
            }
            Body::Exit
                if record.thread.tid.0 == record.thread.pid.0
                    && self.may_remark
                    && procfs::has_raised_privileges(record.thread.tid) =>
            {
                let name = String::from_utf8_lossy(&procfs::name(record.thread.tid).unwrap_or_default())
                    .into_owned();
                let text = format!(
                    "Sampling of {name} stopped as it started: it is setuid or has capabilities, so the kernel detached the events; use sudo precord -a"
                );
                self.pipeline.remark(Remark { is_doubt: true, text });
                self.may_remark = false;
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
            if let Some((_, lost)) = reading {
                let kind = if source == Source::Tasks { LossKind::TaskRecords } else { LossKind::RingFull };
                self.pipeline.note_loss(
                    source,
                    kind,
                    lost.saturating_sub(std::mem::replace(&mut self.known_losses[index], lost)),
                );
            }
            if matches!(source, Source::Samples(_)) {
                totals.push(reading.map(|(total, _)| total));
            }
        }
        totals
    }

    fn finish(mut self, totals: Totals) -> Result<bool, Error> {
        let events = self.read_events();
        let survivors = self
            .pipeline
            .living_threads()
            .filter(|tid| self.is_launched && totals.exit.is_some() && procfs::is_alive(*tid));
        if let Some(name) = survivors.min().and_then(procfs::name) {
            let text = format!(
                "Recording ended with the command, while {} that it started ran on",
                String::from_utf8_lossy(&name)
            );
            self.pipeline.remark(Remark { is_doubt: true, text });
        }
        let (journal, last) = self.pipeline.finish(Totals { events, ..totals })?;
        Ok(journal.finish(Some(last), || self.shared.is_hurried.load(Ordering::Relaxed))?)
    }
}
