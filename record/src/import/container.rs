//! The records of a perf.data: file or pipe mode, compressed or not, whole or cut.
//!
//! The format is that of `tools/perf/Documentation/perf.data-file-format.txt`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::time::SystemTime;

use zstd::stream::raw::{Decoder, Operation};

use super::budget::Expansion;
use super::header::Header;
use super::{Error, Source};
use crate::kernel::Bytes;

/// Record kinds from this number on are written by perf itself, and not by the kernel.
pub const FIRST_OWN_KIND: u32 = 64;
const ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
pub const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
const EVENT_UPDATE: u32 = 78;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;
/// Record kinds from this number on are simpleperf's own.
const FIRST_SIMPLEPERF_KIND: u32 = 32768;
const SIMPLEPERF_EVENT_ID: u32 = 32774;
const SIMPLEPERF_TRACING_DATA: u32 = 32777;

/// The magic number and the header's size. In pipe mode, the header holds nothing else.
const PIPE_HEADER_BYTES: u64 = 16;
const MAX_SECTION_BYTES: u64 = 64 << 20;

pub fn name_of(kind: u32) -> String {
    const KERNEL_NAMES: &str = "0 MMAP LOST COMM EXIT THROTTLE UNTHROTTLE FORK READ SAMPLE MMAP2 AUX ITRACE_START LOST_SAMPLES SWITCH \
                           SWITCH_CPU_WIDE NAMESPACES KSYMBOL BPF_EVENT CGROUP TEXT_POKE AUX_OUTPUT_HW_ID CALLCHAIN_DEFERRED";
    const PERF_NAMES: &str = "ATTR EVENT_TYPE TRACING_DATA BUILD_ID FINISHED_ROUND ID_INDEX AUXTRACE_INFO AUXTRACE AUXTRACE_ERROR \
                         THREAD_MAP CPU_MAP STAT_CONFIG STAT STAT_ROUND EVENT_UPDATE TIME_CONV FEATURE COMPRESSED FINISHED_INIT";
    let (names, index) =
        kind.checked_sub(FIRST_OWN_KIND).map_or((KERNEL_NAMES, kind), |index| (PERF_NAMES, index));
    names.split(' ').nth(index as usize).map_or_else(|| format!("of type {kind}"), String::from)
}

pub struct Container {
    pub header: Header,
    /// False if perf was killed, or the file is cut or damaged.
    pub is_whole: bool,
    /// When the perf.data was last modified. A binary that was changed later cannot be the recorded one.
    pub written: SystemTime,
    pub expansion: Expansion,
    data: BufReader<Box<dyn Read>>,
    decoder: Option<Decoder<'static>>,
    /// One zstd stream runs through all compressed records, so an expanded record can come from two of them.
    compressed: Buffer,
    expanded: Buffer,
}

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// How many of the bytes have been read.
    used: usize,
}

/// Reads the part of the file that `extent` gives the offset and the size of. `None` if that is beyond the end.
fn section(file: &mut File, extent: &mut Bytes) -> Option<Vec<u8>> {
    let (offset, size, mut bytes) = (extent.u64()?, extent.u64()?, Vec::new());
    file.seek(SeekFrom::Start(offset)).ok().filter(|_| size <= MAX_SECTION_BYTES)?;
    (file.take(size).read_to_end(&mut bytes).ok()? as u64 == size).then_some(bytes)
}

impl Container {
    pub fn open(source: Source) -> Result<Self, Error> {
        let (mut stream, file): (Box<dyn Read>, _) = match source {
            Source::File(mut file) => (Box::new(file.rewind().and_then(|()| file.try_clone())?), Some(file)),
            Source::Stream(stream) => (stream, None),
        };
        let mut start = [0; PIPE_HEADER_BYTES as usize];
        stream.read_exact(&mut start).map_err(|_| Error::Unreadable("that ends inside its header"))?;
        let written = file
            .as_ref()
            .and_then(|file| file.metadata().ok()?.modified().ok())
            .unwrap_or_else(SystemTime::now);
        let mut header = Header::default();
        let (data, is_whole) = match (&start[..8], Bytes(&start[8..]).u64()) {
            (b"2ELIFREP" | b"ELIFFREP", _) => return Err(Error::BigEndian),
            (b"PERFFILE", _) => {
                return Err(Error::Unreadable(
                    "of the first version, from before Linux 3.4, which cannot be read",
                ));
            }
            (_, Some(PIPE_HEADER_BYTES)) => (stream, true),
            _ => {
                // In file mode the feature sections follow the samples, but are needed first. That takes seeking, so a
                // stream is copied to a temporary file.
                let keep = || {
                    tempfile::tempfile()
                        .and_then(|mut copy| io::copy(&mut start.chain(stream), &mut copy).map(|_| copy))
                };
                Self::open_file(file.map_or_else(keep, Ok)?, &mut header)
                    .ok_or(Error::Unreadable("whose header is cut or damaged"))?
            }
        };
        if header.is_directory {
            return Err(Error::Unreadable(
                "of perf record --threads, whose samples are in other files; merge them with perf inject",
            ));
        }
        Ok(Self {
            header,
            is_whole,
            written,
            expansion: Expansion::default(),
            data: BufReader::with_capacity(1 << 18, data),
            decoder: None,
            compressed: Buffer::default(),
            expanded: Buffer::default(),
        })
    }

