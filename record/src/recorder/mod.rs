//! From observations to the chunks of a recording, whatever their source.
//!
//! In the order that data passes through them:
//!
//! - The `Recorder`, in this file, takes each `observation` and writes what its `settings` ask for.
//! - `tasks` and `address_space` follow which thread runs which code.
//! - `binaries` asks the `locator` for each mapped file. `binary`, `elf` and `jit` know what is in it.
//!   `open_files` says when to close it.
//! - The `resolver` gives a stack its id, unless `chains` knows it already. `stack` assembles the frames.
//!   `precise` checks those of a precise sample. `far_callers` finds those beyond the copy of the stack.
//!   `mapped_code` gives the unwinder its rules, and `jvm` has those for a JVM's generated code.
//!   `interpreted` adds the frames of an interpreter, which `python` reads from the process's `memory`.
//!   Such reads have a `budget`, and a `mark` shows where their frames are unconfirmed.
//!   `kernel_walks` teaches rules to the BPF program, and confirms its stacks.
//! - `samples` has the recorder's methods for samples, and `leaves` one for many samples with the same callers.
//! - `waits` has the recorder's methods for blocked time, which `off_cpu` adds up.
//! - `heap` has the recorder's methods for allocations and frees.
//! - `markers` reads the ranges of time that the program has named.
//! - `flush` has the recorder's methods that decide when to write, and when a segment ends.
//! - `segment` holds the tables of ids, and `chunk_writer` writes them and has their addresses named.

mod address_space;
mod binaries;
mod binary;
mod budget;
mod chains;
mod chunk_writer;
mod elf;
mod far_callers;
mod flush;
mod heap;
mod interpreted;
mod jit;
mod jvm;
mod kernel_walks;
mod leaves;
mod locator;
mod mapped_code;
mod mark;
mod markers;
mod memory;
mod observation;
mod off_cpu;
mod open_files;
mod precise;
pub mod python;
mod resolver;
mod samples;
mod segment;
mod settings;
mod stack;
mod tasks;
mod waits;

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashSet;
use precord_format::{
    Chunk, Error, EventId, Loss, LossKind, Pid, ProcessFacts, Remark, SegmentId, Task, Tid, Timestamp, Totals,
};

use self::binaries::Binaries;
use self::heap::Heap;
use self::interpreted::KernelTime;
use self::markers::{MarkerFiles, is_marker_file};
use self::off_cpu::OffCpu;
use self::resolver::{Resolved, Resolver};
use self::segment::Segment;
use self::tasks::Tasks;
use crate::kernel::{Map, Thread};

pub use self::binary::Located;
pub use self::chains::CHAINS_PER_PREFETCH;
pub use self::chunk_writer::{ChunkWriter, Namer, Sink};
pub use self::interpreted::{Function, Interpreter, Line};
pub use self::jit::PerfMapPath;
pub use self::kernel_walks::KernelWalks;
#[cfg(target_os = "linux")]
pub(crate) use self::leaves::Leaf;
pub use self::locator::Locator;
pub use self::memory::ProcessMemory;
pub use self::observation::{
    FinishedFrame, Interrupt, KernelStack, Observation, StackInput, UserStack, Value,
};
pub use self::off_cpu::WantedReadings;
pub use self::settings::{BlockedTime, Settings, Share};
pub use self::waits::Wakeup;

/// A source calls `advance_to`, then one method for what has happened, then `write_if_due`.
pub struct Recorder {
    settings: Settings,
    tasks: Tasks,
    resolver: Resolver,
    off_cpu: Option<OffCpu>,
    kernel_time: Option<KernelTime>,
    heap: Option<Heap>,
    last_unreadable_reason: Option<&'static str>,
    marker_files: MarkerFiles,
    segment: Segment,
    /// The id and the end of each segment that `--keep-last` has not dropped yet.
    closed: VecDeque<(SegmentId, Timestamp)>,
    writer: ChunkWriter,
    /// The latest time that was passed to `advance_to`.
    now: Timestamp,
    /// The indexes of unwritten samples that lack far callers or interpreted frames. `flush` joins those, when there
    /// is most evidence.
    joins: Vec<(Range<usize>, Resolved)>,
    /// The number of native frames that `joins` holds.
    waiting_frames: usize,
    /// Why interpreted frames are missing, as the user has been told.
    reasons_for_native_stacks: HashSet<String>,
    /// The JVMs whose generated code has been sampled since this was last emptied.
    pub new_jvms: Vec<Pid>,
    /// The number of samples. Samples of blocked time are left out, because their number depends on how waits were
    /// merged.
    pub samples: u64,
    pub lost_samples: u64,
}

impl Recorder {
    pub fn new(settings: Settings, locator: Box<dyn Locator>, writer: ChunkWriter) -> Result<Self, Error> {
        let mut recorder = Self {
            tasks: Tasks::new(Binaries::new(locator, settings.share), &settings),
            resolver: Resolver::new(settings.run.arch),
            kernel_time: KernelTime::new(&settings.events),
            heap: Heap::new(&settings),
            off_cpu: settings.blocked_time.map(OffCpu::new),
            segment: Segment::new(SegmentId(settings.share.index), settings.run.start),
            marker_files: MarkerFiles::default(),
            closed: VecDeque::new(),
            last_unreadable_reason: None,
            writer,
            now: settings.run.start,
            joins: Vec::new(),
            waiting_frames: 0,
            reasons_for_native_stacks: HashSet::default(),
            new_jvms: Vec::new(),
            samples: 0,
            lost_samples: 0,
            settings,
        };
        if recorder.settings.keep_last.is_some() {
            recorder.tasks.process_log.repeat_in_each_segment();
        }
        recorder.write_heading()?;
        Ok(recorder)
    }

