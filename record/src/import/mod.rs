//! A perf.data, fed to the same recorder as a live recording.
//!
//! `container` yields the file's records, however they are stored, and collects the `header`. `events` makes a `Plan`
//! from the header, `rounds` sorts the records by time, and `locate` finds the binaries. `budget` limits the resources
//! that a compressed file may use.

mod budget;
mod container;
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
pub use self::locate::FindBinary;
use self::locate::ImportLocator;
use self::rounds::Rounds;
use crate::kernel::{Body, Record};
use crate::perf::Decoder;
use crate::recorder::{ChunkWriter, Recorder};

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

/// The memory limit for records without a time. They wait for the first timed record, or for the end of the file.
const MOST_HELD_BYTES: usize = 256 << 20;
const MOST_SKIPPED_KINDS: usize = 100;

/// The state before the recording's start time is known.
struct Waiting {
    writer: ChunkWriter,
    find: FindBinary,
    records: Vec<Record>,
}

struct Started {
    decoder: Decoder,
    recorder: Recorder,
}

struct Importer {
    container: Container,
    /// Set until the first record with a time, which tells when the recording starts. Then `started` is set.
    waiting: Option<Waiting>,
    started: Option<Started>,
    /// The number of unused records of each kind.
    skipped: BTreeMap<u32, u64>,
    unreadable: u64,
    /// The total of the losses that the rings have reported.
    lost_in_rings: u64,
    /// perf's closing record for each event. Its count includes the losses that the rings have reported.
    loss_totals: Vec<Record>,
    end: Timestamp,
    /// The sample count at which addresses are next sent to be named. Naming starts early, so that debug information
    /// loads while the rest of the file is read.
    samples_at_next_naming: u64,
    /// The memory taken by records without a time. See `MOST_HELD_BYTES`.
    held_bytes: usize,
    budget: Budget,
}

/// Converts a perf.data into a precord recording with the same samples.
pub fn import(source: Source, find: FindBinary, writer: ChunkWriter) -> Result<(), Error> {
    let mut importer = Importer {
        container: Container::open(source)?,
        waiting: Some(Waiting { writer: writer.writing_in_background()?, find, records: Vec::new() }),
        started: None,
        skipped: BTreeMap::new(),
        unreadable: 0,
        lost_in_rings: 0,
        loss_totals: Vec::new(),
        end: Timestamp(0),
        samples_at_next_naming: 4096,
        held_bytes: 0,
        budget: Budget::default(),
    };
    let (mut rounds, mut bytes) = (Rounds::default(), Vec::new());
    while let Some(kind) = importer.container.next(&mut bytes)? {
        if kind == FINISHED_ROUND || rounds.is_full() {
            rounds.end_round(|record| importer.handle(record))?;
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
        rounds.end_round(|record| importer.handle(record))?;
    }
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
        let Some(Waiting { writer, find, records }) = self.waiting.take() else { return Ok(()) };
        let header = &self.container.header;
        let locator = ImportLocator::new(find, header, self.container.written);
        let plan = events::plan(header, start)?;
        let mut recorder = Recorder::new(plan.settings.clone(), Box::new(locator), writer)?;
        let mut decoder = Decoder::new(plan);
        for record in &records {
            decoder.decode(record, &mut recorder)?;
            self.budget.charge_for_record(&[], self.container.expansion, &recorder)?;
        }
        self.started = Some(Started { decoder, recorder });
        Ok(())
    }

    fn skip(&mut self, kind: u32) {
        if self.skipped.len() < MOST_SKIPPED_KINDS || self.skipped.contains_key(&kind) {
            *self.skipped.entry(kind).or_default() += 1;
        }
    }

    fn hold(&mut self, record: &[u8]) -> Result<(), Error> {
        self.held_bytes += size_of::<Record>() + record.len();
        if self.held_bytes > MOST_HELD_BYTES {
            return Err(Error::Unreadable(
                "with more than the limit of 256 MiB of records that have no time",
            ));
        }
        Ok(())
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

    fn handle(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let Some(record) = self.container.header.parser.parse(bytes) else {
            self.unreadable += 1;
            return Ok(());
        };
        let counts_losses = self
            .container
            .header
            .attrs
            .get(record.source.0)
            .is_some_and(|attr| attr.layout.read_format & u64::from(abi::PERF_FORMAT_LOST) != 0);
        match &record.body {
            Body::Other(kind) => self.skip(*kind),
            Body::Switch(_) => self.skip(abi::PERF_RECORD_SWITCH),
            Body::Counts(_) => self.skip(abi::PERF_RECORD_READ),
            Body::Lost { kind: LossKind::RingFull, count } => {
                self.lost_in_rings = self.lost_in_rings.saturating_add(*count)
            }
            // A closing record has no time, so it would sort before the last round's losses. Keep it for the end.
            Body::Lost { kind: LossKind::Skipped, .. } if counts_losses && record.time == Timestamp(0) => {
                self.loss_totals.push(record);
                return self.hold(bytes);
            }
            _ => {}
        }
        self.end = self.end.max(record.time);
        if record.time > Timestamp(0) || matches!(record.body, Body::Sample(_)) {
            self.start(Timestamp(record.time.0 - record.time.0 % 1000))?;
        }
        match (&mut self.started, &mut self.waiting) {
            (Some(Started { decoder, recorder }), _) => {
                decoder.decode(&record, recorder)?;
                self.budget.charge_for_record(bytes, self.container.expansion, recorder)?;
                if recorder.samples >= self.samples_at_next_naming {
                    self.samples_at_next_naming *= 2;
                    recorder.flush_and_name()?;
                }
            }
            (None, Some(waiting)) => {
                waiting.records.push(record);
                self.hold(bytes)?;
            }
            (None, None) => {}
        }
        Ok(())
    }
}
