//! Fuzz targets that run `preport` on a whole file, as a user would.

use std::cell::LazyCell;

use clap::Parser;
use precord_format::{MAGIC, VERSION};
use precord_tools::preport::{Options, report};
use tempfile::NamedTempFile;

use crate::take_part;

/// Arguments of `preport`. `FILE` is replaced by the path of the input.
const VIEWS: [&str; 16] = [
    "--sort sym",
    "--sort tid,dso,srcline --children --format csv",
    "--sort time,cpu --no-inline --format json",
    "--group --header",
    "-g",
    "--format folded --time 0.1s..1s",
    "--format svg",
    "--format script",
    "--format pprof",
    "--format firefox",
    "info",
    "threads",
    "timeline",
    "callers compress",
    "annotate compress",
    "diff FILE",
];

/// One temporary file, and the parsed command line of each view of it. Parsing them for each input would be slow.
struct Harness {
    file: NamedTempFile,
    views: Vec<Options>,
}

thread_local! {
    static HARNESS: LazyCell<Harness> = LazyCell::new(|| {
        let file = NamedTempFile::new().expect("a temporary file");
        let path = file.path().to_string_lossy();
        let options = |view: &str| {
            let line = format!("preport {view} FILE -q -o /dev/null --symfs /dev");
            Options::parse_from(line.split(' ').map(|word| if word == "FILE" { &path } else { word }))
        };
        Harness { views: VIEWS.map(options).into(), file }
    });
}

fn run_preport(view: u8, file: &[u8]) {
    HARNESS.with(|harness| {
        std::fs::write(&harness.file, file).expect("room for a temporary file");
        // Most inputs are invalid, so an error is acceptable. Only a panic is a failure.
        let _ = report(&harness.views[usize::from(view) % VIEWS.len()]);
    });
}

/// The first byte picks the view. The rest is used as a whole file if it starts with the file's magic number.
///
/// Otherwise the rest is a list of chunks: a kind byte, a segment byte and a length-prefixed payload for each.
/// This function compresses the payloads and adds the checksums, because a mutated chunk would fail its checksum.
pub fn recording(bytes: &[u8]) {
    let Some((&view, mut chunks)) = bytes.split_first() else { return };
    if chunks.starts_with(&MAGIC[..4]) {
        return run_preport(view, chunks);
    }
    let mut file = [&MAGIC[..], &VERSION.to_le_bytes(), &(!VERSION).to_le_bytes()].concat();
    while let Some(&[kind, segment]) = chunks.split_off(..2) {
        file.extend(chunk(kind, segment, take_part(&mut chunks)));
    }
    run_preport(view, &file);
}

/// A chunk with its header, as docs/format.md lays it out.
fn chunk(kind: u8, segment: u8, payload: &[u8]) -> Vec<u8> {
    const CHUNK_MAGIC: u32 = 0xc552_50f7;
    const FAST_LEVEL: i32 = -7;
    let stored = zstd::bulk::compress(payload, FAST_LEVEL).expect("memory to compress in");
    // The top bit of `kind` becomes the header's flag for rows that are prefixed with their size.
    let kind_and_flags = u32::from(kind & 0x7f) | u32::from(kind >> 7) << 17;
    let fields = [
        CHUNK_MAGIC,
        kind_and_flags,
        segment.into(),
        stored.len() as u32,
        payload.len() as u32,
        crc32fast::hash(&stored),
    ];
    let header = fields.map(u32::to_le_bytes).concat();
    [&header[..], &crc32fast::hash(&header).to_le_bytes(), &stored].concat()
}

/// The input's length picks the view, so that a real perf.data can serve as an input unchanged.
pub fn perf_data(bytes: &[u8]) {
    run_preport(bytes.len() as u8, bytes);
}
