//! Recordings that are written here, so that every number in their reports is known exactly.

use std::collections::HashMap;

use precord_format::*;

use crate::sandbox::Sandbox;

pub const MS: u64 = 1_000_000;

#[derive(Default)]
pub struct Crafted {
    events: Vec<Event>,
    threads: Vec<(Task, Vec<u8>)>,
    functions: Vec<String>,
    nodes: Vec<StackNode>,
    node_ids: HashMap<StackNode, StackId>,
    samples: Vec<Sample>,
    cpu_time: Option<CpuTime>,
    losses: Vec<Loss>,
    /// The time of the next sample.
    pub now: u64,
    pub host: String,
    pub path: String,
    pub arguments: Vec<String>,
}

impl Crafted {
    /// Events are (name, type, config).
    pub fn of(events: &[(&str, u32, u64)]) -> Self {
        let event = |&(name, attr_type, config): &(&str, u32, u64)| {
            let kind = match name {
                "off-cpu" => EventKind::BlockedTime,
                "cpu-clock" => EventKind::CpuTime,
                _ => EventKind::Counter,
            };
            let generic_name = precord_record::event::name_of(attr_type, config);
            Event { generic_name, ..Event::new(name, kind, Rate::Frequency(1000)) }
        };
        Self {
            events: events.iter().map(event).collect(),
            host: "alpha".into(),
            path: "/nowhere/app".into(),
            ..Self::default()
        }
    }

    pub fn clock() -> Self {
        Self::of(&[("cpu-clock", 1, 0)])
    }

    /// Later samples are this thread's.
    pub fn thread(mut self, tid: u32, name: impl AsRef<[u8]>) -> Self {
        self.threads
            .push((Task { pid: Pid(100), tid: Tid(tid), start: Timestamp(self.now) }, name.as_ref().into()));
        self
    }

    /// A sample each millisecond. The stack is outermost first, with `>` between its functions.
    pub fn run(self, stack: &str, milliseconds: u64) -> Self {
        self.sample(0, &stack.split('>').collect::<Vec<_>>(), milliseconds, MS)
    }

