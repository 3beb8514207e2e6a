//! Samples, decoded a chunk at a time.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::PoisonError;

use precord_format::{Chunk, Decoder, Error, Item, Packed, Reader, Sample, StackId, Timestamp};

use super::Profile;
use super::tables::UNKNOWN_THREAD;

/// Where a block's compressed samples are: in the recording's file, or in memory.
pub(super) enum Stored {
    InFile { position: u64, size: usize },
    Held(Packed),
}

/// One chunk of samples.
pub(super) struct Block {
    /// An index into `Profile::segments`.
    pub segment: usize,
    pub stored: Stored,
    /// (index of a sample in the block, the stack to use instead of the recorded one). These are the samples that ran
    /// JIT code at an address which earlier held other code.
    pub replaced_stacks: Vec<(u32, StackId)>,
}

impl Profile {
    /// The number of blocks of samples. Blocks are in file order, which within a recording is nearly time order.
    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    pub(super) fn blocks_of(&self, recording: usize) -> Range<usize> {
        let first_of = |recording| {
            self.blocks.partition_point(|block| self.segments[block.segment].recording < recording)
        };
        first_of(recording)..first_of(recording + 1)
    }

    /// Calls `visit` with the samples of each block. Within a block they are in no particular order. Their ids are
    /// translated to the profile's, and their times count from the start of the recording.
    pub fn scan(
        &self,
        blocks: Range<usize>,
        mut visit: impl FnMut(&mut [Sample]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut decoder = Decoder::default();
        for block in &self.blocks[blocks] {
            visit(&mut self.decode(block, &mut decoder)?)?;
        }
        Ok(())
    }

    pub(super) fn decode(&self, block: &Block, decoder: &mut Decoder) -> Result<Vec<Sample>, Error> {
        let ids = &self.segments[block.segment];
        let recording = &self.recordings[ids.recording];
        let changed = || Error::Malformed("the file has changed since it was opened".into());
        let chunk = match (&block.stored, &recording.file) {
            (Stored::Held(packed), _) => decoder.decode(packed)?,
            (&Stored::InFile { position, size }, Some(file)) => {
                let mut bytes = vec![0; size];
                {
                    let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                    file.seek(SeekFrom::Start(position))?;
                    file.read_exact(&mut bytes)?;
                }
                let Some(Item::Chunk(packed)) = Reader::resume(&bytes[..], position).next_item()? else {
                    return Err(changed());
                };
                decoder.decode(&packed)?
            }
            (Stored::InFile { .. }, None) => return Err(changed()),
        };
        let Chunk::Samples(mut samples) = chunk else { return Err(changed()) };
        for sample in &mut samples {
            let event = ids.events.get(sample.event.0 as usize);
            sample.event = *event
                .ok_or_else(|| Error::Malformed("a sample is of an event that is not defined".into()))?;
            sample.period = recording.scaled(sample.event, sample.period);
            sample.task = ids.tasks.get(sample.task.0 as usize).copied().unwrap_or(UNKNOWN_THREAD);
            sample.stack = ids.stack(sample.stack);
            if let Some(stack) = sample.fields.waker_stack() {
                let waker = sample.fields.waker().and_then(|waker| ids.tasks.get(waker.0 as usize).copied());
                sample.fields = sample.fields.with_waker(waker, ids.stack(stack));
            }
            sample.time = Timestamp(recording.since_start(sample.time));
        }
        for &(row, stack) in &block.replaced_stacks {
            samples.get_mut(row as usize).ok_or_else(changed)?.stack = stack;
        }
        Ok(samples)
    }
}
