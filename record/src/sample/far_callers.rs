//! The callers of a function whose frame is too large for the kernel's copy, such as a `main` with a big array.
//!
//! They can only be read from the running thread, a moment after the sample. So they are read again in every
//! round, and a sample keeps them only if they have never changed while the function was seen to run.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use precord_format::{StackEnd, Timestamp, UnwindMethod};

use crate::unwind::{LargeFrame, RuntimeFrame};

const LOOK_INTERVAL_NS: u64 = 5_000_000;
/// A look says nothing of a sample that is further from it than this.
const REACH_NS: u64 = 100_000_000;
const FEWEST_LOOKS: u32 = 3;
const MOST_WATCHES: usize = 16;
/// The usual limit on a stack. Further up there may be anything, even a device.
const SPAN_BYTES: u64 = 8 << 20;

pub struct Watch {
    frame: LargeFrame,
    /// Why the stack ends without them.
    pub end: StackEnd,
    /// Innermost first. Empty if they could not be read.
    pub callers: Vec<RuntimeFrame>,
    first_look: Timestamp,
    evidence: Cell<Evidence>,
}

#[derive(Clone, Copy, Default)]
struct Evidence {
    agreeing_looks: u32,
    /// Those of them at a thread that was not waiting. Where it waits says nothing of where it works.
    busy_looks: u32,
    last_agreeing_look: Timestamp,
    /// That is no harm if the function had returned for good by then.
    differing_look: Option<Timestamp>,
    last_sample: Timestamp,
}

impl Evidence {
    fn shows_change(self) -> bool {
        self.differing_look.is_some_and(|look| look < self.last_sample)
    }
}

impl Watch {
    pub fn holds(&self) -> bool {
        self.holds_for_waits() && self.evidence.get().busy_looks >= FEWEST_LOOKS
    }

    pub fn holds_for_waits(&self) -> bool {
        let evidence = self.evidence.get();
        !evidence.shows_change()
            && evidence.agreeing_looks >= FEWEST_LOOKS
            && evidence.last_sample > self.first_look
    }
}

/// Those of one thread.
#[derive(Default)]
pub struct Watches(Vec<Rc<Watch>>);

impl Watches {
    /// The callers that a sample gets for now. It must give them up unless the watch `holds` when it is written.
    ///
    /// `look` gives the frames from the large one's caller to the root, as they are at the `present`.
    pub fn vouch(
        &mut self,
        (frame, end): (LargeFrame, StackEnd),
        (sampled, present): (Timestamp, Timestamp),
        look: impl Fn() -> Option<Vec<RuntimeFrame>>,
        is_busy: impl Fn() -> bool,
    ) -> Option<Rc<Watch>> {
        let is_near = |look: Timestamp| look.0.abs_diff(sampled.0) <= REACH_NS;
        let look = || {
            let later = |frame| RuntimeFrame { method: UnwindMethod::ReadLater, ..frame };
            look().unwrap_or_default().into_iter().map(later).collect::<Vec<_>>()
        };
        if !self.0.iter().any(|watch| watch.frame == frame) && self.0.len() < MOST_WATCHES && is_near(present)
        {
            let evidence = Evidence {
                agreeing_looks: 1,
                busy_looks: is_busy().into(),
                last_agreeing_look: present,
                ..Evidence::default()
            }
            .into();
            self.0.push(Rc::new(Watch { frame, end, callers: look(), first_look: present, evidence }));
        }
        let watch = self.0.iter().find(|watch| watch.frame == frame && !watch.callers.is_empty())?;
        let mut evidence = Evidence { last_sample: sampled, ..watch.evidence.get() };
        let is_due = present.0.saturating_sub(evidence.last_agreeing_look.0) >= LOOK_INTERVAL_NS;
        if is_due && evidence.differing_look.is_none() {
            let was_busy = evidence.busy_looks < FEWEST_LOOKS && is_busy();
            if look() == watch.callers {
                evidence.busy_looks += u32::from(was_busy && is_busy());
                evidence.agreeing_looks = evidence.agreeing_looks.saturating_add(1);
                evidence.last_agreeing_look = present;
            } else {
                evidence.differing_look = Some(present);
            }
        }
        watch.evidence.set(evidence);
        (!evidence.shows_change() && is_near(evidence.last_agreeing_look)).then(|| watch.clone())
    }
}

/// A running thread's stack, read a page at a time.
pub struct LiveStack {
    memory: File,
    frame: LargeFrame,
    page: RefCell<(Option<u64>, [u8; Self::PAGE])>,
}

impl LiveStack {
    const PAGE: usize = 4096;

    pub fn new(memory: File, frame: LargeFrame) -> Self {
        Self { memory, frame, page: RefCell::new((None, [0; Self::PAGE])) }
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let (held, bytes) = &mut *self.page.borrow_mut();
        let start = address - address % Self::PAGE as u64;
        if *held != Some(start) {
            *held = None;
            let is_on_the_stack = address.saturating_sub(self.frame.top) < SPAN_BYTES;
            is_on_the_stack.then(|| self.memory.read_exact_at(bytes, start).ok())??;
            *held = Some(start);
        }
        bytes[(address - start) as usize..].first_chunk().copied().map(u64::from_le_bytes)
    }
}

#[cfg(test)]
mod tests {
    use precord_format::FrameKind;

    use super::*;

    /// For samples 10 ms apart, each looked at 5 ms later: those that keep their callers. A 0 is a failed look.
    fn kept(looks: &[u64], is_busy: bool) -> Vec<u64> {
        let mut watches = Watches::default();
        let mut vouch = |(&address, ms): (&u64, u64)| {
            let caller = RuntimeFrame { address, kind: FrameKind::Return, method: UnwindMethod::Tables };
            let times = (Timestamp(ms * 1_000_000), Timestamp((ms + 5) * 1_000_000));
            let frame = (LargeFrame { top: 1, size: 1 }, StackEnd::CopyLimit);
            watches.vouch(frame, times, || (address != 0).then(|| vec![caller]), || is_busy)
        };
        let given: Vec<_> = looks.iter().zip((0..).step_by(10)).filter_map(&mut vouch).collect();
        given.iter().filter(|watch| watch.holds()).map(|watch| watch.callers[0].address).collect()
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
