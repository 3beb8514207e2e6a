//! The thread that empties the rings. Apart from that it only steers the clock, so that it is never late.

use std::io::PipeReader;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use precord_format::LossKind;

use super::cpu_avoidance::CpuAvoidance;
use super::open::Events;
use super::rings::{self, CpuRing, RingKind};
use super::worker_pool::WorkerPool;
use crate::kernel::{Body, Parser, Record, StackBytes, Thread};
use crate::sys::poll::Poller;
use crate::sys::system;

/// Short, so that a mapped file is opened before its process can exit or delete it. At the default rate a
/// ring wakes the thread a little sooner than this, and not twice as often.
const BUSY_INTERVAL: Duration = Duration::from_millis(12);
/// The files of a process that has exited are closed within four of these.
const IDLE_INTERVAL: Duration = Duration::from_millis(25);
/// A mapping with the longest path.
const LARGEST_TASK_RECORD: usize = 4096 + 128;
/// With the report of a loss that the kernel may put before it.
const LARGEST_SWITCH_RECORD: usize = 128;

/// Which records a ring carries beside samples.
#[derive(Clone, Copy)]
struct SideBand {
    has_tasks: bool,
    has_switches: bool,
}

#[derive(Default)]
pub struct Shared {
    pub queued_bytes: AtomicUsize,
    /// Samples that the worker has not got to may take this much memory. Further ones are dropped and counted.
    pub queue_limit: usize,
    pub is_stopping: AtomicBool,
    /// The user will not wait for the names.
    pub is_hurried: AtomicBool,
    /// Whether the kernel counts each event's losses. If not, all that we have is a ring's total, which says
    /// nothing of a loss at the very end.
    pub counts_losses: bool,
    /// At the end, some ring had had no record since it was last full.
    pub has_unreported_overflow: AtomicBool,
}

pub struct Drain {
    pub rings: Vec<CpuRing>,
    pub events: Arc<Events>,
    pub shared: Arc<Shared>,
    /// Hangs up to end the wait at once.
    pub alarm: PipeReader,
    pub workers: WorkerPool,
}

impl Drain {
    pub fn run(mut self) -> std::io::Result<()> {
        system::prefer_prompt_wakeups();
        let mut poller = Poller::default();
        poller.add(self.alarm.as_fd());
        self.rings.iter().for_each(|ring| poller.add(ring.owner.as_fd()));
        let carries = |ring: &CpuRing, kind| {
            rings::find(&self.rings, ring.cpu, kind).is_some_and(|found| found.kind == ring.kind)
        };
        let side_band_of = |ring| SideBand {
            has_tasks: carries(ring, RingKind::Tasks),
            has_switches: carries(ring, RingKind::Switches),
        };
        let side_bands: Vec<_> = self.rings.iter().map(side_band_of).collect();

        let (mut interval, mut cpu_avoidance) = (BUSY_INTERVAL, CpuAvoidance::default());
        loop {
            poller.wait(interval)?;
            let is_last = self.shared.is_stopping.load(Ordering::Acquire);
            let begun = system::now();
            let mut round = vec![Record::made_up(begun, Thread::default(), Body::Tick)];
            for (ring, &side_band) in self.rings.iter_mut().zip(&side_bands) {
                empty(ring, side_band, &self.events.parser, &self.shared, &mut round);
            }
            interval = if round.len() > 1 { BUSY_INTERVAL } else { IDLE_INTERVAL };
            if let Some(mut clock) = self.events.clock() {
                self.shared.queued_bytes.fetch_sub(clock.follow(&mut round, &self.rings), Ordering::Relaxed);
            }
            cpu_avoidance.move_off_busy_cpu(begun, &round);
            if is_last {
                let may_owe = self.rings.iter().any(|ring| ring.ring.may_have_unreported_losses());
                self.shared.has_unreported_overflow.store(may_owe, Ordering::Release);
            }
            if !self.workers.distribute(begun, round, &self.shared.queued_bytes) || is_last {
                return Ok(());
            }
        }
    }
}

fn empty(ring: &mut CpuRing, side_band: SideBand, parser: &Parser, shared: &Shared, round: &mut Vec<Record>) {
    let mut newest = round[0].time;
    let holds_samples = matches!(ring.kind, RingKind::Samples | RingKind::SwitchStacks);
    let (mut has_dropped_tasks, mut first_dropped_switch) = (false, None);
    let free = ring.ring.drain(|bytes, lend| {
        let unreadable = || {
            Record::made_up(newest, Thread::default(), Body::Lost { kind: LossKind::Unreadable, count: 1 })
        };
        let keep =
            |stack: &[u8]| lend(stack).map_or_else(|| StackBytes::Owned(stack.into()), StackBytes::Borrowed);
        let record = parser.parse_keeping(bytes, keep).unwrap_or_else(unreadable);
        newest = record.time;
        // Stacks of switches give way first, then samples, and mappings only if the worker has stalled.
        let (room, loss) = match &record.body {
            Body::Sample(_) if ring.kind == RingKind::SwitchStacks => {
                (shared.queue_limit / 2, LossKind::QueueFull)
            }
            Body::Sample(_) => (shared.queue_limit, LossKind::QueueFull),
            Body::Lost { .. } => {
                return round.push(if holds_samples || shared.counts_losses {
                    record
                } else {
                    as_loss_of_tasks(record)
                });
            }
            _ => (2 * shared.queue_limit, LossKind::TaskRecords),
        };
        if shared.queued_bytes.load(Ordering::Relaxed) <= room {
            shared.queued_bytes.fetch_add(record.size_in_memory(), Ordering::Relaxed);
            return round.push(record);
        }
        if matches!(record.body, Body::Switch(_)) {
            first_dropped_switch.get_or_insert(record.time);
        } else {
            has_dropped_tasks |= loss == LossKind::TaskRecords;
        }
        match round.last_mut() {
            Some(Record { source, body: Body::Lost { kind, count }, .. })
                if (*source, *kind) == (record.source, loss) =>
            {
                *count += 1
            }
            _ => round.push(Record { body: Body::Lost { kind: loss, count: 1 }, ..record }),
        }
    });
    // The kernel reports a loss only later. By then, samples would have been named by stale mappings.
    if has_dropped_tasks || side_band.has_tasks && free < LARGEST_TASK_RECORD {
        round.push(Record::made_up(newest, Thread::default(), Body::Gap));
    }
    let was_full = side_band.has_switches && free < LARGEST_SWITCH_RECORD;
    if let Some(since) = first_dropped_switch.or(was_full.then_some(newest)) {
        round.push(Record::made_up(since, Thread::default(), Body::SwitchGap { until: system::now() }));
    }
}

fn as_loss_of_tasks(mut record: Record) -> Record {
    if let Body::Lost { kind: kind @ LossKind::RingFull, .. } = &mut record.body {
        *kind = LossKind::TaskRecords;
    }
    record
}
