//! Reads the stacks of blocked threads through /proc, for the waits to which the kernel gives no stack.
//!
//! A blocked thread's stack stands still, so it can be read without stopping the thread. The recorder keeps a reading
//! only if the switch records show that the thread did not run during it.
//!
//! This file has the thread that decides when to read. `read` reads one thread, and `reason` says what it waits for.

mod read;
mod reason;

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use precord_format::Timestamp;

use self::read::read_blocked_thread;
pub use self::read::why_forbidden;
use crate::kernel::{Record, Thread};
use crate::recorder::WantedReadings;

/// The mean time between two readings of the threads whose waits are short. A reading takes about 30 µs.
const MEAN_INTERVAL_US: u64 = 500;
/// A deep stack is copied whole only while such copies stay under this many bytes a microsecond. That bounds the
/// memory which they take until they are unwound.
const DEEP_BYTES_PER_US: u64 = 200;

/// The reading thread ends when this is dropped.
pub struct WaitReader {
    requests: Sender<WantedReadings>,
    readings: Receiver<Record>,
    /// Readings that have been received but not taken, oldest first.
    received: VecDeque<Record>,
    /// The last request had threads to sample, so the next must be sent even if it is empty.
    is_sampling: bool,
}

impl WaitReader {
    pub fn spawn() -> io::Result<Self> {
        let (worker, readings) = mpsc::channel();
        let (requests, inbox) = mpsc::channel();
        std::thread::Builder::new().name("waits".into()).spawn(move || run(&inbox, &worker))?;
        Ok(Self { requests, readings, received: VecDeque::new(), is_sampling: false })
    }

    /// The readings that ended before `time`. Later ones must wait for the switch records that prove them.
    pub fn take_until(&mut self, time: Timestamp) -> impl Iterator<Item = Record> {
        self.received.extend(self.readings.try_iter());
        self.received.drain(..self.received.partition_point(|reading| reading.time < time))
    }

    pub fn request(&mut self, wanted: WantedReadings) {
        let was_sampling = std::mem::replace(&mut self.is_sampling, !wanted.sampled.is_empty());
        if was_sampling || self.is_sampling || !wanted.once.is_empty() {
            // The thread ends early only if the worker has gone.
            let _ = self.requests.send(wanted);
        }
    }
}

fn run(requests: &Receiver<WantedReadings>, worker: &Sender<Record>) -> Option<()> {
    let mut buffer = Vec::new();
    let mut next_deep_copy = Instant::now();
    let mut read = |thread: Thread, wanted: &WantedReadings| {
        let stack_top = wanted.stack_tops.get(&thread.tid).copied();
        if stack_top.is_some() && Instant::now() < next_deep_copy {
            return Some(());
        }
        let Some(record) = read_blocked_thread(thread, stack_top, &mut buffer) else { return Some(()) };
        if stack_top.is_some() {
            next_deep_copy = Instant::now() + Duration::from_micros(buffer.len() as u64 / DEEP_BYTES_PER_US);
        }
        worker.send(record).ok()
    };
    let mut wanted = WantedReadings::default();
    let mut next_sample = Instant::now();
    loop {
        let request = if wanted.sampled.is_empty() {
            Ok(requests.recv().ok()?)
        } else {
            requests.recv_timeout(next_sample.saturating_duration_since(Instant::now()))
        };
        match request {
            Ok(new) => {
                wanted = new;
                wanted.once.iter().try_for_each(|thread| read(*thread, &wanted))?;
            }
            Err(RecvTimeoutError::Timeout) => {
                read(*fastrand::choice(&wanted.sampled)?, &wanted)?;
                // Random intervals cannot fall into step with the program's own rhythm.
                next_sample = Instant::now() + Duration::from_micros(fastrand::u64(..2 * MEAN_INTERVAL_US));
            }
            Err(RecvTimeoutError::Disconnected) => return None,
        }
    }
}
