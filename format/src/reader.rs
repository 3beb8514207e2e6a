use std::io::{self, Read};

use crate::envelope::{CHUNK_HEADER_BYTES, ChunkHeader, FILE_HEADER_BYTES, SYNC};
use crate::{Chunk, ChunkKind, Error, MAGIC, SegmentId, VERSION, limits, payload};

const READ_BYTES: usize = 64 << 10;

/// A chunk whose checksums are right, still compressed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed {
    pub kind: ChunkKind,
    pub segment: SegmentId,
    /// Where its header starts in the file.
    pub position: u64,
    pub(crate) header: ChunkHeader,
    pub(crate) stored: Vec<u8>,
}

impl Packed {
    pub fn decompressed_size(&self) -> usize {
        self.header.raw_bytes as usize
    }

    pub fn size_in_file(&self) -> usize {
        CHUNK_HEADER_BYTES + self.stored.len()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Chunk(Packed),
    /// Bytes that failed a checksum and were passed over.
    Damage {
        bytes: usize,
    },
}

/// Splits a stream into chunks, reading around damage and skipping optional kinds that it does not know.
pub struct Reader<R> {
    source: R,
    buffer: Vec<u8>,
    /// How much of `buffer` is used up.
    consumed: usize,
    /// The file offset of `buffer[consumed]`.
    position: u64,
    damaged_header: bool,
}

impl<R: Read> Reader<R> {
    pub fn new(source: R) -> Result<Self, Error> {
        let mut reader = Self::resume(source, 0);
        reader.fill(FILE_HEADER_BYTES + CHUNK_HEADER_BYTES)?;
        let bytes = reader.unread();
        let Some((header, rest)) = bytes.split_first_chunk::<FILE_HEADER_BYTES>() else {
            return Err(match bytes {
                [] => Error::Empty,
                _ if bytes.iter().zip(MAGIC).all(|(a, b)| *a == b) => Error::CutHeader,
                _ => Error::NotARecording(bytes.to_vec()),
            });
        };
        let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        let (version, inverse) = (word(2), word(3));
        let intact = header.starts_with(&MAGIC) && version == !inverse;
        if intact && version > VERSION {
            return Err(Error::NewerVersion(version));
        }
        if !intact && rest.first_chunk().and_then(ChunkHeader::parse).is_none() {
            return Err(Error::NotARecording(header[..MAGIC.len()].to_vec()));
        }
        reader.damaged_header = !intact;
        reader.consume(FILE_HEADER_BYTES);
        Ok(reader)
    }

    /// Continues reading at `position`, where a chunk starts. The caller must have moved `source` there.
    pub fn resume(source: R, position: u64) -> Self {
        Self { source, buffer: Vec::new(), consumed: 0, position, damaged_header: false }
    }

    /// `None` if no whole chunk is left. If the source grows, a later call continues from the same position.
    pub fn next_item(&mut self) -> Result<Option<Item>, Error> {
        if std::mem::take(&mut self.damaged_header) {
            return Ok(Some(Item::Damage { bytes: FILE_HEADER_BYTES }));
        }
        loop {
            self.fill(CHUNK_HEADER_BYTES)?;
            let Some(bytes) = self.unread().first_chunk() else { return Ok(None) };
            let Some(header) = ChunkHeader::parse(bytes) else { return Ok(Some(self.skip_to_marker())) };
            let largest = header.stored_bytes.max(header.raw_bytes);
            Error::check(largest as usize, limits::CHUNK_BYTES, "bytes in a chunk")?;

            let size = CHUNK_HEADER_BYTES + header.stored_bytes as usize;
            self.fill(size)?;
            let Some(stored) = self.unread().get(CHUNK_HEADER_BYTES..size) else { return Ok(None) };
            if crc32fast::hash(stored) != header.payload_checksum {
                // Skip the whole chunk. A search for headers inside it would let a crafted file have each byte
                // checksummed a million times.
                self.consume(size);
                return Ok(Some(Item::Damage { bytes: size }));
            }
            let packed = Packed {
                kind: ChunkKind::from_code(header.kind.into()),
                segment: header.segment,
                position: self.position,
                header,
                stored: stored.to_vec(),
            };
            self.consume(size);
            match packed.kind {
                ChunkKind::Other if header.required => return Err(Error::UnknownRequiredChunk(header.kind)),
                ChunkKind::Other => {}
                _ => return Ok(Some(Item::Chunk(packed))),
            }
        }
    }

    /// How many bytes have been taken from the source, those of an incomplete last chunk included.
    pub fn bytes_read(&self) -> u64 {
        self.position + self.unread().len() as u64
    }

    fn skip_to_marker(&mut self) -> Item {
        let candidates = &self.unread()[1..];
        let last = candidates.len() + 1 - SYNC.len();
        let bytes = 1 + candidates.windows(SYNC.len()).position(|window| window == SYNC).unwrap_or(last);
        self.consume(bytes);
        Item::Damage { bytes }
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
        self.position += bytes as u64;
    }

    /// Reads until `wanted` unread bytes are buffered or the source ends. It never blocks for more, so a pipe's chunks
    /// are seen as they arrive.
    fn fill(&mut self, wanted: usize) -> io::Result<()> {
        while self.unread().len() < wanted {
            self.buffer.drain(..std::mem::take(&mut self.consumed));
            let old = self.buffer.len();
            self.buffer.resize(old + READ_BYTES, 0);
            let result = self.source.read(&mut self.buffer[old..]);
            self.buffer.truncate(old + *result.as_ref().unwrap_or(&0));
            match result {
                Ok(0) => break,
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Turns packed chunks into values, reusing its buffers.
#[derive(Default)]
pub struct Decoder {
    decompressor: zstd::bulk::Decompressor<'static>,
    raw: Vec<u8>,
}

impl Decoder {
    pub fn decode(&mut self, packed: &Packed) -> Result<Chunk, Error> {
        self.raw.resize(packed.header.raw_bytes as usize, 0);
        let size = self.decompressor.decompress_to_buffer(&packed.stored, &mut self.raw[..]);
        if size.map_err(Error::malformed)? != self.raw.len() {
            return Err(Error::malformed("it is shorter than its header says"));
        }
        payload::decode(packed.kind, packed.header.has_sized_rows, &self.raw)
    }
}
