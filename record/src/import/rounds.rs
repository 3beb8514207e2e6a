//! Puts a perf.data's records in order while they are still bytes, so that each is parsed only when it is needed.
//!
//! perf ends a round each time that it has read all rings. Records are out of order by at most one round.

use std::ops::Range;

use precord_format::Timestamp;

use crate::kernel::{Sorter, Timed};

/// Old files have no rounds. A round that grows past this size is ended early, to bound memory.
const MOST_UNSORTED_BYTES: usize = 256 << 20;

/// A record that has not been released in time order yet.
struct Pending {
    time: Timestamp,
    /// The index into `Rounds::bytes`.
    round: usize,
    bytes: Range<usize>,
}

impl Timed for Pending {
    fn time(&self) -> Timestamp {
        self.time
    }
}

#[derive(Default)]
pub struct Rounds {
    /// The bytes of this round and of the one before. No record waits longer.
    bytes: [Vec<u8>; 2],
    /// The index into `bytes` of this round.
    current: usize,
    records_in_round: usize,
    sorter: Sorter<Pending>,
}

impl Rounds {
    pub fn push(&mut self, time: Timestamp, record: &[u8]) {
        let bytes = &mut self.bytes[self.current];
        self.sorter.push(Pending {
            time,
            round: self.current,
            bytes: bytes.len()..bytes.len() + record.len(),
        });
        bytes.extend_from_slice(record);
        self.records_in_round += 1;
    }

    pub fn is_full(&self) -> bool {
        self.bytes[self.current].len() + self.records_in_round * size_of::<Pending>() > MOST_UNSORTED_BYTES
    }

    pub fn end_round<E>(&mut self, mut each: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        self.sorter.end_round().try_for_each(|pending| each(&self.bytes[pending.round][pending.bytes]))?;
        self.current ^= 1;
        self.records_in_round = 0;
        self.bytes[self.current].clear();
        Ok(())
    }
}
