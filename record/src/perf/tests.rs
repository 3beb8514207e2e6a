//! Made-up records go through a decoder and a recorder, and the chunks are read back.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER};
use precord_format::{
    Arch, CallGraph, Chunk, Event, EventId, EventKind, Field, Frame, Item, Loss, LossKind, Module,
    NameProblem, Pid, Rate, Reader, Run, Sample, SampleFlags, StackEnd, StackId, StackNode, Task, TaskChange,
    TaskChangeKind, Tid, Timestamp, Totals,
};

use super::{AttrPurpose, Decoder, Plan};
use crate::kernel::{Body, FileIdentity, Map, RawSample, Reading, Record, SourceId, Switch, Thread};
use crate::recorder::{BlockedTime, ChunkWriter, Located, Locator, Recorder, Settings, Sink};

const MS: u64 = 1_000_000;
const CYCLES: EventId = EventId(0);
const INSTRUCTIONS: EventId = EventId(1);
const BLOCKED: EventId = EventId(2);
const SWITCH_STACKS: SourceId = SourceId(1);
const MAIN: Thread = Thread { pid: Pid(10), tid: Tid(10) };
const WORKER: Thread = Thread { pid: Pid(10), tid: Tid(11) };
const CHILD: Thread = Thread { pid: Pid(20), tid: Tid(20) };

/// A machine on which no file can be found.
struct NoFiles;

impl Locator for NoFiles {
    fn locate(&mut self, _: Thread, _: &Map, _: Timestamp, module: Module) -> Located {
        Located::unavailable(module, NameProblem::Missing)
    }
}

#[derive(Clone, Default)]
struct InMemory(Arc<Mutex<Vec<u8>>>);

impl Write for InMemory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for InMemory {}

fn plan() -> Plan {
    let run = Run {
        recorder: String::new(),
        command: Vec::new(),
        target: String::new(),
        host: String::new(),
        kernel: String::new(),
        boot_id: String::new(),
        arch: Arch::X86_64,
        cpus: 2,
        page_size: 4096,
        start: Timestamp(0),
        start_unix: 0,
        call_graph: CallGraph::FramePointer,
        stack_bytes: 0,
        properties: Vec::new(),
    };
    let events = vec![
        Event::new("cycles", EventKind::Counter, Rate::Period(100)),
        Event::new("instructions", EventKind::Counter, Rate::Measured),
        Event::new("off-cpu", EventKind::BlockedTime, Rate::Measured),
    ];
    let blocked_time = Some(BlockedTime { event: BLOCKED, has_stacks: true, has_wakers: false });
    Plan {
        settings: Settings { blocked_time, ..Settings::new(run, events) },
        sources: vec![AttrPurpose::Samples(CYCLES), AttrPurpose::SwitchStacks],
        events_by_id: [(1, CYCLES), (2, INSTRUCTIONS)].into_iter().collect(),
        counts_are_per_thread: false,
        may_sample_twice: false,
    }
}

/// The tables of a recording that has one segment.
#[derive(Default)]
struct Written {
    tasks: Vec<Task>,
    changes: Vec<TaskChange>,
    modules: Vec<Module>,
    frames: Vec<Frame>,
    nodes: Vec<StackNode>,
    /// In order of time.
    samples: Vec<Sample>,
    losses: Vec<Loss>,
}

impl Written {
    /// The recording ends after 100 ms.
    fn from(plan: Plan, records: &[Record]) -> Self {
        let file = InMemory::default();
        let writer = ChunkWriter::new(Box::new(file.clone()), None).unwrap();
        let mut recorder = Recorder::new(plan.settings.clone(), Box::new(NoFiles), writer).unwrap();
        let mut decoder = Decoder::new(plan);
        for record in records {
            decoder.decode(record, &mut recorder).unwrap();
        }
        recorder
            .finish(Totals { end: Timestamp(100 * MS), events: Vec::new(), cpu_time: None, exit: None })
            .unwrap();

        let bytes = file.0.lock().unwrap();
        let mut reader = Reader::new(&bytes[..]).unwrap();
        let mut written = Self::default();
        while let Some(Item::Chunk(packed)) = reader.next_item().unwrap() {
            match precord_format::Decoder::default().decode(&packed).unwrap() {
                Chunk::Tasks(table) => written.tasks.extend(table.rows),
                Chunk::TaskChanges(rows) => written.changes.extend(rows),
                Chunk::Modules(table) => written.modules.extend(table.rows),
                Chunk::Frames(table) => written.frames.extend(table.rows),
                Chunk::Stacks(table) => written.nodes.extend(table.rows),
                Chunk::Samples(rows) => written.samples.extend(rows),
                Chunk::Losses(rows) => written.losses.extend(rows),
                _ => {}
            }
        }
        written.samples.sort_by_key(|sample| sample.time);
        written
    }

