//! The frames of CPython 3.10 to 3.15. Everything that is particular to Python is in this folder.
//!
//! - `build` recognizes the interpreter's binary. `layout` says where its structs have their fields.
//! - `dispatch` finds where the binary's evaluator keeps its `variables`, and `clues` reads them from a sample.
//! - `stack` reads a running thread's frames.
//! - `code` has the code objects that both need, with their `lines` and `naming`. `objects` reads them from the process.
//!   `imports` says which of them may be younger than a sample.
//! - `trampolines` lets the unwinder cross the stubs of `-X perf`.

mod build;
mod clues;
mod code;
mod dispatch;
mod imports;
mod layout;
mod lines;
mod naming;
mod objects;
mod stack;
mod trampolines;
mod variables;

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use precord_format::{CodeRange, FrameKind, Tid, Timestamp};

pub use self::build::{Build, KnownBuild, Symbols};
use self::clues::{ClueFinder, CodeSlot};
use self::code::CodeObjects;
pub use self::dispatch::{Dispatch, MachineCode};
pub use self::layout::{Layout, Version};
use self::objects::Objects;
use self::stack::{StackReader, find_thread_state};
use self::trampolines::Trampolines;
use super::address_space::Region;
use super::interpreted::{Clue, Interpreter, ReadFailure, Run, Runtime};
use super::memory::ProcessMemory;
use crate::unwind::{Architecture, FrameState, Rule, RuntimeFrame};

const LANGUAGE: &str = "Python";
/// The interpreter has over 2 MB of code, so a smaller mapping needs no look.
const FEWEST_CODE_BYTES: u64 = 1 << 20;
const MOST_KNOWN_THREADS: usize = 10_000;

#[derive(Clone, Copy)]
struct KnownThread {
    /// The thread's id in its own PID namespace.
    inner_tid: u64,
    /// The address of its `PyThreadState`.
    state: u64,
}

/// The interpreter of one process.
pub struct Python {
    build: Rc<Build>,
    architecture: &'static Architecture,
    /// What to add to the linker's addresses.
    load_bias: u64,
    code_objects: RefCell<CodeObjects>,
    code_slot: RefCell<CodeSlot>,
    threads: RefCell<HashMap<Tid, KnownThread>>,
    trampolines: RefCell<Trampolines>,
}

impl Python {
    /// `None` unless the region holds the code of a Python interpreter.
    pub(super) fn in_region(region: &Region, architecture: &'static Architecture) -> Option<Runtime> {
        if region.end - region.start < FEWEST_CODE_BYTES {
            return None;
        }
        let binary = &region.binary;
        let build = match binary.python.get_or_init(|| Build::of(binary, architecture)).clone()? {
            Ok(build) => build,
            Err(why) => return Some(Runtime::unknown(LANGUAGE, why)),
        };
        // The mapping can start a little before the code does.
        let middle = region.start.midpoint(region.end);
        let offset = region.offset_of(middle);
        let linked_address = offset.0.wrapping_add(CodeRange::bias_at(&binary.module().code, offset)?);
        let python = Self::new(build, architecture, middle.wrapping_sub(linked_address));
        Some(Runtime::new(LANGUAGE, Box::new(python)))
    }

    pub fn new(build: Rc<Build>, architecture: &'static Architecture, load_bias: u64) -> Self {
        Self {
            code_objects: RefCell::new(CodeObjects::new(build.code_type.wrapping_add(load_bias))),
            build,
            architecture,
            load_bias,
            code_slot: RefCell::default(),
            threads: RefCell::default(),
            trampolines: RefCell::default(),
        }
    }
}

impl Interpreter for Python {
    fn in_child(&self) -> Box<dyn Interpreter> {
        Box::new(Self::new(self.build.clone(), self.architecture, self.load_bias))
    }

    fn needs_reads(&self) -> bool {
        !self.build.layout.has_one_frame_per_run()
    }

    fn clue(&self, frame: &FrameState, memory: ProcessMemory, now: Timestamp) -> Option<Clue> {
        let RuntimeFrame { address, kind, .. } = frame.position();
        let address = address.wrapping_sub(self.load_bias);
        if !self.build.evaluator.iter().any(|part| part.contains(&kind.lookup_address(address))) {
            return None;
        }
        let mut finder = ClueFinder {
            frame,
            places: self.build.dispatch.as_ref().and_then(|dispatch| dispatch.places_at(address, kind)),
            objects: &Objects::new(&self.build.layout, memory),
            code_objects: &mut self.code_objects.borrow_mut(),
            now,
        };
        Some(if self.needs_reads() {
            finder.of_run()
        } else {
            finder.of_single_frame(&mut self.code_slot.borrow_mut())
        })
    }

    fn read_stack(&self, memory: ProcessMemory, now: Timestamp) -> Result<Vec<Run>, ReadFailure> {
        let objects = &Objects::new(&self.build.layout, memory);
        let mut reader = StackReader { objects, code_objects: &mut self.code_objects.borrow_mut(), now };
        let (mut threads, tid) = (self.threads.borrow_mut(), memory.thread.tid);
        if let Some(known) = threads.get(&tid) {
            // A thread that C code has started gets a new state each time that it calls into Python.
            match reader.read(known.state, known.inner_tid) {
                Err(ReadFailure::NoStack) => threads.remove(&tid),
                Ok(runs) if runs.is_empty() => threads.remove(&tid),
                result => return result,
            };
        }
        let inner_tid = memory.locator.inner_tid(memory.thread).unwrap_or(tid).0.into();
        let runtime = self.build.runtime.wrapping_add(self.load_bias);
        let state = find_thread_state(runtime, inner_tid, objects).ok_or(ReadFailure::NoStack)?;
        if threads.len() >= MOST_KNOWN_THREADS {
            threads.clear();
        }
        threads.insert(tid, KnownThread { inner_tid, state });
        reader.read(state, inner_tid)
    }

    fn trampoline_rule(&self, address: u64, kind: FrameKind, memory: ProcessMemory) -> Option<Rc<Rule>> {
        self.trampolines.borrow_mut().rule(self.architecture, address, kind, memory)
    }
}
