//! Whole files, through `preport` as a user runs it.

use std::cell::LazyCell;

use clap::Parser;
use precord_format::{MAGIC, VERSION};
use precord_tools::preport::{Options, report};
use tempfile::NamedTempFile;

use crate::take_part;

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

/// One temporary file, and the parsed command line of each view of it. Parsing those for each input would be slow.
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

fn show(view: u8, file: &[u8]) {
    HARNESS.with(|harness| {
        std::fs::write(&harness.file, file).expect("room for a temporary file");
        // An error is a right answer to most of these.
        let _ = report(&harness.views[usize::from(view) % VIEWS.len()]);
    });
}

/// The first byte picks the view. The rest is a whole file if it starts like one.
///
/// Otherwise it is a list of chunks, each as its kind, its segment and its payload. Those are compressed and get
/// their checksums here, because the reader would reject any mutation of a finished chunk.
pub fn recording(bytes: &[u8]) {
    let Some((&view, mut chunks)) = bytes.split_first() else { return };
    if chunks.starts_with(&MAGIC[..4]) {
        return show(view, chunks);
    }
    let mut file = [&MAGIC[..], &VERSION.to_le_bytes(), &(!VERSION).to_le_bytes()].concat();
    while let Some(&[kind, segment]) = chunks.split_off(..2) {
        file.extend(chunk(kind, segment, take_part(&mut chunks)));
    }
    show(view, &file);
}

/// A chunk with its header, as docs/format.md lays it out.
fn chunk(kind: u8, segment: u8, payload: &[u8]) -> Vec<u8> {
    const CHUNK_MAGIC: u32 = 0xc552_50f7;
    const FAST_LEVEL: i32 = -7;
    let stored = zstd::bulk::compress(payload, FAST_LEVEL).expect("memory to compress in");
    // The top bit of the kind stands for the flag of sized rows.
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

/// The length picks the view, so that a real perf.data can serve as an input unchanged.
pub fn perf_data(bytes: &[u8]) {
    show(bytes.len() as u8, bytes);
}
