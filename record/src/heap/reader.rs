//! Turns the shim's messages into records, once in each round of the drain thread.
//!
//! Every round takes all messages, so that each is handled before the exit or the exec that follows it. If the workers
//! are behind, it is the shims that wait.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use precord_format::{Free, HeapUpdate, Pid, Timestamp};

use super::channel::{Channel, LANE_COUNT, Message, State, kind};
use super::pace::Pace;
use super::resident::ResidentWatcher;
use crate::kernel::{Body, HeapObstacle, HeapRecord, Record, Thread};
use crate::sys::system;
use crate::target::procfs;

/// The shims wait while the workers' queue holds this much. That leaves the rest of the queue to the kernel's samples,
/// and most of the lanes to frees.
const MOST_QUEUED_BYTES: usize = 8 << 20;

pub struct HeapReader {
    channel: Arc<Channel>,
    resident: ResidentWatcher,
    /// `None` if the user has chosen the interval.
    pace: Option<Pace>,
}

impl HeapReader {
    pub(super) fn new(channel: Arc<Channel>, sets_pace: bool) -> Self {
        channel.grant(MOST_QUEUED_BYTES);
        Self {
            channel,
            resident: ResidentWatcher::default(),
            pace: sets_pace.then(|| Pace::new(system::now())),
        }
    }

    /// Adds the new records to the `round`, which has `begun` at that time, and their sizes to `queued_bytes`.
    /// Returns true if the shims will soon be waiting for the next round.
    pub fn read_round(
        &mut self,
        begun: Timestamp,
        round: &mut Vec<Record>,
        queued_bytes: &AtomicUsize,
    ) -> bool {
        let first = round.len();
        let mut update = HeapUpdate { complete_until: begun, ..HeapUpdate::default() };
        let mut is_intact = true;
        for lane in 0..LANE_COUNT {
            is_intact &= self.channel.read_lane(lane, |message| {
                match (message.kind, &mut self.pace) {
                    (kind::ALLOCATION, Some(pace)) => pace.note_sample(message.interval),
                    (kind::STARTED, _) => self.resident.watch(message.thread.pid),
                    (kind::FORKED, _) => self.resident.watch_child(message.thread.pid, Pid(message.detail)),
                    _ => {}
                }
                round.extend(translate(message, &mut update));
            });
            if let Some(dead) = self.channel.writer_of(lane).filter(|tid| !procfs::is_alive(*tid)) {
                self.channel.take_lane_from(lane, dead);
            }
        }
        if let Some(pace) = &mut self.pace {
            self.channel.set_last_interval(pace.ceiling(begun));
        }
        let losses = self.channel.take_losses();
        update.frees_lost_at = (losses.frees > 0 || !is_intact).then(system::now);
        update.resident = self.resident.read_if_due(begun);

        let has_news = round.len() > first
            || losses.allocations > 0
            || update != HeapUpdate { complete_until: begun, ..HeapUpdate::default() };
        if has_news {
            let record = HeapRecord::Round { update, lost_allocations: losses.allocations };
            round.push(Record::synthetic(begun, Thread::default(), Body::Heap(Box::new(record))));
        }
        let added: usize = round[first..].iter().map(Record::size_in_memory).sum();
        // The new records do not count yet, or a busy program would get no allowance in every second round.
        let backlog = queued_bytes.fetch_add(added, Ordering::Relaxed);
        if backlog < MOST_QUEUED_BYTES {
            self.channel.grant(MOST_QUEUED_BYTES - backlog);
        }
        backlog + added > MOST_QUEUED_BYTES / 4
    }
}

/// Descendants that outlive the recording then stop sampling.
impl Drop for HeapReader {
    fn drop(&mut self) {
        self.channel.set_state(State::Closed);
    }
}

/// Frees go into the `update`, and need no record of their own.
fn translate(message: Message, update: &mut HeapUpdate) -> Option<Record> {
    let Message { thread, time, block, size, .. } = message;
    let old_range = pages(message.old_address, message.old_size);
    let record = match message.kind {
        kind::FREE => {
            update.frees.push(Free { block, time, part: None });
            return None;
        }
        kind::ALLOCATION => {
            update.interval = update.interval.max(message.interval);
            // malloc(0) also makes a block, which has to be freed.
            let size = size.max(1);
            HeapRecord::Allocation {
                block,
                size,
                weight: weight(size, message.interval),
                stack: message.stack?,
            }
        }
        kind::MAPPING | kind::REMAPPING => HeapRecord::Mapping {
            block,
            range: pages(message.address, size),
            moved_from: (message.kind == kind::REMAPPING).then_some(old_range),
            stack: message.stack?,
        },
        kind::UNMAPPING => HeapRecord::Unmapping(old_range),
        kind::STARTED => HeapRecord::Started { obstacle: obstacle_of_status(message.detail) },
        _ => return None,
    };
    Some(Record { cpu: Some(message.cpu), ..Record::synthetic(time, thread, Body::Heap(Box::new(record))) })
}

/// From the shim's `enum program_status`.
fn obstacle_of_status(status: u32) -> Option<HeapObstacle> {
    match status {
        1 => Some(HeapObstacle::OwnAllocator),
        2 => Some(HeapObstacle::Sanitized),
        3 => Some(HeapObstacle::Go),
        _ => None,
    }
}

/// The kernel maps and unmaps whole pages.
fn pages(address: u64, size: u64) -> Range<u64> {
    let size = size.checked_next_multiple_of(system::page_size() as u64).unwrap_or(0);
    address..address.saturating_add(size)
}

/// A sampled allocation's size, divided by its chance of being sampled. Sums of these have no bias.
fn weight(size: u64, interval: u64) -> u64 {
    if interval <= 1 {
        return size;
    }
    let chance = -(-(size as f64) / interval as f64).exp_m1();
    (size as f64 / chance).round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_block_stands_for_the_interval_and_a_large_one_for_itself() {
        assert_eq!(weight(16, 1 << 20), (1 << 20) + 8);
        assert_eq!(weight(1000, 1000), 1582);
        assert_eq!(weight(1 << 30, 1 << 20), 1 << 30);
        assert_eq!(weight(3, 1), 3);
    }
}
