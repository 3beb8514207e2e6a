//! Synthetic recordings, built sample by sample, so that every number in their reports is known exactly.

use std::collections::HashMap;

use precord_format::*;

use crate::sandbox::Sandbox;

/// A millisecond in nanoseconds.
pub const MS: u64 = 1_000_000;

struct Thread {
    task: Task,
    name: Vec<u8>,
}

/// A recording of one process with one binary. Each function has one address.
/// The functions are on source lines 10, 20, 30 and so on, in the order of their first use.
/// Those whose names start with `std::` are in a system header.
#[derive(Default)]
pub struct Crafted {
    events: Vec<Event>,
    threads: Vec<Thread>,
    functions: Vec<String>,
    nodes: Vec<StackNode>,
    node_ids: HashMap<StackNode, StackId>,
    samples: Vec<Sample>,
    cpu_time: Option<CpuTime>,
    losses: Vec<Loss>,
    /// The time of the next sample, in nanoseconds.
    pub now: u64,
    pub host: String,
    /// The path of the binary.
    pub path: String,
    pub arguments: Vec<String>,
}

/// The name may have a PMU and modifiers around a generic event, as in `core/cycles/u`.
fn event(name: &str) -> Event {
    let generic_names = ["cpu-clock", "page-faults", "cycles", "instructions", "cache-misses"];
    let generic_name = generic_names.into_iter().find(|generic| name.contains(generic));
    let kind = match generic_name {
        Some("cpu-clock") => EventKind::CpuTime,
        None if name == "off-cpu" => EventKind::BlockedTime,
        _ => EventKind::Counter,
    };
    Event { generic_name: generic_name.map(String::from), ..Event::new(name, kind, Rate::Frequency(1000)) }
}

fn offset_of(function: u32) -> FileOffset {
    FileOffset(0x1000 + 16 * u64::from(function))
}

impl Crafted {
    pub fn of(events: &[&str]) -> Self {
        Self {
            events: events.iter().map(|name| event(name)).collect(),
            host: "alpha".into(),
            path: "/nowhere/app".into(),
            ..Self::default()
        }
    }

    pub fn clock() -> Self {
        Self::of(&["cpu-clock"])
    }

    /// Starts a thread. Samples that are added from now on belong to it.
    pub fn thread(mut self, tid: u32, name: impl AsRef<[u8]>) -> Self {
        let task = Task { pid: Pid(100), tid: Tid(tid), start: Timestamp(self.now) };
        self.threads.push(Thread { task, name: name.as_ref().into() });
        self
    }

    /// Adds a sample of the first event each millisecond. The stack is outermost first, with `>` between its functions.
    pub fn run(self, stack: &str, milliseconds: u64) -> Self {
        self.sample(0, &stack.split('>').collect::<Vec<_>>(), milliseconds, MS)
    }

    fn frame_of(&mut self, function: &str) -> FrameId {
        if let Some(known) = self.functions.iter().position(|known| known == function) {
            return FrameId(known as u32);
        }
        self.functions.push(function.to_owned());
        FrameId(self.functions.len() as u32 - 1)
    }

    /// Adds `count` samples, a millisecond apart. `event` is an index into the events, and the stack is outermost
    /// first.
    pub fn sample(mut self, event: u32, functions: &[&str], count: u64, period: u64) -> Self {
        let mut stack = StackId::empty(StackEnd::Root);
        for function in functions {
            let node = StackNode { parent: stack, frame: self.frame_of(function) };
            stack = *self.node_ids.entry(node).or_insert_with(|| {
                self.nodes.push(node);
                StackId(StackId::FIRST_NODE.0 + self.nodes.len() as u32 - 1)
            });
        }
        let task = TaskId(self.threads.len() as u32 - 1);
        for _ in 0..count {
            let (event, cpu, time) = (EventId(event), Some(task.0 % 2), Timestamp(self.now));
            self.samples.push(Sample { event, task, cpu, time, period, stack, ..Sample::default() });
            self.now += MS;
        }
        self
    }

    /// Adds samples of a function that calls itself, one at each depth.
    pub fn recurse(self, function: &str, depth: u32) -> Self {
        let mut crafted = self.sample(0, &[function], 1, MS);
        for _ in 1..depth {
            crafted = crafted.repeat_last_sample();
            let sample = crafted.samples.last_mut().unwrap();
            let frame = crafted.nodes.last().unwrap().frame;
            crafted.nodes.push(StackNode { parent: sample.stack, frame });
            sample.stack = StackId(StackId::FIRST_NODE.0 + crafted.nodes.len() as u32 - 1);
        }
        crafted
    }

    /// Adds `count` copies of the last sample, each with its stack marked as dropped.
    pub fn without_stack(mut self, count: u64) -> Self {
        for _ in 0..count {
            self = self.repeat_last_sample();
            self.samples.last_mut().unwrap().stack = StackId::empty(StackEnd::Dropped);
        }
        self
    }

    /// Adds a copy of the last sample, at the current time and in the latest thread.
    pub fn repeat_last_sample(mut self) -> Self {
        let (task, time) = (TaskId(self.threads.len() as u32 - 1), Timestamp(self.now));
        self.samples.push(Sample { task, time, ..*self.samples.last().unwrap() });
        self.now += MS;
        self
    }

    /// Marks the first event as not permitted to sample the kernel. The event has still counted all of `cpu_time`.
    pub fn refuse_kernel(&mut self, cpu_time: CpuTime) {
        (self.events[0].kernel, self.events[0].kernel_refused) = (false, true);
        self.cpu_time = Some(cpu_time);
    }

