//! A recording that is still being written.

use std::fs::File;
use std::io::Read;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use precord_format::{ChunkKind, Error, Item, Reader};

use super::{Assembler, Profile};
use crate::symbols::Symbolizer;

/// Names follow their samples by a moment. Waiting for a lull keeps those from showing as unnamed.
const LULL: Duration = Duration::from_millis(120);
const LONGEST_WAIT: Duration = Duration::from_millis(900);

pub struct Feed {
    items: Receiver<Result<Item, Error>>,
    assembler: Assembler,
    symbolizer: Symbolizer,
    /// When the first and the latest of the chunks that have not been announced arrived.
    unannounced: Option<(Instant, Instant)>,
    is_stream: bool,
    has_ended: bool,
}

impl Feed {
    /// For a file, `again` is a second handle on it, and its end is waited at until the end mark comes.
    pub fn open(
        profile: &mut Profile,
        name: &str,
        source: Box<dyn Read + Send>,
        again: Option<File>,
        symbolizer: Symbolizer,
    ) -> Self {
        let (sender, items) = mpsc::sync_channel(1024);
        let is_stream = again.is_none();
        std::thread::spawn(move || {
            let read = |sender: &mpsc::SyncSender<_>| {
                let (mut reader, mut is_finished) = (Reader::new(source)?, false);
                loop {
                    match reader.next_item()? {
                        Some(item) => {
                            is_finished |=
                                matches!(&item, Item::Chunk(packed) if packed.kind == ChunkKind::End);
                            if sender.send(Ok(item)).is_err() {
                                return Ok(());
                            }
                        }
                        None if is_stream || is_finished => return Ok(()),
                        None => std::thread::sleep(LULL),
                    }
                }
            };
            read(&sender).unwrap_or_else(|error| drop(sender.send(Err(error))));
        });
        let assembler = Assembler::new(profile, name, again);
        profile.recordings.iter_mut().for_each(|recording| recording.is_live = true);
        Self {
            items,
            assembler,
            symbolizer: symbolizer.keeping_binaries_loaded(),
            unannounced: None,
            is_stream,
            has_ended: false,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Takes in what has come, waiting no longer than `patience` for it. The profile is settled when this
    /// returns, and the result says whether it is time to look at it again.
    pub fn poll(&mut self, profile: &mut Profile, patience: Duration) -> Result<bool, Error> {
        let (started, had_ended, mut has_grown) = (Instant::now(), self.has_ended, false);
        while !self.has_ended && started.elapsed() < LONGEST_WAIT {
            match self.items.recv_timeout(patience.saturating_sub(started.elapsed())) {
                Ok(item) => self.assembler.accept(profile, item?)?,
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => self.has_ended = true,
            }
            has_grown = true;
            self.unannounced = Some((self.unannounced.map_or(started, |(first, _)| first), Instant::now()));
        }
        let is_due = self
            .unannounced
            .is_some_and(|(first, latest)| latest.elapsed() >= LULL || first.elapsed() >= LONGEST_WAIT);
        let is_due = !had_ended && (is_due || self.has_ended);
        if is_due {
            self.unannounced = None;
            profile.recordings.iter_mut().for_each(|recording| recording.is_live = !self.has_ended);
            // A recorder that writes to a pipe sends names as it goes, unless it was told not to.
            let sends_names =
                self.is_stream && profile.recordings.iter().any(|recording| recording.bytes_of_names > 0);
            if self.has_ended || !sends_names {
                profile.find_names(&mut self.symbolizer, &());
            }
        }
        if has_grown || is_due {
            profile.settle()?;
        }
        Ok(is_due)
    }
}
