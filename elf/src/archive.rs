//! Finds an ELF file inside another file. Android runs libraries straight from a zip archive, and so do some programs
//! that come as one file.

use std::io::Read;

use crate::BinaryFile;
use crate::program_headers::{HEADERS_BYTES, PT_LOAD, ProgramHeaders};

/// A file's code starts at most this far after its ELF header.
pub const MOST_BYTES_BEFORE_CODE: u64 = 256 << 20;
/// Only whole pages can be mapped, so an ELF file that is run in place starts at a multiple of this.
const SMALLEST_PAGE_BYTES: u64 = 4096;
const LARGEST_PAGE_BYTES: u64 = 64 << 10;

/// The ELF file that has code at `offset` of `archive`. It is searched for backwards, so the archive's format does not
/// matter.
pub fn member_with_code_at(archive: &BinaryFile, offset: u64) -> Option<BinaryFile> {
    let archive_reader = archive.reader_at(0).ok()?;
    let has_code_there = |start: u64| {
        let (mut page, wanted) = ([0; HEADERS_BYTES], offset - start);
        let count = archive_reader.at(start).read(&mut page).ok()?;
        let headers = ProgramHeaders::parse(&page[..count])?;
        let mut code = headers.of_kind(PT_LOAD).filter(|segment| segment.is_executable);
        // A mapping starts at the page that holds the segment's first byte.
        code.find(|segment| {
            segment.offset.saturating_sub(LARGEST_PAGE_BYTES) <= wanted && wanted < segment.end()
        })
    };
    let pages = (0..=offset / SMALLEST_PAGE_BYTES)
        .rev()
        .take((MOST_BYTES_BEFORE_CODE / SMALLEST_PAGE_BYTES) as usize);
    let mut starts = pages.map(|page| page * SMALLEST_PAGE_BYTES).filter(|start| *start > 0);
    let start = starts.find(|start| has_code_there(*start).is_some())?;
    Some(BinaryFile { start, ..archive.clone() })
}
