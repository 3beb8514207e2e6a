//! Limits on the resources that importing a compressed perf.data may use. zstd expands a byte to as many as 32,000, so
//! a small file could otherwise take any amount of time, memory and temporary disk space.

use super::Error;
use crate::recorder::Recorder;

/// Allows `base` to any file, and `per_byte` more for each compressed byte that has been read.
struct Limit {
    base: u64,
    per_byte: u64,
    what: &'static str,
}

/// Stack copies that are mostly unused compress best: about 1,500 to 1.
const BYTES: Limit = Limit { base: 64 << 20, per_byte: 5000, what: "bytes of records" };
/// Each real record has a distinct timestamp, which takes at least one byte even when compressed.
const RECORDS: Limit = Limit { base: 1 << 20, per_byte: 4, what: "records" };
const STEPS: Limit =
    Limit { base: 1 << 28, per_byte: 4096, what: "steps to follow its mappings and threads" };
const DISK: Limit = Limit { base: 64 << 20, per_byte: 10, what: "bytes of temporary disk space" };
const MEMORY: Limit =
    Limit { base: 512 << 20, per_byte: 0, what: "bytes of memory for its threads and mappings" };

/// What has come out of the compressed records so far.
#[derive(Clone, Copy, Default)]
pub struct Expansion {
    pub compressed_bytes: u64,
    pub bytes: u64,
    pub records: u64,
}

impl Limit {
    fn check(&self, used: u64, expansion: Expansion) -> Result<(), Error> {
        let Self { base, per_byte, what } = *self;
        let Expansion { compressed_bytes, .. } = expansion;
        let limit = base.saturating_add(per_byte.saturating_mul(compressed_bytes));
        if used > limit { Err(Error::Expands { compressed_bytes, limit, what }) } else { Ok(()) }
    }
}

impl Expansion {
    pub fn check(self) -> Result<(), Error> {
        BYTES.check(self.bytes, self)?;
        RECORDS.check(self.records, self)
    }
}

#[derive(Default)]
pub struct Budget {
    bytes_since_check: usize,
    steps_at_check: u64,
}

impl Budget {
    pub fn note_record(&mut self, record: &[u8]) {
        self.bytes_since_check += record.len();
    }

    /// Call it after each record that the recorder has handled.
    #[inline]
    pub fn check(&mut self, expansion: Expansion, recorder: &Recorder) -> Result<(), Error> {
        // A check goes through all processes and waits for the writer, so it is done only now and then.
        const BYTES_PER_CHECK: usize = 4 << 20;
        const STEPS_PER_CHECK: u64 = 1 << 20;
        let steps = recorder.steps();
        let is_due =
            self.bytes_since_check >= BYTES_PER_CHECK || steps - self.steps_at_check >= STEPS_PER_CHECK;
        if !is_due || expansion.compressed_bytes == 0 {
            return Ok(());
        }
        *self = Self { bytes_since_check: 0, steps_at_check: steps };
        STEPS.check(steps, expansion)?;
        MEMORY.check(recorder.memory_for_tasks() as u64, expansion)?;
        DISK.check(recorder.bytes_written(), expansion)
    }
}
