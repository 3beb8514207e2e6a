//! Chooses the frames of a sample's run from the thread's history, and says how far they are confirmed.
//!
//! An interpreter stacks its frames side by side, so a frame's address is the sum of its callers' sizes. If every read
//! that found a function at an address also found the same callers, those are taken to be the sample's. Two chains of
//! callers can have the same size, so each read is also a test of that rule: see `Mistakes`.

use precord_format::Timestamp;

use super::history::{CallId, History, Origin, PathId, READS_OF_LONG_STREAK};
use super::{Clue, FunctionId, Line};

/// Unmarked callers may be wrong in one sample of this many.
const SAMPLES_PER_MISTAKE: u64 = 250;
/// Of more paths than this with one activation, only the newest are considered.
const MOST_CANDIDATES: usize = 64;
/// How many reads on each side of a sample are searched for a likely run.
const NEARBY_READS: usize = 16;

/// Counts the reads whose callers were not those that earlier reads had all agreed on.
#[derive(Default)]
pub(super) struct Mistakes {
    reads: u64,
    /// Indexed by the number of reads that had agreed. A mistake after more reads is a change in the program's work.
    by_support: [u32; 32],
}

impl Mistakes {
    pub fn note_read(&mut self, support_of_mistake: Option<u32>) {
        self.reads += 1;
        if let Some(count) = support_of_mistake.and_then(|support| self.by_support.get_mut(support as usize))
        {
            *count = count.saturating_add(1);
        }
    }

    /// Whether mistakes have been rare enough among callers on which this many reads, or more, had agreed.
    fn allow(&self, support: u32) -> bool {
        let mistakes: u64 =
            self.by_support.iter().skip(support as usize).map(|count| u64::from(*count)).sum();
        mistakes <= self.reads / SAMPLES_PER_MISTAKE
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    None,
    /// The innermost frame is the sample's own, but its callers may not be.
    Callers,
    /// The whole run is from another moment.
    Run,
}

pub(super) struct ChosenRun {
    /// Outermost first.
    pub lines: Vec<Line>,
    pub doubt: Doubt,
}

impl History {
    /// `origin` is `None` if it is unknown, because the stack is cut.
    pub(super) fn choose_run(&self, origin: Option<Origin>, clue: &Clue, time: Timestamp) -> ChosenRun {
        let Some(line) = &clue.line else { return self.likely_run(origin, clue, time) };
        // With a single address, a frame that no read has found is a rare one. Otherwise its address may be missing.
        let is_exact = clue.is_whole_run || clue.is_certain && clue.addresses.len() == 1;
        if !is_exact && self.candidates(origin, line.function.id, &clue.addresses).is_empty() {
            return self.likely_run(origin, clue, time);
        }
        let is_certain = clue.is_certain || self.is_steady_at(origin, line, time);
        let (callers, are_confirmed) = if clue.is_whole_run {
            (None, true)
        } else {
            self.choose_callers(origin, line.function.id, clue, time)
        };
        let doubt = match (is_certain, are_confirmed) {
            (true, true) => Doubt::None,
            (true, false) => Doubt::Callers,
            (false, _) => Doubt::Run,
        };
        let mut lines = self.lines(callers);
        lines.push(line.clone());
        ChosenRun { lines, doubt }
    }

    /// The nearest run that agrees best with the little that the clue says.
    fn likely_run(&self, origin: Option<Origin>, clue: &Clue, time: Timestamp) -> ChosenRun {
        let disagreement = |call: &CallId| {
            let has_function =
                clue.line.as_ref().is_some_and(|line| line.function == self.call(*call).line.function);
            let has_address =
                self.path_of(*call).address.is_some_and(|address| clue.addresses.contains(&address));
            (!has_function, !has_address)
        };
        ChosenRun {
            lines: self.lines(self.nearby_runs(origin, time).min_by_key(disagreement)),
            doubt: Doubt::Run,
        }
    }

    /// Outermost first.
    pub(super) fn lines(&self, innermost: Option<CallId>) -> Vec<Line> {
        let mut lines: Vec<_> = self.chain(innermost).map(|call| self.call(call).line.clone()).collect();
        lines.reverse();
        lines
    }