    /// Each sample's frames as `module+offset`, innermost first.
    fn stacks(&self) -> Vec<String> {
        let describe = |sample: &Sample| {
            let (mut frames, mut stack) = (Vec::new(), sample.stack);
            while let Some(index) = stack.0.checked_sub(StackId::FIRST_NODE.0) {
                let node = self.nodes[index as usize];
                let frame = self.frames[node.frame.0 as usize];
                let path = String::from_utf8_lossy(&self.modules[frame.module.0 as usize].path);
                frames.push(format!("{path}+{:x}", frame.offset.0));
                stack = node.parent;
            }
            frames.join(" ")
        };
        self.samples.iter().map(describe).collect()
    }

    fn values(&self) -> Vec<(EventId, u64)> {
        self.samples.iter().map(|sample| (sample.event, sample.period)).collect()
    }

    /// The start and the length of each, in milliseconds.
    fn waits(&self) -> Vec<(u64, u64)> {
        self.samples.iter().map(|sample| (sample.time.0 / MS, sample.period / MS)).collect()
    }
}

fn at(ms: u64, thread: Thread, body: Body) -> Record {
    Record::synthetic(Timestamp(ms * MS), thread, body)
}

fn map(path: &str, start: u64) -> Body {
    let identity = FileIdentity::Unknown;
    Body::Map(Box::new(Map {
        start,
        length: 0x1000,
        offset: 0,
        path: path.into(),
        identity,
        executable: true,
        in_kernel: false,
    }))
}

fn name(name: &str, exec: bool) -> Body {
    Body::Name { name: name.into(), exec }
}

fn sample(raw: RawSample) -> Body {
    Body::Sample(Box::new(raw))
}

fn sample_in(chain: &[u64]) -> Body {
    sample(RawSample {
        ip: chain[0],
        period: 100,
        call_chain: [&[PERF_CONTEXT_USER], chain].concat(),
        ..RawSample::default()
    })
}

fn group_reading(cycles: u64, instructions: u64) -> Body {
    let reading = |id, value| Reading { id, value, ..Reading::default() };
    sample(RawSample { readings: vec![reading(1, cycles), reading(2, instructions)], ..RawSample::default() })
}

#[test]
fn a_call_chain_is_split_at_its_markers_and_ends_where_it_leaves_the_code() {
    let call_chain = vec![PERF_CONTEXT_KERNEL, 0xf1, 0xf2, PERF_CONTEXT_USER, 0x1010, 0x1020, 0x9999, 0x1030];
    let in_kernel =
        RawSample { ip: 0xf1, in_kernel: true, call_chain, data_address: 0x77, ..RawSample::default() };
    let written = Written::from(plan(), &[at(1, MAIN, map("/app", 0x1000)), at(2, MAIN, sample(in_kernel))]);
    assert_eq!(written.stacks(), ["[kernel]+f1 [kernel]+f2 /app+10 /app+20"]);
    assert_eq!(written.samples[0].fields.get(Field::DataAddress), Some(0x77));
}

#[test]
fn a_group_gives_the_growth_of_each_count() {
    let records = [at(1, MAIN, group_reading(100, 50)), at(2, WORKER, group_reading(300, 50))];
    let of_cpus = Written::from(plan(), &records);
    assert_eq!(of_cpus.values(), [(CYCLES, 100), (INSTRUCTIONS, 50), (CYCLES, 200)]);
    let of_threads = Written::from(Plan { counts_are_per_thread: true, ..plan() }, &records);
    assert_eq!(of_threads.values(), [(CYCLES, 100), (INSTRUCTIONS, 50), (CYCLES, 300), (INSTRUCTIONS, 50)]);
}

#[test]
fn a_reused_tid_is_a_new_thread_with_new_counts() {
    let records = [
        at(1, WORKER, group_reading(500, 0)),
        at(2, WORKER, Body::Exit),
        at(3, WORKER, Body::Fork { parent: MAIN }),
        at(4, WORKER, group_reading(70, 0)),
    ];
    let written = Written::from(Plan { counts_are_per_thread: true, ..plan() }, &records);
    assert_eq!(written.values(), [(CYCLES, 500), (CYCLES, 70)]);
    let start_of = |sample: &Sample| written.tasks[sample.task.0 as usize].start.0 / MS;
    assert_eq!(written.samples.iter().map(start_of).collect::<Vec<_>>(), [1, 3]);
}

