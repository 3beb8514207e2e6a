//! A perf.data, fed to the same recorder as a live recording.
//!
//! `container` yields the file's records, however they are stored, and collects the `header`, with its
//! `event_names`. `events` makes a `Plan` from the header. `rounds` sorts the records by time, `deferred` joins call
//! chains that come in two parts, and `locate` finds the binaries. `budget` limits the resources that a compressed file
//! may use.

mod budget;
mod container;
mod deferred;
mod event_names;
mod events;
mod header;
mod locate;
mod rounds;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use perf_event_open_sys::bindings as abi;
use precord_format::{LossKind, Remark, Timestamp, Totals};

use self::budget::Budget;
use self::container::{Container, FINISHED_ROUND};
use self::deferred::DeferredChains;
pub use self::locate::FindBinary;
use self::locate::ImportLocator;
use self::rounds::Rounds;
use crate::kernel::{Body, RawSample, Record};
use crate::perf::Decoder;
use crate::recorder::{CHAINS_PER_PREFETCH, ChunkWriter, Recorder};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "it is a perf.data from a big-endian machine, which cannot be read; convert it there with perf script"
    )]
    BigEndian,
    #[error("it is a perf.data {0}")]
    Unreadable(&'static str),
    #[error(
        "it is a compressed perf.data whose first {compressed_bytes} bytes pass the limit of {limit} {what}; \
         record it again without -z"
    )]
    Expands { compressed_bytes: u64, limit: u64, what: &'static str },
    #[error(transparent)]
    Write(#[from] precord_format::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Whether a file that starts like this is perf's, of either byte order and any age.
pub fn is_perf_data(start: &[u8]) -> bool {
    [b"PERFILE2", b"2ELIFREP", b"PERFFILE", b"ELIFFREP"].iter().any(|magic| start.starts_with(*magic))
}

pub enum Source {
    File(File),
    Stream(Box<dyn Read + Send>),
}

/// The memory limit for the records that wait for the first sample, and for those that wait for the end of the file.
const MOST_HELD_BYTES: usize = 256 << 20;
const MOST_SKIPPED_KINDS: usize = 100;

/// The state before the recording's start time is known.
struct Waiting {
    writer: ChunkWriter,
    find: FindBinary,
    records: Vec<Record>,
    /// The memory that `records` take.
    bytes: usize,
}

struct Started {
    decoder: Decoder,
    recorder: Recorder,
}

struct Importer {
    container: Container,
    deferred: DeferredChains,
    /// The next records to handle. They are taken several at a time, so that the recorder can prefetch for them.
    batch: Vec<Record>,
    /// Samples that have been handled. Later ones are parsed into their memory.
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    spare_samples: Vec<Box<RawSample>>,
    /// Set until the first sample, which tells when the recording starts. Then `started` is set.
    waiting: Option<Waiting>,
    started: Option<Started>,
    /// The number of unused records of each kind.
    skipped: BTreeMap<u32, u64>,
    unreadable: u64,
    /// The total of the losses that the rings have reported.
    lost_in_rings: u64,
    /// perf's closing record for each event. Its count includes the losses that the rings have reported.
    loss_totals: Vec<Record>,
    /// The time of the latest sample. Other records say little of the recording's span: simpleperf dates a JIT's
    /// mappings by when their code was compiled, which can be hours earlier.
    end: Timestamp,
    /// The sample count at which addresses are next sent to be named. Naming starts early, so that debug information
    /// loads while the rest of the file is read.
    samples_at_next_naming: u64,
    budget: Budget,
}

/// Converts a perf.data into a precord recording with the same samples.
pub fn import(source: Source, find: FindBinary, writer: ChunkWriter) -> Result<(), Error> {
    let mut importer = Importer {
        container: Container::open(source)?,
        waiting: Some(Waiting {
            writer: writer.writing_in_background()?,
            find,
            records: Vec::new(),
            bytes: 0,
        }),
        started: None,
        deferred: DeferredChains::default(),
        batch: Vec::new(),
        spare_samples: Vec::new(),
        skipped: BTreeMap::new(),
        unreadable: 0,
        lost_in_rings: 0,
        loss_totals: Vec::new(),
        end: Timestamp(0),
        samples_at_next_naming: 4096,
        budget: Budget::default(),
    };
    let (mut rounds, mut bytes) = (Rounds::default(), Vec::new());
    while let Some(kind) = importer.container.next(&mut bytes)? {
        if kind == FINISHED_ROUND || rounds.is_full() {
            rounds.end_round(|record| importer.parse(record))?;
        }
        match kind {
            FINISHED_ROUND => {}
            container::FIRST_OWN_KIND.. => importer.skip(kind),
            _ => match importer.container.header.parser.time_of(&bytes) {
                Some(time) => rounds.push(time, &bytes),
                None => importer.unreadable += 1,
            },
        }
    }
    // A record is held back for one whole round, so two more rounds must end to release the last records.
    for _ in 0..2 {
        rounds.end_round(|record| importer.parse(record))?;
    }
    importer.deferred.give_up_all();
    importer.release_joined()?;
    importer.handle_batch()?;
    importer.start(importer.end)?;
    importer.add_unreported_losses()?;
    let Importer { container, started: Some(Started { mut recorder, .. }), skipped, unreadable, end, .. } =
        importer
    else {
        return Ok(());
    };

    recorder.note_loss(None, LossKind::Unreadable, unreadable);
    let skipped: Vec<_> =
        skipped.into_iter().map(|(kind, count)| format!("{count} {}", container::name_of(kind))).collect();
    if !skipped.is_empty() {
        recorder.remark(Remark { is_doubt: false, text: format!("records skipped: {}", skipped.join(", ")) });
    }
    let (writer, last) = recorder.finish(Totals { end, events: Vec::new(), cpu_time: None, exit: None })?;
    writer.finish(container.is_whole.then_some(last), || false)?;
    Ok(())
}

impl Importer {
    fn start(&mut self, start: Timestamp) -> Result<(), Error> {
        let Some(Waiting { writer, find, records, .. }) = self.waiting.take() else { return Ok(()) };
        // Samples' times are rounded down to the microsecond, and none may lie before the start.
        let start = Timestamp(start.0 - start.0 % 1000);
        let header = &self.container.header;
        let locator = ImportLocator::new(find, header, self.container.written);
        let plan = events::plan(header, start)?;
        let mut recorder = Recorder::new(plan.settings.clone(), Box::new(locator), writer)?;
        let mut decoder = Decoder::new(plan);
        for record in &records {
            decoder.decode(record, &mut recorder)?;
            self.budget.check(self.container.expansion, &recorder)?;
        }
        self.started = Some(Started { decoder, recorder });
        Ok(())
    }

    fn skip(&mut self, kind: u32) {
        if self.skipped.len() < MOST_SKIPPED_KINDS || self.skipped.contains_key(&kind) {
            *self.skipped.entry(kind).or_default() += 1;
        }
    }

    /// Adds the losses that only the closing records tell of.
    fn add_unreported_losses(&mut self) -> Result<(), Error> {
        let has_overflowed = self.lost_in_rings > 0;
        for mut record in std::mem::take(&mut self.loss_totals) {
            // A ring reports a loss only before its next record, so a loss at the very end goes unreported. A clock's
            // total also includes missed ticks, which are the likelier cause if no ring has overflowed.
            let is_clock = self.container.header.attrs[record.source.0].is_clock();
            let rest = if is_clock && !has_overflowed { LossKind::Skipped } else { LossKind::RingFull };
            if let Body::Lost { kind, count } = &mut record.body {
                let already_reported = self.lost_in_rings.min(*count);
                (*kind, *count, self.lost_in_rings) =
                    (rest, *count - already_reported, self.lost_in_rings - already_reported);
            }
            if let Some(Started { decoder, recorder }) = &mut self.started {
                decoder.decode(&record, recorder)?;
            }
        }
        Ok(())
    }

    /// Takes the file's records in order of time.
    fn parse(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let spare = || self.spare_samples.pop().unwrap_or_default();
        let Some(mut record) = self.container.header.parser.parse_reusing(bytes, spare) else {
            self.unreadable += 1;
            return Ok(());
        };
        self.budget.note_record(bytes);
        // simpleperf's call chains have the interpreter's frames too, as addresses in the files of bytecode.
        if let Body::Map(map) = &mut record.body {
            map.executable |= self.container.header.is_simpleperfs() && !map.is_anonymous();
        }
        if !self.deferred.must_see(&record) {
            return self.add_to_batch(record);
        }
        self.deferred.push(record, bytes);
        self.release_joined()
    }

    fn release_joined(&mut self) -> Result<(), Error> {
        while let Some(record) = self.deferred.pop() {
            self.add_to_batch(record)?;
        }
        Ok(())
    }

    #[inline]
    fn add_to_batch(&mut self, record: Record) -> Result<(), Error> {
        self.batch.push(record);
        if self.batch.len() < CHAINS_PER_PREFETCH { Ok(()) } else { self.handle_batch() }
    }

    fn handle_batch(&mut self) -> Result<(), Error> {
        let mut batch = std::mem::take(&mut self.batch);
        if let Some(Started { recorder, .. }) = &self.started {
            Decoder::prefetch(&batch, recorder);
        }
        for record in batch.drain(..) {
            self.handle(&record)?;
            if let Body::Sample(sample) = record.body
                && self.spare_samples.len() < CHAINS_PER_PREFETCH
            {
                self.spare_samples.push(sample);
            }
        }
        self.batch = batch;
        Ok(())
    }

    /// Whether this is the record that perf writes for each event as it exits, with the event's total of losses.
    fn is_loss_total(&self, record: &Record) -> bool {
        let attr = self.container.header.attrs.get(record.source.0);
        record.time == Timestamp(0)
            && attr.is_some_and(|attr| attr.layout.read_format & u64::from(abi::PERF_FORMAT_LOST) != 0)
    }

    fn handle(&mut self, record: &Record) -> Result<(), Error> {
        match &record.body {
            Body::Sample(_) => {
                self.end = self.end.max(record.time);
                if self.waiting.is_some() {
                    self.start(record.time)?;
                }
            }
            Body::Other(kind) => self.skip(*kind),
            Body::Switch(_) => self.skip(abi::PERF_RECORD_SWITCH),
            Body::Counts(_) => self.skip(abi::PERF_RECORD_READ),
            Body::Lost { kind: LossKind::RingFull, count } => {
                self.lost_in_rings = self.lost_in_rings.saturating_add(*count)
            }
            // A closing record has no time, so it would sort before the last round's losses. Keep it for the end.
            Body::Lost { kind: LossKind::Skipped, .. } if self.is_loss_total(record) => {
                if size_of_val(&self.loss_totals[..]) > MOST_HELD_BYTES {
                    return Err(Error::Unreadable("with more than the limit of 256 MiB of totals of losses"));
                }
                self.loss_totals.push(record.clone());
                return Ok(());
            }
            _ => {}
        }
        if let Some(Started { decoder, recorder }) = &mut self.started {
            decoder.decode(record, recorder)?;
            self.budget.check(self.container.expansion, recorder)?;
            if recorder.samples >= self.samples_at_next_naming {
                self.samples_at_next_naming *= 2;
                recorder.flush_and_name()?;
            }
        } else if let Some(waiting) = &mut self.waiting {
            waiting.bytes += deferred::memory_of(record);
            waiting.records.push(record.clone());
            if waiting.bytes > MOST_HELD_BYTES {
                self.end = record.time;
                self.start(record.time)?;
            }
        }
        Ok(())
    }
}