    /// The innermost of the callers, and whether they are confirmed.
    fn choose_callers(
        &self,
        origin: Option<Origin>,
        function: FunctionId,
        clue: &Clue,
        time: Timestamp,
    ) -> (Option<CallId>, bool) {
        let caller_in = |paths: &[PathId]| {
            // The nearest read is a fair sample of the paths, and of the lines of their callers.
            let sightings = paths.iter().flat_map(|path| {
                let sightings = &self.paths[path.0].as_innermost;
                let after = sightings.partition_point(|(then, _)| *then < time);
                sightings.range(after.saturating_sub(1)..sightings.len().min(after + 1))
            });
            let nearest = sightings.min_by_key(|(then, _)| then.0.abs_diff(time.0)).map(|(_, call)| *call);
            let commonest = || paths.iter().map(|path| &self.paths[path.0]).max_by_key(|path| path.reads);
            nearest.or_else(|| Some(commonest()?.latest)).map(|call| self.call(call).caller)
        };
        if let Some(path) = self.undisputed_path(origin, function, &clue.addresses, time) {
            return (caller_in(&[path]).flatten(), self.mistakes.allow(self.paths[path.0].reads));
        }
        let all = self.candidates(origin, function, &clue.addresses);
        let likely: Vec<_> = all.iter().copied().filter(|path| !self.is_ruled_out(*path, time)).collect();
        let known = caller_in(&likely).or_else(|| caller_in(&all));
        (known.unwrap_or_else(|| self.callers_of_unseen_frame(origin, clue, time)), false)
    }

    fn candidates(&self, origin: Option<Origin>, function: FunctionId, addresses: &[u64]) -> Vec<PathId> {
        let addresses = addresses.iter().copied().map(Some).chain([None]);
        let lists = addresses.filter_map(|address| self.paths_by_activation.get(&(function, address)));
        let mut paths: Vec<_> =
            lists.flat_map(|paths| paths.iter().rev().take(MOST_CANDIDATES)).copied().collect();
        paths.retain(|path| origin.is_none_or(|origin| self.paths[path.0].origin == origin));
        paths.sort_unstable_by_key(|path| path.0);
        paths.dedup();
        paths
    }

    /// The path that all reads agree on, apart from a negligible share.
    pub(super) fn undisputed_path(
        &self,
        origin: Option<Origin>,
        function: FunctionId,
        addresses: &[u64],
        time: Timestamp,
    ) -> Option<PathId> {
        let mut paths = self.candidates(origin, function, addresses);
        paths.retain(|path| !self.is_ruled_out(*path, time));
        let reads = |path: &PathId| u64::from(self.paths[path.0].reads);
        let (commonest, all) =
            (paths.iter().copied().max_by_key(reads)?, paths.iter().map(reads).sum::<u64>());
        (all - reads(&commonest) <= all / SAMPLES_PER_MISTAKE).then_some(commonest)
    }

    /// Whether, around that time, one of the path's functions was steadily calling something that is not on the path.
    /// The innermost frame needs no such evidence, because the sample itself shows it.
    fn is_ruled_out(&self, path: PathId, time: Timestamp) -> bool {
        let callers = std::iter::successors(self.paths[path.0].caller, |path| self.paths[path.0].caller);
        callers.into_iter().any(|callee| {
            let Some(caller) = self.paths[callee.0].caller else { return false };
            self.paths[caller.0].streaks.iter().any(|streak| {
                streak.callee != callee
                    && streak.reads >= READS_OF_LONG_STREAK
                    && (streak.first..=streak.last).contains(&time)
            })
        })
    }

    /// For a frame that no read has found. Reads that found something new are a fair sample of such rare frames. If
    /// there is none, the nearest read supplies the frames that fit below this one.
    fn callers_of_unseen_frame(
        &self,
        origin: Option<Origin>,
        clue: &Clue,
        time: Timestamp,
    ) -> Option<CallId> {
        /// A frame that is further above the sample's than this is in another piece of memory.
        const SAME_STACK_BYTES: u64 = 1 << 14;
        if let Some(novel) = self.nearby_runs(origin, time).find(|call| self.path_of(*call).reads == 1) {
            return self.call(novel).caller;
        }
        let is_in_the_way = |call: &CallId| match (self.path_of(*call).address, &clue.addresses[..]) {
            (Some(address), [own]) => address.wrapping_sub(*own) < SAME_STACK_BYTES,
            _ => false,
        };
        self.chain(self.nearby_runs(origin, time).next()).find(|call| !is_in_the_way(call))
    }

    /// Whether the reads just before and just after both found a run at this line. That confirms a guess.
    fn is_steady_at(&self, origin: Option<Origin>, line: &Line, time: Timestamp) -> bool {
        let after = self.reads.partition_point(|read| read.time < time);
        let is_there = |index: Option<usize>| {
            let runs = index.and_then(|index| self.reads.get(index)).into_iter().flat_map(|read| &read.runs);
            runs.into_iter()
                .any(|call| self.call(*call).line == *line && Some(self.path_of(*call).origin) == origin)
        };
        is_there(after.checked_sub(1)) && is_there(Some(after))
    }

