//! Puts each run of interpreted frames just before the native frame of its evaluator.

use std::cell::RefCell;
use std::rc::Rc;

use precord_format::{FrameId, StackEnd, StackId, Timestamp, UnwindMethod};

use super::evidence::{ChosenRun, Doubt};
use super::history::History;
use super::names::SourceFiles;
use super::sample::Site;
use super::{Clue, Line, Run};
use crate::recorder::mark::Mark;
use crate::recorder::segment::Segment;

/// The most frames that are added to those of a sample's copy, and to its far callers. Both include the marks.
pub const MOST_COPIED_LINES: usize = 2000;
pub const MOST_FAR_LINES: usize = 2000;

/// A stack that lacks its interpreted frames.
pub struct Unjoined {
    /// Innermost first. The sites begin at the frame with the index `first_site`, and may end early.
    pub frames: Vec<FrameId>,
    pub first_site: usize,
    pub sites: Vec<Site>,
    pub end: StackEnd,
    /// Far callers will be joined to it. They include the run of its outermost frame.
    pub has_far_callers: bool,
    pub time: Timestamp,
    pub history: Rc<RefCell<History>>,
}

impl Unjoined {
    fn site_of(&self, frame: usize) -> &Site {
        frame.checked_sub(self.first_site).and_then(|index| self.sites.get(index)).unwrap_or(&Site::Other)
    }

    /// One for each evaluator, outermost first.
    pub(super) fn clues(&self) -> impl Iterator<Item = &Clue> {
        self.sites.iter().rev().filter_map(|site| match site {
            Site::Evaluator(clue) => Some(clue),
            Site::Trampoline | Site::Other => None,
        })
    }

    /// One for each evaluator, outermost first.
    fn choose_runs(&self, history: &History) -> Vec<ChosenRun> {
        let mut origin = (self.end == StackEnd::Root).then_some(None);
        let mut runs = Vec::new();
        for clue in self.clues() {
            let run = history.choose_run(origin, clue, self.time);
            origin = run.lines.last().map(|line| Some(line.function.id));
            runs.push(run);
        }
        runs
    }

    /// If the native frames do not show all evaluators, the runs of the others as the nearest read found them.
    fn lines_beyond_the_cut(&self, history: &History) -> Vec<Line> {
        if self.has_far_callers || self.end == StackEnd::Root && !self.sites.is_empty() {
            return Vec::new();
        }
        let Some(read) = history.nearby_reads(self.time).next() else { return Vec::new() };
        let runs = &history.reads[read].runs;
        let outer = &runs[..runs.len().saturating_sub(self.clues().count())];
        outer.iter().flat_map(|run| history.lines(Some(*run))).collect()
    }
}

/// A frame of the joined stack.
enum Part {
    /// With its index in `Unjoined::frames`.
    Native(usize),
    Interpreted(Line, UnwindMethod),
    Mark(Mark),
}

#[derive(Default)]
pub struct Joiner {
    pub files: SourceFiles,
}

impl Joiner {
    /// The stack by the evidence so far.
    pub fn join(&mut self, stack: &Unjoined, segment: &mut Segment) -> StackId {
        let history = stack.history.borrow();
        let parts = parts(stack, stack.lines_beyond_the_cut(&history), stack.choose_runs(&history));
        self.intern(stack, limited(parts, MOST_COPIED_LINES), segment, |_| ())
    }

    /// The stack with the runs of the thread's last read. It is right if the thread has not run between the two.
    pub fn join_to_last_read(&mut self, stack: &Unjoined, segment: &mut Segment) -> Option<StackId> {
        let history = stack.history.borrow();
        let read = history.reads.back().filter(|read| read.time >= stack.time)?;
        let (outer, inner) = read.runs.split_at(read.runs.len().checked_sub(stack.clues().count())?);
        if !outer.is_empty() && !stack.has_far_callers {
            return None;
        }
        let runs = inner.iter().map(|run| ChosenRun { lines: history.lines(Some(*run)), doubt: Doubt::None });
        let parts = limited(parts(stack, Vec::new(), runs.collect()), MOST_COPIED_LINES);
        Some(self.intern(stack, parts, segment, |_| ()))
    }

