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

struct Bench {
    file: NamedTempFile,
    views: Vec<Options>,
}

thread_local! {
    static BENCH: LazyCell<Bench> = LazyCell::new(|| {
        let file = NamedTempFile::new().expect("a temporary file");
        let path = file.path().to_string_lossy();
        let options = |view: &str| {
            let line = format!("preport {view} FILE -q -o /dev/null --symfs /dev");
            Options::parse_from(line.split(' ').map(|word| if word == "FILE" { &path } else { word }))
        };
        Bench { views: VIEWS.map(options).into(), file }
    });
}

fn show(view: u8, file: &[u8]) {
    BENCH.with(|bench| {
        std::fs::write(&bench.file, file).expect("room for a temporary file");
        // An error is a right answer to most of these.
        let _ = report(&bench.views[usize::from(view) % VIEWS.len()]);
    });
}

/// A byte that picks the view, and then a file, or else chunks as (kind, segment, payload). Those get their
/// compression and checksums here, since no mutation would survive them.
pub fn recording(bytes: &[u8]) {
    let Some((&view, mut chunks)) = bytes.split_first() else { return };
    if chunks.starts_with(&MAGIC[..4]) {
        return show(view, chunks);
    }
    let mut file = [&MAGIC[..], &VERSION.to_le_bytes(), &(!VERSION).to_le_bytes()].concat();
    while let Some(&[kind, segment]) = chunks.split_off(..2) {
        let payload = take_part(&mut chunks);
        let stored = zstd::bulk::compress(payload, -7).expect("memory to compress in");
        let (sizes, checksum) =
            ([stored.len(), payload.len()].map(|size| size as u32), crc32fast::hash(&stored));
        // The top bit of the kind stands for the flag of sized rows.
        let kind_and_flags = u32::from(kind & 0x7f) | u32::from(kind >> 7) << 17;
        let header = [0xc552_50f7, kind_and_flags, segment.into(), sizes[0], sizes[1], checksum];
        let header = header.map(u32::to_le_bytes).concat();
        file.extend([&header[..], &crc32fast::hash(&header).to_le_bytes(), &stored].concat());
    }
    show(view, &file);
}

pub fn perf_data(bytes: &[u8]) {
    show(bytes.len() as u8, bytes);
}
