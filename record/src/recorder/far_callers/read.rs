//! Continues a sample's walk in the memory of the running thread.

use std::cell::RefCell;

use foldhash::HashMap;
use precord_format::{FrameKind, StackEnd, StackId, Timestamp, UnwindMethod};

use super::StackUse;
use crate::kernel::{Thread, UserState};
use crate::recorder::address_space::AddressSpace;
use crate::recorder::interpreted::{Site, Sites, Unjoined};
use crate::recorder::locator::Locator;
use crate::recorder::mapped_code::MappedCode;
use crate::recorder::segment::Segment;
use crate::recorder::tasks::ThreadContext;
use crate::unwind::{Architecture, Boundary, CallMatch, Code, RuntimeFrame, Walk};

const MOST_FUNCTIONS: usize = 100_000;

/// A stack whose walk ended at the boundary of the copy.
pub struct CutStack<'a> {
    pub id: StackId,
    /// The number of frames, including the kernel's, and room for interpreted ones.
    pub depth: usize,
    pub time: Timestamp,
    pub usage: StackUse,
    pub architecture: &'static Architecture,
    pub user: &'a UserState,
    pub boundary: Boundary,
}

/// One function's frame at one place on a stack. Which call the function is making does not matter to its callers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Activation {
    /// The frame's CFA: the address just above it.
    pub top: u64,
    /// The address of the function.
    function: u64,
}

/// The frames beyond the boundary, innermost first.
pub struct Callers {
    pub frames: Vec<RuntimeFrame>,
    /// One for each frame.
    pub activations: Vec<Activation>,
    /// In a process with an interpreter: one for the boundary, and one for each frame.
    pub sites: Vec<Site>,
    pub end: StackEnd,
}

impl Callers {
    /// The boundary and its callers, without the innermost `left_out` of them.
    pub fn unjoined(
        &self,
        cut: &CutStack,
        left_out: usize,
        now: Timestamp,
        context: &mut ThreadContext,
        segment: &mut Segment,
    ) -> Unjoined {
        let id_of = |frame: &RuntimeFrame| {
            let region = context.process.space.find(frame.kind.lookup_address(frame.address));
            segment.native_frame_id(*frame, region.expect("a walk has only frames in mapped code"))
        };
        Unjoined {
            frames: std::iter::once(&cut.boundary.frame)
                .chain(&self.frames)
                .skip(left_out)
                .map(id_of)
                .collect(),
            first_site: 0,
            sites: self.sites[left_out..].to_vec(),
            end: self.end,
            has_far_callers: false,
            time: now,
            history: context.state.histories.get_or_insert_default().of(cut.usage).clone(),
        }
    }

    /// Whether the walk ended at a word that made no sense, as it does where a frame has been overwritten.
    pub fn has_gone_astray(&self) -> bool {
        !matches!(
            self.end,
            StackEnd::Root | StackEnd::NoUnwindInfo | StackEnd::BinaryUnreadable | StackEnd::DepthLimit
        )
    }
}

/// Caches where functions start, by the version of an address space and an address in it.
#[derive(Default)]
pub struct Functions(HashMap<(u32, u64), u64>);

impl Functions {
    /// In code without unwind tables, each address counts as a function.
    fn start_of(
        &mut self,
        frame: RuntimeFrame,
        architecture: &'static Architecture,
        space: &AddressSpace,
    ) -> u64 {
        if self.0.len() >= MOST_FUNCTIONS {
            self.0.clear();
        }
        let address = frame.kind.lookup_address(frame.address);
        let look_up = || {
            let region = space.find(address)?;
            let offset = region.offset_of(address);
            let function = region.binary.function_around(architecture, offset)?;
            Some(address.wrapping_sub(offset.0 - function.start))
        };
        *self.0.entry((space.version(), address)).or_insert_with(|| look_up().unwrap_or(address))
    }

