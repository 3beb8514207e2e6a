//! Stacks are paths in a prefix tree. The tree has one root for each `StackEnd`, the reason why unwinding stopped.

use crate::{FrameId, StackId};

codes! {
    /// Why there is no frame beyond the outermost one.
    StackEnd {
        /// The frame is the thread's entry function: the stack is complete.
        Root = 1,
        /// The stack is larger than the copy that the sample asked for.
        CopyLimit = 2,
        /// The kernel stopped copying at a page that was not in memory.
        PageAbsent = 3,
        NoUnwindInfo = 4,
        BadUnwindInfo = 5,
        /// The next address lies in no known code.
        Unmapped = 6,
        BinaryUnreadable = 7,
        /// The process was in the middle of exec or exit, when it has no stack of its own.
        NoUserStack = 8,
        DepthLimit = 9,
        /// Stacks were not asked for.
        NotRecorded = 10,
        /// The kernel's chain of frame pointers stopped at a frame that is not known to be the thread's outermost.
        FramePointerEnd = 11,
        /// The process is of an architecture that is not unwound.
        ForeignAbi = 12,
        /// The stack was dropped because the recorder was behind. The sample's period still counts.
        Dropped = 13,
        /// The kernel does not give this user a stack for this event.
        Forbidden = 14,
        /// The rest is in a damaged part of the file.
        Damaged = 15,
        /// A precise sample's address is captured earlier than its stack. Here the stack could not be confirmed to
        /// belong to that address.
        Precise = 16,
        /// The simulator keeps only so many callers apart, and several led here.
        SimulatedDepth = 17,
        /// The wait ended before its stack could be read through /proc.
        NotCaught = 18,
        /// The stack was read through /proc, which does not give a register that the unwind tables need.
        UnknownRegister = 19,
        /// The next frame is on another stack, as when a signal handler has a stack of its own.
        OtherStack = 20,
        /// The stack was unwound in the kernel, with a rule for code that had been replaced.
        CodeChanged = 21,
    }
}

impl StackId {
    /// Ids below this one are the tree's roots. Each is an empty stack, whose id is the code of its `StackEnd`.
    pub const FIRST_NODE: Self = Self(64);

    pub fn empty(end: StackEnd) -> Self {
        Self(end as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackNode {
    /// The stack of this frame's caller. Always less than the node's own id.
    pub parent: StackId,
    pub frame: FrameId,
}
