//! What a recording holds, and how well each binary could be named and unwound.

use std::collections::BTreeMap;

use precord_format::{Event, EventId, ModuleKind, StackEnd, StackId, UnwindMethod};

use super::explain::{Advice, Adviser, lacks_lines};
use super::trust::lost_samples;
use super::{Selection, Tally};
use crate::profile::{Binary, BinaryId, Profile};

pub struct EventInfo<'a> {
    pub event: &'a Event,
    pub samples: u64,
    pub period: u64,
    pub counted: Option<u64>,
    /// From 0 to 1, if it had to share the hardware counters.
    pub share_on_counter: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum TroubleKind {
    Unnamed,
    UnnamedCallers,
    NoLines,
    FramePointerSteps,
    CallersReadLater,
    CutStacks,
}

impl TroubleKind {
    /// (for scripts, for people after "of samples").
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Unnamed => ("unnamed", "are unnamed"),
            Self::UnnamedCallers => ("unnamed_callers", "have unnamed callers here"),
            Self::NoLines => ("no_lines", "have no source lines"),
            Self::FramePointerSteps => ("frame_pointer_steps", "were unwound by frame pointer here"),
            Self::CallersReadLater => {
                ("callers_read_later", "pass through a frame too large for the kernel's copy")
            }
            Self::CutStacks => ("cut_stacks", "have stacks that stop here"),
        }
    }
}

/// Something wrong with a binary. Counts are of samples.
pub struct Trouble {
    pub kind: TroubleKind,
    pub samples: u64,
    pub cause: String,
    pub remedy: String,
}

pub struct BinaryInfo<'a> {
    pub binary: &'a Binary,
    /// Taken in it.
    pub samples: u64,
    pub troubles: Vec<Trouble>,
}

pub struct Info<'a> {
    pub profile: &'a Profile,
    pub samples: u64,
    pub lost_samples: u64,
    pub ends: BTreeMap<StackEnd, u64>,
    pub events: Vec<EventInfo<'a>>,
    /// Busiest first.
    pub binaries: Vec<BinaryInfo<'a>>,
    pub duration: u64,
}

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

impl<'a> Info<'a> {
    pub fn new(selection: &Selection<'a>, tally: &Tally) -> Self {
        let profile = selection.profile;
        let mut ends = BTreeMap::new();
        tally
            .entries
            .iter()
            .filter(|entry| profile[entry.event].name != super::OFF_CPU)
            .for_each(|entry| *ends.entry(profile.end_of(entry.stack)).or_default() += entry.weight.samples);

        let events = profile.events.iter().enumerate().map(|(index, event)| {
            let weight: super::Weight = tally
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
            .map(|(id, counts)| describe(&adviser, id, counts))
            .collect();
        binaries.sort_by_key(|info| (std::cmp::Reverse(info.samples), &info.binary.module.path));
        Self {
            profile,
            samples: ends.values().sum(),
            lost_samples: lost_samples(profile),
            ends,
            events: events.collect(),
            binaries,
            duration: profile.duration().unwrap_or(tally.end),
        }
    }

    pub fn complete_stacks(&self) -> u64 {
        self.ends.get(&StackEnd::Root).copied().unwrap_or(0)
    }
}

fn count_by_binary(profile: &Profile, tally: &Tally) -> BTreeMap<BinaryId, Counts> {
    let mut counts = BTreeMap::<BinaryId, Counts>::new();
    // By binary, the last entries that were counted as having an unnamed caller and a guessed step there.
    let mut counted = vec![(usize::MAX, usize::MAX); profile.binaries.len()];
    for (index, entry) in tally.entries.iter().enumerate() {
        let samples = if profile[entry.event].name == super::OFF_CPU { 0 } else { entry.weight.samples };
        for (depth, node) in profile.frames(entry.stack).enumerate() {
            let address = &profile[node.address];
            let (counts, counted) =
                (counts.entry(address.binary).or_default(), &mut counted[address.binary.0 as usize]);
            if depth == 0 {
                counts.own += samples;
                counts.unnamed += if address.is_named() { 0 } else { samples };
                counts.without_lines += if lacks_lines(profile, address) { samples } else { 0 };
            } else if !address.is_named() && std::mem::replace(&mut counted.0, index) != index {
                counts.unnamed_callers += samples;
            }
            let step = profile.node(node.parent).map(|caller| caller.method);
            if step == Some(UnwindMethod::ReadLater) && node.method != UnwindMethod::ReadLater {
                counts.read_later += samples;
            }
            if step == Some(UnwindMethod::FramePointer) && std::mem::replace(&mut counted.1, index) != index {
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
    let mut troubles = Vec::new();
    let mut add =
        |kind, samples, Advice { cause, remedy }| troubles.push(Trouble { kind, samples, cause, remedy });
    let on_unnamed = || {
        let advice = adviser.on_unnamed(id);
        Advice { cause: format!("it {}", advice.cause), ..advice }
    };
    if counts.unnamed > 0 {
        add(TroubleKind::Unnamed, counts.unnamed, on_unnamed());
    } else if counts.unnamed_callers > 0 {
        add(TroubleKind::UnnamedCallers, counts.unnamed_callers, on_unnamed());
    }
    if counts.without_lines > 0 {
        add(TroubleKind::NoLines, counts.without_lines, adviser.on_missing_lines(id));
    }
    if binary.module.kind == ModuleKind::File && counts.by_frame_pointer > 0 {
        add(TroubleKind::FramePointerSteps, counts.by_frame_pointer, adviser.on_frame_pointer_steps(id));
    }
    if counts.read_later > 0 {
        let cause = "its callers were read from the running thread, where they never changed".into();
        add(TroubleKind::CallersReadLater, counts.read_later, Advice { cause, remedy: String::new() });
    }
    for (end, samples) in counts.cut {
        add(TroubleKind::CutStacks, samples, adviser.on_cut(end, Some(id)));
    }
    BinaryInfo { binary, samples: counts.own, troubles }
}
