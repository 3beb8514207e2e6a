//! The recorder's methods that decide when rows are written, addresses are named, and a segment ends.

use std::time::Duration;

use precord_elf::NameRequest;
use precord_format::{Chunk, Error, ModuleKind, Run, SegmentId, Table, Timestamp, limits};

use super::heap::Heap;
use super::jit::JitFinder;
use super::off_cpu::Flush;
use super::segment::Segment;
use super::{Recorder, Settings};

/// `--keep-last` keeps this many whole segments, and the one being written.
const KEPT_SEGMENTS: u32 = 4;
/// This many samples fit in a core's cache while they are sorted and encoded, and while they are decoded.
const SAMPLES_PER_CHUNK: usize = 8192;
/// Samples that wait for their interpreted frames take about 15 MB with this many native ones.
const MOST_WAITING_FRAMES: usize = 250_000;

impl Recorder {
    /// Writes the run and the events. Each segment begins with them, so that it can be read alone.
    pub(super) fn write_heading(&self) -> Result<(), Error> {
        let Settings { run, events, .. } = &self.settings;
        let (start, elapsed) = (self.segment.start, self.segment.start.0.saturating_sub(run.start.0));
        let run = Run {
            start,
            start_unix: if run.start_unix == 0 { 0 } else { run.start_unix.saturating_add(elapsed) },
            ..run.clone()
        };
        self.writer.write(
            self.segment.id,
            [Chunk::Run(run), Chunk::Events(Table { first: 0, rows: events.clone() })],
        )
    }

    pub fn write_if_due(&mut self) -> Result<(), Error> {
        if self.waiting_frames >= MOST_WAITING_FRAMES {
            self.join_waiting_samples();
        }
        let age = Duration::from_nanos(self.now.0.saturating_sub(self.segment.start.0));
        if self.segment.is_full() || self.settings.keep_last.is_some_and(|kept| age >= kept / KEPT_SEGMENTS) {
            self.start_next_segment()
        } else if self.unwritten_rows() >= self.flush_threshold() {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn unwritten_rows(&self) -> usize {
        let of_heap = self.heap.as_ref().map_or(0, Heap::unwritten_rows);
        self.segment.unwritten_rows().max(self.tasks.process_log.unwritten_rows()).max(of_heap)
    }

    /// How many buffered rows trigger a flush.
    fn flush_threshold(&self) -> usize {
        // A flush would judge far callers on less evidence, add a sample for every blocked thread, or start naming.
        let is_flush_costly =
            !self.joins.is_empty() || self.off_cpu.is_some() || self.settings.names_at_each_flush;
        if is_flush_costly { limits::CHUNK_ROWS } else { SAMPLES_PER_CHUNK }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.join_waiting_samples();
        self.flush_off_cpu(Flush::Routine);
        self.write_markers()?;
        self.flush_heap()?;
        self.tasks.binaries.open.for_each_jit_finder(JitFinder::look_for_map);
        self.writer.write(self.segment.id, self.segment.take_chunks())?;
        self.writer.write(self.segment.id, self.tasks.process_log.take_chunks())?;
        if self.settings.names_at_each_flush {
            let requests = self.segment.take_name_requests();
            self.name(requests)?;
        }
        Ok(())
    }

    /// Writes everything that is buffered, and has its addresses named.
    pub fn flush_and_name(&mut self) -> Result<(), Error> {
        self.flush()?;
        let requests = self.segment.take_name_requests();
        self.name(requests)
    }

    pub(super) fn close_segment(&mut self) -> Result<(), Error> {
        self.flush_off_cpu(Flush::Everything);
        self.flush_and_name()?;
        let Some(kept) = self.settings.keep_last else { return Ok(()) };
        self.closed.push_back((self.segment.id, self.now));
        let is_expired = |end: Timestamp| Duration::from_nanos(self.now.0 - end.0) >= kept;
        let expired = self.closed.iter().take_while(|(_, end)| is_expired(*end)).count();
        match self.closed.drain(..expired).next_back() {
            Some((last, _)) => Ok(self.writer.drop_segments_before(SegmentId(last.0 + 1))?),
            None => Ok(()),
        }
    }

    fn start_next_segment(&mut self) -> Result<(), Error> {
        self.close_segment()?;
        let mut next = Segment::new(SegmentId(self.segment.id.0 + self.settings.share.count), self.now);
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.copy_wait_stacks_to(&mut next, &self.segment);
        }
        if let Some(kernel_time) = &mut self.kernel_time {
            kernel_time.forget_threads();
        }
        self.tasks.repeat_processes_in(&mut next);
        self.segment = next;
        self.write_heading()
    }

    /// Closes the binaries that no process maps. Their addresses are named now, because the files may be gone by the
    /// end.
    pub(super) fn close_unused_binaries(&mut self) -> Result<(), Error> {
        let open = &mut self.tasks.binaries.open;
        open.copy_small_files();
        let unused = open.take_unused(self.now);
        if unused.is_empty() {
            return Ok(());
        }
        for jit in unused.iter().filter_map(|binary| binary.jit.as_ref()) {
            jit.borrow_mut().look_for_map();
        }
        let requests = self.segment.take_name_requests_of(&unused);
        if !requests.is_empty() {
            self.writer.write(self.segment.id, self.segment.take_modules())?;
            self.name(requests)?;
        }
        for binary in unused {
            binary.close();
        }
        Ok(())
    }

    /// The recorder knows the names of interpreted code itself. The rest go to the naming thread.
    fn name(&self, mut requests: Vec<NameRequest>) -> Result<(), Error> {
        for request in requests.extract_if(.., |request| request.module.kind == ModuleKind::Interpreted) {
            self.write(Chunk::Names(self.resolver.joiner.files.names(&request)))?;
        }
        self.writer.name(self.segment.id, requests);
        Ok(())
    }
}
