//! What a recording holds, and how well each binary could be named and unwound.

use std::collections::BTreeMap;

use precord_format::{Event, EventId, EventKind, ModuleKind, StackEnd, StackId, UnwindMethod};

use super::Answer;
use super::interpreted::InterpretedStacks;
use crate::Error;
use crate::profile::{Binary, BinaryId, Profile};
use crate::query::{Query, Selection, Tally, Weight};
use crate::trust::advice::{Advice, Adviser, lacks_lines};
use crate::trust::{all_notes, lost_samples, with_unconfirmed_callers};

pub struct EventInfo<'a> {
    pub event: &'a Event,
    pub samples: u64,
    /// The sum of the samples' periods.
    pub period: u64,
    /// The event's own count. `None` if it is unknown, or if there are several recordings.
    pub counted: Option<u64>,
    /// The fraction of the time, from 0 to 1, that the event had a hardware counter, if it was multiplexed.
    pub share_on_counter: Option<f64>,
}

/// These names appear in machine-readable output, in snake case. `predicate` says what each means.
#[derive(Clone, Copy, Debug)]
pub enum ProblemKind {
    Unnamed,
    UnnamedCallers,
    NoLines,
    FramePointerSteps,
    CallersReadLater,
    CutStacks,
}

impl ProblemKind {
    /// The end of a sentence that starts with, for example, "5% of samples".
    pub fn predicate(self) -> &'static str {
        match self {
            Self::Unnamed => "are unnamed",
            Self::UnnamedCallers => "have unnamed callers here",
            Self::NoLines => "have no source lines",
            Self::FramePointerSteps => "were unwound by frame pointer here",
            Self::CallersReadLater => "have stacks that go on beyond the kernel's copy here",
            Self::CutStacks => "have stacks that stop here",
        }
    }
}

/// Something wrong with a binary. `samples` is how many samples it affects.
pub struct Problem {
    pub kind: ProblemKind,
    pub samples: u64,
    pub cause: String,
    pub remedy: String,
}

/// How well one binary could be named and unwound.
pub struct BinaryInfo<'a> {
    pub binary: &'a Binary,
    /// The samples whose innermost frame is in this binary.
    pub samples: u64,
    pub problems: Vec<Problem>,
}

pub struct Info<'a> {
    pub profile: &'a Profile,
    pub samples: u64,
    pub lost_samples: u64,
    /// The number of samples whose stacks have the mark of an unconfirmed join.
    pub unconfirmed_stacks: u64,
    /// `None` if the profile has no interpreted frames.
    pub interpreted: Option<InterpretedStacks>,
    /// The number of samples for each reason why unwinding ended.
    pub ends: BTreeMap<StackEnd, u64>,
    pub events: Vec<EventInfo<'a>>,
    /// Busiest first.
    pub binaries: Vec<BinaryInfo<'a>>,
    /// In nanoseconds.
    pub duration: u64,
}

/// One binary's number of samples with each `ProblemKind`. `own` counts all samples whose innermost frame is in it.
#[derive(Default)]
struct Counts {
    own: u64,
    unnamed: u64,
    unnamed_callers: u64,
    without_lines: u64,
    by_frame_pointer: u64,
    read_later: u64,
    cut: BTreeMap<StackEnd, u64>,
}

/// The indices of the last tally entries that were counted for a binary. They keep an entry with several frames in the
/// binary from counting more than once.
#[derive(Clone, Copy, Default)]
struct LastCounted {
    unnamed_caller: Option<usize>,
    frame_pointer_step: Option<usize>,
}

impl Query {
    /// Unlike other views, this includes the notes that affect only a tiny share of the samples.
    pub fn info<'a>(&self, profile: &'a Profile) -> Result<Answer<'a, Info<'a>>, Error> {
        let selection = self.select(profile)?;
        let tally = selection.tally(&[])?;
        Ok(Answer {
            view: Info::new(&selection, &tally),
            notes: all_notes(&selection, &tally),
            selection,
            tally,
        })
    }
}

impl<'a, View> Answer<'a, View> {
    /// The `Info` for the samples of this answer.
    pub fn info(&self) -> Info<'a> {
        Info::new(&self.selection, &self.tally)
    }
}