    pub fn outermost_activation(&mut self, cut: &CutStack, space: &AddressSpace) -> Activation {
        let Boundary { frame, top, .. } = cut.boundary;
        Activation { top, function: self.start_of(frame, cut.architecture, space) }
    }

    /// `None` if the memory cannot be read, or shows that the outermost copied frame is gone.
    pub fn read_callers(
        &mut self,
        cut: &CutStack,
        now: Timestamp,
        context: &ThreadContext,
    ) -> Option<Callers> {
        let CutStack { architecture, boundary, .. } = *cut;
        let space = &context.process.space;
        let code = &mut MappedCode::new(architecture, context.thread, context.process, context.locator);
        let live = LiveStack::new(context.thread, context.locator);
        let peek = |address| live.word(address);
        let walk = Walk::new(architecture, cut.user, code)?;

        if let Some(slot) = boundary.return_slot {
            let present = RuntimeFrame { address: walk.without_signature(peek(slot)?), ..boundary.frame };
            if self.start_of(present, architecture, space)
                != self.start_of(boundary.frame, architecture, space)
            {
                return None;
            }
        }
        let mut sites = Sites::of(context.process, context.memory(), now);
        let mut walked = walk.unwind_beyond_the_copy(&peek, code, |frame| {
            if let Some(sites) = &mut sites {
                sites.add(frame);
            }
        });
        // A runtime may have planted the root's address without a call.
        let called = &walked.frames[..walked.frames.len() - usize::from(walked.end == StackEnd::Root)];
        if walked.frames.get(boundary.depth) != Some(&boundary.frame)
            || !do_calls_match(&called[boundary.depth..], code)
        {
            return None;
        }
        let mut frames = walked.frames.split_off(boundary.depth + 1);
        // A planted address was looked up as a return address, one byte earlier, so it may be just past a mapping.
        if frames.iter().any(|frame| space.find(frame.kind.lookup_address(frame.address)).is_none()) {
            return None;
        }
        let activations = frames.iter().zip(walked.tops.iter().skip(boundary.depth + 1));
        let activations = activations
            .map(|(&frame, &top)| Activation { top, function: self.start_of(frame, architecture, space) })
            .collect();
        for frame in &mut frames {
            frame.method = UnwindMethod::ReadLater;
        }
        let sites = sites.map_or(Vec::new(), |mut sites| sites.all.split_off(boundary.depth));
        Some(Callers { frames, activations, sites, end: walked.end })
    }
}

/// Whether each frame's call can lead to the frame before it. If not, the walk has passed from frames that the thread
/// has left into newer ones.
fn do_calls_match(frames: &[RuntimeFrame], code: &impl Code) -> bool {
    frames.array_windows().all(|&[callee, caller]| {
        // A frame pointer can skip a caller, and no call leads into or out of a signal's frame.
        let is_plain_call = caller.kind == FrameKind::Return && caller.method == UnwindMethod::Tables;
        !is_plain_call || code.match_call(caller.address, callee) != CallMatch::No
    })
}

/// A running thread's stack, read a page at a time. Pages that hold only local variables are never touched.
struct LiveStack<'a> {
    thread: Thread,
    locator: &'a dyn Locator,
    /// The address of the page that was read last, and its bytes.
    page: RefCell<(Option<u64>, [u8; PAGE_BYTES])>,
}

const PAGE_BYTES: usize = 4096;

impl<'a> LiveStack<'a> {
    fn new(thread: Thread, locator: &'a dyn Locator) -> Self {
        Self { thread, locator, page: RefCell::new((None, [0; PAGE_BYTES])) }
    }

    fn word(&self, address: u64) -> Option<u64> {
        let (cached_page, bytes) = &mut *self.page.borrow_mut();
        let start = address - address % PAGE_BYTES as u64;
        if *cached_page != Some(start) {
            *cached_page = None;
            self.locator.read_memory(self.thread, start, bytes)?;
            *cached_page = Some(start);
        }
        bytes[(address - start) as usize..].first_chunk().copied().map(u64::from_le_bytes)
    }
}
