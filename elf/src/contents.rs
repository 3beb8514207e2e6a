//! A recorder's request for the function names of a module's addresses. The answer is `precord_format::Names`.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use precord_format::{BuildId, FileOffset, Module, ModuleId, NameProblem, Timestamp};

use crate::{BinaryFile, ElfIdentity};

/// Access to a module's bytes. It stays valid after the process has exited or the file has been deleted.
#[derive(Clone, Debug)]
pub enum Contents {
    File(BinaryFile),
    /// The whole binary in memory: the vdso, or a copy of a small file.
    Image(Arc<[u8]>),
    /// What a JIT's runtime wrote about its code.
    Jit(JitFiles),
    /// The kernel has no file: its names come from the running system.
    RunningKernel,
    /// The file has not been searched for yet. Any file with the same build id will do.
    Unsought,
    Unavailable(NameProblem),
}

impl Contents {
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
