//! The threads and processes, with their names and mappings, as of the record being handled.
//!
//! `mappings` decides whose code each mapping holds. `repair` reads from /proc what lost records would have said.
//! `process_log` holds the parents and command lines that are to be written. `expiry` forgets what is gone.

mod expiry;
mod mappings;
mod process_log;
mod repair;

use std::rc::Rc;

use foldhash::HashMap;
use precord_format::{Pid, ProcessFacts, SegmentId, Task, TaskChangeKind, TaskId, Tid, Timestamp};

use self::expiry::Expiry;
use self::process_log::ProcessLog;
use super::address_space::{AddressSpace, Region};
use super::binaries::Binaries;
use super::binary::{Binary, Usage};
use super::far_callers::UncountedRead;
use super::interpreted::{Histories, Interpreter, Runtime};
use super::jvm::Jvm;
use super::locator::Locator;
use super::memory::ProcessMemory;
use super::segment::{RecentStack, Segment};
use super::settings::{Settings, Share};
use crate::kernel::{Map, Thread};
use crate::unwind::{Architecture, Trail};

pub struct ThreadState {
    pub task: Task,
    name: Option<Vec<u8>>,
    /// The thread's id in the segment that last used it.
    id: Option<(SegmentId, TaskId)>,
    /// Whether the thread is in this recorder's `Share`.
    is_in_share: bool,
    pub has_exited: bool,
    /// The value of `Tasks::gaps` when the thread's name was last known to be right.
    gaps_seen: u32,
    pub recent: RecentStack,
    pub trail: Trail,
    pub uncounted_read: Option<UncountedRead>,
    /// The address above its outermost frame, if a read of far callers has found that.
    pub stack_top: Option<u64>,
    /// Set once the thread has been seen in an interpreter.
    pub histories: Option<Box<Histories>>,
}

impl ThreadState {
    /// Adds the thread to the segment if it is new there.
    pub fn id(&mut self, segment: &mut Segment) -> TaskId {
        if let Some((_, id)) = self.id.filter(|(within, _)| *within == segment.id) {
            return id;
        }
        let id = segment.add_task(self.task);
        self.id = Some((segment.id, id));
        if let Some(name) = &self.name {
            segment.add_change(id, self.task.start.max(segment.start), TaskChangeKind::Named, name.clone());
        }
        id
    }

    fn id_if_in_share(&mut self, segment: &mut Segment) -> Option<TaskId> {
        self.is_in_share.then(|| self.id(segment))
    }
}

#[derive(Default)]
pub struct Process {
    pub space: AddressSpace,
    /// The mappings that are not executable, oldest first. Only a perf.data has any.
    data_maps: Vec<Rc<Map>>,
    /// When the process began its current program.
    pub since: Timestamp,
    /// The process has called exec, and has not been sampled in the new program yet.
    pub is_starting: bool,
    /// The one binary that stands for all of the process's generated code.
    jit: Option<(Rc<Binary>, Usage)>,
    pub jvm: Option<Box<Jvm>>,
    pub runtime: Option<Box<Runtime>>,
    /// The BPF program has unwound one of its stacks with a rule for code that had been replaced.
    pub has_outrun_rules: bool,
    /// The number of threads, including exited threads that are not forgotten yet.
    threads: usize,
    living_threads: usize,
    regions_after_pruning: usize,
    gaps_seen: u32,
    /// When its mappings were last read from /proc.
    maps_last_read: Option<Timestamp>,
}

impl Process {
    pub fn interpreter(&self) -> Option<&dyn Interpreter> {
        self.runtime.as_ref()?.interpreter()
    }
}

/// A thread, its process, and the locator through which its memory can be read.
pub struct ThreadContext<'a> {
    pub thread: Thread,
    pub state: &'a mut ThreadState,
    pub process: &'a mut Process,
    pub locator: &'a dyn Locator,
}

impl<'a> ThreadContext<'a> {
    pub fn memory(&self) -> ProcessMemory<'a> {
        ProcessMemory { thread: self.thread, locator: self.locator }
    }
}

pub struct Tasks {
    threads: HashMap<Tid, ThreadState>,
    processes: HashMap<Pid, Process>,
    pub binaries: Binaries,
    pub process_log: ProcessLog,
    expiry: Expiry,
    /// How many times records of threads and mappings have been lost.
    pub gaps: u32,
    /// Whether the target is running, so that /proc can be asked about it.
    pub is_live: bool,
    share: Share,
    /// `None` if interpreted frames are not read.
    architecture_of_interpreters: Option<&'static Architecture>,
    /// An upper bound on the regions and threads that have been copied, moved or searched. An import limits this work.
    pub steps: u64,
}

