//! What a heap profile holds besides its samples of allocations.

use crate::columns::Transform::{Delta, Plain};
use crate::columns::{ColumnReader, ColumnWriter};
use crate::payload::{Input, Output};
use crate::{Error, Pid, Timestamp};

/// How the file name begins of the library that `precord --heap` preloads. Its frames end each allocation's stack.
pub const HEAP_SHIM_PREFIX: &str = "libprecord-heap";

/// Numbers a sampled allocation, from 1. The numbers are the same in all segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Free {
    pub block: BlockId,
    pub time: Timestamp,
    /// Set if only so many of the block's bytes were freed, as when a part of a mapping is unmapped.
    pub part: Option<u64>,
}

/// A process's anonymous resident memory. It holds until the process's next reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResidentMemory {
    pub pid: Pid,
    pub time: Timestamp,
    pub bytes: u64,
}

/// What has happened to the heap since the last update.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeapUpdate {
    /// This update and the earlier ones have all the frees up to this time.
    pub complete_until: Timestamp,
    /// The longest mean interval between samples so far, in bytes.
    pub interval: u64,
    /// Set if frees were lost, no later than this.
    pub frees_lost_at: Option<Timestamp>,
    pub frees: Vec<Free>,
    pub resident: Vec<ResidentMemory>,
}

impl HeapUpdate {
    pub(crate) fn encode(&self, out: &mut Output) -> Result<(), Error> {
        out.record(&(self.complete_until, self.interval, self.frees_lost_at))?;
        ColumnWriter::new(&self.frees)
            .column(1, Delta, |free| free.block.0)
            .column(2, Delta, |free| free.time.0)
            .column(3, Plain, |free| free.part.unwrap_or(0))
            .write(out)?;
        ColumnWriter::new(&self.resident)
            .column(1, Delta, |reading| reading.pid.0.into())
            .column(2, Delta, |reading| reading.time.0)
            .column(3, Delta, |reading| reading.bytes)
            .write(out)
    }

    pub(crate) fn decode(input: &mut Input) -> Result<Self, Error> {
        let (complete_until, interval, frees_lost_at) = input.record()?;

        let columns = ColumnReader::read(input)?;
        let (block, time, part) = (columns.column(1)?, columns.column(2)?, columns.column(3)?);
        let frees = (0..columns.rows()).map(|row| Free {
            block: BlockId(block[row]),
            time: Timestamp(time[row]),
            part: Some(part[row]).filter(|bytes| *bytes > 0),
        });
        let frees = frees.collect();

        let columns = ColumnReader::read(input)?;
        let (pid, time, bytes) = (columns.u32_column(1)?, columns.column(2)?, columns.column(3)?);
        let resident = (0..columns.rows()).map(|row| ResidentMemory {
            pid: Pid(pid[row]),
            time: Timestamp(time[row]),
            bytes: bytes[row],
        });
        Ok(Self { complete_until, interval, frees_lost_at, frees, resident: resident.collect() })
    }
}
