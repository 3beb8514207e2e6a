//! Modules (binaries and other regions of code), and the frames that point into them.

use std::fmt;

use bincode::{Decode, Encode};

use crate::{FileOffset, ModuleId, Pid, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct BuildId(pub Vec<u8>);

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

codes! {
    ModuleKind {
        File = 1,
        Vdso = 2,
        Kernel = 3,
        KernelModule = 4,
        /// The executable memory of one process, between two execs, that no binary backs.
        Jit = 5,
        /// Addresses outside every known mapping.
        Unmapped = 6,
        /// A placeholder for the kernel in an event that excludes it. A sample's interrupt can be delayed (skid) until
        /// the thread has entered the kernel.
        Skid = 7,
        /// A source file of an interpreted language. Its functions have no addresses, so an offset only stands for a
        /// function and a line.
        Interpreted = 8,
        /// A mark between frames that were read at different times. Its callers may not be those of its callee.
        Join = 9,
        /// A mark in place of the frames that a very deep stack has no room for.
        Omission = 10,
        /// A mark for time in a kernel that could not be sampled. The scheduler measured the time, but not the callers.
        KernelTime = 11,
    }
}

impl ModuleKind {
    /// Whether its frames are no code, but a remark on the stack. The module's path is the remark's text.
    pub fn is_mark(self) -> bool {
        matches!(self, Self::Join | Self::Omission | Self::KernelTime)
    }

    pub fn has_addresses(self) -> bool {
        self != Self::Interpreted
    }

    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::KernelModule)
    }
}

/// An executable part of a file, and the address that the linker gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct CodeRange {
    pub offset: FileOffset,
    pub size: u64,
    pub address: u64,
}

impl CodeRange {
    /// What to add to an offset to get its address. `None` outside all the ranges.
    pub fn bias_at(ranges: &[Self], offset: FileOffset) -> Option<u64> {
        let range = ranges.iter().find(|range| offset.0.wrapping_sub(range.offset.0) < range.size)?;
        Some(range.address.wrapping_sub(range.offset.0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Module {
    pub kind: ModuleKind,
    /// The path as the process saw it, or a name in brackets.
    pub path: Vec<u8>,
    pub build_id: Option<BuildId>,
    /// For a module without a file, the runtime address of offset 0. So too for a file that is not an ELF file. For
    /// an ELF file inside an archive, where it starts in the archive. Offsets then count from there.
    pub base: u64,
    /// Debug information is keyed by link-time addresses. These ranges convert file offsets to such addresses without
    /// the binary.
    pub code: Vec<CodeRange>,
    /// When the file was last changed, in seconds since 1970.
    pub modified: Option<u64>,
    /// For JIT code: the process, and when it began this program. For a file without a build id: pid 0, and
    /// `modified` in nanoseconds, which tells apart two builds of the same second.
    pub owner: Option<(Pid, Timestamp)>,
}

impl Module {
    /// Whether it is the library that `precord --heap` preloads.
    pub fn is_heap_shim(&self) -> bool {
        Self::is_path_of_heap_shim(&self.path)
    }

    pub fn is_path_of_heap_shim(path: &[u8]) -> bool {
        let file_name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        file_name.starts_with(crate::HEAP_SHIM_PREFIX.as_bytes())
    }

    pub fn new(kind: ModuleKind, path: impl Into<Vec<u8>>) -> Self {
        Self {
            kind,
            path: path.into(),
            build_id: None,
            base: 0,
            code: Vec::new(),
            modified: None,
            owner: None,
        }
    }

    /// Whether the file is named like a Python interpreter or its library, as `python3.12` or `libpython3.12.so.1.0` is.
    pub fn is_named_like_python(&self) -> bool {
        let name = self.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let name = name.strip_prefix(b"lib").unwrap_or(name);
        let version = name.strip_prefix(b"python").or(name.strip_prefix(b"pypy"));
        self.kind == ModuleKind::File
            && version.is_some_and(|version| version.first().is_none_or(u8::is_ascii_digit))
    }
}

/// The bytes of a module that has no file, such as the vdso.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Image {
    pub module: ModuleId,
    pub bytes: Vec<u8>,
}

codes! {
    FrameKind {
        /// The instruction that was interrupted, by the sample or by a signal.
        Exact = 1,
        /// The instruction after a call.
        Return = 2,
    }
}

impl FrameKind {
    /// A call can be the last instruction of a function, so a return address is looked up one byte earlier.
    pub fn lookup_address(self, address: u64) -> u64 {
        address.wrapping_sub(u64::from(self == Self::Return))
    }
}

codes! {
    /// How a frame was found.
    UnwindMethod {
        /// The innermost frame: the sample gave its address.
        Sampled = 1,
        /// From the binary's unwind tables (call frame information).
        Tables = 2,
        /// From the call chain that the kernel collected.
        CallChain = 3,
        FramePointer = 4,
        /// By following the callee's instructions to its return.
        Instructions = 5,
        /// The frame lay beyond the sample's copy of the stack. It was read from the running thread shortly afterwards.
        ReadLater = 6,
        /// The sample's source supplied the frame, so no unwinding was needed.
        Given = 7,
        /// The innermost frame of a wait that was not read itself. The whole stack is that of a similar wait, or of the
        /// thread's last sample. Or an interpreted frame that was read at another moment, and is not confirmed.
        Estimated = 8,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub module: ModuleId,
    pub offset: FileOffset,
    pub kind: FrameKind,
    pub method: UnwindMethod,
}

impl Frame {
    /// The offset under which this frame's names are kept.
    pub fn lookup_offset(&self) -> FileOffset {
        FileOffset(self.kind.lookup_address(self.offset.0))
    }
}

/// One function's machine code.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Code {
    pub module: ModuleId,
    pub start: FileOffset,
    pub bytes: Vec<u8>,
}

/// Some lines of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Excerpt {
    pub path: String,
    /// When the file was last changed, in seconds since 1970.
    pub modified: Option<u64>,
    /// (line number, counted from 1; text).
    pub lines: Vec<(u32, String)>,
}
