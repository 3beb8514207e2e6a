//! A recorder's request for the function names of a module's addresses. The answer is `precord_format::Names`.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use precord_format::{BuildId, FileOffset, Module, ModuleId, NameProblem, Timestamp};

use crate::rebuild::MOST_REBUILT_BYTES;
use crate::{BinaryFile, ElfIdentity, lacks_section_headers, rebuild_from_file};

/// Access to a module's bytes. It stays valid after the process has exited or the file has been deleted.
#[derive(Clone, Debug)]
pub enum Contents {
    File(BinaryFile),
    /// The whole binary in memory: the vdso, a copy of a small file, or a rebuilt binary.
    Image(Arc<[u8]>),
    /// What a JIT's runtime wrote about its code.
    Jit(JitCode),
    /// The kernel has no file: its names come from the running system.
    RunningKernel,
    /// The file has not been searched for yet. Any file with the same build id will do.
    Unsought,
    Unavailable(NameProblem),
}

impl Contents {
    /// The file itself or, if it has no section headers, a copy that has some.
    pub fn of_file(file: BinaryFile) -> Self {
        let (size, contents) = (file.size(), Self::File(file.clone()));
        let is_to_be_rebuilt =
            size <= MOST_REBUILT_BYTES && lacks_section_headers(&contents.bytes_at(FileOffset(0)), size);
        let rebuilt = if is_to_be_rebuilt {
            file.read_all().ok().and_then(|bytes| rebuild_from_file(&bytes))
        } else {
            None
        };
        rebuilt.map_or(contents, |image| Self::Image(image.into()))
    }

    /// Whether the contents are still those of the build that was found. Call this after reading from them.
    pub fn still_match_build(&self, build_id: Option<&BuildId>) -> bool {
        let Self::File(file) = self else { return true };
        file.is_unchanged()
            || build_id.is_some_and(|id| ElfIdentity::of(self).is_some_and(|now| now.is_build(id)))
    }

    /// Enough bytes for some instructions, or for most entries of an unwind table. Fewer at the end of the file.
    pub fn bytes_at(&self, offset: FileOffset) -> Vec<u8> {
        const BYTES: usize = 256;
        match self {
            Self::File(file) => {
                let mut bytes = vec![0; BYTES];
                let count = file.reader_at(offset.0).and_then(|mut reader| reader.read(&mut bytes));
                bytes.truncate(count.unwrap_or(0));
                bytes
            }
            Self::Image(image) => {
                image.get(offset.0 as usize..).unwrap_or_default().iter().take(BYTES).copied().collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn read_exactly(&self, offset: FileOffset, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        match self {
            Self::File(file) => file.reader_at(offset.0).ok()?.read_exact(&mut bytes).ok()?,
            Self::Image(image) => image.get(offset.0 as usize..)?.read_exact(&mut bytes).ok()?,
            _ => return None,
        }
        Some(bytes)
    }
}

/// What is known of code that no ELF file describes.
#[derive(Clone, Debug)]
pub struct JitCode {
    pub files: JitFiles,
    /// The files of the processes that this one was forked from, its parent's first.
    pub inherited: Vec<InheritedNames>,
    /// The addresses that have been mapped for the code. Ascending, without overlaps.
    pub regions: Vec<Range<u64>>,
    /// Why an address has no name, if there are no files.
    pub problem: NameProblem,
}

#[derive(Clone, Debug)]
pub struct InheritedNames {
    pub files: JitFiles,
    /// The time of the fork. Code that the ancestor generated later is not the same as this process has there.
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct JitFiles {
    /// The jitdump, `jit-PID.dump`.
    pub dump: Option<Arc<File>>,
    /// The perf map, `perf-PID.map`.
    pub map: Option<Arc<File>>,
    /// Dates the perf map's entries, which have no timestamps. Each pair is (time, length in bytes): the bytes past
    /// that length were written after that time.
    pub map_lengths: Vec<(Timestamp, u64)>,
}

#[derive(Clone, Debug)]
pub struct NameRequest {
    pub id: ModuleId,
    pub module: Module,
    pub contents: Contents,
    /// The process's root directory, if it differs from the recorder's. Debug files are looked up under it.
    pub root: Option<Arc<File>>,
    /// Ascending, without repeats.
    pub offsets: Vec<FileOffset>,
}
