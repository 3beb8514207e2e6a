//! A recording that is still being written, and the profile that grows with it.

use std::fs::File;
use std::io::Read;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use precord_format::{ChunkKind, Error, Item, Reader};

use super::assembler::Assembler;
use super::{Profile, local_names};
use crate::symbols::Symbolizer;

/// Names arrive a moment after their samples. Waiting for a pause of this length keeps the samples from showing as
/// unnamed.
const QUIET_TIME: Duration = Duration::from_millis(120);
/// If chunks keep arriving for this long, they are shown without waiting for a pause.
const LONGEST_WAIT: Duration = Duration::from_millis(900);

pub struct LiveInput {
    /// What reports call the recording.
    pub name: String,
    pub stream: Box<dyn Read + Send>,
    /// For a file: a second handle, with its own position, to read the samples again. `None` for a pipe.
    pub file: Option<File>,
}

/// When the chunks that have not been shown yet arrived.
#[derive(Clone, Copy)]
struct Arrivals {
    first: Instant,
    latest: Instant,
}

pub struct Feed {
    profile: Profile,
    items: Receiver<Result<Item, Error>>,
    assembler: Assembler,
    symbolizer: Symbolizer,
    unshown: Option<Arrivals>,
    is_pipe: bool,
    has_ended: bool,
}

/// A pipe is read until it closes. A file is read until its `End` chunk, however long that takes to be written.
fn read_items(
    stream: Box<dyn Read + Send>,
    is_pipe: bool,
    sender: &SyncSender<Result<Item, Error>>,
) -> Result<(), Error> {
    let mut reader = Reader::new(stream)?;
    let mut is_finished = false;
    loop {
        match reader.next_item()? {
            Some(item) => {
                is_finished |= matches!(&item, Item::Chunk(packed) if packed.kind == ChunkKind::End);
                if sender.send(Ok(item)).is_err() {
                    return Ok(());
                }
            }
            None if is_pipe || is_finished => return Ok(()),
            None => std::thread::sleep(QUIET_TIME),
        }
    }
}

impl Feed {
    /// Starts a thread that reads the input in the background.
    pub fn open(LiveInput { name, stream, file }: LiveInput, symbolizer: Symbolizer) -> Self {
        let (sender, items) = mpsc::sync_channel(1024);
        let is_pipe = file.is_none();
        std::thread::spawn(move || {
            if let Err(error) = read_items(stream, is_pipe, &sender) {
                let _ = sender.send(Err(error));
            }
        });
        let mut profile = Profile::empty();
        let assembler = Assembler::new(&mut profile, &name, file);
        profile.recordings[assembler.recording].is_live = true;
        let symbolizer = symbolizer.keeping_binaries_loaded();
        Self { profile, items, assembler, symbolizer, unshown: None, is_pipe, has_ended: false }
    }

    /// The profile of the chunks received so far. It is always finalized, so views can use it.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Adds newly arrived chunks to the profile, waiting for them no longer than `timeout`. Returns whether it is time
    /// to show the profile again.
    pub fn poll(&mut self, timeout: Duration) -> Result<bool, Error> {
        if self.has_ended {
            return Ok(false);
        }
        let has_grown = self.receive(timeout)?;
        let has_waited = |arrivals: Arrivals| {
            arrivals.latest.elapsed() >= QUIET_TIME || arrivals.first.elapsed() >= LONGEST_WAIT
        };
        let is_due = self.has_ended || self.unshown.is_some_and(has_waited);
        if is_due {
            self.unshown = None;
            let recording = &mut self.profile.recordings[self.assembler.recording];
            recording.is_live = !self.has_ended;
            // A recorder that writes to a pipe sends names as it goes, unless it was told not to.
            let sends_names = self.is_pipe && recording.bytes_of_names > 0;
            if self.has_ended || !sends_names {
                local_names::add(&mut self.profile, &mut self.symbolizer, &());
            }
        }
        if has_grown || is_due {
            self.profile.finalize()?;
        }
        Ok(is_due)
    }

    /// Returns whether any chunk came.
    fn receive(&mut self, timeout: Duration) -> Result<bool, Error> {
        let started = Instant::now();
        let mut has_grown = false;
        while !self.has_ended && started.elapsed() < LONGEST_WAIT {
            match self.items.recv_timeout(timeout.saturating_sub(started.elapsed())) {
                Ok(item) => {
                    self.assembler.accept(&mut self.profile, item?)?;
                    let first = self.unshown.map_or(started, |arrivals| arrivals.first);
                    self.unshown = Some(Arrivals { first, latest: Instant::now() });
                    has_grown = true;
                }
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => self.has_ended = true,
            }
        }
        Ok(has_grown)
    }
}
