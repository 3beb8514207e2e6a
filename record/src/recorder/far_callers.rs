//! Far callers are the callers of a function whose frame is too large for the kernel's copy of the stack. An example of
//! such a function is a `main` with a big array.
//!
//! They can only be read from the running thread, shortly after the sample, when they may have changed. So they are
//! read repeatedly. A sample keeps them only if the reads agreed for as long as the function was being sampled.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use precord_format::{StackEnd, Timestamp, UnwindMethod};

use crate::unwind::{LargeFrame, RuntimeFrame};

const READ_INTERVAL_NS: u64 = 5_000_000;
/// A read says nothing about a sample that is further from it in time than this.
const MAX_READ_DISTANCE_NS: u64 = 100_000_000;
/// How many agreeing reads confirm the callers.
const FEWEST_READS: u32 = 3;
/// How many large frames are tracked in one thread.
const MOST_LARGE_FRAMES: usize = 16;
/// How far above a large frame memory is read: the usual limit on a stack. Further up there may be anything, even a
/// device.
const SPAN_BYTES: u64 = 8 << 20;

/// The callers of one large frame.
pub struct FarCallers {
    large_frame: LargeFrame,
    /// Why the stack ends if these callers are dropped.
    pub end: StackEnd,
    /// Innermost first. Empty if they could not be read.
    pub frames: Vec<RuntimeFrame>,
    first_read: Timestamp,
    evidence: Cell<Evidence>,
}

#[derive(Clone, Copy, Default)]
struct Evidence {
    agreeing_reads: u32,
    /// The agreeing reads that were made while the thread was busy. A waiting thread's callers say nothing about its
    /// callers while it works.
    busy_reads: u32,
    last_agreeing_read: Timestamp,
    /// The time of the first read that found other callers. It is harmless if no later sample has the large frame: the
    /// function had then returned.
    differing_read: Option<Timestamp>,
    last_sample: Timestamp,
}

impl Evidence {
    fn shows_change(self) -> bool {
        self.differing_read.is_some_and(|read| read < self.last_sample)
    }
}

impl FarCallers {
    pub fn are_confirmed_for_samples(&self) -> bool {
        self.are_confirmed_for_waits() && self.evidence.get().busy_reads >= FEWEST_READS
    }

    pub fn are_confirmed_for_waits(&self) -> bool {
        let evidence = self.evidence.get();
        !evidence.shows_change()
            && evidence.agreeing_reads >= FEWEST_READS
            && evidence.last_sample > self.first_read
    }
}

/// A sample whose stack ended at a large frame.
#[derive(Clone, Copy)]
pub struct CutSample {
    pub frame: LargeFrame,
    pub end: StackEnd,
    pub time: Timestamp,
}

/// The large frames that have been seen in one thread.
#[derive(Default)]
pub struct LargeFrames(Vec<Rc<FarCallers>>);

