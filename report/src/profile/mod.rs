//! One model of one or more recordings, with integer ids that are the same across their segments.
//!
//! `assembler` takes the chunks, `load` fills the tables, `naming` gives the addresses their names, and
//! `samples` streams the samples, which are never all in memory. `texts` holds each string once, and `feed`
//! adds to a profile while its recording grows. `v8` takes JavaScript's names apart.

mod assembler;
mod feed;
mod load;
mod naming;
mod samples;
mod texts;
pub mod v8;

use std::ops::Range;
use std::sync::Arc;

use precord_format::{
    Code, CounterTime, CpuTime, Event, EventId, EventTotal, Excerpt, FileOffset, Loss, Module, ModuleId,
    NameProblem, NameSource, Pid, Remark, Run, SegmentId, StackEnd, StackId, Symbol, TaskId, Tid, Timestamp,
    Totals, Unit, UnwindMethod,
};

use assembler::Assembler;
pub use feed::Feed;
pub use load::Input;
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
    /// By `StackId`. Parents come before their children, and the first entries stand for the roots.
    pub nodes: Vec<Node>,
    pub functions: Vec<Function>,
    pub locations: Vec<Location>,
    pub texts: Texts,
    pub excerpts: Vec<Excerpt>,
    lookup: load::Lookup,
    blocks: Vec<samples::Block>,
    segments: Vec<load::SegmentIds>,
    spans: naming::Spans,
}

pub struct Recording {
    /// As the user named it.
    pub name: String,
    /// `None` if that part of the file is damaged.
    pub run: Option<Run>,
    /// Its events as they were opened, and which of the profile's each is.
    pub events: Vec<(Event, EventId)>,
    pub totals: Option<Totals>,
    /// With the profile's event ids.
    counter_times: Vec<CounterTime>,
    /// In the order of `events`.
    sampled_totals: Vec<u64>,
    /// With the profile's event ids.
    pub losses: Vec<Loss>,
    pub remarks: Vec<Remark>,
    pub is_finished: bool,
    /// `--keep-last` has dropped its beginning, so its totals cover more than its samples.
    pub is_trimmed: bool,
    pub damaged_bytes: u64,
    pub segments: usize,
    pub bytes: u64,
    /// Up to the end of its last whole chunk.
    pub whole_bytes: u64,
    pub bytes_of_names: u64,
    /// Set for a recording that is being read as it grows.
    pub is_live: bool,
    origin: Option<Timestamp>,
    file: Option<std::sync::Mutex<std::fs::File>>,
}

impl Recording {
    /// The moment on its own clock that the profile's times count from.
    pub fn origin(&self) -> Timestamp {
        self.origin.unwrap_or_default()
    }

    pub fn since_start(&self, time: Timestamp) -> u64 {
        time.0.saturating_sub(self.origin().0)
    }

    pub fn duration(&self) -> Option<u64> {
        self.totals.as_ref().map(|totals| self.since_start(totals.end))
    }

    /// The scheduler's account of the target, unless that lacks children that nobody had waited for.
    pub fn cpu_time(&self) -> Option<CpuTime> {
        let totals = self.totals.as_ref()?;
        let watched = totals.events.iter().flatten().map(|total| total.running_ns).max().unwrap_or(0);
        totals.cpu_time.filter(|cpu| cpu.both() > 0 && clear_excess(watched, cpu.both()).is_none())
    }

    /// From 0 to 1, for a hardware event that had to share the counters, or never got one.
    pub fn share_on_counter(&self, event: EventId) -> Option<f64> {
        /// The kernel updates the two times a moment apart, which is not multiplexing.
        const NEARLY_ALL: f64 = 0.995;
        let time = self.counter_times.iter().find(|time| time.event == event)?;
        Some(time.running_ns as f64 / time.wanted_ns as f64).filter(|share| *share < NEARLY_ALL)
    }

    /// What an amount of the event would have been had it been on a counter all the time.
    fn scaled(&self, event: EventId, amount: u64) -> u64 {
        match self.share_on_counter(event) {
            Some(share) if share > 0.0 => (amount as f64 / share).round() as u64,
            _ => amount,
        }
    }

