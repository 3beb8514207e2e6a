//! Counts by thread. Nothing here makes a system call: records come in, and counters are read through `Counters`.
//!
//! A thread that was there at the start is a *root*. Its *inherited counters* pass to all its descendants, and reading
//! them gives only the sum over all of those. A thread can also have its *own counters*, which count that thread alone.
//! A descendant's own counters are opened only when we read the record of its *birth*, which is its fork or clone.
//!
//! - `thread` holds what is known of one thread.
//! - A `strategy` decides when a thread's counts are final. There is one for kernels `with_exit_reports`, and one for
//!   those `without_exit_reports`.
//! - At the end, `remainder` subtracts the threads' known counts from the inherited counters, and assigns what is left
//!   to a thread if it can.

mod remainder;
mod strategy;
#[cfg(test)]
mod tests;
mod thread;
mod with_exit_reports;
mod without_exit_reports;

use foldhash::HashMap;
use precord_format::Pid;

use self::remainder::Root;
pub use self::strategy::{Counters, ExitReport, RootId, Strategy};
use self::thread::{ThreadCounts, mask_events_without_counter};
pub use self::with_exit_reports::WithExitReports;
pub use self::without_exit_reports::WithoutExitReports;
use super::switches::SwitchCounts;
use super::{Breakdown, CountedEvent, RawCount, Row, RowKey};
use crate::kernel::{Body, Record, Serial, Thread, ThreadNode, ThreadTree};

struct Process {
    first_thread: Serial,
    name: Vec<u8>,
}

pub struct PerThreadCounts<C> {
    pub counters: C,
    events: Vec<CountedEvent>,
    strategy: Box<dyn Strategy>,
    /// By `RootId`.
    roots: Vec<Root>,
    threads: ThreadTree<ThreadCounts>,
    processes: HashMap<Pid, Process>,
    counts_descendants: bool,
    /// Whether any task record or exit report was lost.
    has_lost_records: bool,
}

impl<C: Counters> PerThreadCounts<C> {
    pub fn new(events: Vec<CountedEvent>, strategy: Box<dyn Strategy>, counters: C) -> Self {
        Self {
            counters,
            events,
            strategy,
            roots: Vec::new(),
            threads: ThreadTree::default(),
            processes: HashMap::default(),
            counts_descendants: true,
            has_lost_records: false,
        }
    }

    /// Call this if the roots' counters are not inherited. The kernel still reports the births of the roots'
    /// children, which must then get no rows.
    pub fn ignore_descendants(&mut self) {
        self.counts_descendants = false;
    }

    /// Each root gets the next `RootId`.
    pub fn add_root(&mut self, thread: Thread, name: Vec<u8>) -> Serial {
        let root = RootId(self.roots.len());
        let node = self.add_thread(thread, None, name);
        node.state.root = Some(root);
        node.state.is_root = true;
        let serial = node.serial;
        self.roots.push(Root { serial, of_forgotten_threads: vec![RawCount::default(); self.events.len()] });
        serial
    }

    fn add_thread(
        &mut self,
        thread: Thread,
        parent: Option<Serial>,
        name: Vec<u8>,
    ) -> &mut ThreadNode<ThreadCounts> {
        if thread.is_main() {
            self.processes.remove(&thread.pid);
        }
        let first_thread = self.threads.next_serial();
        let process =
            self.processes.entry(thread.pid).or_insert_with(|| Process { first_thread, name: name.clone() });
        self.threads.add(thread, parent, ThreadCounts::new(name, process.first_thread, self.events.len()))
    }

    /// Adds a thread that is not known yet, because the record of its birth was lost.
    fn add_if_unknown(&mut self, thread: Thread) {
        if self.counts_descendants && self.threads.serial_of(thread.tid).is_none() {
            self.add_thread(thread, None, b"?".to_vec());
        }
    }

    fn thread_mut(&mut self, thread: Thread) -> Option<&mut ThreadNode<ThreadCounts>> {
        self.add_if_unknown(thread);
        self.threads.find_mut(thread.tid)
    }

    /// Follows births, names and exits. Records must come in order of time.
    pub fn handle(&mut self, record: &Record) {
        let thread = record.thread;
        match &record.body {
            Body::Fork { parent } if self.counts_descendants => self.note_birth(thread, *parent),
            Body::Name { name, exec } => {
                if *exec {
                    self.threads.note_exec(thread);
                }
                self.note_name(thread, name);
            }
            Body::Exit => {
                self.add_if_unknown(thread);
                if let Some(node) = self.threads.note_exit(thread.tid) {
                    self.strategy.note_exit(node, &mut self.counters);
                }
            }
            _ => {}
        }
    }

    fn note_birth(&mut self, thread: Thread, parent: Thread) {
        let Some(parent) = self.thread_mut(parent) else { return };
        let (parent_serial, name, root) = (parent.serial, parent.state.name.clone(), parent.state.root);
        let node = self.add_thread(thread, Some(parent_serial), name);
        node.state.root = root;
        let serial = node.serial;
        self.counters.open_own(serial, thread.tid);
    }

