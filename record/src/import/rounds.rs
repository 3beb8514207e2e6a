//! Puts a perf.data's records in order while they are still bytes, so that each is parsed only when it is needed.

use std::ops::Range;

use precord_format::Timestamp;

use crate::kernel::{Sorter, Timed};

/// Old files have no rounds, and could only be sorted whole. Past this, they are sorted in parts.
const MOST_UNSORTED_BYTES: usize = 256 << 20;

struct Place {
    time: Timestamp,
    round: usize,
    bytes: Range<usize>,
}

impl Timed for Place {
    fn time(&self) -> Timestamp {
        self.time
    }
}

#[derive(Default)]
pub struct Rounds {
    /// No record waits for longer than to the end of the round after its own.
    bytes: [Vec<u8>; 2],
    current: usize,
    records_in_round: usize,
    sorter: Sorter<Place>,
}

impl Rounds {
    pub fn push(&mut self, time: Timestamp, record: &[u8]) {
        let bytes = &mut self.bytes[self.current];
        self.sorter.push(Place { time, round: self.current, bytes: bytes.len()..bytes.len() + record.len() });
        bytes.extend_from_slice(record);
        self.records_in_round += 1;
    }

    pub fn is_full(&self) -> bool {
        self.bytes[self.current].len() + self.records_in_round * size_of::<Place>() > MOST_UNSORTED_BYTES
    }

    pub fn end_round<E>(&mut self, mut each: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        self.sorter.end_round().try_for_each(|place| each(&self.bytes[place.round][place.bytes]))?;
        self.current ^= 1;
        self.records_in_round = 0;
        self.bytes[self.current].clear();
        Ok(())
    }
}