    /// The event's own count, scaled as its samples are. `None` unless it is of the same stretch as those.
    pub fn counted(&self, event: EventId) -> Option<u64> {
        self.counted_in_whole_run(event).filter(|_| !self.is_trimmed)
    }

    pub fn counted_in_whole_run(&self, event: EventId) -> Option<u64> {
        let total = (*self.totals.as_ref()?.events.get(self.index_of(event)?)?)?;
        Some(self.scaled(event, total.value))
    }

    /// For a trimmed recording: what its samples stood for, the dropped ones too.
    pub fn sampled_in_whole_run(&self, event: EventId) -> Option<u64> {
        Some(self.scaled(event, *self.sampled_totals.get(self.index_of(event)?)?))
    }

    /// The event as this recording opened it.
    pub fn opened(&self, event: EventId) -> Option<&Event> {
        Some(&self.events[self.index_of(event)?].0)
    }

    fn index_of(&self, event: EventId) -> Option<usize> {
        self.events.iter().position(|(_, id)| *id == event)
    }

    pub fn clock(&self) -> Option<(EventId, EventTotal)> {
        let mut events = self.events.iter().zip(&self.totals.as_ref()?.events);
        events
            .find_map(|((event, id), total)| Some((*id, total.filter(|_| event.unit == Unit::Nanoseconds)?)))
    }

    /// How much more the scheduler charged than a clock counted, if that is much.
    pub fn unwatched_cpu_time(&self) -> Option<u64> {
        clear_excess(self.cpu_time()?.both(), self.clock()?.1.value)
    }
}

fn clear_excess(more_ns: u64, less_ns: u64) -> Option<u64> {
    /// Two ticks of the times in /proc.
    const SLACK_NS: u64 = 20_000_000;
    more_ns.checked_sub(less_ns).filter(|excess| *excess > SLACK_NS + more_ns / 5)
}

pub struct Thread {
    pub recording: usize,
    pub pid: Pid,
    pub tid: Tid,
    pub start: u64,
    pub exit: Option<u64>,
    /// (since, name), by time. The first also holds before its time.
    names: Vec<(u64, TextId)>,
    /// For a thread that was never given a name.
    fallback: TextId,
}

impl Thread {
    pub fn name_at(&self, time: u64) -> TextId {
        let later = self.names.partition_point(|(since, _)| *since <= time);
        self.names.get(later.saturating_sub(1)).map_or(self.fallback, |(_, name)| *name)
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
    pub module: Module,
    /// Its file name, or its path where two binaries have the same name.
    pub name: TextId,
    /// Where the recording first defines it.
    pub home: (SegmentId, ModuleId),
    pub image: Option<Arc<[u8]>>,
    pub code: Vec<Code>,
    /// `None` until names have been looked for.
    pub source: Option<NameSource>,
    pub origin: String,
    pub problem: Option<NameProblem>,
    pub detail: String,
}

impl Binary {
    fn new(recording: usize, module: Module, name: TextId, home: (SegmentId, ModuleId)) -> Self {
        let (code, origin, detail) = Default::default();
        Self { recording, module, name, home, image: None, code, source: None, origin, problem: None, detail }
    }
}

pub struct Address {
    pub binary: BinaryId,
    /// For a return address, one byte before it.
    pub offset: FileOffset,
    pub symbol: Option<Symbol>,
    /// The function, then those inlined into it. In a settled profile it is never empty.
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

    pub fn is_named(&self) -> bool {
        self.is_named
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub parent: StackId,
    pub address: AddressId,
    pub method: UnwindMethod,
    /// Why the stack ends where it does.
    pub end: StackEnd,
    depth: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub binary: BinaryId,
    /// `binary+0xOFFSET` if it has none.
    pub name: TextId,
    /// What it is called in another run, too.
    pub stable_name: TextId,
    pub is_named: bool,
}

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
    /// Of the longest recording that has ended.
    pub fn duration(&self) -> Option<u64> {
        self.recordings.iter().filter_map(Recording::duration).max()
    }

    /// Whether a thread, binary, function or event has this name.
    pub fn knows(&self, name: &str) -> bool {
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
