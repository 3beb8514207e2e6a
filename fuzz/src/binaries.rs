//! Fuzz targets for what is read from a binary by parsers of our own.

use precord_elf::{Contents, ElfIdentity, rebuild_from_file, rebuild_from_memory};
use precord_format::limits::NAME_BYTES;

/// The input serves both as a file without section headers, and as the memory of a process that has loaded it.
pub fn program_headers(bytes: &[u8]) {
    const START: u64 = 0x7000_0000;
    let read = |address: u64, buffer: &mut [u8]| {
        let from = bytes.get(usize::try_from(address.checked_sub(START)?).ok()?..)?;
        let count = from.len().min(buffer.len());
        buffer[..count].copy_from_slice(&from[..count]);
        Some(())
    };
    for rebuilt in [rebuild_from_file(bytes), rebuild_from_memory(START, read)].into_iter().flatten() {
        ElfIdentity::of(&Contents::Image(rebuilt.into()));
    }
}

pub fn mangled_name(bytes: &[u8]) {
    assert!(precord_report::symbols::demangle(bytes).len() <= NAME_BYTES);
}