    /// The indexes of the reads around a time, roughly the nearest first.
    pub(super) fn nearby_reads(&self, time: Timestamp) -> impl Iterator<Item = usize> {
        let after = self.reads.partition_point(|read| read.time < time);
        let pairs = (0..NEARBY_READS)
            .flat_map(move |distance| [Some(after + distance), after.checked_sub(distance + 1)]);
        pairs.flatten().filter(|index| *index < self.reads.len())
    }

    /// The runs with this origin in the reads around a time, roughly the nearest first.
    fn nearby_runs(&self, origin: Option<Origin>, time: Timestamp) -> impl Iterator<Item = CallId> {
        self.nearby_reads(time).filter_map(move |index| {
            self.reads[index].runs.iter().copied().rfind(|call| Some(self.path_of(*call).origin) == origin)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Function, ReadFrame};
    use super::*;

    fn line(name: &str) -> Line {
        Line { function: Function::new(name.into(), "job.py".into()), number: 1 }
    }

    /// All frames have the same size, so addresses cannot tell two callers apart. The reads are 1 ms apart.
    fn history<'a>(stacks: impl IntoIterator<Item = &'a str>) -> History {
        let mut history = History::default();
        for (stack, ms) in stacks.into_iter().zip(0..) {
            let frames = stack.split(';').zip(0..);
            let run = frames
                .map(|(name, depth)| ReadFrame { line: line(name), address: Some(depth * 100) })
                .collect();
            history.add_read(Timestamp(ms * 1_000_000), &[run]);
        }
        history
    }

    fn choose(history: &History, name: &str, depth: u64, ms: u64) -> (String, Doubt) {
        let clue = Clue {
            line: Some(line(name)),
            is_certain: true,
            addresses: vec![depth * 100],
            is_whole_run: false,
        };
        let run = history.choose_run(Some(None), &clue, Timestamp(ms * 1_000_000 + 1));
        (run.lines.iter().map(|line| &line.function.name[..]).collect::<Vec<_>>().join(";"), run.doubt)
    }

    #[test]
    fn the_samples_own_function_wins_over_the_nearest_read() {
        let history = history(["main;a;x", "main;b;y"].repeat(50));
        assert_eq!(choose(&history, "y", 2, 10), ("main;b;y".into(), Doubt::None));
        assert_eq!(choose(&history, "a", 1, 11), ("main;a".into(), Doubt::None));
    }

    #[test]
    fn callers_that_take_turns_are_doubted_and_keep_their_shares() {
        let history = history(["main;a;x", "main;a;x", "main;a;x", "main;b;x"].repeat(50));
        let chosen: Vec<_> = (0..200).map(|ms| choose(&history, "x", 2, ms)).collect();
        assert!(chosen.iter().all(|(_, doubt)| *doubt == Doubt::Callers));
        assert_eq!(chosen.iter().filter(|(stack, _)| stack == "main;a;x").count(), 150);
    }

    #[test]
    fn callers_of_different_phases_are_told_apart() {
        let history = history([["main;a;x"; 100], ["main;b;x"; 100]].concat());
        assert_eq!(choose(&history, "x", 2, 50), ("main;a;x".into(), Doubt::None));
        assert_eq!(choose(&history, "x", 2, 150), ("main;b;x".into(), Doubt::None));
        assert_eq!(choose(&history, "x", 2, 99).1, Doubt::Callers);
    }

    #[test]
    fn a_frame_that_no_read_found_gets_doubted_callers_that_fit_below_it() {
        let history = history(["main;a;x"; 100]);
        assert_eq!(choose(&history, "rare", 2, 50), ("main;a;rare".into(), Doubt::Callers));
        assert_eq!(choose(&history, "rare", 3, 50), ("main;a;x;rare".into(), Doubt::Callers));
    }

    #[test]
    fn one_read_is_not_believed_where_single_reads_have_misled() {
        let misleading: Vec<_> = (0..20).map(|step| format!("main;caller{step};f{}", step / 2)).collect();
        let history =
            history(misleading.iter().map(String::as_str).chain(["main;a;x", "main;a;y", "main;a;y"]));
        assert_eq!(choose(&history, "x", 2, 20), ("main;a;x".into(), Doubt::Callers));
        assert_eq!(choose(&history, "y", 2, 20), ("main;a;y".into(), Doubt::None));
    }
}