    pub fn advance_to(&mut self, time: Timestamp) {
        self.now = self.now.max(time);
    }

    pub fn map(&mut self, thread: Thread, map: &Map, time: Timestamp) {
        if map.executable && is_marker_file(map) {
            self.follow_marker_file(thread, map, time);
        } else {
            self.tasks.map(thread, map, time);
        }
    }

    pub fn map_kernel(&mut self, map: &Map, time: Timestamp) {
        self.segment.chains.forget_all();
        if let Some(binary) = self.tasks.binaries.for_map(Thread::default(), map, time) {
            self.resolver.map_kernel(binary, map, time);
        }
    }

    pub fn rename(&mut self, thread: Thread, name: Vec<u8>, is_exec: bool, time: Timestamp) {
        if let Some(heap) = self.heap.as_mut().filter(|_| is_exec) {
            heap.note_exec(thread.pid, &name, time);
        }
        self.tasks.rename(thread, name, is_exec, time, &mut self.segment);
    }

    pub fn fork(&mut self, child: Thread, parent: Thread, time: Timestamp) {
        if let Some(heap) = self.heap.as_mut().filter(|_| child.pid != parent.pid) {
            heap.note_fork(child.pid);
        }
        self.tasks.fork(child, parent, time, &mut self.segment);
    }

    pub fn exit(&mut self, thread: Thread, time: Timestamp) {
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.exit(thread.tid, &mut self.segment);
        }
        self.tasks.exit(thread, time, &mut self.segment);
    }

    pub fn note_process(&mut self, facts: ProcessFacts) {
        self.tasks.note_process(facts);
    }

    pub fn note_lost_task_records(&mut self) {
        self.tasks.note_lost_task_records();
    }

    /// Call this some dozens of times a second while the target runs.
    pub fn tick(&mut self) -> Result<(), Error> {
        self.tasks.tick(self.now, &mut self.segment);
        self.read_interpreters();
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.tick(self.now, &self.tasks);
        }
        self.close_unused_binaries()
    }

    /// Counts a loss. `event` is `None` if the lost records were of threads and mappings.
    pub fn note_loss(&mut self, event: Option<EventId>, kind: LossKind, count: u64) {
        self.lost_samples = self.lost_samples.saturating_add(if kind.counts_samples() { count } else { 0 });
        match self.segment.losses.iter_mut().find(|loss| (loss.kind, loss.event) == (kind, event)) {
            Some(loss) => (loss.time, loss.count) = (self.now, loss.count.saturating_add(count)),
            None if count > 0 => self.segment.losses.push(Loss { time: self.now, kind, event, count }),
            None => {}
        }
    }

    /// Writes a chunk at once. The chunk may use only event ids, because the other tables may be unwritten.
    pub fn write(&self, chunk: Chunk) -> Result<(), Error> {
        self.writer.write(self.segment.id, [chunk])
    }

    pub fn remark(&mut self, remark: Remark) {
        self.segment.remarks.push(remark);
    }

    /// Sets the current time, which is later than the record being handled. What is read from a running target's files
    /// is dated with it.
    pub fn set_present(&mut self, present: Timestamp) {
        self.tasks.binaries.open.for_each_jit_finder(|jit| {
            if jit.should_keep_looking_for_map() {
                jit.look_for_map();
            }
            jit.note_growth(present);
        });
    }

    /// The thread that has these ids at this time.
    pub fn task(&mut self, thread: Thread, time: Timestamp) -> Task {
        self.tasks.get(thread, time).state.task
    }

    /// Whether the task is still tracked. A thread is forgotten a second after its exit.
    pub fn remembers(&self, task: Task) -> bool {
        self.tasks.remembers(task)
    }

    pub fn living_threads(&self) -> impl Iterator<Item = Tid> {
        self.tasks.living()
    }

    /// The work done for records of mappings and threads. See `Tasks::steps`.
    pub fn steps(&self) -> u64 {
        self.tasks.steps
    }

    pub fn memory_for_tasks(&self) -> usize {
        self.tasks.memory()
    }

    pub fn bytes_written(&self) -> u64 {
        self.writer.bytes_written()
    }

    pub fn close(&mut self, end: Timestamp) -> Result<(), Error> {
        self.now = self.now.max(end);
        self.segment.remarks.extend(self.resolver.reads.summary());
        self.close_segment()
    }

    /// Closes the last segment. The caller passes the returned segment to the returned writer's `finish`.
    pub fn finish(mut self, totals: Totals) -> Result<(ChunkWriter, SegmentId), Error> {
        self.remark_on_missed_heaps(totals.end);
        self.close(totals.end)?;
        self.writer.write(self.segment.id, [Chunk::Totals(totals)])?;
        Ok((self.writer, self.segment.id))
    }
}
