//! The file's first bytes, and the header in front of each chunk.

use crate::SegmentId;

pub const MAGIC: [u8; 8] = *b"PRECORD\0";
pub const VERSION: u32 = 2;
pub const FILE_HEADER_BYTES: usize = 16;

/// Starts each chunk header, so that a reader can find the next chunk after damage.
pub const SYNC: [u8; 4] = [0xf7, b'P', b'R', 0xc5];
pub const CHUNK_HEADER_BYTES: usize = 28;
// Flags in the header's word whose low 16 bits are the chunk's kind.
const REQUIRED: u32 = 1 << 16;
const SIZED_ROWS: u32 = 1 << 17;

pub fn file_header() -> Vec<u8> {
    // The version is repeated, inverted, so that damage to it is not taken for a newer format.
    [&MAGIC[..], &VERSION.to_le_bytes(), &(!VERSION).to_le_bytes()].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkHeader {
    pub kind: u16,
    /// A reader that does not know the kind must fail, and not skip the chunk.
    pub required: bool,
    /// False for a chunk of version 1. Each chunk says so, because the file's own header can be damaged.
    pub has_sized_rows: bool,
    pub segment: SegmentId,
    /// The payload's size when compressed.
    pub stored_bytes: u32,
    /// The payload's size when decompressed.
    pub raw_bytes: u32,
    pub payload_checksum: u32,
}

impl ChunkHeader {
    pub fn append_to(&self, out: &mut Vec<u8>) {
        let start = out.len();
        let flag = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
        let kind =
            u32::from(self.kind) | flag(self.required, REQUIRED) | flag(self.has_sized_rows, SIZED_ROWS);
        out.extend(SYNC);
        for word in [kind, self.segment.0, self.stored_bytes, self.raw_bytes, self.payload_checksum] {
            out.extend(word.to_le_bytes());
        }
        let checksum = crc32fast::hash(&out[start..]);
        out.extend(checksum.to_le_bytes());
    }

    pub fn parse(bytes: &[u8; CHUNK_HEADER_BYTES]) -> Option<Self> {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        (bytes.starts_with(&SYNC) && word(6) == crc32fast::hash(&bytes[..24])).then(|| Self {
            kind: word(1) as u16,
            required: word(1) & REQUIRED != 0,
            has_sized_rows: word(1) & SIZED_ROWS != 0,
            segment: SegmentId(word(2)),
            stored_bytes: word(3),
            raw_bytes: word(4),
            payload_checksum: word(5),
        })
    }
}