    fn note_name(&mut self, thread: Thread, name: &[u8]) {
        let Some(node) = self.thread_mut(thread) else { return };
        node.state.name = name.to_vec();
        if thread.is_main()
            && let Some(process) = self.processes.get_mut(&thread.pid)
        {
            process.name = name.to_vec();
        }
    }

    pub fn note_exit_report(&mut self, thread: Thread, report: ExitReport) {
        self.add_if_unknown(thread);
        if let Some(node) = self.threads.find_mut(thread.tid) {
            node.state.root = Some(report.root);
            self.strategy.note_exit_report(node, report, &mut self.counters);
        }
    }

    pub fn add_switches(&mut self, thread: Thread, switches: SwitchCounts) {
        if let Some(node) = self.thread_mut(thread) {
            node.state.switches += switches;
        }
    }

    /// Notes that the kernel has detached the thread's counters, as it does at the exec of a setuid program.
    pub fn note_detached(&mut self, thread: Thread) {
        if let Some(node) = self.thread_mut(thread) {
            node.state.is_detached = true;
        }
    }

    pub fn note_lost_records(&mut self) {
        self.has_lost_records = true;
    }

    /// Call this just before counting starts. A thread that has exited by now may have been born before there were
    /// counters to inherit, so its exit report may never come.
    pub fn forget_exited_threads(&mut self) {
        for node in self.threads.iter_mut().filter(|node| node.has_exited()) {
            node.state.is_final = true;
        }
        self.forget_finished_threads();
    }

    /// What each thread has counted since the last call. The threads of a process have the same key if the
    /// `breakdown` is by process. For the last call, the counters must be stopped and all records handled.
    pub fn take_rows(&mut self, breakdown: Breakdown, is_last: bool) -> Vec<Row> {
        for node in self.threads.iter_mut() {
            if let Some(counts) = self.counters.read_own(node.serial) {
                node.state.known = counts;
            }
        }
        let unattributed = if is_last { self.give_out_remainders() } else { None };

        let mut rows = Vec::new();
        for node in self.threads.iter_mut() {
            let is_unmeasured = thread::is_unmeasured(node, &self.counters);
            // The thread's counts may still come, in an exit report or a remainder.
            if is_unmeasured && !is_last {
                continue;
            }
            node.state.is_never_measured |= is_unmeasured;
            let has_exited = node.has_exited();
            let Some(counts) = node.state.take_new_counts(&self.events, has_exited) else { continue };
            let (key, name) = if breakdown == Breakdown::Thread {
                (RowKey::Thread { serial: node.serial, tid: node.thread.tid }, &node.state.name)
            } else {
                let serial = node.state.process;
                let process =
                    self.processes.get(&node.thread.pid).filter(|process| process.first_thread == serial);
                (
                    RowKey::Process { serial, pid: node.thread.pid },
                    process.map_or(&node.state.name, |process| &process.name),
                )
            };
            rows.push(Row { key, name: String::from_utf8_lossy(name).into_owned(), cpus: 0, counts });
        }
        if let Some(unattributed) = unattributed {
            let mut counts = mask_events_without_counter(&unattributed, &self.events);
            SwitchCounts::default().fill_in_counts(&mut counts, &self.events);
            rows.push(Row { key: RowKey::Unattributed, name: String::new(), cpus: 0, counts });
        }
        self.forget_finished_threads();
        rows
    }

    /// Drops the descendants whose counts are final, so that memory does not grow with every thread there ever was.
    fn forget_finished_threads(&mut self) {
        let is_finished = |node: &&ThreadNode<ThreadCounts>| {
            node.has_exited() && node.state.is_final && !node.state.is_root
        };
        let finished: Vec<_> = self
            .threads
            .iter()
            .filter(is_finished)
            .filter_map(|node| Some((node.serial, node.state.root?)))
            .collect();
        for (serial, root) in finished {
            let Some(node) = self.threads.remove(serial) else { continue };
            self.counters.close_own(serial);
            for (sum, known) in self.roots[root.0].of_forgotten_threads.iter_mut().zip(node.state.known) {
                *sum = *sum + known;
            }
            if self.processes.get(&node.thread.pid).is_some_and(|process| process.first_thread == serial) {
                self.processes.remove(&node.thread.pid);
            }
        }
    }

    /// Explains why some counts could not be attributed to threads. `None` if all could.
    pub fn remark(&self, has_unattributed_row: bool) -> Option<&'static str> {
        if self.has_lost_records {
            Some(
                "threads came and went too fast to follow, so some lack a name, a row or counts, which are in \
                 [unattributed]; raise ulimit -l",
            )
        } else if has_unattributed_row {
            Some(self.strategy.why_unattributed())
        } else {
            None
        }
    }
}
