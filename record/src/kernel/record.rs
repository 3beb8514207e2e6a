//! A parsed record, independent of its event's layout.

use precord_format::{BuildId, LossKind, Pid, ProcessFacts, Tid, Timestamp, WaitReason};

use super::{HeapRecord, Reading, WalkedStack};

/// Which `perf_event_attr` a record was made under, as an index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceId(pub usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
}

impl Thread {
    pub fn main_of(pid: Pid) -> Self {
        Self { pid, tid: Tid(pid.0) }
    }

    /// Whether it is the thread that its process is named and numbered after.
    pub fn is_main(self) -> bool {
        self.tid.0 == self.pid.0
    }
}

#[derive(Clone, Debug)]
pub struct Record {
    pub time: Timestamp,
    pub source: SourceId,
    pub thread: Thread,
    pub cpu: Option<u32>,
    pub body: Body,
}

impl Record {
    /// A synthetic record: one that we create, and that did not come from the kernel.
    pub fn synthetic(time: Timestamp, thread: Thread, body: Body) -> Self {
        Self { time, source: SourceId(0), thread, cpu: None, body }
    }

    /// The record's size in bytes, for the limit on the workers' queue. Losses, gaps, pauses and ticks are rare, and
    /// count as zero.
    pub fn size_in_memory(&self) -> usize {
        let on_heap = match &self.body {
            Body::Sample(sample) => {
                let user =
                    sample.user.as_ref().map_or(0, |user| 8 * user.registers.len() + user.stack.size());
                let walked = sample.walked.as_ref().map_or(0, |walked| size_of_val(&walked.frames[..]));
                size_of::<RawSample>() + 8 * sample.call_chain.len() + user + walked
            }
            Body::Map(map) => size_of::<Map>() + map.path.len(),
            Body::Heap(record) => record.size_in_memory(),
            Body::Process(facts) => facts.size_in_memory(),
            Body::Lost { .. } | Body::Gap | Body::SwitchGap { .. } | Body::Paused(_) | Body::Tick => {
                return 0;
            }
            // These do not pass through the queue.
            Body::Blocked(_) | Body::Unreadable(_) => return 0,
            _ => 0,
        };
        size_of::<Self>() + on_heap
    }
}

#[derive(Clone, Debug)]
pub enum Body {
    Sample(Box<RawSample>),
    Map(Box<Map>),
    Name {
        name: Vec<u8>,
        /// Whether an exec changed the name.
        exec: bool,
    },
    Fork {
        parent: Thread,
    },
    Exit,
    /// What we have learnt about a process by asking the kernel.
    Process(Box<ProcessFacts>),
    Heap(Box<HeapRecord>),
    Switch(Switch),
    /// What /proc showed of a blocked thread. The record's time is when the reading ended.
    Blocked(Box<BlockedThread>),
    /// Such a reading is forbidden. The text says by which rule.
    Unreadable(&'static str),
    /// The final counts of a thread that has exited.
    Counts(Vec<Reading>),
    Lost {
        kind: LossKind,
        count: u64,
    },
    /// From here on, records of mappings and tasks may be missing.
    Gap,
    /// From the record's time to `until`, switch records may be missing.
    SwitchGap {
        until: Timestamp,
    },
    /// The user has paused (true) or resumed (false) the recording.
    Paused(bool),
    /// Time has passed, even if nothing else happened.
    Tick,
    /// A record that we do not use, with its `PERF_RECORD_*` type.
    Other(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// The thread has got a CPU.
    In,
    /// It has left the CPU to wait for something.
    Waits,
    /// It has left the CPU, while still runnable.
    Preempted,
}

#[derive(Clone, Debug, Default)]
pub struct RawSample {
    /// The kernel's id of the event that was opened, which inherited copies share.
    pub id: u64,
    pub ip: u64,
    pub in_kernel: bool,
    /// The sample is precise, so `ip` may be from an earlier moment than the registers and the stack.
    pub is_precise: bool,
    /// The event excludes the kernel, but the sample's interrupt arrived late, after the thread had entered the kernel.
    pub has_skidded_into_kernel: bool,
    pub period: u64,
    pub data_address: u64,
    pub readings: Vec<Reading>,
    /// Innermost first, with the kernel's context markers.
    pub call_chain: Vec<u64>,
    /// A tracepoint's own fields.
    pub tracepoint_data: Box<[u8]>,
    pub user: Option<UserState>,
    /// The user stack, if it was unwound in the kernel.
    pub walked: Option<Box<WalkedStack>>,
}

#[derive(Clone, Debug)]
pub struct BlockedThread {
    /// When the reading began.
    pub read_from: Timestamp,
    pub reason: Option<WaitReason>,
    pub address: u64,
    pub user: UserState,
}

/// A thread's registers and the top of its stack, as they were in user space.
#[derive(Clone, Debug, Default)]
pub struct UserState {
    pub is_32_bit: bool,
    /// Which registers were sampled. `registers` has one value for each set bit, lowest first.
    pub register_mask: u64,
    pub registers: Vec<u64>,
    /// From the stack pointer upwards.
    pub stack: StackBytes,
    /// Whether the copy is as long as the kernel allowed.
    pub stack_copy_reached_limit: bool,
}

/// The copy of a stack that came with a sample.
#[derive(Clone, Debug)]
pub enum StackBytes {
    Owned(Vec<u8>),
    #[cfg(target_os = "linux")]
    Borrowed(std::sync::Arc<crate::sys::borrowed_stack::BorrowedStack>),
}

impl Default for StackBytes {
    fn default() -> Self {
        Self::Owned(Vec::new())
    }
}

impl StackBytes {
    pub fn size(&self) -> usize {
        match self {
            Self::Owned(bytes) => bytes.len(),
            #[cfg(target_os = "linux")]
            Self::Borrowed(stack) => stack.size(),
        }
    }

    /// Brings these offsets into the cache together, ahead of a stack walk.
    pub fn prefetch(&self, offsets: impl Iterator<Item = usize>) {
        match self {
            Self::Owned(bytes) => {
                std::hint::black_box(
                    offsets.filter_map(|offset| bytes.get(offset)).fold(0, |all, byte| all | byte),
                );
            }
            #[cfg(target_os = "linux")]
            Self::Borrowed(stack) => stack.prefetch(offsets),
        }
    }

    #[inline]
    pub fn word(&self, offset: usize) -> Option<u64> {
        match self {
            Self::Owned(bytes) => bytes.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes),
            #[cfg(target_os = "linux")]
            Self::Borrowed(stack) => stack.word(offset),
        }
    }
}

/// Distinguishes a mapped file from another with the same path. A `device` is (major, minor).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    BuildId(BuildId),
    Inode { device: (u32, u32), inode: u64 },
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Map {
    pub start: u64,
    pub length: u64,
    pub offset: u64,
    pub path: Vec<u8>,
    pub identity: FileIdentity,
    pub executable: bool,
    pub in_kernel: bool,
}

/// What the kernel appends to the path of a file that has been deleted.
const DELETED: &[u8] = b" (deleted)";

impl Map {
    pub fn is_deleted(&self) -> bool {
        self.path.ends_with(DELETED)
    }

    /// The path that the file has, or had before it was deleted.
    pub fn file_path(&self) -> &[u8] {
        self.path.strip_suffix(DELETED).unwrap_or(&self.path)
    }

    /// Whether no file backs the memory. The kernel makes up paths for some such memory.
    pub fn is_anonymous(&self) -> bool {
        const STARTS: [&[u8]; 5] = [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"["];
        self.path.is_empty() || STARTS.iter().any(|start| self.path.starts_with(start))
    }
}
