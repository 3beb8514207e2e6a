//! What a recorder asks of whoever names its addresses. The answer is `Names`.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{FileOffset, Module, ModuleId, NameProblem, Timestamp};

/// A way to a module's bytes that outlasts the process, and the file's name.
#[derive(Clone, Debug)]
pub enum Contents {
    File(BinaryFile),
    Image(Arc<[u8]>),
    /// What a JIT's runtime wrote about its code.
    Jit(JitFiles),
    /// The kernel has no file: its names come from the running system.
    RunningKernel,
    /// Nobody has looked yet. A file with the same build id will do.
    Unsought,
    Unavailable(NameProblem),
}

#[derive(Clone, Debug)]
pub struct BinaryFile {
    /// `None` if too many files are open. It is then opened by its path each time.
    pub handle: Option<Arc<File>>,
    /// Where the recorder found it, which for a container is not the module's path.
    pub path: PathBuf,
    pub version: FileVersion,
}

/// Changes when a file is written to or replaced, and not when it is renamed or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion {
    pub inode: u64,
    pub size: u64,
    /// Since 1970.
    pub modified_ns: u64,
}

impl FileVersion {
    pub fn of(metadata: &Metadata) -> Self {
        let modified_ns = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
        Self { inode: metadata.ino(), size: metadata.len(), modified_ns: modified_ns as u64 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct JitFiles {
    pub dump: Option<Arc<File>>,
    pub map: Option<Arc<File>>,
    /// A perf map has no times. These are (time, length): what lies past that length was written later.
    pub map_lengths: Vec<(Timestamp, u64)>,
}

#[derive(Clone, Debug)]
pub struct NameRequest {
    pub id: ModuleId,
    pub module: Module,
    pub contents: Contents,
    /// The root directory of the process, where that is not ours. Its debug files are found there.
    pub root: Option<Arc<File>>,
    /// Ascending, without repeats.
    pub offsets: Vec<FileOffset>,
}