    /// Sets the total that the first event has counted, including the part that has no samples.
    pub fn count(&mut self, value: u64) {
        self.cpu_time = Some(CpuTime { user_ns: value, kernel_ns: 0 });
    }

    /// Marks the first event as counted by a simulator.
    pub fn simulated(mut self) -> Self {
        let cache = Cache { bytes: 1 << 15, ways: 8 };
        let caches = Caches { instructions: cache, data: cache, last_level: cache, line_bytes: 64 };
        (self.events[0].simulated_caches, self.events[0].rate) = (Some(caches), Rate::Measured);
        self
    }

    pub fn lose(&mut self, kind: LossKind, count: u64) {
        self.losses.push(Loss { time: Timestamp(self.now), kind, event: Some(EventId(0)), count });
    }

    fn run_chunk(&self) -> Chunk {
        let words = std::iter::once(&self.path).chain(&self.arguments);
        Chunk::Run(Run {
            recorder: Default::default(),
            command: words.map(|word| word.clone().into()).collect(),
            target: Default::default(),
            host: self.host.clone(),
            kernel: Default::default(),
            boot_id: Default::default(),
            arch: Arch::X86_64,
            cpus: 2,
            page_size: 4096,
            start: Timestamp(0),
            start_unix: 0,
            call_graph: CallGraph::Dwarf,
            stack_bytes: 65528,
            properties: Default::default(),
        })
    }

    fn thread_names_chunk(&self) -> Chunk {
        let mut changes = Vec::new();
        for (id, thread) in (0..).zip(&self.threads) {
            changes.push(TaskChange {
                task: TaskId(id),
                time: thread.task.start,
                kind: TaskChangeKind::Named,
                name: thread.name.clone(),
            });
        }
        Chunk::TaskChanges(changes)
    }

    fn frames_chunk(&self) -> Chunk {
        let frame = |function| Frame {
            module: ModuleId(0),
            offset: offset_of(function),
            kind: FrameKind::Exact,
            method: UnwindMethod::Tables,
        };
        Chunk::Frames(Table { first: 0, rows: (0..self.functions.len() as u32).map(frame).collect() })
    }

    fn function_names_chunk(&self) -> Chunk {
        let functions = self.functions.len() as u32;
        let mut strings = self.functions.clone();
        strings.push(format!("{}.c", self.path));
        strings.push("/usr/include/library.h".into());
        let file_of =
            |id: u32| StringId(functions + u32::from(self.functions[id as usize].starts_with("std::")));
        let address = |id| AddressName {
            offset: offset_of(id),
            since: Timestamp(0),
            symbol: None,
            locations: id..id + 1,
        };
        let location = |id| Location { function: StringId(id), file: Some(file_of(id)), line: 10 * (id + 1) };
        Chunk::Names(Names {
            module: ModuleId(0),
            source: NameSource::Dwarf,
            origin: String::new(),
            problem: None,
            detail: String::new(),
            strings,
            addresses: (0..functions).map(address).collect(),
            locations: (0..functions).map(location).collect(),
        })
    }

    fn totals_chunk(&self) -> Chunk {
        let mut events = Vec::new();
        if let Some(cpu_time) = self.cpu_time {
            let value = cpu_time.user_plus_kernel_ns();
            events.push(Some(EventTotal { value, enabled_ns: value, running_ns: value }));
        }
        Chunk::Totals(Totals { end: Timestamp(self.now), events, cpu_time: self.cpu_time, exit: None })
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut chunks = vec![
            self.run_chunk(),
            Chunk::Events(Table { first: 0, rows: self.events.clone() }),
            Chunk::Tasks(Table { first: 0, rows: self.threads.iter().map(|thread| thread.task).collect() }),
            self.thread_names_chunk(),
            Chunk::Modules(Table { first: 0, rows: vec![Module::new(ModuleKind::File, &self.path[..])] }),
            self.frames_chunk(),
            Chunk::Stacks(Table { first: StackId::FIRST_NODE.0, rows: self.nodes.clone() }),
            Chunk::Losses(self.losses.clone()),
        ];
        for samples in self.samples.chunks(500) {
            chunks.push(Chunk::Samples(samples.to_vec()));
        }
        chunks.extend([self.function_names_chunk(), self.totals_chunk(), Chunk::End]);
        let mut writer = Writer::new(Vec::new());
        for chunk in &chunks {
            writer.write(SegmentId(0), chunk).unwrap();
        }
        writer.flush().unwrap();
        writer.into_sink()
    }

    /// A new sandbox that has this recording as precord.data.
    pub fn in_sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write("precord.data", self.bytes());
        sandbox
    }
}

/// Two seconds of a main thread and two workers. A thread `cleaner` then gets the second worker's tid.
pub fn service() -> Crafted {
    let main = Crafted::clock().thread(100, "app").run("main>load>parse", 400).run("main>load>read", 100);
    let first = main
        .thread(101, "worker-1")
        .run("work>parse", 200)
        .run("work>walk>walk>walk>hash", 600)
        .run("work>walk", 100);
    first.thread(102, "worker-2").run("work>hash", 300).thread(102, "cleaner").run("work>sweep", 300)
}

/// One second in which a runtime reaches the program's function `serve` in two ways, or is idle.
pub fn on_a_runtime() -> Crafted {
    Crafted::clock()
        .thread(100, "app")
        .run("std::start>std::run>std::join>std::call>serve>std::sort", 400)
        .run("std::start>std::run>std::join>std::join>std::call>serve", 200)
        .run("std::start>std::idle", 400)
}
