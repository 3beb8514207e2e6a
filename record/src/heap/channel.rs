//! The recorder's end of the shared memory. record/shim/protocol.h defines the layout, and explains each field.
//!
//! A program with a wild pointer can write anything here, so no length or position is trusted.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use precord_format::{BlockId, Pid, Tid, Timestamp};

use crate::kernel::{CallerStack, StackBytes, Thread, UserState};
use crate::sys::shared_memory::SharedMemory;
use crate::sys::system;
use crate::target::PidNamespace;

pub const VARIABLE: &str = "PRECORD_HEAP";
pub const LANE_COUNT: usize = 32;

/// These sizes and positions are in words of 8 bytes.
const CONTROL_WORDS: usize = 16;
const LANE_HEADER_WORDS: usize = 8;
const LANE_WORDS: usize = (1 << 20) / 8;
const FIRST_DATA_WORD: usize = CONTROL_WORDS + LANE_COUNT * LANE_HEADER_WORDS;
const MESSAGE_WORDS: usize = 10;
const SNAPSHOT_WORDS: usize = 17;

/// The words of `struct control`.
enum Control {
    Token,
    State,
    FirstInterval,
    LastInterval,
    RecorderPid,
    PidNamespace,
    Random,
    /// Only the shims use it. It is listed to keep the later words in their places.
    _LastBlock,
    Heartbeat,
    Allowance,
    LostAllocations,
    LostFrees,
}

/// The words of `struct lane`.
enum Lane {
    Writer,
    Head,
    Tail,
}

pub enum State {
    Closed,
    Sampling,
    Paused,
}

/// The mean bytes between samples. `last` is `first` times a power of two.
pub struct Intervals {
    pub first: u64,
    pub last: u64,
}

/// The values of `enum message_kind`, apart from the padding.
pub mod kind {
    pub const STARTED: u32 = 1;
    pub const FORKED: u32 = 2;
    pub const FREE: u32 = 3;
    pub const UNMAPPING: u32 = 4;
    pub const ALLOCATION: u32 = 5;
    pub const MAPPING: u32 = 6;
    pub const REMAPPING: u32 = 7;
}

pub struct Message {
    pub kind: u32,
    pub thread: Thread,
    pub cpu: u32,
    pub detail: u32,
    pub time: Timestamp,
    pub block: BlockId,
    pub address: u64,
    pub size: u64,
    pub interval: u64,
    pub old_address: u64,
    pub old_size: u64,
    pub stack: Option<CallerStack>,
}

/// How many messages the shims have had to drop.
pub struct Losses {
    pub allocations: u64,
    pub frees: u64,
}

pub struct Channel {
    memory: SharedMemory,
    token: u64,
}

impl Channel {
    pub fn new(intervals: Intervals) -> io::Result<Self> {
        let memory = SharedMemory::new(FIRST_DATA_WORD + LANE_COUNT * LANE_WORDS)?;
        let channel = Self { memory, token: fastrand::u64(..) };
        for (word, value) in [
            (Control::Token, channel.token),
            (Control::State, State::Paused as u64),
            (Control::FirstInterval, intervals.first),
            (Control::LastInterval, intervals.last),
            (Control::RecorderPid, std::process::id().into()),
            (Control::PidNamespace, PidNamespace::own().map_or(0, |own| own.inode)),
            (Control::Random, fastrand::u64(..)),
        ] {
            channel.control(word).store(value, Ordering::Relaxed);
        }
        Ok(channel)
    }

    /// The value of `VARIABLE` that leads a shim here.
    pub fn address(&self) -> String {
        format!("{}:{}", self.memory.id(), self.token)
    }

    fn control(&self, word: Control) -> &AtomicU64 {
        &self.memory.words()[word as usize]
    }

    fn lane(&self, lane: usize, word: Lane) -> &AtomicU64 {
        &self.memory.words()[CONTROL_WORDS + lane * LANE_HEADER_WORDS + word as usize]
    }

    pub fn set_state(&self, state: State) {
        self.control(Control::State).store(state as u64, Ordering::Release);
    }

