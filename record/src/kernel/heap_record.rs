//! What the heap shim has reported. It does not come from the kernel, but is sorted in with the kernel's records.

use std::ops::Range;

use precord_format::{BlockId, HeapUpdate};

use super::UserState;

#[derive(Clone, Debug)]
pub enum HeapRecord {
    /// The shim is in a new program. `obstacle` is set if it cannot follow that program's heap.
    Started {
        obstacle: Option<HeapObstacle>,
    },
    /// `weight` is the bytes that the sample stands for.
    Allocation {
        block: BlockId,
        size: u64,
        weight: u64,
        stack: CallerStack,
    },
    /// A large anonymous mapping. With `moved_from`, it is a remapping, which counts only if the old range did.
    Mapping {
        block: BlockId,
        range: Range<u64>,
        moved_from: Option<Range<u64>>,
        stack: CallerStack,
    },
    Unmapping(Range<u64>),
    /// What needs no order, gathered over one round of the drain thread.
    Round {
        update: HeapUpdate,
        lost_allocations: u64,
    },
}

/// The thread's state inside the shim.
#[derive(Clone, Debug)]
pub struct CallerStack {
    pub address: u64,
    pub user: UserState,
}

impl HeapRecord {
    pub(super) fn size_in_memory(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Allocation { stack, .. } | Self::Mapping { stack, .. } => {
                    size_of_val(&stack.user.registers[..]) + stack.user.stack.size()
                }
                Self::Round { update, .. } => {
                    size_of_val(&update.frees[..]) + size_of_val(&update.resident[..])
                }
                Self::Started { .. } | Self::Unmapping(_) => 0,
            }
    }
}

/// Why a program's heap cannot be recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeapObstacle {
    Static,
    Privileged,
    OtherProcessor,
    Go,
    OwnAllocator,
    Sanitized,
    /// The program ran, but the shim never reported from it.
    NoShim,
}

impl HeapObstacle {
    /// Worded to follow "because".
    pub fn cause(self) -> &'static str {
        match self {
            Self::Static => "it is linked statically, so nothing can be preloaded into it",
            Self::Privileged => "it is setuid, setgid or has capabilities, so it ignores LD_PRELOAD",
            Self::OtherProcessor => "it is a 32-bit program, or built for another processor",
            Self::Go => "it is a Go program, whose runtime does not use malloc",
            Self::OwnAllocator => "it has an allocator linked into it",
            Self::Sanitized => "it is built with a sanitizer, which has its own allocator",
            Self::NoShim => {
                "it is static or setuid, or ran without our environment, as another user, or in a container"
            }
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Static => "link it dynamically",
            Self::Privileged => "record a copy of the file, or record as its owner",
            Self::Go => "use Go's own heap profile, from runtime/pprof",
            Self::OwnAllocator => {
                "build it with the system's allocator, or with the other as a shared library"
            }
            Self::Sanitized => "build it without -fsanitize",
            Self::OtherProcessor | Self::NoShim => "`precord -e page-faults` shows what first touches memory",
        }
    }
}