impl<'a> Info<'a> {
    fn new(selection: &Selection<'a>, tally: &Tally) -> Self {
        let profile = selection.profile;
        let mut ends = BTreeMap::new();
        for entry in &tally.entries {
            if counts_as_samples(profile, entry.event) {
                *ends.entry(profile.end_of(entry.stack)).or_default() += entry.weight.samples;
            }
        }

        let events = profile.events.iter().enumerate().map(|(index, event)| {
            let weight: Weight = tally
                .entries
                .iter()
                .filter(|entry| entry.event.0 as usize == index)
                .map(|entry| entry.weight)
                .sum();
            let id = EventId(index as u32);
            let only = if let [only] = &profile.recordings[..] { Some(only) } else { None };
            EventInfo {
                event,
                samples: weight.samples,
                period: weight.period,
                counted: only.and_then(|only| only.counted(id)),
                share_on_counter: only.and_then(|only| only.share_on_counter(id)),
            }
        });
        let adviser = Adviser::new(profile);
        let mut binaries: Vec<_> = count_by_binary(profile, tally)
            .into_iter()
            // A program can have thousands of source files, and they have no problems to report.
            .filter(|(id, _)| {
                !profile[*id].module.kind.is_mark() && profile[*id].module.kind != ModuleKind::Interpreted
            })
            .map(|(id, counts)| describe(&adviser, id, counts))
            .collect();
        binaries.sort_by_key(|info| (std::cmp::Reverse(info.samples), &info.binary.module.path));
        let sampled = || tally.entries.iter().filter(|entry| counts_as_samples(profile, entry.event));
        let marked = with_unconfirmed_callers(selection, sampled());
        Self {
            profile,
            samples: ends.values().sum(),
            lost_samples: lost_samples(profile),
            ends,
            unconfirmed_stacks: marked.iter().map(|entry| entry.weight.samples).sum(),
            interpreted: InterpretedStacks::count(profile, sampled(), &marked),
            events: events.collect(),
            binaries,
            duration: profile.duration().unwrap_or(tally.end),
        }
    }

    pub fn complete_stacks(&self) -> u64 {
        self.ends.get(&StackEnd::Root).copied().unwrap_or(0)
    }
}

/// Blocked time is not sampled at a rate, and the samples of `in-use` repeat those of `allocated`.
fn counts_as_samples(profile: &Profile, event: EventId) -> bool {
    !matches!(profile[event].kind, EventKind::BlockedTime | EventKind::InUse)
}

fn count_by_binary(profile: &Profile, tally: &Tally) -> BTreeMap<BinaryId, Counts> {
    let mut counts = BTreeMap::<BinaryId, Counts>::new();
    let mut counted = vec![LastCounted::default(); profile.binaries.len()];
    for (index, entry) in tally.entries.iter().enumerate() {
        let samples = if counts_as_samples(profile, entry.event) { entry.weight.samples } else { 0 };
        for (depth, node) in profile.frames(entry.stack).enumerate() {
            let address = &profile[node.address];
            let (counts, counted) =
                (counts.entry(address.binary).or_default(), &mut counted[address.binary.0 as usize]);
            if depth == 0 {
                counts.own += samples;
                counts.unnamed += if address.is_named() { 0 } else { samples };
                counts.without_lines += if lacks_lines(profile, address) { samples } else { 0 };
            } else if !address.is_named() && counted.unnamed_caller.replace(index) != Some(index) {
                counts.unnamed_callers += samples;
            }
            let caller_method = profile.node(node.parent).map(|caller| caller.method);
            if caller_method == Some(UnwindMethod::ReadLater)
                && node.method != UnwindMethod::ReadLater
                && !profile.module_at(node.address).kind.is_mark()
            {
                counts.read_later += samples;
            }
            if caller_method == Some(UnwindMethod::FramePointer)
                && counted.frame_pointer_step.replace(index) != Some(index)
            {
                counts.by_frame_pointer += samples;
            }
            if node.parent < StackId::FIRST_NODE
                && !matches!(node.end, StackEnd::Root | StackEnd::NotRecorded)
            {
                *counts.cut.entry(node.end).or_default() += samples;
            }
        }
    }
    counts
}

fn describe<'a>(adviser: &Adviser<'a>, id: BinaryId, counts: Counts) -> BinaryInfo<'a> {
    let binary = &adviser.profile[id];
    let mut problems = Vec::new();
    let mut add =
        |kind, samples, Advice { cause, remedy }| problems.push(Problem { kind, samples, cause, remedy });
    let on_unnamed = || {
        let advice = adviser.on_unnamed(id);
        Advice { cause: format!("it {}", advice.cause), ..advice }
    };
    if counts.unnamed > 0 {
        add(ProblemKind::Unnamed, counts.unnamed, on_unnamed());
    } else if counts.unnamed_callers > 0 {
        add(ProblemKind::UnnamedCallers, counts.unnamed_callers, on_unnamed());
    }
    if counts.without_lines > 0 {
        add(ProblemKind::NoLines, counts.without_lines, adviser.on_missing_lines(id));
    }
    if binary.module.kind == ModuleKind::File && counts.by_frame_pointer > 0 {
        add(ProblemKind::FramePointerSteps, counts.by_frame_pointer, adviser.on_frame_pointer_steps(id));
    }
    if counts.read_later > 0 {
        let cause = "the rest was read from the running thread, and confirmed".into();
        add(ProblemKind::CallersReadLater, counts.read_later, Advice { cause, remedy: String::new() });
    }
    for (end, samples) in counts.cut {
        add(ProblemKind::CutStacks, samples, adviser.on_cut_stack(end, Some(id)));
    }
    BinaryInfo { binary, samples: counts.own, problems }
}
