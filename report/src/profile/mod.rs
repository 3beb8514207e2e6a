//! One model of one or more recordings, with integer ids that are the same across their segments.
//!
//! A `loader` reads whole recordings. A `feed` reads a recording that is still being written.
//! Both give each chunk to the `assembler`, which fills the `tables`.
//! `texts` holds each string once, and `recording` holds what is known of each file.
//! `local_names` asks this machine for the names that a recording lacks, and `naming` gives every address its
//! functions. `closures` finds the function around each closure, and `processes` groups the threads.
//! `interpreters` tells an interpreter's own functions from the C code that a program calls.
//! `waits` works out what each stack means for blocked time, from the names that `wait_functions` knows.
//! `heap` joins allocations to their frees, `levels` adds those up over time, and `allocation_sites` finds the
//! allocator's caller in each stack.
//!
//! A finished profile does not change. Its `samples` are too many to keep decoded, so they are read again on each scan.
//! Everything else is in memory.

mod allocation_sites;
mod assembler;
mod closures;
mod feed;
mod heap;
mod interpreters;
mod levels;
mod loader;
mod local_names;
mod naming;
mod processes;
mod recording;
mod samples;
mod tables;
mod texts;
mod wait_functions;
mod waits;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use precord_format::{
    Code, Event, EventId, Excerpt, FileOffset, Module, ModuleId, NameProblem, NameSource, Pid, SegmentId,
    StackEnd, StackId, Symbol, TaskId, Tid, UnwindMethod,
};

pub use feed::{Feed, LiveInput};
pub use heap::Lifetime;
pub use interpreters::Role;
pub use levels::Level;
pub use loader::{Input, Loaded, Loader};
pub use processes::{Process, ProcessTable};
pub use recording::Recording;
pub use texts::{TextId, Texts};

macro_rules! ids {
    ($($name:ident indexes $field:ident: $row:ty;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl std::ops::Index<$name> for Profile {
            type Output = $row;

            fn index(&self, id: $name) -> &$row {
                &self.$field[id.0 as usize]
            }
        }
    )*};
}

ids! {
    BinaryId indexes binaries: Binary;
    AddressId indexes addresses: Address;
    FunctionId indexes functions: Function;
    LocationId indexes locations: Location;
}

/// Times are nanoseconds since the start of the recording that they belong to.
pub struct Profile {
    pub recordings: Vec<Recording>,
    /// Events of the same name are one event.
    pub events: Vec<Event>,
    pub threads: Vec<Thread>,
    pub binaries: Vec<Binary>,
    pub addresses: Vec<Address>,
    /// By `StackId`. Parents come before their children. The entries before `StackId::FIRST_NODE` are the empty stacks,
    /// one for each `StackEnd`.
    pub nodes: Vec<Node>,
    pub functions: Vec<Function>,
    pub locations: Vec<Location>,
    pub texts: Texts,
    /// The source lines that `pack --with-code` stored.
    pub excerpts: Vec<Excerpt>,
    lookup: tables::Lookup,
    /// One for each chunk of samples.
    blocks: Vec<samples::Block>,
    segments: Vec<tables::SegmentIds>,
    /// Emptied whenever a chunk is added.
    processes: OnceLock<ProcessTable>,
    jit_versions: naming::JitVersions,
    waits: waits::Waits,
    /// By `StackId`. Empty if the heap was not recorded.
    allocation_sites: Vec<StackId>,
    closures: closures::Closures,
    /// Indexed by `FunctionId`. Empty if there are no interpreted frames.
    roles: Vec<Role>,
}

pub struct Thread {
    pub recording: usize,
    pub pid: Pid,
    pub tid: Tid,
    pub start: u64,
    pub exit: Option<u64>,
    /// It is outside the target, and was recorded only as the waker of another thread.
    pub is_outsider: bool,
    /// When it last began a new program.
    last_exec: Option<u64>,
    /// (since, name), sorted by time. The first name also applies before its `since`.
    names: Vec<(u64, TextId)>,
    /// The name to show if `names` is empty: a colon and the tid.
    fallback: TextId,
}

impl Thread {
    pub fn name_at(&self, time: u64) -> TextId {
        match self.names.last() {
            None => self.fallback,
            // This is asked for each sample, and most come after the last rename.
            Some((since, name)) if *since <= time => *name,
            Some(_) => {
                self.names[self.names.partition_point(|(since, _)| *since <= time).saturating_sub(1)].1
            }
        }
    }

    pub fn last_name(&self) -> TextId {
        self.name_at(u64::MAX)
    }

    pub fn names(&self) -> impl Iterator<Item = TextId> {
        self.names.iter().map(|(_, name)| *name).chain(self.names.is_empty().then_some(self.fallback))
    }
}

