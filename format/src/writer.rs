use std::io::Write;

use zstd::zstd_safe::{CCtx, CParameter};

use crate::envelope::{self, ChunkHeader};
use crate::payload::{self, Output};
use crate::{Chunk, Error, Packed, SegmentId, limits};

const COMPRESSION_LEVEL: i32 = 5;
/// A section of at least this size gets its own zstd block, and so its own entropy table. For a shorter section, the
/// table would cost more than it saves.
const OWN_BLOCK_BYTES: usize = 256;

/// Appends chunks to a recording. Nothing reaches the sink before `flush`.
pub struct Writer<W> {
    sink: W,
    compressor: CCtx<'static>,
    level: i32,
    pending: Vec<u8>,
    written: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(sink: W) -> Self {
        Self {
            sink,
            compressor: CCtx::create(),
            level: COMPRESSION_LEVEL,
            pending: envelope::file_header(),
            written: 0,
        }
    }

    /// For chunks that will follow those of an existing recording.
    pub fn without_file_header(sink: W) -> Self {
        Self { pending: Vec::new(), ..Self::new(sink) }
    }

    pub fn compress_lightly(&mut self) {
        self.level = 1;
    }

    pub fn write(&mut self, segment: SegmentId, chunk: &Chunk) -> Result<(), Error> {
        let mut raw = Output::default();
        payload::encode(chunk, &mut raw)?;
        Error::check(raw.bytes.len(), limits::CHUNK_BYTES, "bytes in a chunk")?;
        let stored = self.compress(&raw)?;
        Error::check(stored.len(), limits::CHUNK_BYTES, "bytes in a chunk")?;
        let header = ChunkHeader {
            kind: chunk.kind() as u16,
            required: chunk.kind().is_required(),
            has_sized_rows: true,
            segment,
            stored_bytes: stored.len() as u32,
            raw_bytes: raw.bytes.len() as u32,
            payload_checksum: crc32fast::hash(&stored),
        };
        header.append_to(&mut self.pending);
        self.pending.extend(stored);
        Ok(())
    }

    fn compress(&mut self, raw: &Output) -> Result<Vec<u8>, Error> {
        let mut stream = zstd::Encoder::with_context(Vec::new(), &mut self.compressor);
        stream.set_parameter(CParameter::CompressionLevel(self.level))?;
        stream.set_pledged_src_size(Some(raw.bytes.len() as u64))?;
        let mut start = 0;
        for &end in &raw.section_ends {
            if end - start >= OWN_BLOCK_BYTES && end < raw.bytes.len() {
                stream.write_all(&raw.bytes[start..end])?;
                stream.flush()?;
                start = end;
            }
        }
        stream.write_all(&raw.bytes[start..])?;
        Ok(stream.finish()?)
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        let pending = std::mem::take(&mut self.pending);
        self.sink.write_all(&pending)?;
        self.written += pending.len() as u64;
        Ok(self.sink.flush()?)
    }

    pub fn bytes_written(&self) -> u64 {
        self.written
    }

    /// Appends a chunk of another recording as it is.
    pub fn copy(&mut self, packed: &Packed) {
        packed.header.append_to(&mut self.pending);
        self.pending.extend(&packed.stored);
    }

    pub fn into_sink(self) -> W {
        self.sink
    }

    pub fn sink(&mut self) -> &mut W {
        &mut self.sink
    }
}
