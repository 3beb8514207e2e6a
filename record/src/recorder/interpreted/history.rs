//! What the reads of one thread have found.

use std::collections::VecDeque;

use foldhash::HashMap;
use precord_format::Timestamp;

use super::evidence::Mistakes;
use super::{FunctionId, Line, ReadFrame, Run};

/// A sample is joined within about a second, so older reads are not needed to date anything.
const KEPT_NS: u64 = 2_000_000_000;
/// This many paths and calls take about 4 MB.
const MOST_ROWS: usize = 40_000;
/// If a function has called the same callee in this many reads in a row, other callees are ruled out meanwhile.
pub(super) const READS_OF_LONG_STREAK: u32 = 50;
const KEPT_STREAKS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PathId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct CallId(usize);

/// What a run was called from: the innermost function of the run before it, or `None` for a thread's first run.
pub(super) type Origin = Option<FunctionId>;

/// A function with its frame at one address. A sample shows this much of a run.
pub(super) type Activation = (FunctionId, Option<u64>);

/// A series of reads in which a function had the same callee, if it had any.
#[derive(Clone, Copy)]
pub(super) struct Streak {
    pub callee: PathId,
    pub first: Timestamp,
    pub last: Timestamp,
    pub reads: u32,
}

/// A frame with all its callers in its run, whatever their lines.
pub(super) struct Path {
    pub origin: Origin,
    pub caller: Option<PathId>,
    pub address: Option<u64>,
    /// How many reads had it.
    pub reads: u32,
    /// As the last of those reads had it.
    pub latest: CallId,
    /// The recent reads in which it was the innermost of its run, oldest first.
    pub as_innermost: VecDeque<(Timestamp, CallId)>,
    /// Oldest first. All but the last are long.
    pub streaks: Vec<Streak>,
}

/// A path with the line of each frame.
pub(super) struct Call {
    pub caller: Option<CallId>,
    pub path: PathId,
    pub line: Line,
}

pub(super) struct Read {
    pub time: Timestamp,
    /// The innermost call of each run, outermost run first.
    pub runs: Vec<CallId>,
}

#[derive(Default)]
pub struct History {
    pub(super) paths: Vec<Path>,
    path_ids: HashMap<(Origin, Option<PathId>, Activation), PathId>,
    /// Oldest first.
    pub(super) paths_by_activation: HashMap<Activation, Vec<PathId>>,
    calls: Vec<Call>,
    call_ids: HashMap<(Option<CallId>, PathId, u32), CallId>,
    /// The recent ones, oldest first.
    pub(super) reads: VecDeque<Read>,
    pub(super) mistakes: Mistakes,
}

impl History {
    pub fn is_full(&self) -> bool {
        self.paths.len() + self.calls.len() >= MOST_ROWS
    }

    pub fn last_read(&self) -> Option<Timestamp> {
        self.reads.back().map(|read| read.time)
    }

    pub(super) fn call(&self, id: CallId) -> &Call {
        &self.calls[id.0]
    }

    pub(super) fn path_of(&self, call: CallId) -> &Path {
        &self.paths[self.call(call).path.0]
    }

    /// A call and its callers, innermost first.
    pub(super) fn chain(&self, innermost: Option<CallId>) -> impl Iterator<Item = CallId> {
        std::iter::successors(innermost, |call| self.call(*call).caller)
    }

    pub fn add_read(&mut self, time: Timestamp, runs: &[Run]) {
        let mut read = Read { time, runs: Vec::new() };
        let (mut origin, mut mistake) = (None, None);
        for run in runs {
            let Some(ReadFrame { line, address }) = run.last() else { continue };
            let predicted = self.undisputed_path(Some(origin), line.function.id, address.as_slice(), time);
            let predicted = predicted.map(|path| (path, self.paths[path.0].reads));
            let Some(call) =
                run.iter().fold(None, |caller, frame| Some(self.add_frame(origin, caller, frame, time)))
            else {
                continue;
            };
            let path = self.call(call).path;
            mistake =
                mistake.max(predicted.filter(|(predicted, _)| *predicted != path).map(|(_, reads)| reads));
            let sightings = &mut self.paths[path.0].as_innermost;
            sightings.drain(..sightings.partition_point(|(then, _)| then.0 + KEPT_NS < time.0));
            sightings.push_back((time, call));
            read.runs.push(call);
            origin = Some(line.function.id);
        }
        self.mistakes.note_read(mistake);
        self.reads.drain(..self.reads.partition_point(|read| read.time.0 + KEPT_NS < time.0));
        self.reads.push_back(read);
    }

    fn add_frame(
        &mut self,
        origin: Origin,
        caller: Option<CallId>,
        frame: &ReadFrame,
        time: Timestamp,
    ) -> CallId {
        let caller_path = caller.map(|caller| self.call(caller).path);
        let activation = (frame.line.function.id, frame.address);
        let new_path = PathId(self.paths.len());
        let path = *self.path_ids.entry((origin, caller_path, activation)).or_insert(new_path);
        let call = *self.call_ids.entry((caller, path, frame.line.number)).or_insert_with(|| {
            self.calls.push(Call { caller, path, line: frame.line.clone() });
            CallId(self.calls.len() - 1)
        });
        if path == new_path {
            self.paths_by_activation.entry(activation).or_default().push(path);
            self.paths.push(Path {
                origin,
                caller: caller_path,
                address: frame.address,
                reads: 0,
                latest: call,
                as_innermost: VecDeque::new(),
                streaks: Vec::new(),
            });
        }
        self.paths[path.0].reads = self.paths[path.0].reads.saturating_add(1);
        self.paths[path.0].latest = call;
        if let Some(caller_path) = caller_path {
            extend_streaks(&mut self.paths[caller_path.0].streaks, path, time);
        }
        call
    }
}

fn extend_streaks(streaks: &mut Vec<Streak>, callee: PathId, time: Timestamp) {
    match streaks.last_mut() {
        Some(streak) if streak.callee == callee => {
            streak.last = time;
            streak.reads = streak.reads.saturating_add(1);
        }
        _ => {
            streaks.pop_if(|streak| streak.reads < READS_OF_LONG_STREAK);
            if streaks.len() >= KEPT_STREAKS {
                streaks.remove(0);
            }
            streaks.push(Streak { callee, first: time, last: time, reads: 1 });
        }
    }
}
