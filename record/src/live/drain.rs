//! The drain thread's work. It empties the rings, and lets the `Clock` drop or reweight samples to remove bias. Slower
//! work is left to the workers, so that the rings are emptied in time. A *round* is one pass over all rings.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use precord_format::{LossKind, Timestamp};

use super::cpu_avoidance::CpuAvoidance;
use super::open::Events;
use super::processes::ProcessWatcher;
use super::worker_pool::WorkerPool;
use crate::heap::HeapReader;
use crate::kernel::{Body, Record, Thread};
use crate::rings::{self, CpuRing, DrainThread, RingKind};
use crate::sys::system;

/// The longest wait between rounds while records are coming. It is short so that a worker opens a mapped file before
/// the process can exit or delete the file. At the default rate, a ring wakes the drain thread a little sooner than
/// this, so the timeout adds no wake-ups.
const BUSY_INTERVAL: Duration = Duration::from_millis(12);
/// The wait between rounds while a worker is confirming callers that lie beyond a sample's stack copy (see
/// `recorder::far_callers`). The worker reads them from the running thread once a round. The wait is random, so that
/// the reads cannot fall into step with the program. Rounds also come this often while the heap shim writes fast.
const FREQUENT_INTERVAL_US: std::ops::Range<u64> = 500..2500;
/// The longest wait after a round with no records. An exited process's files are closed within four such waits.
const IDLE_INTERVAL: Duration = Duration::from_millis(25);
/// After this many rounds in a row without records, only one in `QUIET_ROUNDS_PER_WAKEUP` is passed to the workers.
/// While the target sleeps, their wake-ups would otherwise be half of the recorder's cost.
const ROUNDS_UNTIL_QUIET: u64 = 20;
const QUIET_ROUNDS_PER_WAKEUP: u64 = 8;
/// The size in bytes of a mapping record with the longest path.
const LARGEST_TASK_RECORD: usize = 4096 + 128;
/// The size in bytes of a switch record, plus the loss record that the kernel may put before it.
const LARGEST_SWITCH_RECORD: usize = 128;

/// What the session, the drain thread and the workers tell each other.
#[derive(Default)]
pub struct Shared {
    /// The size of the records that have been drained, and that the workers have not handled yet.
    pub queued_bytes: AtomicUsize,
    /// While `queued_bytes` is above this, samples are dropped and counted.
    pub queue_limit: usize,
    /// Set when the user has asked not to wait for symbol names to be embedded in the file.
    pub has_given_up_naming: AtomicBool,
    /// Until this time, in nanoseconds, rounds come at the `FREQUENT_INTERVAL_US`.
    pub frequent_rounds_until: AtomicU64,
    /// Whether the kernel counts each event's losses. If not, only the rings' loss records count them, and those miss a
    /// loss at the very end of the recording.
    pub kernel_counts_losses: bool,
    /// Set in the last round if some ring was nearly full after its last record. That ring may have lost records
    /// without reporting them.
    pub has_unreported_overflow: AtomicBool,
}

/// What a ring carries. Where locked memory is short, the ring of samples has the task and switch records too.
#[derive(Clone, Copy)]
struct Contents {
    has_tasks: bool,
    has_switches: bool,
}

struct Drain {
    rings: Vec<CpuRing>,
    /// What each ring carries, in the order of `rings`.
    contents: Vec<Contents>,
    heap: Option<HeapReader>,
    events: Arc<Events>,
    shared: Arc<Shared>,
    workers: WorkerPool,
    processes: ProcessWatcher,
    cpu_avoidance: CpuAvoidance,
    /// How many rounds in a row have had no records.
    empty_rounds: u64,
}

pub fn spawn(
    rings: Vec<CpuRing>,
    heap: Option<HeapReader>,
    events: Arc<Events>,
    shared: Arc<Shared>,
    workers: WorkerPool,
    processes: ProcessWatcher,
) -> io::Result<DrainThread> {
    let contents_of = |ring: &CpuRing| {
        let carries =
            |kind| rings::find_ring(&rings, ring.cpu, kind).is_some_and(|found| found.kind == ring.kind);
        Contents { has_tasks: carries(RingKind::Tasks), has_switches: carries(RingKind::Switches) }
    };
    let contents = rings.iter().map(contents_of).collect();
    let owners = rings.iter().map(|cpu| cpu.ring.owner.clone()).collect();
    let mut drain = Drain {
        rings,
        contents,
        heap,
        events,
        shared,
        workers,
        processes,
        cpu_avoidance: CpuAvoidance::default(),
        empty_rounds: 0,
    };
    DrainThread::spawn(owners, BUSY_INTERVAL, move |is_last| drain.run_round(is_last))
}

