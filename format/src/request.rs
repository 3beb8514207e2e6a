//! What a recorder asks of whoever names its addresses. The answer is `Names`.

use std::fs::File;
use std::sync::Arc;

use crate::{FileOffset, Module, ModuleId, NameProblem, Timestamp};

/// A way to a module's bytes that outlasts the process, and the file's name.
#[derive(Clone, Debug)]
pub enum Contents {
    File(Arc<File>),
    Image(Arc<[u8]>),
    /// What a JIT's runtime wrote about its code.
    Jit(JitFiles),
    /// The kernel has no file: its names come from the running system.
    RunningKernel,
    /// Nobody has looked yet. A file with the same build id will do.
    Unsought,
    Unavailable(NameProblem),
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