impl LargeFrames {
    /// A sample's provisional callers. The sample loses them unless they are confirmed by the time that it is written.
    ///
    /// `read` gives the frames from the large frame's caller to the root, as they are at the `present`.
    pub fn callers_for(
        &mut self,
        sample: CutSample,
        present: Timestamp,
        read: impl Fn() -> Option<Vec<RuntimeFrame>>,
        is_busy: impl Fn() -> bool,
    ) -> Option<Rc<FarCallers>> {
        let is_near = |read: Timestamp| read.0.abs_diff(sample.time.0) <= MAX_READ_DISTANCE_NS;
        let read = || {
            let later = |frame| RuntimeFrame { method: UnwindMethod::ReadLater, ..frame };
            read().unwrap_or_default().into_iter().map(later).collect::<Vec<_>>()
        };
        let is_new = !self.0.iter().any(|known| known.large_frame == sample.frame);
        if is_new && self.0.len() < MOST_LARGE_FRAMES && is_near(present) {
            let evidence = Evidence {
                agreeing_reads: 1,
                busy_reads: is_busy().into(),
                last_agreeing_read: present,
                ..Evidence::default()
            };
            self.0.push(Rc::new(FarCallers {
                large_frame: sample.frame,
                end: sample.end,
                frames: read(),
                first_read: present,
                evidence: Cell::new(evidence),
            }));
        }
        let callers =
            self.0.iter().find(|known| known.large_frame == sample.frame && !known.frames.is_empty())?;
        let mut evidence = Evidence { last_sample: sample.time, ..callers.evidence.get() };
        let is_due = present.0.saturating_sub(evidence.last_agreeing_read.0) >= READ_INTERVAL_NS;
        if is_due && evidence.differing_read.is_none() {
            let was_busy = evidence.busy_reads < FEWEST_READS && is_busy();
            if read() == callers.frames {
                evidence.busy_reads += u32::from(was_busy && is_busy());
                evidence.agreeing_reads = evidence.agreeing_reads.saturating_add(1);
                evidence.last_agreeing_read = present;
            } else {
                evidence.differing_read = Some(present);
            }
        }
        callers.evidence.set(evidence);
        (!evidence.shows_change() && is_near(evidence.last_agreeing_read)).then(|| callers.clone())
    }
}

/// A running thread's stack, read a page at a time.
pub struct LiveStack {
    memory: File,
    frame: LargeFrame,
    /// The address of the page that was read last, and its bytes.
    page: RefCell<(Option<u64>, [u8; Self::PAGE])>,
}

impl LiveStack {
    const PAGE: usize = 4096;

    pub fn new(memory: File, frame: LargeFrame) -> Self {
        Self { memory, frame, page: RefCell::new((None, [0; Self::PAGE])) }
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let (cached_page, bytes) = &mut *self.page.borrow_mut();
        let start = address - address % Self::PAGE as u64;
        if *cached_page != Some(start) {
            *cached_page = None;
            let is_on_the_stack = address.saturating_sub(self.frame.top) < SPAN_BYTES;
            if !is_on_the_stack {
                return None;
            }
            self.memory.read_exact_at(bytes, start).ok()?;
            *cached_page = Some(start);
        }
        bytes[(address - start) as usize..].first_chunk().copied().map(u64::from_le_bytes)
    }
}

#[cfg(test)]
mod tests {
    use precord_format::FrameKind;

    use super::*;

    /// Samples are 10 ms apart. `reads` has the caller's address as read 5 ms after each, with 0 for a failed read.
    /// Returns the callers that the samples keep.
    fn kept(reads: &[u64], is_busy: bool) -> Vec<u64> {
        let mut large_frames = LargeFrames::default();
        let mut given = Vec::new();
        for (&address, ms) in reads.iter().zip((0..).step_by(10)) {
            let caller = RuntimeFrame { address, kind: FrameKind::Return, method: UnwindMethod::Tables };
            let frame = LargeFrame { top: 1, size: 1 };
            let sample = CutSample { frame, end: StackEnd::CopyLimit, time: Timestamp(ms * 1_000_000) };
            let present = Timestamp((ms + 5) * 1_000_000);
            given.extend(large_frames.callers_for(
                sample,
                present,
                || (address != 0).then(|| vec![caller]),
                || is_busy,
            ));
        }
        given
            .iter()
            .filter(|callers| callers.are_confirmed_for_samples())
            .map(|callers| callers.frames[0].address)
            .collect()
    }

    #[test]
    fn callers_are_kept_only_if_they_never_change_while_the_function_runs() {
        assert_eq!(kept(&[7, 7, 7], true), [7; 3]);
        assert_eq!(kept(&[7, 7, 7, 0], true), [7; 4]);
        assert_eq!(kept(&[7, 7, 7, 7], false), []);
        for doubtful in [&[7, 7][..], &[7, 7, 7, 8, 7], &[7, 7, 7, 0, 7], &[7, 7, 7, 8, 8, 8], &[0, 7, 7, 7]]
        {
            assert_eq!(kept(doubtful, true), [], "{doubtful:?}");
        }
    }
}
