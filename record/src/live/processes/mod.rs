//! Learns what the kernel's records do not say about a process: its command line, its title and its exit status.
//!
//! The drain thread passes on the births, execs and exits. A thread of our own then asks the kernel about each process,
//! which runs on undisturbed. That thread is not the drain thread or a worker, because a read of /proc can block, and
//! a busy worker would come too late for short-lived processes.
//!
//! - `watched` has the processes that are being followed, and decides when to look at each.
//! - `command_line` reads and masks one process's arguments.

mod command_line;
mod watched;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use precord_format::{Pid, ProcessFacts, Run, Timestamp};

use self::watched::WatchedProcesses;
use super::drain::Shared;
use super::worker_pool::WorkerPool;
use crate::kernel::{Body, Record, Thread};

/// If the thread is this many rounds behind, further news is dropped, and those processes' facts stay unknown.
const MOST_QUEUED_ROUNDS: usize = 64;

#[derive(Clone, Copy)]
enum Change {
    Born {
        parent: Pid,
    },
    Exec,
    /// Its main thread has exited. Other threads may run on.
    Exit,
}

struct News {
    pid: Pid,
    time: Timestamp,
    change: Change,
}

impl News {
    fn of(record: &Record) -> Option<Self> {
        let change = match record.body {
            Body::Fork { parent } => Change::Born { parent: parent.pid },
            Body::Name { exec: true, .. } => Change::Exec,
            Body::Exit => Change::Exit,
            _ => return None,
        };
        record.thread.is_main().then_some(Self { pid: record.thread.pid, time: record.time, change })
    }
}

pub struct ProcessWatcher {
    /// `None` once the thread has been told to end.
    news: Option<SyncSender<Vec<News>>>,
    /// Disconnected when the thread has ended.
    running: Receiver<()>,
}

impl ProcessWatcher {
    /// `existing` are the records of what was there when the `run` began.
    pub fn spawn(
        existing: &[Record],
        run: &Run,
        workers: WorkerPool,
        shared: Arc<Shared>,
    ) -> io::Result<Self> {
        let named = existing.iter().filter(|record| matches!(record.body, Body::Name { .. }));
        let mut pids: Vec<_> = named.map(|record| record.thread.pid).collect();
        pids.dedup();
        let Run { start, cpus, .. } = *run;
        let (news, inbox) = mpsc::sync_channel(MOST_QUEUED_ROUNDS);
        let (is_running, running) = mpsc::channel::<()>();
        std::thread::Builder::new().name("processes".into()).spawn(move || {
            let mut watched = WatchedProcesses::new(cpus, |facts| send(facts, &workers, &shared));
            watched.add_existing(&pids, start);
            watched.look_at_those_due();
            follow(&mut watched, &inbox);
            drop(is_running);
        })?;
        Ok(Self { news: Some(news), running })
    }

    /// Never blocks.
    pub fn note_round(&self, round: &[Record]) {
        let news: Vec<_> = round.iter().filter_map(News::of).collect();
        if let Some(sender) = self.news.as_ref().filter(|_| !news.is_empty()) {
            let _ = sender.try_send(news);
        }
    }

    /// Returns when the last facts have gone to the workers, unless a read of /proc is stuck.
    pub fn finish(&mut self) {
        const LONGEST_WAIT: Duration = Duration::from_secs(1);
        self.news = None;
        let _ = self.running.recv_timeout(LONGEST_WAIT);
    }
}

fn follow(watched: &mut WatchedProcesses<impl Fn(ProcessFacts)>, inbox: &Receiver<Vec<News>>) {
    loop {
        match inbox.recv_timeout(watched.time_until_next_look()) {
            Ok(mut news) => {
                // A round has each CPU's records in turn.
                news.sort_by_key(|news| news.time);
                for news in news {
                    watched.note(&news);
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return watched.take_last_look(),
        }
        watched.look_at_those_due();
    }
}

/// The facts are dropped if the workers have stalled.
fn send(facts: ProcessFacts, workers: &WorkerPool, shared: &Shared) {
    let record = Record::synthetic(facts.time, Thread::default(), Body::Process(Box::new(facts)));
    if shared.queued_bytes.load(Ordering::Relaxed) <= 2 * shared.queue_limit {
        shared.queued_bytes.fetch_add(record.size_in_memory(), Ordering::Relaxed);
        workers.send_to_first(record);
    }
}
