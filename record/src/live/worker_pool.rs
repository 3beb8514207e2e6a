//! The unwinding threads. Each has the samples of its share of the target's threads, and all follow every mapping.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use precord_format::{Timestamp, Totals};

use super::Options;
use super::attrs::Attrs;
use crate::kernel::{Body, Record};
use crate::sample::Share;

pub enum Message {
    /// One pass over all rings, and when it began.
    Round(Timestamp, Vec<Record>),
    /// A record of our own making, to be sorted in with the others.
    Extra(Record),
    Finish(Totals),
}

pub fn size_for(options: &Options, attrs: &Attrs, cpus: usize) -> u32 {
    /// Well under what one thread takes of a compiler's stacks, which are the most varied that we have measured.
    const SAMPLES_A_SECOND: f64 = 64_000.0;
    const CPUS_A_THREAD: usize = 16;
    // Old segments are dropped in one order, and counts that are read in samples can be those of a CPU.
    if options.keep_last.is_some() || options.groups.iter().any(|group| group.is_leader_sampled()) {
        return 1;
    }
    let needed = (attrs.samples_a_second() * cpus as f64 / SAMPLES_A_SECOND).ceil() as usize;
    options.unwind_threads.unwrap_or(needed.min(cpus / CPUS_A_THREAD).clamp(1, 16) as u32)
}

#[derive(Clone)]
pub struct WorkerPool(Vec<Sender<Message>>);

impl WorkerPool {
    pub fn new(size: u32) -> (Self, Vec<Receiver<Message>>) {
        let (senders, inboxes) = (0..size).map(|_| mpsc::channel()).unzip();
        (Self(senders), inboxes)
    }

    /// A thread that has failed says why when it is joined.
    pub fn broadcast(&self, message: impl Fn() -> Message) {
        self.0.iter().for_each(|worker| _ = worker.send(message()));
    }

    /// Returns whether all are still there.
    pub fn distribute(&self, begun: Timestamp, round: Vec<Record>, queued_bytes: &AtomicUsize) -> bool {
        if let [only] = &self.0[..] {
            return only.send(Message::Round(begun, round)).is_ok();
        }
        let mut hands = vec![Vec::new(); self.0.len()];
        for record in round {
            let first = match record.body {
                Body::Sample(_) | Body::Switch(_) => {
                    Share::index_of(record.thread.tid, hands.len() as u32) as usize
                }
                Body::Lost { .. } => 0,
                _ => {
                    queued_bytes.fetch_add((hands.len() - 1) * record.size_in_memory(), Ordering::Relaxed);
                    hands[1..].iter_mut().for_each(|hand| hand.push(record.clone()));
                    0
                }
            };
            hands[first].push(record);
        }
        self.0.iter().zip(hands).all(|(worker, hand)| worker.send(Message::Round(begun, hand)).is_ok())
    }
}
