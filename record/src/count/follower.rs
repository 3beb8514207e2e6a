//! The rings that tell of threads and switches, and the thread that reads them into the ledger.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use perf_event_open_sys::bindings::perf_event_attr;
use precord_format::Tid;

use super::counter_set::{Counted, CounterSet, Start, stamp_records};
use super::ledger::Ledger;
use crate::event::{Refusal, SwapGuard, dummy_attr};
use crate::kernel::{Body, Layout, Parser, Record, Sorter, SourceId, Thread};
use super::Error;
use crate::sys::event_fd::{EventFd, Scope};
use crate::sys::poll::Poller;
use crate::sys::ring::Ring;
use crate::sys::system::{self, page_size};

/// A mapping with a long path.
const LARGEST_TASK_RECORD: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    Tasks,
    Switches,
    Counts { family: usize, counted: Counted },
}

struct Feed {
    content: Content,
    ring: Ring,
}

/// Halves the ring until the limit on locked memory allows it.
fn map(owner: &EventFd, mut bytes: usize) -> Result<Ring, Error> {
    loop {
        match Ring::map(owner, bytes.max(page_size())) {
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error.into()),
            Err(_) if bytes <= page_size() => return Err(Error::LockedMemory),
            Err(_) => bytes /= 2,
            Ok(ring) => return Ok(ring),
        }
    }
}

#[derive(Default)]
pub struct Feeds {
    all: Vec<Feed>,
    /// They write to the rings of `all`.
    sources: Vec<EventFd>,
    /// The owners of the rings of tasks and switches.
    by_cpu: Vec<(u32, Content, EventFd)>,
    poller: Poller,
    /// They keep the kernel from swapping a thread's counters with those of its children.
    guards: Vec<SwapGuard>,
    /// What is left of `ulimit -l` once every counter has the smallest ring.
    spare_bytes: usize,
}

impl Feeds {
    /// All of them together fit the 512 KiB for each CPU that any user may lock, and a quarter of what is spare.
    pub fn new(
        cpus: &[u32],
        wants_switches: bool,
        wants_births_at_once: bool,
        counters: usize,
    ) -> Result<Self, Error> {
        let spare_bytes = system::lockable_bytes().saturating_sub(2 * page_size() * counters);
        let mut feeds = Self { spare_bytes, ..Self::default() };
        let of_tasks = (spare_bytes / 4 / cpus.len()).clamp(64 << 10, 1 << 20);
        let kinds = [(Content::Tasks, 1 << of_tasks.ilog2()), (Content::Switches, 256 << 10)];
        for &(content, bytes) in &kinds[..1 + usize::from(wants_switches)] {
            for &cpu in cpus {
                let mut attr = dummy_attr();
                attr.set_disabled(1);
                attr.set_watermark(1);
                attr.wakeup_events =
                    if content == Content::Tasks && wants_births_at_once { 1 } else { bytes as u32 / 8 };
                let owner = open("a ring", &attr, Scope::ThisThread, Some(cpu))?;
                feeds.add(content, &owner, bytes)?;
                feeds.by_cpu.push((cpu, content, owner));
            }
        }
        Ok(feeds)
    }

    fn add(&mut self, content: Content, owner: &EventFd, bytes: usize) -> Result<(), Error> {
        self.all.push(Feed { content, ring: map(owner, bytes)? });
        self.poller.add(owner.as_fd());
        Ok(())
    }

    pub fn follow(&mut self, tid: Tid, start: Start, is_inherited: bool) -> Result<(), Error> {
        for (cpu, content, owner) in &self.by_cpu {
            let mut attr = dummy_attr();
            stamp_records(&mut attr);
            attr.set_inherit(is_inherited.into());
            if *content == Content::Switches {
                start.apply_to(&mut attr);
                attr.set_context_switch(1);
            } else {
                // Only a program that is never mapped shows that the kernel has detached its counters.
                attr.set_mmap(1);
                attr.set_task(1);
                attr.set_comm(1);
                attr.set_comm_exec(1);
            }
            let fd = open("the event for task records", &attr, Scope::Task(tid), Some(*cpu))?;
            fd.send_records_to(owner)?;
            self.sources.push(fd);
        }
        Ok(())
    }