impl Drain {
    /// One pass over all rings. Returns the longest wait before the next round, or `None` if a worker has failed.
    fn run_round(&mut self, is_last: bool) -> Option<Duration> {
        let begun = system::now();
        let mut round = vec![Record::synthetic(begun, Thread::default(), Body::Tick)];
        for (ring, &contents) in self.rings.iter_mut().zip(&self.contents) {
            let mut queue = Queue::new(&mut round, &self.shared, ring.kind);
            let drained = ring.ring.drain(&self.events.parser, begun, |record| queue.offer(record));
            queue.mark_gaps(contents, drained);
        }
        let is_heap_busy = self
            .heap
            .as_mut()
            .is_some_and(|heap| heap.read_round(begun, &mut round, &self.shared.queued_bytes));
        self.processes.note_round(&round);
        let interval = if is_heap_busy || begun.0 < self.shared.frequent_rounds_until.load(Ordering::Relaxed)
        {
            Duration::from_micros(fastrand::u64(FREQUENT_INTERVAL_US))
        } else if round.len() > 1 {
            BUSY_INTERVAL
        } else {
            IDLE_INTERVAL
        };
        if let Some(mut clock) = self.events.clock() {
            let dropped_bytes = clock.handle_round(&mut round, &self.rings);
            self.shared.queued_bytes.fetch_sub(dropped_bytes, Ordering::Relaxed);
        }
        self.cpu_avoidance.move_off_busy_cpu(begun, &round);
        if is_last {
            self.processes.finish();
            let may_have_lost = self.rings.iter().any(|cpu| cpu.ring.may_have_unreported_losses());
            self.shared.has_unreported_overflow.store(may_have_lost, Ordering::Release);
        }
        self.empty_rounds =
            if interval == IDLE_INTERVAL && round.len() == 1 { self.empty_rounds + 1 } else { 0 };
        let is_quiet = self.empty_rounds > ROUNDS_UNTIL_QUIET && !is_last;
        if is_quiet && !self.empty_rounds.is_multiple_of(QUIET_ROUNDS_PER_WAKEUP) {
            return Some(interval);
        }
        self.workers.distribute(begun, round, &self.shared.queued_bytes).then_some(interval)
    }
}

/// Adds one ring's records to a round while the workers' queue has room, and counts the others as lost.
struct Queue<'a> {
    round: &'a mut Vec<Record>,
    shared: &'a Shared,
    ring_kind: RingKind,
    has_dropped_tasks: bool,
    /// The time of the first switch record that was dropped.
    first_dropped_switch: Option<Timestamp>,
}

impl<'a> Queue<'a> {
    fn new(round: &'a mut Vec<Record>, shared: &'a Shared, ring_kind: RingKind) -> Self {
        Self { round, shared, ring_kind, has_dropped_tasks: false, first_dropped_switch: None }
    }

    fn offer(&mut self, mut record: Record) {
        // As the queue fills, stacks of switches are dropped first, then samples. Task and switch records are dropped
        // only if the workers have stalled.
        let limit = match &mut record.body {
            Body::Sample(_) if self.ring_kind == RingKind::SwitchStacks => self.shared.queue_limit / 2,
            Body::Sample(_) => self.shared.queue_limit,
            Body::Lost { kind, .. } => {
                let holds_samples = matches!(self.ring_kind, RingKind::Samples | RingKind::SwitchStacks);
                // If the kernel does not count losses by event, the ring's kind still shows that the lost records were
                // not samples.
                if *kind == LossKind::RingFull && !holds_samples && !self.shared.kernel_counts_losses {
                    *kind = LossKind::TaskRecords;
                }
                self.round.push(record);
                return;
            }
            _ => 2 * self.shared.queue_limit,
        };
        if self.shared.queued_bytes.load(Ordering::Relaxed) <= limit {
            self.shared.queued_bytes.fetch_add(record.size_in_memory(), Ordering::Relaxed);
            self.round.push(record);
        } else {
            self.count_as_lost(record);
        }
    }

    fn count_as_lost(&mut self, record: Record) {
        let loss = match record.body {
            Body::Sample(_) => LossKind::QueueFull,
            Body::Switch(_) => {
                self.first_dropped_switch.get_or_insert(record.time);
                LossKind::TaskRecords
            }
            _ => {
                self.has_dropped_tasks = true;
                LossKind::TaskRecords
            }
        };
        if let Some(Record { source, body: Body::Lost { kind, count }, .. }) = self.round.last_mut()
            && *source == record.source
            && *kind == loss
        {
            *count += 1;
        } else {
            self.round.push(Record { body: Body::Lost { kind: loss, count: 1 }, ..record });
        }
    }

    /// Adds a gap record at once wherever task or switch records may be missing. The kernel reports a loss only later,
    /// and by then samples would have been resolved with stale mappings.
    fn mark_gaps(self, contents: Contents, drained: rings::Drained) {
        if self.has_dropped_tasks || contents.has_tasks && drained.free_bytes < LARGEST_TASK_RECORD {
            self.round.push(Record::synthetic(drained.last_time, Thread::default(), Body::Gap));
        }
        if self.first_dropped_switch.is_some()
            || contents.has_switches && drained.free_bytes < LARGEST_SWITCH_RECORD
        {
            let since = self.first_dropped_switch.unwrap_or(drained.last_time);
            self.round.push(Record::synthetic(
                since,
                Thread::default(),
                Body::SwitchGap { until: system::now() },
            ));
        }
    }
}