pub struct Binary {
    pub recording: usize,
    /// The binary as the recording describes it.
    pub module: Module,
    /// Its file name, or its path where two binaries have the same name.
    pub name: TextId,
    /// The segment that first defines this binary, and the binary's id in that segment.
    pub home: (SegmentId, ModuleId),
    /// The whole ELF image, if the recording holds it, as for the vDSO.
    pub image: Option<Arc<[u8]>>,
    /// The machine code of sampled functions that `pack --with-code` stored.
    pub code: Vec<Code>,
    /// The kind of table that its names came from, such as DWARF. `None` until names have been looked for.
    pub source: Option<NameSource>,
    /// The file that its names came from.
    pub origin: String,
    pub problem: Option<NameProblem>,
    /// What went wrong, in words. Empty if nothing did.
    pub detail: String,
}

impl Binary {
    fn new(recording: usize, module: Module, name: TextId, home: (SegmentId, ModuleId)) -> Self {
        Self {
            recording,
            module,
            name,
            home,
            image: None,
            code: Vec::new(),
            source: None,
            origin: String::new(),
            problem: None,
            detail: String::new(),
        }
    }
}

pub struct Address {
    pub binary: BinaryId,
    /// For a return address, this is one byte less, so that it lies within the call instruction.
    pub offset: FileOffset,
    pub symbol: Option<Symbol>,
    /// A range of `Profile::locations`: the function, then those inlined into it. Never empty in a finished profile.
    locations: Range<u32>,
    /// `None` until a name has been looked for.
    source: Option<NameSource>,
    is_named: bool,
}

impl Address {
    fn unnamed(binary: BinaryId, offset: FileOffset) -> Self {
        Self { binary, offset, symbol: None, locations: 0..0, source: None, is_named: false }
    }

    pub fn locations(&self) -> impl DoubleEndedIterator<Item = LocationId> + ExactSizeIterator + use<> {
        self.locations.clone().map(LocationId)
    }

    pub(crate) fn location_ids(&self) -> Range<u32> {
        self.locations.clone()
    }

    pub fn is_named(&self) -> bool {
        self.is_named
    }
}

/// A stack: its innermost frame, and the stack of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub parent: StackId,
    pub address: AddressId,
    pub method: UnwindMethod,
    /// Why unwinding stopped at the stack's outermost frame.
    pub end: StackEnd,
    depth: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub binary: BinaryId,
    /// `binary+0xOFFSET` if no name was found.
    pub name: TextId,
    /// The name by which runs are compared. For V8's code it lacks the line and column, which an edit can change.
    pub stable_name: TextId,
    pub is_named: bool,
    /// It is in no recorded stack, but is shown in place of its closures: see `Profile::outside_closure`.
    pub is_stand_in: bool,
}

/// A line in a function. An address has several where functions were inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub function: FunctionId,
    pub file: Option<TextId>,
    pub line: u32,
    pub is_inlined: bool,
}

impl std::ops::Index<TextId> for Profile {
    type Output = Arc<str>;

    fn index(&self, id: TextId) -> &Arc<str> {
        self.texts.get(id)
    }
}

impl std::ops::Index<TaskId> for Profile {
    type Output = Thread;

    fn index(&self, id: TaskId) -> &Thread {
        &self.threads[id.0 as usize]
    }
}

impl std::ops::Index<EventId> for Profile {
    type Output = Event;

    fn index(&self, id: EventId) -> &Event {
        &self.events[id.0 as usize]
    }
}

impl Profile {
    /// The duration of the longest recording that has ended, in nanoseconds.
    pub fn duration(&self) -> Option<u64> {
        self.recordings.iter().filter_map(Recording::duration).max()
    }

    /// Whether the samples' times mean anything. A simulation says how often something happened, but not when.
    pub fn has_time(&self) -> bool {
        !self.recordings.iter().any(Recording::is_simulated)
    }

    /// The target's threads. Number 0 is the placeholder for threads whose definition was in a damaged chunk.
    pub fn thread_ids(&self) -> impl Iterator<Item = TaskId> {
        (1..self.threads.len() as u32).map(TaskId).filter(|task| !self[*task].is_outsider)
    }

    /// Whether a thread, binary, function or event has this name.
    pub fn contains_name(&self, name: &str) -> bool {
        self.texts.find(name).is_some() || self.events.iter().any(|event| event.name == name)
    }

    /// The innermost frame of a stack. `None` if the stack is empty.
    pub fn node(&self, stack: StackId) -> Option<&Node> {
        self.nodes.get(stack.0 as usize).filter(|_| stack >= StackId::FIRST_NODE)
    }

    /// Innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = &Node> {
        std::iter::successors(self.node(stack), |node| self.node(node.parent))
    }

    pub fn end_of(&self, stack: StackId) -> StackEnd {
        self.nodes[stack.0 as usize].end
    }

    pub fn module_at(&self, address: AddressId) -> &Module {
        &self[self[address].binary].module
    }

    pub fn function_at(&self, location: LocationId) -> &Function {
        &self[self[location].function]
    }
}