    /// Reads a file-mode header into `header`. Returns the data section, and whether the file is whole.
    fn open_file(mut file: File, header: &mut Header) -> Option<(Box<dyn Read>, bool)> {
        // The rest of `perf_file_header`: the size of an attr entry, three extents, and a bitmap of 256 features. An
        // extent is an offset and a size, 16 bytes in all. Each attr entry ends with the extent of its ids.
        let mut fixed = [0; 88];
        file.seek(SeekFrom::Start(PIPE_HEADER_BYTES)).and_then(|_| file.read_exact(&mut fixed)).ok()?;
        let mut fixed = Bytes(&fixed);
        let entry_size = usize::try_from(fixed.u64()?).ok().filter(|size| *size > 16)?;
        for entry in section(&mut file, &mut fixed)?.chunks_exact(entry_size) {
            let (attr, ids) = entry.split_at(entry_size - 16);
            header.add_attr(attr, &section(&mut file, &mut Bytes(ids))?)?;
        }
        let (offset, size, _event_types) = (fixed.u64()?, fixed.u64()?, fixed.take(16)?);
        let present = fixed.words(4)?;
        let features: Vec<_> =
            (0..256).filter(|feature| present[*feature as usize / 64] >> (feature % 64) & 1 == 1).collect();

        // perf fills in the size and appends the features only as it exits.
        let (table_offset, table_size) = (offset.checked_add(size)?, 16 * features.len() as u64);
        let extent = [table_offset.to_le_bytes(), table_size.to_le_bytes()].concat();
        let table = section(&mut file, &mut Bytes(&extent)).filter(|_| size > 0);
        let mut is_whole = table.is_some() && offset + size <= file.metadata().ok()?.len();
        for (feature, extent) in features
            .into_iter()
            .zip(table.unwrap_or_default().chunks(16))
            .filter(|(feature, _)| Header::uses_feature(*feature))
        {
            match section(&mut file, &mut Bytes(extent)) {
                Some(bytes) => header.add_feature(feature, Bytes(&bytes)),
                None => is_whole = false,
            }
        }
        file.seek(SeekFrom::Start(offset)).ok()?;
        Some((Box::new(file.take(if size > 0 { size } else { u64::MAX })), is_whole))
    }

    /// Puts the next record, with its header, into `record`, and returns its kind.
    pub fn next(&mut self, record: &mut Vec<u8>) -> Result<Option<u32>, Error> {
        while self.next_expanded(record)? || self.next_stored(record)? {
            let mut body = Bytes(record);
            let Some((kind, _)) = body.u32().zip(body.u32()) else { break };
            match kind {
                ATTR => {
                    // An attr states its own size at byte 4. Zero means the original size of 64 bytes.
                    let size = Bytes(body.0.get(4..).unwrap_or_default())
                        .u32()
                        .filter(|size| *size > 0)
                        .unwrap_or(64);
                    let added = body.take(size.into()).and_then(|attr| self.header.add_attr(attr, body.0));
                    added.ok_or(Error::Unreadable("with a damaged event"))?;
                }
                FEATURE => {
                    if let Some(feature) = body.u64() {
                        self.header.add_feature(feature, body);
                    }
                }
                BUILD_ID => self.header.add_build_ids(Bytes(record)),
                EVENT_UPDATE => self.header.update_event(body),
                COMPRESSED => self.compressed = Buffer { bytes: body.0.to_vec(), used: 0 },
                COMPRESSED2 => {
                    let bytes = body.u64().and_then(|size| body.take(size)).unwrap_or_default();
                    self.compressed = Buffer { bytes: bytes.to_vec(), used: 0 };
                }
                TRACING_DATA | SIMPLEPERF_TRACING_DATA => self.read_tracing_data(body)?,
                SIMPLEPERF_EVENT_ID => self.header.add_simpleperf_ids(body).unwrap_or(()),
                // The payload follows the record, outside its stated size.
                AUXTRACE => {
                    self.copy_payload(body.u64().unwrap_or(0), &mut io::sink())?;
                    return Ok(Some(kind));
                }
                _ => return Ok(Some(kind)),
            }
        }
        Ok(None)
    }