    pub fn set_last_interval(&self, bytes: u64) {
        self.control(Control::LastInterval).store(bytes, Ordering::Relaxed);
    }

    /// Lets the shims write about this many bytes of stacks. They wait when those are used up, but not for long after
    /// the last call.
    pub fn grant(&self, bytes: usize) {
        self.control(Control::Heartbeat).store(system::monotonic_nanoseconds(), Ordering::Relaxed);
        self.control(Control::Allowance).store(bytes as u64, Ordering::Release);
    }

    /// Those since the last call.
    pub fn take_losses(&self) -> Losses {
        Losses {
            allocations: self.control(Control::LostAllocations).swap(0, Ordering::Relaxed),
            frees: self.control(Control::LostFrees).swap(0, Ordering::Relaxed),
        }
    }

    /// The thread that is writing to the lane.
    pub fn writer_of(&self, lane: usize) -> Option<Tid> {
        Some(Tid(self.lane(lane, Lane::Writer).load(Ordering::Relaxed) as u32)).filter(|tid| tid.0 != 0)
    }

    /// Opens a lane again whose writer has died in the middle of a message.
    pub fn take_lane_from(&self, lane: usize, Tid(dead): Tid) {
        let writer = self.lane(lane, Lane::Writer);
        let _ = writer.compare_exchange(dead.into(), 0, Ordering::AcqRel, Ordering::Relaxed);
    }

    /// Calls `each` with the lane's new messages. Returns false if some of them were not well formed.
    pub fn read_lane(&self, lane: usize, mut each: impl FnMut(Message)) -> bool {
        let head = self.lane(lane, Lane::Head).load(Ordering::Acquire);
        let tail = self.lane(lane, Lane::Tail).load(Ordering::Relaxed);
        let mut unread = (head.wrapping_sub(tail) / 8) as usize;
        let mut position = (tail / 8) as usize % LANE_WORDS;
        while (1..=LANE_WORDS).contains(&unread) {
            let start = FIRST_DATA_WORD + lane * LANE_WORDS + position;
            let length = (self.word(start) >> 32) as usize / 8;
            if length == 0 || length > unread || position + length > LANE_WORDS {
                break;
            }
            if let Some(message) = self.parse(start..start + length) {
                each(message);
            }
            unread -= length;
            position = (position + length) % LANE_WORDS;
        }
        self.lane(lane, Lane::Tail).store(head, Ordering::Release);
        unread == 0
    }

    fn word(&self, index: usize) -> u64 {
        self.memory.words()[index].load(Ordering::Relaxed)
    }

    /// The words are those of `struct message`. `None` for padding.
    fn parse(&self, words: Range<usize>) -> Option<Message> {
        let word = |index| self.word(words.start + index);
        let low_half = |index| word(index) as u32;
        let high_half = |index| (word(index) >> 32) as u32;
        if low_half(0) == 0 || words.len() < MESSAGE_WORDS {
            return None;
        }
        Some(Message {
            kind: low_half(0),
            thread: Thread { pid: Pid(low_half(1)), tid: Tid(high_half(1)) },
            cpu: low_half(2),
            detail: high_half(2),
            // A process in another time namespace can be ahead of us.
            time: system::timestamp_of_monotonic(word(3)).min(system::now()),
            block: BlockId(word(4)),
            address: word(5),
            size: word(6),
            interval: word(7),
            old_address: word(8),
            old_size: word(9),
            stack: self.parse_snapshot(words.start + MESSAGE_WORDS..words.end),
        })
    }

    /// The words are those of `struct snapshot`, and then the stack's.
    fn parse_snapshot(&self, words: Range<usize>) -> Option<CallerStack> {
        if words.len() < SNAPSHOT_WORDS {
            return None;
        }
        let word = |index| self.word(words.start + index);
        let user = UserState {
            is_32_bit: false,
            register_mask: word(0),
            registers: (1..=14).map(word).collect(),
            stack: StackBytes::Owned(self.memory.copy(words.start + SNAPSHOT_WORDS..words.end)),
            stack_copy_reached_limit: word(16) != 0,
        };
        Some(CallerStack { address: word(15), user })
    }
}
