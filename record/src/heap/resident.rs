//! Reads how much anonymous memory each process has resident. Pages of files and of shared memory are left out, because
//! they are not heap.

use foldhash::HashMap;
use precord_format::{Pid, ResidentMemory, Timestamp};

use crate::sys::system::page_size;
use crate::target::procfs;

const SHORTEST_INTERVAL_NS: u64 = 10_000_000;
const LONGEST_INTERVAL_NS: u64 = 1_000_000_000;
/// Each process adds this to the interval, so that reading takes about 1% of a CPU at most.
const INTERVAL_PER_PROCESS_NS: u64 = 1_000_000;
/// A long recording gets about this many readings each time that its length doubles.
const READINGS_PER_DOUBLING: u64 = 1000;

#[derive(Default)]
struct Watched {
    /// What a forked child had from its parent. It is counted as the parent's, as the blocks in it are.
    inherited: u64,
    last_reported: u64,
}

#[derive(Default)]
pub struct ResidentWatcher {
    processes: HashMap<Pid, Watched>,
    first_reading: Option<Timestamp>,
    next_reading: Timestamp,
}

/// `None` if the process has exited.
fn anonymous_bytes(pid: Pid) -> Option<u64> {
    let read = |task: u32| {
        // The fields are pages: mapped, resident, and resident but of a file or shared.
        let text = std::fs::read_to_string(format!("/proc/{task}/statm")).ok()?;
        let mut pages = text.split(' ').map_while(|field| field.parse::<u64>().ok());
        let (mapped, resident, shared) = (pages.next()?, pages.next()?, pages.next()?);
        (mapped > 0).then(|| resident.saturating_sub(shared) * page_size() as u64)
    };
    // A main thread that has exited shows no memory, though the other threads run on.
    read(pid.0).or_else(|| read(procfs::threads(pid).last()?.0))
}

impl ResidentWatcher {
    /// Call this when a process has begun a new program.
    pub fn watch(&mut self, pid: Pid) {
        self.processes.entry(pid).or_default().inherited = 0;
    }

    pub fn watch_child(&mut self, child: Pid, parent: Pid) {
        let inherited =
            self.processes.get(&parent).map_or(0, |parent| parent.inherited + parent.last_reported);
        // The child's exec may have been seen already, in another lane.
        self.processes.entry(child).or_insert(Watched { inherited, last_reported: 0 });
    }

    /// The readings that have changed. A process that has exited gets a last one of 0.
    pub fn read_if_due(&mut self, now: Timestamp) -> Vec<ResidentMemory> {
        let mut readings = Vec::new();
        if now < self.next_reading || self.processes.is_empty() {
            return readings;
        }
        let elapsed = now.0.saturating_sub(self.first_reading.get_or_insert(now).0);
        let interval = (elapsed / READINGS_PER_DOUBLING).clamp(SHORTEST_INTERVAL_NS, LONGEST_INTERVAL_NS);
        self.next_reading =
            Timestamp(now.0 + interval.max(self.processes.len() as u64 * INTERVAL_PER_PROCESS_NS));
        self.processes.retain(|&pid, watched| {
            let reading = anonymous_bytes(pid);
            let bytes = reading.unwrap_or(0).saturating_sub(watched.inherited);
            if std::mem::replace(&mut watched.last_reported, bytes) != bytes {
                readings.push(ResidentMemory { pid, time: now, bytes });
            }
            reading.is_some()
        });
        readings
    }
}