    /// The record's body starts with the size of the data. simpleperf puts the data inside the record. perf puts it
    /// after the record, padded to whole words.
    fn read_tracing_data(&mut self, mut body: Bytes) -> io::Result<()> {
        const MOST_PADDING_BYTES: usize = 4;
        let size = u64::from(body.u32().unwrap_or(0)).next_multiple_of(8);
        if body.0.len() > MOST_PADDING_BYTES {
            self.header.event_names.add_tracing_data(body);
            return Ok(());
        }
        let mut following = Vec::new();
        self.copy_payload(size.min(MAX_SECTION_BYTES), &mut following)?;
        self.copy_payload(size.saturating_sub(MAX_SECTION_BYTES), &mut io::sink())?;
        self.header.event_names.add_tracing_data(Bytes(&following));
        Ok(())
    }

    fn copy_payload(&mut self, size: u64, to: &mut impl Write) -> io::Result<()> {
        self.is_whole &= io::copy(&mut self.data.by_ref().take(size), to)? == size;
        Ok(())
    }

    /// Reads the next record as it is stored in the file. False at the end of the data.
    fn next_stored(&mut self, record: &mut Vec<u8>) -> io::Result<bool> {
        record.clear();
        let buffered = self.data.buffer();
        if let Some(whole) = size_of_record(buffered).and_then(|size| buffered.get(..size)) {
            record.extend_from_slice(whole);
            self.data.consume(record.len());
            return Ok(true);
        }
        let mut read = |record: &mut Vec<u8>, size: usize| {
            self.data.by_ref().take(size as u64).read_to_end(record).map(|got| got == size)
        };
        let is_complete =
            read(record, 8)? && size_of_record(record).map_or(Ok(false), |size| read(record, size - 8))?;
        self.is_whole &= is_complete || record.is_empty();
        Ok(is_complete)
    }

    /// Reads the next record out of the compressed data. False if that holds no further whole record.
    fn next_expanded(&mut self, record: &mut Vec<u8>) -> Result<bool, Error> {
        const OUTPUT_BYTES_PER_CALL: usize = 1 << 18;
        loop {
            let Buffer { bytes: input, used: consumed } = &mut self.compressed;
            let Buffer { bytes: output, used } = &mut self.expanded;
            if let Some(whole) = size_of_record(&output[*used..]).and_then(|size| output[*used..].get(..size))
            {
                whole.clone_into(record);
                *used += whole.len();
                self.expansion.records += 1;
                self.expansion.check()?;
                // perf compresses only the kernel's records. A nested COMPRESSED record could expand to itself forever.
                let kind = Bytes(record).u32().unwrap_or(0);
                if matches!(kind, ATTR | BUILD_ID | EVENT_UPDATE | FEATURE | COMPRESSED | COMPRESSED2) {
                    return Err(Error::Unreadable(
                        "whose compressed data holds headers or further compressed data",
                    ));
                }
                return Ok(true);
            }
            if input.is_empty() {
                return Ok(false);
            }
            output.drain(..std::mem::take(used));
            let old = output.len();
            output.resize(old + OUTPUT_BYTES_PER_CALL, 0);
            self.decoder = self.decoder.take().or_else(|| Decoder::new().ok());
            // No record is longer than 64 KiB. If more is buffered and holds no whole record, the data is damaged.
            let status = self
                .decoder
                .as_mut()
                .filter(|_| old < 1 << 16)
                .and_then(|decoder| decoder.run_on_buffers(&input[*consumed..], &mut output[old..]).ok());
            let (read, written) =
                status.as_ref().map_or((0, 0), |status| (status.bytes_read, status.bytes_written));
            output.truncate(old + written);
            *consumed += read;
            self.expansion.compressed_bytes += read as u64;
            self.expansion.bytes += written as u64;
            self.is_whole &= status.is_some();
            if read == 0 && written == 0 {
                input.clear();
            }
        }
    }
}

/// The `size` of the 8-byte `perf_event_header` that starts `bytes`.
fn size_of_record(bytes: &[u8]) -> Option<usize> {
    let mut header = Bytes(bytes);
    let (kind, misc, size) = (header.u32()?, header.u16()?, header.u16()?);
    // simpleperf's own records can be larger than 64 KiB. They have the upper half of their size in place of `misc`.
    let upper_half = if kind >= FIRST_SIMPLEPERF_KIND { u64::from(misc) << 16 } else { 0 };
    let size = upper_half | u64::from(size);
    (8..=MAX_SECTION_BYTES).contains(&size).then_some(size as usize)
}