#[test]
fn a_thread_with_two_events_for_one_attr_counts_once() {
    let of_event = |id| sample(RawSample { id, period: id, ..RawSample::default() });
    let records = [
        at(1, MAIN, of_event(7)),
        at(2, MAIN, of_event(8)),
        at(3, WORKER, of_event(8)),
        at(4, MAIN, of_event(7)),
    ];
    let written = Written::from(Plan { may_sample_twice: true, ..plan() }, &records);
    assert_eq!(written.values(), [(CYCLES, 7), (CYCLES, 8), (CYCLES, 7)]);
}

#[test]
fn losses_add_up_by_event_and_those_of_switch_stacks_do_not_count() {
    let lost = |count| Body::Lost { kind: LossKind::RingFull, count };
    let records = [
        at(1, MAIN, lost(3)),
        Record { source: SWITCH_STACKS, ..at(2, MAIN, lost(50)) },
        at(3, MAIN, lost(4)),
    ];
    let loss = Loss { time: Timestamp(3 * MS), kind: LossKind::RingFull, event: Some(CYCLES), count: 7 };
    assert_eq!(Written::from(plan(), &records).losses, [loss]);
}

#[test]
fn a_child_has_its_parents_code_and_name_until_it_calls_exec() {
    let records = [
        at(1, MAIN, name("sh", true)),
        at(2, MAIN, map("/sh", 0x1000)),
        at(3, CHILD, Body::Fork { parent: MAIN }),
        at(4, CHILD, sample_in(&[0x1010])),
        at(5, CHILD, name("cc", true)),
        at(6, CHILD, sample_in(&[0x1010])),
        at(7, CHILD, map("/cc", 0x1000)),
        at(8, CHILD, sample_in(&[0x1010])),
        at(9, MAIN, sample_in(&[0x1010])),
    ];
    let written = Written::from(plan(), &records);
    assert_eq!(written.stacks(), ["/sh+10", "[unknown]+1010", "/cc+10", "/sh+10"]);
    let of_child = written.changes.iter().filter(|change| change.task == written.samples[0].task);
    let changes: Vec<_> = of_child.map(|change| (change.kind, &change.name[..])).collect();
    assert_eq!(changes, [(TaskChangeKind::Named, &b"sh"[..]), (TaskChangeKind::Exec, b"cc")]);
}

#[test]
fn threads_share_mappings_and_lost_records_void_them() {
    let records = [
        at(1, WORKER, Body::Fork { parent: MAIN }),
        at(2, MAIN, map("/app", 0x1000)),
        at(3, WORKER, sample_in(&[0x1010])),
        at(4, MAIN, Body::Gap),
        at(5, WORKER, sample_in(&[0x1010])),
    ];
    assert_eq!(Written::from(plan(), &records).stacks(), ["/app+10", "[unknown]+1010"]);
}

#[test]
fn blocked_time_is_exact_and_goes_to_the_stack_that_left_the_cpu() {
    let records = [
        at(1, MAIN, map("/app", 0x1000)),
        Record { source: SWITCH_STACKS, ..at(10, MAIN, sample_in(&[0x1010, 0x1020])) },
        at(10, MAIN, Body::Switch(Switch::Waits)),
        at(30, MAIN, Body::Switch(Switch::In)),
        at(95, MAIN, Body::Switch(Switch::Preempted)),
    ];
    let written = Written::from(plan(), &records);
    assert_eq!(written.waits(), [(10, 20), (95, 5)]);
    assert_eq!(written.stacks(), ["/app+10 /app+20", ""]);
    assert_eq!(written.samples[0].flags, SampleFlags::WAITING);
    assert_eq!(written.samples[1].flags, SampleFlags::PREEMPTED);
    assert_eq!(written.samples[1].stack, StackId::empty(StackEnd::Dropped));
}

#[test]
fn no_blocked_time_is_charged_while_switches_are_lost() {
    let records = [
        at(10, MAIN, Body::Switch(Switch::Waits)),
        at(20, MAIN, Body::SwitchGap { until: Timestamp(50 * MS) }),
        at(30, MAIN, Body::Switch(Switch::Waits)),
        at(60, MAIN, Body::Switch(Switch::In)),
        at(70, MAIN, Body::Switch(Switch::Waits)),
    ];
    assert_eq!(Written::from(plan(), &records).waits(), [(10, 10), (70, 30)]);
}

#[test]
fn no_blocked_time_is_charged_in_a_pause_or_after_an_exit() {
    let records = [
        at(5, WORKER, Body::Fork { parent: MAIN }),
        at(6, WORKER, Body::Exit),
        at(7, WORKER, Body::Switch(Switch::Waits)),
        at(10, MAIN, Body::Switch(Switch::Waits)),
        at(20, MAIN, Body::Paused(true)),
        at(60, MAIN, Body::Paused(false)),
    ];
    assert_eq!(Written::from(plan(), &records).waits(), [(10, 10), (60, 40)]);
}
