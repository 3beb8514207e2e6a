//! The frames of interpreted languages, and how they are joined to a sample's native frames.
//!
//! An interpreter's *evaluator* is the C function that runs its bytecode. One call of the evaluator runs a *run* of
//! interpreted frames. Those frames are not on the C stack, so they can only be read after the sample, when they have
//! changed. But the sample does hold the evaluator's variables. They are a *clue*: they name the run's innermost
//! function, its line and the address of its frame. Reads at other moments supply the callers of that frame.
//!
//! - This file has the interface that a language implements. `recorder::python` is an example.
//! - `runtime` holds a process's interpreter, and says why if its stacks get no interpreted frames.
//! - `sample` collects the clues while a stack is unwound.
//! - `reads` decides when to read a thread, and `history` keeps what the reads found.
//! - `evidence` chooses each run's callers from the history, and says whether they are confirmed.
//! - `join` puts the runs between the native frames, and `names` turns their lines into frames.
//! - `kernel_time` estimates which interpreted functions spent time in a kernel that cannot be sampled.

mod evidence;
mod history;
mod join;
mod kernel_time;
mod names;
mod reads;
mod runtime;
mod sample;

use std::hash::BuildHasher;
use std::rc::Rc;

use precord_format::{FrameKind, Timestamp};

pub use self::join::{Joiner, MOST_COPIED_LINES, MOST_FAR_LINES, Unjoined};
pub use self::kernel_time::KernelTime;
pub use self::reads::{Histories, Reads};
pub use self::runtime::Runtime;
pub use self::sample::{Site, Sites};
use super::memory::ProcessMemory;
use crate::unwind::{FrameState, Rule};

#[derive(Debug, PartialEq, Eq)]
pub struct Function {
    pub name: String,
    pub file: String,
    /// A hash of the other two, which is the same in every process and recording.
    id: FunctionId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct FunctionId(u64);

impl Function {
    pub fn new(name: String, file: String) -> Rc<Self> {
        let id = FunctionId(foldhash::quality::FixedState::default().hash_one((&name, &file)));
        Rc::new(Self { name, file, id })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub function: Rc<Function>,
    /// Zero if unknown.
    pub number: u32,
}

#[derive(Clone, Debug)]
pub struct ReadFrame {
    pub line: Line,
    /// `None` for a frame whose address says nothing about its callers, such as a generator's.
    pub address: Option<u64>,
}

/// Outermost first, and never empty.
pub type Run = Vec<ReadFrame>;

/// What a sample shows of the innermost frame of one run.
#[derive(Clone, Debug)]
pub struct Clue {
    pub line: Option<Line>,
    /// If false, `line` is only a guess.
    pub is_certain: bool,
    /// The frame's address is among these, if the sample shows it.
    pub addresses: Vec<u64>,
    /// The run is known to have no other frame.
    pub is_whole_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadFailure {
    /// The frames changed during the read, and made no sense.
    Torn,
    /// The interpreter does not know the thread, or its memory cannot be read.
    NoStack,
}

/// The interpreter of one process.
pub trait Interpreter {
    fn in_child(&self) -> Box<dyn Interpreter>;

    /// False if every clue is a whole run.
    fn needs_reads(&self) -> bool;

    /// `None` unless the native frame is the evaluator's. `now` is the time of the sample.
    fn clue(&self, frame: &FrameState, memory: ProcessMemory, now: Timestamp) -> Option<Clue>;

    /// The present runs of the thread of `memory`, outermost first.
    fn read_stack(&self, memory: ProcessMemory, now: Timestamp) -> Result<Vec<Run>, ReadFailure>;

    /// `None` unless the address is in a *trampoline*: generated code that only calls the evaluator for one frame.
    fn trampoline_rule(&self, address: u64, kind: FrameKind, memory: ProcessMemory) -> Option<Rc<Rule>>;
}
