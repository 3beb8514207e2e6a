//! The values that only some events' samples have.

use crate::{StackId, TaskId};

codes! {
    /// Each code is also the id of the field's column.
    Field {
        /// The address in memory that the sampled instruction touched.
        DataAddress = 8,
        /// For blocked time that is a sum of several waits: the nanoseconds over which they are spread.
        Span = 9,
        /// A `WaitReason`.
        Reason = 10,
        /// The id of the task that ended a wait, plus one. An interrupt has only a `WakerStack`.
        Waker = 11,
        /// The id of the stack that the waker had.
        WakerStack = 12,
        /// The bytes that a sampled allocation asked for.
        Size = 13,
        /// An allocation's `BlockId`.
        Block = 14,
        /// The microseconds until an allocation was freed, plus one. A later free is in a `HeapUpdate` instead.
        Lifetime = 15,
    }
}

codes! {
    /// What a blocked thread waited for.
    WaitReason {
        Lock = 1,
        Disk = 2,
        Network = 3,
        Pipe = 4,
        Poll = 5,
        Sleep = 6,
        Child = 7,
        PageFault = 8,
        /// It was ready to run. Files say this with a flag instead.
        Preempted = 9,
        /// Python's global interpreter lock. Files say `Lock` instead, and the stack tells the two apart.
        Gil = 10,
    }
}

/// Where `Fields` keeps a field. Samples are handled by the million, so small fields share a word.
struct Place {
    word: usize,
    shift: u32,
    mask: u64,
}

impl Field {
    pub const ALL: [Self; 8] = [
        Self::DataAddress,
        Self::Span,
        Self::Reason,
        Self::Waker,
        Self::WakerStack,
        Self::Size,
        Self::Block,
        Self::Lifetime,
    ];

    #[inline]
    fn is_of_allocation(self) -> bool {
        matches!(self, Self::Size | Self::Block | Self::Lifetime)
    }

    #[inline]
    fn place(self) -> Place {
        let (word, shift, bits) = match self {
            Self::DataAddress | Self::Size => (0, 0, 64),
            Self::Span | Self::Lifetime => (1, 0, 56),
            Self::Reason => (1, 56, 7),
            Self::Waker => (2, 0, 32),
            Self::WakerStack => (2, 32, 32),
            Self::Block => (2, 0, 64),
            Self::Other => return Place { word: 0, shift: 0, mask: 0 },
        };
        Place { word, shift, mask: u64::MAX >> (64 - bits) }
    }
}

/// One sample's fields. A value of zero means that the field is absent.
///
/// An allocation has none of the other samples' fields, so its own take their places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields([u64; 3]);

impl Fields {
    /// The bit of word 1 that marks an allocation's fields.
    const OF_ALLOCATION: u64 = 1 << 63;

    #[inline]
    fn has_place_for(&self, field: Field) -> bool {
        (self.0[1] & Self::OF_ALLOCATION != 0) == field.is_of_allocation()
    }

    #[inline]
    pub fn get(&self, field: Field) -> Option<u64> {
        let Place { word, shift, mask } = field.place();
        Some(self.0[word] >> shift & mask).filter(|value| *value != 0 && self.has_place_for(field))
    }

    /// A value that is too large for the field is stored as the largest that fits.
    #[inline]
    pub fn with(mut self, field: Field, value: u64) -> Self {
        if !self.has_place_for(field) {
            if value == 0 {
                return self;
            }
            self = Self([0, if field.is_of_allocation() { Self::OF_ALLOCATION } else { 0 }, 0]);
        }
        let Place { word, shift, mask } = field.place();
        self.0[word] = self.0[word] & !(mask << shift) | value.min(mask) << shift;
        self
    }

    /// `task` is `None` for an interrupt.
    pub fn with_waker(self, task: Option<TaskId>, stack: StackId) -> Self {
        self.with(Field::Waker, task.map_or(0, |task| u64::from(task.0) + 1))
            .with(Field::WakerStack, stack.0.into())
    }

    pub fn with_lifetime(self, nanoseconds: u64) -> Self {
        self.with(Field::Lifetime, nanoseconds / 1000 + 1)
    }

    pub fn lifetime_ns(&self) -> Option<u64> {
        self.get(Field::Lifetime).map(|stored| (stored - 1).saturating_mul(1000))
    }

    pub fn waker(&self) -> Option<TaskId> {
        self.get(Field::Waker).map(|stored| TaskId(stored as u32 - 1))
    }

    #[inline]
    pub fn waker_stack(&self) -> Option<StackId> {
        self.get(Field::WakerStack).map(|stored| StackId(stored as u32))
    }
}
