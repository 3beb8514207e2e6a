//! The workers, which unwind stacks. The target's threads are divided among them. A worker gets the samples and
//! switches of its own threads, and the task and mapping records of all threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use precord_format::{Timestamp, Totals};

use super::Options;
use super::attrs::Attrs;
use crate::kernel::{Body, Record};
use crate::recorder::Share;

pub enum Message {
    /// One pass over all rings, and when it began.
    Round(Timestamp, Vec<Record>),
    /// A record that the recorder made, such as a pause, to be sorted in with the kernel's records.
    Extra(Record),
    /// The last message: the recording has ended.
    Finish(Totals),
}

/// How many threads unwind.
pub fn worker_count(options: &Options, attrs: &Attrs, cpus: usize) -> u32 {
    /// How many samples a second one thread is expected to unwind. This is well under the measured rate for a
    /// compiler's stacks, which are the most varied that we have tried.
    const SAMPLES_A_SECOND: f64 = 64_000.0;
    const CPUS_PER_THREAD: usize = 16;
    // These need a single worker:
    // - `--keep-last`, because one writer must drop the oldest segments.
    // - `--wakers`, because the waker and the woken thread must be handled by the same worker.
    // - `--heap`, because one thread can unmap what another has mapped.
    // - `:S`, because a sample's weight is the difference from the previous count, which can be in another thread's
    //   sample.
    if options.keep_last.is_some()
        || options.wakers
        || options.heap.is_some()
        || options.groups.iter().any(|group| group.is_leader_sampled())
    {
        return 1;
    }
    let needed = (attrs.samples_per_second_per_cpu() * cpus as f64 / SAMPLES_A_SECOND).ceil() as usize;
    options.unwind_threads.unwrap_or(needed.min(cpus / CPUS_PER_THREAD).clamp(1, 16) as u32)
}

#[derive(Clone)]
pub struct WorkerPool(Vec<Sender<Message>>);

impl WorkerPool {
    pub fn new(size: u32) -> (Self, Vec<Receiver<Message>>) {
        let (senders, inboxes) = (0..size).map(|_| mpsc::channel()).unzip();
        (Self(senders), inboxes)
    }

    pub fn broadcast(&self, message: impl Fn() -> Message) {
        for worker in &self.0 {
            // A worker that has failed returns its error when it is joined.
            let _ = worker.send(message());
        }
    }

    /// For a record that only one worker should write.
    pub fn send_to_first(&self, record: Record) {
        let _ = self.0[0].send(Message::Extra(record));
    }

    /// Gives each worker its part of a round. Returns false if one of them has failed.
    pub fn distribute(&self, begun: Timestamp, round: Vec<Record>, queued_bytes: &AtomicUsize) -> bool {
        if let [only] = &self.0[..] {
            return only.send(Message::Round(begun, round)).is_ok();
        }
        let workers = self.0.len();
        let mut parts = vec![Vec::new(); workers];
        for record in round {
            match record.body {
                Body::Sample(_) | Body::Switch(_) => {
                    parts[Share::index_of(record.thread.tid, workers as u32) as usize].push(record);
                }
                Body::Lost { .. } => parts[0].push(record),
                _ => {
                    queued_bytes.fetch_add((workers - 1) * record.size_in_memory(), Ordering::Relaxed);
                    for part in &mut parts {
                        part.push(record.clone());
                    }
                }
            }
        }
        self.0.iter().zip(parts).all(|(worker, part)| worker.send(Message::Round(begun, part)).is_ok())
    }
}