    pub fn sample(mut self, event: u32, functions: &[&str], count: u64, period: u64) -> Self {
        let mut stack = StackId::empty(StackEnd::Root);
        for function in functions {
            let known =
                self.functions.iter().position(|known| known == function).unwrap_or(self.functions.len());
            self.functions.extend((known == self.functions.len()).then(|| function.to_string()));
            let node = StackNode { parent: stack, frame: FrameId(known as u32) };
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

    /// A function that calls itself, with one sample at each depth.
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

    /// That many more samples like the last, whose stacks were dropped.
    pub fn without_stack(mut self, count: u64) -> Self {
        for _ in 0..count {
            self = self.repeat_last_sample();
            self.samples.last_mut().unwrap().stack = StackId::empty(StackEnd::Dropped);
        }
        self
    }

    /// Now, and in the latest thread.
    pub fn repeat_last_sample(mut self) -> Self {
        let (task, time) = (TaskId(self.threads.len() as u32 - 1), Timestamp(self.now));
        self.samples.push(Sample { task, time, ..*self.samples.last().unwrap() });
        self.now += MS;
        self
    }

    /// The first event has counted all of this time, but could not sample the kernel's part.
    pub fn refuse_kernel(&mut self, cpu_time: CpuTime) {
        (self.events[0].kernel, self.events[0].kernel_refused) = (false, true);
        self.cpu_time = Some(cpu_time);
    }

    /// The first event has counted so much.
    pub fn count(&mut self, value: u64) {
        self.cpu_time = Some(CpuTime { user_ns: value, kernel_ns: 0 });
    }

    pub fn lose(&mut self, kind: LossKind, count: u64) {
        self.losses.push(Loss { time: Timestamp(self.now), kind, event: Some(EventId(0)), count });
    }

    pub fn bytes(&self) -> Vec<u8> {
        let (recorder, target, kernel, boot_id, properties) = Default::default();
        let (command, host, arch, call_graph) = (
            [&self.path].into_iter().chain(&self.arguments).map(|word| word.clone().into()).collect(),
            self.host.clone(),
            Arch::X86_64,
            CallGraph::Dwarf,
        );
        let run = Run {
            recorder,
            command,
            target,
            host,
            kernel,
            boot_id,
            arch,
            cpus: 2,
            page_size: 4096,
            start: Timestamp(0),
            start_unix: 0,
            call_graph,
            stack_bytes: 65528,
            properties,
        };
        let ids = 0..self.functions.len() as u32;
        let offset = |id: u32| FileOffset(0x1000 + 16 * u64::from(id));
        let file = StringId(ids.end);
        let names = Names {
            module: ModuleId(0),
            source: NameSource::Dwarf,
            origin: String::new(),
            problem: None,
            detail: String::new(),
            strings: [&self.functions[..], &[format!("{}.c", self.path)]].concat(),
            addresses: ids
                .clone()
                .map(|id| AddressName {
                    offset: offset(id),
                    since: Timestamp(0),
                    symbol: None,
                    locations: id..id + 1,
                })
                .collect(),
            locations: ids
                .clone()
                .map(|id| Location { function: StringId(id), file: Some(file), line: 10 * (id + 1) })
                .collect(),
        };
        let name = |((task, name), id): (&(Task, Vec<u8>), u32)| TaskChange {
            task: TaskId(id),
            time: task.start,
            kind: TaskChangeKind::Named,
            name: name.clone(),
        };
        let frame = |id| Frame {
            module: ModuleId(0),
            offset: offset(id),
            kind: FrameKind::Exact,
            method: UnwindMethod::Tables,
        };
        let tables = [
            Chunk::Run(run),
            Chunk::Events(Table { first: 0, rows: self.events.clone() }),
            Chunk::Tasks(Table { first: 0, rows: self.threads.iter().map(|(task, _)| *task).collect() }),
            Chunk::TaskChanges(self.threads.iter().zip(0..).map(name).collect()),
            Chunk::Modules(Table { first: 0, rows: vec![Module::new(ModuleKind::File, &self.path[..])] }),
            Chunk::Frames(Table { first: 0, rows: ids.map(frame).collect() }),
            Chunk::Stacks(Table { first: StackId::FIRST_NODE.0, rows: self.nodes.clone() }),
            Chunk::Losses(self.losses.clone()),
        ];
        let samples = self.samples.chunks(500).map(|samples| Chunk::Samples(samples.to_vec()));
        let counted = |cpu: CpuTime| {
            Some(EventTotal { value: cpu.both(), enabled_ns: cpu.both(), running_ns: cpu.both() })
        };
        let events = self.cpu_time.map(counted).into_iter().collect();
        let totals = Totals { end: Timestamp(self.now), events, cpu_time: self.cpu_time, exit: None };
        let mut writer = Writer::new(Vec::new());
        for chunk in
            tables.into_iter().chain(samples).chain([Chunk::Names(names), Chunk::Totals(totals), Chunk::End])
        {
            writer.write(SegmentId(0), &chunk).unwrap();
        }
        writer.flush().unwrap();
        writer.into_sink()
    }

    pub fn in_sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write("precord.data", self.bytes());
        sandbox
    }
}

/// Two seconds. A pool of two workers, whose second tid is then reused.
pub fn service() -> Crafted {
    let main = Crafted::clock().thread(100, "app").run("main>load>parse", 400).run("main>load>read", 100);
    let first = main
        .thread(101, "worker-1")
        .run("work>parse", 200)
        .run("work>walk>walk>walk>hash", 600)
        .run("work>walk", 100);
    first.thread(102, "worker-2").run("work>hash", 300).thread(102, "cleaner").run("work>sweep", 300)
}
