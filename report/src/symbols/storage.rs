//! The files and buffers that one binary's parsed names point into.

use std::cell::RefCell;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use precord_elf::{FileVersion, open_regular};
use typed_arena::Arena;

use super::file::ElfFile;
use crate::sys::mapping::Mapping;

#[derive(Clone)]
pub struct MappedFile {
    pub mapping: Arc<Mapping>,
    /// `None` for the binary that the recorder has opened, whose path may be gone. Each request supplies an open handle
    /// for that binary instead.
    pub path: Option<PathBuf>,
}

#[derive(Default)]
pub struct Storage {
    files: Arena<ElfFile>,
    mapped: RefCell<Vec<MappedFile>>,
    pub buffers: Arena<Vec<u8>>,
}

impl Storage {
    pub fn keep(&self, file: ElfFile) -> &ElfFile {
        self.mapped.borrow_mut().extend(file.mapped().cloned());
        self.files.alloc(file)
    }

    /// Unmaps all files, but keeps their address ranges reserved for `attach`. Returns whether that succeeded.
    pub fn detach(&self) -> bool {
        self.mapped.borrow().iter().all(|file| file.mapping.detach().is_ok())
    }

    /// Maps all files again after `detach`. Returns false if any has changed or cannot be mapped. `handle` is for the
    /// file that has no path.
    pub fn attach(&self, handle: Option<&File>) -> bool {
        self.mapped.borrow().iter().all(|MappedFile { mapping, path }| match path {
            Some(path) => open_regular(path).is_ok_and(|file| mapping.attach(&file)),
            None => handle.is_some_and(|file| mapping.attach(file)),
        })
    }

    /// Whether a file has been written to since it was mapped. Deleting or replacing it does no harm.
    pub fn was_overwritten(&self, handle: Option<&File>) -> bool {
        self.mapped.borrow().iter().any(|MappedFile { mapping, path }| match path {
            Some(path) => fs::metadata(path)
                .map(|now| FileVersion::of(&now))
                .is_ok_and(|now| now.inode == mapping.version.inode && now != mapping.version),
            None => !handle.is_some_and(|file| mapping.is_current(file)),
        })
    }
}
