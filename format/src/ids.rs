//! Newtypes for ids, times and offsets.

use bincode::{Decode, Encode};

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        pub struct $name(pub $inner);
    )*};
}

numbers! {
    Pid(u32);
    Tid(u32);
    /// Nanoseconds on the recording machine's monotonic clock.
    Timestamp(u64);
    /// A place in a module: an offset in its file or, where it has no file, from its `base`.
    FileOffset(u64);
    /// A segment is a part of the recording that can be read alone. The ids below restart in each segment.
    SegmentId(u32);
    EventId(u32);
    TaskId(u32);
    ModuleId(u32);
    FrameId(u32);
    StackId(u32);
}
