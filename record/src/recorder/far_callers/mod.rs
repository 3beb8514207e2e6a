//! Far callers are those that lie beyond a sample's copy of the stack. The stack may be deep, the copy may have stopped
//! at a page that was never written, or a signal handler may be running on a stack of its own.
//!
//! They can only be read from the running thread, after the sample, when they may have changed. So they are *joined* to
//! a sample through a mark, unless there is evidence that they are the sample's own.
//!
//! This file decides when to read, and joins. `read` reads a thread's stack once, and `streak` weighs the evidence of
//! many reads.

mod read;
mod streak;

use std::rc::Rc;

use foldhash::HashMap;
use precord_format::{SegmentId, StackId, TaskId, Timestamp, limits};

pub use self::read::CutStack;
use self::read::{Activation, Callers, Functions};
pub use self::streak::UncountedRead;
use self::streak::{Streak, Witnessed};
use super::budget::Budget;
use super::interpreted::Joiner;
use super::mark::Mark;
use super::segment::{RecentStack, Segment, StackToIntern};
use super::tasks::ThreadContext;
use crate::unwind::RuntimeFrame;

/// Of more far callers than this, only the outermost are kept.
const MOST_CALLERS: usize = 5000;
/// Leaves room in a stack for the far callers and two marks.
const MOST_COPIED_FRAMES: usize = limits::STACK_DEPTH - MOST_CALLERS - 2;
/// At this many rows, which take about 15 MB, the table of streaks is emptied.
const MOST_STREAKS: usize = 100_000;
/// A read is evidence for at most this many of its innermost frames. That bounds what is kept for each thread.
const MOST_COUNTED_FRAMES: usize = 2048;
const MOST_JOINED_STACKS: usize = 100_000;

/// A frame at which far callers can be joined to a thread's stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Junction {
    task: TaskId,
    /// When the process began its program. A thread keeps its id across an exec.
    program_start: Timestamp,
    activation: Activation,
}

/// A stack that lacks its far callers, and what is known of them so far.
pub struct Join {
    pub cut_stack: StackId,
    time: Timestamp,
    junction: Junction,
    /// `None` if no read has found the junction yet.
    streak: Option<Rc<Streak>>,
}

