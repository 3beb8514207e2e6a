//! Limits that the writer obeys and the reader enforces, so that a small file cannot cause a large allocation.

/// Bytes in one chunk's payload, compressed or not.
pub const CHUNK_BYTES: usize = 16 << 20;
/// Rows in one table of a chunk.
pub const CHUNK_ROWS: usize = 1 << 16;
/// Bytes of memory that the records of one chunk may take once decoded.
pub const DECODED_BYTES: usize = 64 << 20;
/// Frames in one stack. A 64 KiB stack copy cannot hold more than 8,192.
pub const STACK_DEPTH: usize = 10_000;
/// Inlined functions at one address.
pub const INLINE_DEPTH: usize = 1_000;
/// Bytes in a function's or a source file's name.
pub const NAME_BYTES: usize = 16 << 10;
/// Ids of one kind in one segment.
pub const SEGMENT_IDS: u32 = 1 << 22;