    /// Each counter gets a ring of its own. Exiting threads write from any CPU, under a lock of that one
    /// counter, and a ring that two of them wrote to at once would stall. False if memory has run out.
    pub fn collect_counts(
        &mut self,
        guard: SwapGuard,
        family: usize,
        counters: &[CounterSet],
    ) -> Result<bool, Error> {
        /// The first few families are those of main threads, which start most of the others.
        const FAVOURED: usize = 2;
        self.guards.push(guard);
        let slots: Vec<_> = counters.iter().flat_map(CounterSet::descriptors).collect();
        let share = (self.spare_bytes / (2 * FAVOURED) + counters.len() * (128 << 10)) / slots.len().max(1);
        let bytes = if family < FAVOURED { 1 << share.clamp(1, 512 << 10).ilog2() } else { 0 };
        for (counted, fd) in slots {
            match self.add(Content::Counts { family, counted }, fd, bytes) {
                Err(Error::LockedMemory) => return Ok(false),
                result => result?,
            }
        }
        Ok(true)
    }
}

fn open(name: &str, attr: &perf_event_attr, scope: Scope, cpu: Option<u32>) -> Result<EventFd, Refusal> {
    EventFd::open(attr, scope, cpu, None).map_err(|error| Refusal::of(name, attr, scope, &error))
}

pub struct Books {
    pub ledger: Ledger,
    feeds: Feeds,
    parser: Parser,
    sorter: Sorter,
}

impl Books {
    /// Brings the ledger up to this moment. The second round releases what the first has found.
    pub fn catch_up(&mut self) {
        for _ in 0..2 {
            self.sorter.push(Record::made_up(system::now(), Thread::default(), Body::Tick));
            for (index, feed) in self.feeds.all.iter_mut().enumerate() {
                let has_lost = match feed.content {
                    Content::Switches => &mut self.ledger.has_lost_switches,
                    Content::Tasks | Content::Counts { .. } => &mut self.ledger.has_lost_threads,
                };
                let free = feed.ring.drain(|bytes, _| {
                    let Some(record) = self.parser.parse(bytes) else { return };
                    *has_lost |= matches!(record.body, Body::Lost { .. });
                    self.sorter.push(Record { source: SourceId(index), ..record });
                });
                // A loss at the very end is never reported.
                *has_lost |= free < 64;
                if feed.content == Content::Tasks && free < LARGEST_TASK_RECORD {
                    self.ledger.note_gap();
                }
            }
            for record in self.sorter.end_round() {
                match (&record.body, self.feeds.all[record.source.0].content) {
                    (Body::Counts(readings), Content::Counts { family, counted }) => {
                        readings.iter().for_each(|reading| {
                            self.ledger.report(record.thread, family, counted, (*reading).into())
                        });
                    }
                    _ => self.ledger.handle(&record),
                }
            }
        }
    }

    pub fn set_enabled(&mut self, enabled: bool) -> io::Result<()> {
        self.feeds.sources.iter().try_for_each(|source| source.set_enabled(enabled))?;
        self.ledger.set_enabled(enabled)
    }
}

/// The thread ends when this is dropped.
pub struct Follower {
    books: Arc<Mutex<Books>>,
    is_done: Arc<AtomicBool>,
    wake: Option<PipeWriter>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Follower {
    pub fn start(ledger: Ledger, mut feeds: Feeds) -> io::Result<Self> {
        const LONGEST_WAIT: Duration = Duration::from_secs(1);
        let (alarm, wake) = io::pipe()?;
        let mut poller = std::mem::take(&mut feeds.poller);
        poller.add(alarm.as_fd());
        let mut attr = dummy_attr();
        stamp_records(&mut attr);
        let mut parser = Parser::default();
        parser.add_source(Layout::of(&attr));

        let books = Arc::new(Mutex::new(Books { ledger, feeds, parser, sorter: Sorter::default() }));
        let is_done = Arc::new(AtomicBool::new(false));
        let shared = (books.clone(), is_done.clone());
        let thread = std::thread::Builder::new().name("follow".into()).spawn(move || {
            let ((books, is_done), _kept_open) = (shared, alarm);
            system::prefer_prompt_wakeups();
            while poller.wait(LONGEST_WAIT).is_ok() && !is_done.load(Ordering::Acquire) {
                books.lock().unwrap_or_else(PoisonError::into_inner).catch_up();
            }
        })?;
        Ok(Self { books, is_done, wake: Some(wake), thread: Some(thread) })
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Follower {
    /// It waits, so that the locked memory is free for the next run.
    fn drop(&mut self) {
        self.is_done.store(true, Ordering::Release);
        self.wake = None;
        let _ = self.thread.take().map(std::thread::JoinHandle::join);
    }
}