    /// A stack for time in the kernel. It has the frames of `runs`, or else the interpreted frames of `sample`. They
    /// follow the native frames with which `sample` starts. `None` if there are no interpreted frames.
    pub fn in_kernel(
        &mut self,
        sample: &Unjoined,
        runs: Option<Vec<Run>>,
        segment: &mut Segment,
    ) -> Option<StackId> {
        let lines: Vec<_> = match runs {
            Some(runs) => runs.into_iter().flatten().map(|frame| frame.line).collect(),
            None => {
                sample.choose_runs(&sample.history.borrow()).into_iter().flat_map(|run| run.lines).collect()
            }
        };
        let evaluator =
            (0..sample.frames.len()).rfind(|index| matches!(sample.site_of(*index), Site::Evaluator(_)));
        let evaluator = evaluator.filter(|_| !lines.is_empty())?;
        let mut parts: Vec<_> = (evaluator + 1..sample.frames.len()).rev().map(Part::Native).collect();
        parts.extend(lines.into_iter().map(|line| Part::Interpreted(line, UnwindMethod::Estimated)));
        parts.extend([Part::Native(evaluator), Part::Mark(Mark::KernelTime)]);
        Some(self.intern(sample, limited(parts, MOST_COPIED_LINES), segment, |_| ()))
    }

    /// For each native frame, innermost first, the stack of its callers. That includes the run that the frame evaluates.
    pub fn callers_of_each_frame(&mut self, stack: &Unjoined, segment: &mut Segment) -> Vec<StackId> {
        let runs = stack.choose_runs(&stack.history.borrow());
        let mut callers = Vec::new();
        let parts = limited(parts(stack, Vec::new(), runs), MOST_FAR_LINES);
        self.intern(stack, parts, segment, |stack| callers.push(stack));
        callers.reverse();
        callers
    }

    /// `before_native_frame` is given the stack so far.
    fn intern(
        &mut self,
        unjoined: &Unjoined,
        parts: Vec<Part>,
        segment: &mut Segment,
        mut before_native_frame: impl FnMut(StackId),
    ) -> StackId {
        parts.into_iter().fold(StackId::empty(unjoined.end), |stack, part| match part {
            Part::Native(index) => {
                before_native_frame(stack);
                match unjoined.site_of(index) {
                    Site::Trampoline => stack,
                    _ => segment.extend_with(stack, unjoined.frames[index]),
                }
            }
            Part::Interpreted(line, method) => {
                let frame = self.files.frame_of(&line, method, segment);
                segment.extend_with(stack, frame)
            }
            Part::Mark(mark) => segment.add_mark(stack, mark),
        })
    }
}

/// Outermost first. `runs` has one run for each evaluator.
fn parts(stack: &Unjoined, beyond_the_cut: Vec<Line>, runs: Vec<ChosenRun>) -> Vec<Part> {
    let mut parts: Vec<_> =
        beyond_the_cut.into_iter().map(|line| Part::Interpreted(line, UnwindMethod::Estimated)).collect();
    // Without any interpreted frame before it, nothing has been joined that a mark could doubt.
    let mut has_lines = !parts.is_empty();
    if has_lines {
        parts.push(Part::Mark(Mark::Unconfirmed));
    }
    let mut runs = runs.into_iter();
    for index in (0..stack.frames.len()).rev() {
        let run = if let Site::Evaluator(_) = stack.site_of(index) { runs.next() } else { None };
        let is_with_far_callers = stack.has_far_callers && index + 1 == stack.frames.len();
        let Some(ChosenRun { mut lines, doubt }) = run.filter(|_| !is_with_far_callers) else {
            parts.push(Part::Native(index));
            continue;
        };
        has_lines |= !lines.is_empty();
        let innermost = lines.pop();
        let method = if doubt == Doubt::Run { UnwindMethod::Estimated } else { UnwindMethod::Given };
        let as_part = |line| Part::Interpreted(line, method);
        parts.extend(lines.into_iter().map(as_part));
        if doubt == Doubt::Callers {
            parts.push(Part::Mark(Mark::Unconfirmed));
        }
        parts.extend(innermost.map(as_part));
        parts.push(Part::Native(index));
        if doubt == Doubt::Run && has_lines && index > 0 {
            parts.push(Part::Mark(Mark::Unconfirmed));
        }
    }
    parts
}

/// Keeps at most `most` parts beside the native ones. Those in the middle give way to a mark.
fn limited(parts: Vec<Part>, most: usize) -> Vec<Part> {
    let is_added = |part: &Part| !matches!(part, Part::Native(_));
    let added = parts.iter().filter(|part| is_added(part)).count();
    if added <= most {
        return parts;
    }
    let left_out = most / 2..added - (most / 2 - 1);
    let mut seen = 0;
    let keep = |part: Part| {
        if !is_added(&part) {
            return Some(part);
        }
        seen += 1;
        match seen - 1 {
            index if index == left_out.start => Some(Part::Mark(Mark::Omission)),
            index => (!left_out.contains(&index)).then_some(part),
        }
    };
    parts.into_iter().filter_map(keep).collect()
}
