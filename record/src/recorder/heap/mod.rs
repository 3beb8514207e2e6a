//! The recorder's methods for heap profiles.
//!
//! An allocation becomes a sample with its block's number, and a free is written with that number alone. The report
//! joins the two, so the recorder need not remember the blocks. Most blocks are freed before their samples are written.
//! Those samples get a lifetime instead, so the report need not remember their frees.
//!
//! The recorder does remember the large `mappings`, which can be unmapped in parts. `coverage` notes the programs whose
//! heaps were missed.

mod coverage;
mod mappings;

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use precord_format::{
    BlockId, Chunk, Error, EventId, EventKind, Field, Fields, Free, HeapUpdate, LossKind, Pid, Sample,
    Timestamp, limits,
};

use self::coverage::Coverage;
use self::mappings::Mappings;
use super::resolver::Resolved;
use super::segment::rounded;
use super::tasks::Tasks;
use super::{Interrupt, KernelStack, Recorder, Settings, UserStack};
use crate::kernel::{Body, CallerStack, HeapRecord, Record, Thread};

pub struct Heap {
    allocated: EventId,
    unwritten_samples: Vec<Sample>,
    unwritten: HeapUpdate,
    has_unwritten: bool,
    mappings: HashMap<Pid, Mappings>,
    coverage: Coverage,
}

/// What a sample of `allocated` says of its block.
struct Block {
    id: BlockId,
    size: u64,
    weight: u64,
}

impl Heap {
    /// `None` unless the settings have the heap's events.
    pub fn new(settings: &Settings) -> Option<Self> {
        let index = settings.events.iter().position(|event| event.kind == EventKind::Allocated)?;
        Some(Self {
            allocated: EventId(index as u32),
            unwritten_samples: Vec::new(),
            unwritten: HeapUpdate::default(),
            has_unwritten: false,
            mappings: HashMap::default(),
            coverage: Coverage::default(),
        })
    }

    pub fn unwritten_rows(&self) -> usize {
        self.unwritten_samples.len().max(self.unwritten.frees.len() / 2)
    }

    pub fn note_exec(&mut self, pid: Pid, program: &[u8], time: Timestamp) {
        self.mappings.remove(&pid);
        self.coverage.await_shim(pid, program, time);
    }

    /// Call this for a new process, whose pid may have been another's.
    pub fn note_fork(&mut self, child: Pid) {
        self.mappings.remove(&child);
    }

    fn add_update(&mut self, update: &HeapUpdate) {
        let unwritten = &mut self.unwritten;
        unwritten.complete_until = update.complete_until;
        unwritten.interval = unwritten.interval.max(update.interval);
        unwritten.frees_lost_at = unwritten.frees_lost_at.max(update.frees_lost_at);
        unwritten.frees.extend(update.frees.iter().map(|free| Free { time: rounded(free.time), ..*free }));
        unwritten.resident.extend(&update.resident);
        self.has_unwritten = true;
    }

    /// Returns whether any of the range was in a recorded mapping.
    fn unmap(&mut self, pid: Pid, range: &Range<u64>, time: Timestamp) -> bool {
        let parts = self.mappings.get_mut(&pid).map(|mappings| mappings.remove(range)).unwrap_or_default();
        let time = rounded(time);
        self.unwritten.frees.extend(parts.iter().map(|&(block, bytes)| Free {
            block,
            time,
            part: Some(bytes),
        }));
        !parts.is_empty()
    }

    /// Like `unmap`, for the old range of a remapping. Another thread may have mapped some of it again, and reported first.
    fn move_away(&mut self, pid: Pid, range: &Range<u64>, block: BlockId, time: Timestamp) -> bool {
        let Some(mappings) = self.mappings.get(&pid) else { return false };
        // A newer mapping has replaced whatever was recorded in its place.
        let (parts, mut was_recorded) = mappings.without_newer(range, block);
        for part in parts {
            was_recorded |= self.unmap(pid, &part, time);
        }
        was_recorded
    }

    /// The samples to write. The frees of their blocks become their lifetimes.
    fn take_samples(&mut self) -> Vec<Sample> {
        let mut samples = std::mem::take(&mut self.unwritten_samples);
        let blocks = samples.iter().map(|sample| sample.fields.get(Field::Block).map(BlockId));
        let indexes: HashMap<_, _> = blocks.zip(0usize..).collect();
        self.unwritten.frees.retain(|free| {
            let Some(&index) = indexes.get(&Some(free.block)) else { return true };
            let sample = &mut samples[index];
            if free.part.is_some_and(|bytes| bytes < sample.period) {
                return true;
            }
            let lifetime = free.time.0.saturating_sub(sample.time.0);
            sample.fields = sample.fields.with(Field::Block, 0).with_lifetime(lifetime);
            false
        });
        samples
    }