/// A wait's whole stack. It is certain if the thread stays off the CPU until `read_ended`.
#[derive(Clone, Copy)]
pub struct UnprovenStack {
    pub stack: StackId,
    pub read_ended: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StackUse {
    Sample,
    /// A stack that was not taken at a random time: that of a wait, a wake-up or an allocation.
    Wait,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Parts {
    callers: StackId,
    is_confirmed: bool,
    cut_stack: StackId,
}

#[derive(Default)]
pub struct FarCallers {
    /// The segment whose ids the three tables below hold.
    segment: SegmentId,
    /// The latest streak at each junction.
    streaks: HashMap<Junction, Rc<Streak>>,
    witnessed: Witnessed,
    joined: HashMap<Parts, StackId>,
    functions: Functions,
    recent: RecentStack,
    budget_for_samples: Budget,
    budget_for_waits: Budget,
    last_read_ended: Timestamp,
    /// Set when a stack's far callers were unconfirmed, so that more frequent reads would help.
    pub wants_frequent_reads: bool,
}

impl FarCallers {
    /// Reads the stack's far callers, unless they have been read since it was copied. `None` if none can be joined.
    pub fn seek(
        &mut self,
        cut: &CutStack,
        context: &mut ThreadContext,
        joiner: &mut Joiner,
        segment: &mut Segment,
    ) -> Option<Join> {
        let usage = cut.usage;
        let now = context.locator.current_time().filter(|_| cut.depth <= MOST_COPIED_FRAMES)?;
        if self.segment != segment.id {
            self.segment = segment.id;
            self.streaks.clear();
            self.witnessed.clear();
            self.joined.clear();
        }
        let junction = Junction {
            task: context.state.id(segment),
            program_start: context.process.since,
            activation: self.functions.outermost_activation(cut, &context.process.space),
        };
        if usage == StackUse::Sample {
            let (read, outermost) = (&mut context.state.uncounted_read, Some(junction.activation));
            UncountedRead::note_sample(read, cut.time, outermost, &mut self.witnessed);
        }
        let is_due = self.streaks.get(&junction).is_none_or(|streak| streak.last_read() < cut.time);
        if is_due && self.budget(usage).allows(now) {
            self.read(cut, junction, now, context, joiner, segment);
            self.last_read_ended = context.locator.current_time()?;
            let ended = self.last_read_ended;
            self.budget(usage).spend(now, ended);
        }
        let streak = self.streaks.get(&junction).cloned();
        let is_readable =
            || context.locator.read_memory(context.thread, cut.boundary.frame.address, &mut [0]).is_some();
        let would_help = |streak: &Rc<Streak>| usage == StackUse::Wait || !streak.is_long_enough();
        self.wants_frequent_reads |=
            self.last_read_ended > cut.time && streak.as_ref().map_or_else(is_readable, would_help);
        Some(Join { cut_stack: cut.id, time: cut.time, junction, streak })
    }

    pub fn note_sample_without_far_callers(&mut self, time: Timestamp, context: &mut ThreadContext) {
        UncountedRead::note_sample(&mut context.state.uncounted_read, time, None, &mut self.witnessed);
    }

    fn budget(&mut self, usage: StackUse) -> &mut Budget {
        match usage {
            StackUse::Sample => &mut self.budget_for_samples,
            StackUse::Wait => &mut self.budget_for_waits,
        }
    }

    /// Notes the present callers of `junction`, and those of each frame beyond it. A later sample of a shallower stack
    /// has its junction at one of those frames.
    fn read(
        &mut self,
        cut: &CutStack,
        junction: Junction,
        now: Timestamp,
        context: &mut ThreadContext,
        joiner: &mut Joiner,
        segment: &mut Segment,
    ) {
        let Some(callers) = self.functions.read_callers(cut, now, context) else { return };
        let junctions = std::iter::once(&junction.activation).chain(&callers.activations);
        let junctions = junctions.map(|&activation| Junction { activation, ..junction });
        if callers.has_gone_astray() {
            // If the walk was lost among known frames, the thread has only left them and overwritten one.
            if junctions.clone().next_back().is_some_and(|last| !self.streaks.contains_key(&last)) {
                for junction in junctions {
                    self.streaks
                        .entry(junction)
                        .and_modify(|streak| Streak::note_doubt(streak, &self.witnessed));
                }
            }
            return;
        }
        // A copy up to the top is of no use if it holds more frames than a stack can have.
        let outermost = callers.activations.last().filter(|_| callers.frames.len() < MOST_CALLERS / 2);
        context.state.stack_top = outermost.map(|outermost| outermost.top);
        let left_out = callers.frames.len().saturating_sub(MOST_CALLERS);
        let mut stacks = if callers.sites.is_empty() {
            self.intern(&callers, left_out, context, segment)
        } else {
            let unjoined = callers.unjoined(cut, left_out, now, context, segment);
            let mut stacks = joiner.callers_of_each_frame(&unjoined, segment);
            // The outermost frame has no callers.
            stacks.pop();
            stacks
        };
        if let Some(&kept) = stacks.first().filter(|_| left_out > 0) {
            stacks.splice(..0, vec![segment.add_mark(kept, Mark::Omission); left_out]);
        }
        if self.streaks.len() >= MOST_STREAKS {
            self.streaks.clear();
        }
        let mut streaks = Vec::new();
        for (junction, stack) in junctions.zip(stacks).take(MOST_STREAKS / 2) {
            let streak = self.streaks.entry(junction).or_insert_with(|| Streak::first(stack, now));
            Streak::note_read(streak, stack, now, &self.witnessed);
            if streaks.len() < MOST_COUNTED_FRAMES {
                streaks.push((junction.activation, streak.clone()));
            }
        }
        // A waiting thread's callers say nothing about its callers while it works.
        let is_busy = context.locator.is_runnable(context.thread);
        context.state.uncounted_read =
            is_busy.then_some(UncountedRead { time: now, sample_before: cut.time, streaks });
    }

    /// For each of the callers, innermost first, the stack that ends in it. The first `left_out` are skipped.
    fn intern(
        &mut self,
        callers: &Callers,
        left_out: usize,
        context: &ThreadContext,
        segment: &mut Segment,
    ) -> Vec<StackId> {
        let space = &context.process.space;
        let frames = &callers.frames[left_out..];
        let region_of = |index: usize| {
            let RuntimeFrame { address, kind, .. } = frames[index];
            space.find(kind.lookup_address(address)).expect("a walk has only frames in mapped code")
        };
        let kept = StackToIntern { frames, end: callers.end, space_version: space.version() };
        segment.intern_stack(kept, &mut self.recent, region_of);
        self.recent.stacks_from_innermost().collect()
    }

    /// A sample's stack, by the evidence so far.
    pub fn stack_of_sample(&mut self, join: &Join, segment: &mut Segment) -> StackId {
        let streak = join.streak.as_ref().or_else(|| self.streaks.get(&join.junction));
        let Some(streak) = streak else { return join.cut_stack };
        let is_confirmed = streak.confirms(join.time);
        let callers = if is_confirmed { streak.callers } else { streak.likeliest_callers(&self.witnessed) };
        self.join(Parts { callers, is_confirmed, cut_stack: join.cut_stack }, segment)
    }

    /// A wait's stack until there is proof. Reads of a busy thread are no evidence for its waits.
    pub fn marked_stack(&mut self, join: &Join, segment: &mut Segment) -> StackId {
        let Some(streak) = &join.streak else { return join.cut_stack };
        self.join(Parts { callers: streak.callers, is_confirmed: false, cut_stack: join.cut_stack }, segment)
    }

    /// `None` unless the far callers were read after the wait began.
    pub fn unproven_stack(&mut self, join: &Join, segment: &mut Segment) -> Option<UnprovenStack> {
        let callers = join.streak.as_ref().filter(|streak| streak.last_read() >= join.time)?.callers;
        let stack = self.join(Parts { callers, is_confirmed: true, cut_stack: join.cut_stack }, segment);
        Some(UnprovenStack { stack, read_ended: self.last_read_ended })
    }

    fn join(&mut self, parts: Parts, segment: &mut Segment) -> StackId {
        if self.joined.len() >= MOST_JOINED_STACKS {
            self.joined.clear();
        }
        *self.joined.entry(parts).or_insert_with(|| {
            let Parts { callers, is_confirmed, cut_stack } = parts;
            let callers = if is_confirmed { callers } else { segment.add_mark(callers, Mark::Unconfirmed) };
            segment.append_stack(callers, cut_stack)
        })
    }
}