impl Tasks {
    pub fn new(binaries: Binaries, settings: &Settings) -> Self {
        Self {
            threads: HashMap::default(),
            processes: HashMap::default(),
            is_live: binaries.locator.current_time().is_some(),
            binaries,
            process_log: ProcessLog::default(),
            expiry: Expiry::default(),
            gaps: 0,
            steps: 0,
            architecture_of_interpreters: Architecture::of(settings.run.arch)
                .filter(|_| settings.reads_interpreters),
            share: settings.share,
        }
    }

    /// Looks up a thread. A thread that no record has announced is added, with `now` as its start.
    #[inline]
    pub fn get(&mut self, thread: Thread, now: Timestamp) -> ThreadContext<'_> {
        if self.threads.get(&thread.tid).is_none_or(|known| known.task.pid != thread.pid) {
            let name = if thread.tid == Tid(0) {
                Some(b"swapper".to_vec())
            } else {
                self.binaries.locator.current_name(thread)
            };
            self.start(thread, now, name);
        }
        let state = self.threads.get_mut(&thread.tid).expect("it has just been started");
        let process = self.processes.entry(thread.pid).or_default();
        ThreadContext { thread, state, process, locator: &*self.binaries.locator }
    }

    fn start(&mut self, thread: Thread, now: Timestamp, name: Option<Vec<u8>>) -> &mut ThreadState {
        let state = ThreadState {
            task: Task { pid: thread.pid, tid: thread.tid, start: now },
            name,
            id: None,
            is_in_share: self.share.has(thread.tid),
            has_exited: false,
            gaps_seen: self.gaps,
            recent: RecentStack::default(),
            trail: Trail::default(),
            uncounted_read: None,
            stack_top: None,
            histories: None,
        };
        let new_process = || Process { since: now, gaps_seen: self.gaps, ..Process::default() };
        let process = self.processes.entry(thread.pid).or_insert_with(new_process);
        process.threads += 1;
        process.living_threads += 1;
        self.forget(thread.tid);
        self.threads.entry(thread.tid).or_insert(state)
    }

    fn forget(&mut self, tid: Tid) {
        let Some(state) = self.threads.remove(&tid) else { return };
        let pid = state.task.pid;
        if let Some(process) = self.processes.get_mut(&pid) {
            process.threads = process.threads.saturating_sub(1);
            process.living_threads = process.living_threads.saturating_sub(usize::from(!state.has_exited));
            if process.threads == 0 {
                self.processes.remove(&pid);
            }
        }
    }

    pub fn fork(&mut self, child: Thread, parent: Thread, now: Timestamp, segment: &mut Segment) {
        // A fork can be known already: a thread with two events open reports each child twice, and the child may have
        // been found in /proc.
        let is_repeat = |known: &ThreadState| {
            known.task.pid == child.pid && !known.has_exited && known.gaps_seen == self.gaps
        };
        let is_known = self.threads.get(&child.tid).is_some_and(is_repeat);
        if !is_known {
            let name = self.threads.get(&parent.tid).and_then(|parent| parent.name.clone());
            self.start(child, now, name).id_if_in_share(segment);
        }
        if child.pid != parent.pid && self.share.has(child.tid) {
            self.note_process(ProcessFacts {
                parent: Some(parent.pid),
                ..ProcessFacts::about(child.pid, now)
            });
        }
        let has_maps =
            is_known && self.processes.get(&child.pid).is_some_and(|known| !known.space.is_empty());
        if child.pid != parent.pid && !has_maps {
            let inherited =
                self.processes.get(&parent.pid).map(|parent| (parent.space.fork(), parent.gaps_seen));
            let (space, gaps_seen) = inherited.unwrap_or((AddressSpace::default(), self.gaps));
            let data_maps =
                self.processes.get(&parent.pid).map_or(Vec::new(), |parent| parent.data_maps.clone());
            self.steps += (space.len() + data_maps.len()) as u64;
            let process = self.reset_process(child.pid, now);
            (process.space, process.gaps_seen, process.data_maps) = (space, gaps_seen, data_maps);
            self.inherit_generated_code(child, parent.pid, now);
            self.inherit_runtime(child, parent.pid, now);
        }
    }

    pub fn note_process(&mut self, facts: ProcessFacts) {
        let is_living = self.processes.get(&facts.pid).is_some_and(|process| process.living_threads > 0);
        self.process_log.add(facts, is_living);
    }

    /// With `--keep-last`, puts every living process in a new segment, even one that will not be sampled there.
    pub fn repeat_processes_in(&mut self, segment: &mut Segment) {
        for pid in self.process_log.repeat() {
            if let Some(main) = self.threads.get_mut(&Tid(pid.0)).filter(|main| !main.has_exited) {
                main.id(segment);
            }
        }
    }

    /// Gives a process a new, empty address space.
    fn reset_process(&mut self, pid: Pid, now: Timestamp) -> &mut Process {
        let process = self.processes.entry(pid).or_default();
        let Process { threads, living_threads, .. } = *process;
        *process =
            Process { since: now, threads, living_threads, gaps_seen: self.gaps, ..Process::default() };
        process
    }

    pub fn rename(
        &mut self,
        thread: Thread,
        mut name: Vec<u8>,
        exec: bool,
        now: Timestamp,
        segment: &mut Segment,
    ) {
        // The kernel's names are shorter, but a perf.data can say anything.
        name.truncate(64);
        name.shrink_to_fit();
        // A secondary thread that calls exec takes over the tid of the main thread, which has exited. No exit record
        // comes for the caller's old tid, so all of the process's threads are ended here.
        if exec && self.threads.get(&thread.tid).is_some_and(|main| main.has_exited) {
            self.steps += self.threads.len() as u64;
            let others = self.threads.values().filter(|state| state.task.pid == thread.pid);
            let others: Vec<_> = others.map(|state| Thread { tid: state.task.tid, ..thread }).collect();
            for other in others {
                self.exit(other, now, segment);
            }
        }
        let is_new = |known: &ThreadState| known.task.pid != thread.pid || known.has_exited;
        if self.threads.get(&thread.tid).is_none_or(is_new) {
            self.start(thread, now, None);
        }
        if exec {
            self.reset_process(thread.pid, now).is_starting = true;
        }
        let state = self.get(thread, now).state;
        state.histories.take_if(|_| exec);
        if let Some(id) = state.id_if_in_share(segment).filter(|_| exec || state.name.as_ref() != Some(&name))
        {
            if exec {
                segment.add_change(id, now, TaskChangeKind::Exec, name.clone());
            } else {
                segment.rename(id, now, name.clone());
            }
        }
        state.name = Some(name);
    }

    pub fn exit(&mut self, thread: Thread, now: Timestamp, segment: &mut Segment) {
        if let Some(state) = self.threads.get_mut(&thread.tid).filter(|state| !state.has_exited) {
            if let Some(id) = state.id_if_in_share(segment) {
                segment.add_change(id, now, TaskChangeKind::Exited, Vec::new());
            }
            state.has_exited = true;
            (state.recent, state.trail, state.uncounted_read, state.histories) = Default::default();
            self.expiry.exited_threads.push_back((now, state.task));
            if let Some(process) = self.processes.get_mut(&state.task.pid) {
                process.living_threads = process.living_threads.saturating_sub(1);
                if process.living_threads == 0 {
                    self.expiry.exited_processes.push_back((now, state.task.pid));
                    self.process_log.forget(state.task.pid);
                }
            }
        }
        self.forget_exited(now);
    }

    /// Roughly the bytes in use. This is slow: it visits all processes and binaries.
    pub fn memory(&self) -> usize {
        // Forked processes share their data maps.
        let of_data_map =
            |map: &Rc<Map>| size_of_val(map) + (size_of::<Map>() + map.path.len()) / Rc::strong_count(map);
        let of_process = |process: &Process| {
            size_of::<Process>()
                + process.space.len() * size_of::<Region>()
                + process.data_maps.iter().map(of_data_map).sum::<usize>()
                + process.jit.as_ref().map_or(0, |_| size_of::<Binary>())
        };
        self.threads.capacity() * size_of::<ThreadState>()
            + self.processes.values().map(of_process).sum::<usize>()
            + self.binaries.memory()
    }

    pub fn remembers(&self, task: Task) -> bool {
        self.threads.get(&task.tid).is_some_and(|state| state.task == task)
    }

    pub fn living_thread(&self, tid: Tid) -> Option<Thread> {
        self.threads
            .get(&tid)
            .filter(|state| !state.has_exited)
            .map(|state| Thread { pid: state.task.pid, tid })
    }

    /// Whether the thread is living, or has exited within the last second.
    pub fn knows(&self, thread: Thread) -> bool {
        self.threads.get(&thread.tid).is_some_and(|state| state.task.pid == thread.pid)
    }

    pub fn stack_top(&self, tid: Tid) -> Option<u64> {
        self.threads.get(&tid)?.stack_top
    }

    pub fn is_living(&self, tid: Tid) -> bool {
        self.threads.get(&tid).is_some_and(|state| !state.has_exited)
    }

    pub fn living(&self) -> impl Iterator<Item = Tid> {
        self.threads.values().filter(|state| !state.has_exited).map(|state| state.task.tid)
    }
}