    /// The updates to write, each within the limit on a chunk's rows. Only the last one vouches for the frees.
    fn take_updates(&mut self) -> Vec<HeapUpdate> {
        if !std::mem::take(&mut self.has_unwritten) && self.unwritten.frees.is_empty() {
            return Vec::new();
        }
        let HeapUpdate { interval, complete_until, .. } = self.unwritten;
        let emptied = HeapUpdate { interval, complete_until, ..HeapUpdate::default() };
        let mut last = std::mem::replace(&mut self.unwritten, emptied);
        let mut updates = Vec::new();
        while last.frees.len().max(last.resident.len()) > limits::CHUNK_ROWS {
            updates.push(HeapUpdate {
                frees: last.frees.drain(..last.frees.len().min(limits::CHUNK_ROWS)).collect(),
                resident: last.resident.drain(..last.resident.len().min(limits::CHUNK_ROWS)).collect(),
                ..HeapUpdate::default()
            });
        }
        updates.push(last);
        updates
    }
}

impl Recorder {
    /// `record` must have a `Body::Heap`.
    pub fn note_heap(&mut self, record: &Record) {
        let (Some(heap), Body::Heap(news)) = (&mut self.heap, &record.body) else { return };
        let Record { thread: Thread { pid, .. }, time, .. } = *record;
        match &**news {
            HeapRecord::Started { obstacle } => heap.coverage.note_shim(pid, *obstacle),
            &HeapRecord::Allocation { block, size, weight, ref stack } => {
                self.observe_allocation(record, Block { id: block, size, weight }, stack);
            }
            HeapRecord::Mapping { block, range, moved_from, stack } => {
                if moved_from.as_ref().is_some_and(|old| !heap.move_away(pid, old, *block, time))
                    || range.is_empty()
                {
                    return;
                }
                // A mapping that is still recorded here has been unmapped by a system call that the shim did not see.
                heap.unmap(pid, range, time);
                heap.mappings.entry(pid).or_default().insert(range.clone(), *block);
                let size = range.end - range.start;
                self.observe_allocation(record, Block { id: *block, size, weight: size }, stack);
            }
            HeapRecord::Unmapping(range) => {
                heap.unmap(pid, range, time);
            }
            HeapRecord::Round { update, lost_allocations } => {
                heap.add_update(update);
                let event = heap.allocated;
                self.note_loss(Some(event), LossKind::QueueFull, *lost_allocations);
            }
        }
    }

    fn observe_allocation(&mut self, record: &Record, block: Block, caller: &CallerStack) {
        let interrupt = Interrupt {
            address: caller.address,
            is_precise: false,
            kernel: KernelStack::NotInKernel,
            user: UserStack::Snapshot(&caller.user),
        };
        // Like a wait, an allocation does not come at a random time. So it is no evidence for a sample's far callers.
        let Resolved { task, stack, .. } = self.resolve_wait(record.thread, record.time, interrupt);
        let Some(heap) = &mut self.heap else { return };
        heap.unwritten_samples.push(Sample {
            event: heap.allocated,
            task,
            cpu: record.cpu,
            time: rounded(record.time),
            period: block.weight,
            stack,
            fields: Fields::default().with(Field::Size, block.size).with(Field::Block, block.id.0),
            ..Sample::default()
        });
        self.samples += 1;
    }

    /// Call this before the segment's chunks are taken.
    pub(super) fn flush_heap(&mut self) -> Result<(), Error> {
        let Some(heap) = &mut self.heap else { return Ok(()) };
        let living = living_processes(&self.tasks);
        heap.mappings.retain(|pid, _| living.contains(pid));
        heap.coverage.give_up_on_exited(&living);
        for sample in heap.take_samples() {
            self.segment.add_sample(sample);
        }
        self.writer.write(self.segment.id, heap.take_updates().into_iter().map(Chunk::Heap))
    }

    /// Call this when the recording ends.
    pub(super) fn remark_on_missed_heaps(&mut self, end: Timestamp) {
        if let Some(heap) = &mut self.heap {
            heap.coverage.give_up_on_exited(&living_processes(&self.tasks));
            self.segment.remarks.extend(heap.coverage.remarks(end));
        }
    }
}

fn living_processes(tasks: &Tasks) -> HashSet<Pid> {
    tasks.living().filter_map(|tid| tasks.living_thread(tid)).map(|thread| thread.pid).collect()
}
