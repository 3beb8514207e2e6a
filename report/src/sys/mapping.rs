//! A memory-mapped file that can be unmapped, and later mapped again at the same address.
//!
//! Binaries are mapped because a profile needs a few pages of what may be gigabytes of debug information. But a
//! mapping prevents unmounting the file system, and the file can be rewritten or truncated while it is mapped.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use memmap2::{Mmap, MmapOptions};
use precord_elf::FileVersion;

pub struct Mapping {
    memory: Mmap,
    /// Data read from the mapping is valid only if the file is still this version afterwards.
    pub version: FileVersion,
}

impl Mapping {
    pub fn new(file: &File) -> io::Result<Self> {
        super::signals::survive_truncated_files();
        let version = FileVersion::of(&file.metadata()?);
        let length = usize::try_from(version.size).map_err(io::Error::other)?;
        // SAFETY: another process can change the file under the mapping. All of it is bounds-checked as untrusted
        // input, and pages past the end of a truncated file read as zeros.
        let memory = unsafe { MmapOptions::new().len(length).map(file) }?;
        Ok(Self { memory, version })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// Releases the file by mapping zero pages over it. References into the mapping stay valid, but must not be read
    /// until `attach`.
    pub fn detach(&self) -> io::Result<()> {
        self.replace(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
    }

    /// Maps `file` again after `detach`. Returns false if it is a different or modified file, or cannot be mapped.
    pub fn attach(&self, file: &File) -> bool {
        self.is_current(file) && self.replace(libc::MAP_SHARED, file.as_raw_fd()).is_ok()
    }

    pub fn is_current(&self, file: &File) -> bool {
        file.metadata().is_ok_and(|now| FileVersion::of(&now) == self.version)
    }

    fn replace(&self, flags: c_int, fd: c_int) -> io::Result<()> {
        let (address, length) = (self.memory.as_ptr().cast_mut().cast(), self.memory.len());
        // SAFETY: the range is exactly the one that `memory` owns, and it stays readable.
        let result = unsafe { libc::mmap(address, length, libc::PROT_READ, flags | libc::MAP_FIXED, fd, 0) };
        if result == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::sys::signals::pages_lost;

    const SIZE: usize = 1 << 18;

    fn file_of_sevens() -> io::Result<File> {
        let mut file = tempfile::tempfile()?;
        file.write_all(&vec![7; SIZE])?;
        Ok(file)
    }

    fn last_byte(mapping: &Mapping) -> u8 {
        std::hint::black_box(mapping.bytes())[SIZE - 1]
    }

    #[test]
    fn a_truncated_file_reads_as_zeros_and_is_noticed() -> io::Result<()> {
        let file = file_of_sevens()?;
        let mapping = Mapping::new(&file)?;
        assert_eq!((last_byte(&mapping), pages_lost(), mapping.is_current(&file)), (7, 0, true));
        file.set_len(0)?;
        assert_eq!((last_byte(&mapping), pages_lost(), mapping.is_current(&file)), (0, 1, false));
        Ok(())
    }

    #[test]
    fn only_the_same_file_is_attached_again() -> io::Result<()> {
        let file = file_of_sevens()?;
        let mapping = Mapping::new(&file)?;
        mapping.detach()?;
        assert!(!mapping.attach(&file_of_sevens()?));
        assert_eq!(last_byte(&mapping), 0);
        assert!(mapping.attach(&file));
        assert_eq!(last_byte(&mapping), 7);
        Ok(())
    }
}
