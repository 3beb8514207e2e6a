//! Notes on the frames of the samples: stacks that are cut, addresses without names, and functions without lines.

use std::collections::BTreeMap;

use precord_format::{CallGraph, ModuleKind, StackEnd, StackId, UnwindMethod};

use super::advice::{Advice, Adviser, lacks_lines};
use crate::note::{Note, NoteKind};
use crate::profile::{Address, BinaryId, Profile};
use crate::query::{Entry, Measure, Selection, ShownStack, Tally, Weight};
use crate::text::units::percent;

/// Missing line information gets a note only if it affects at least this percentage of the weight in one binary.
const HOT_PERCENT: f64 = 10.0;

pub fn all(adviser: &Adviser, selection: &Selection, tally: &Tally, measure: &Measure) -> Vec<Note> {
    let (profile, kept) = (adviser.profile, tally.kept(measure));
    let by_address = weights_by_address(selection, tally, measure);
    let what = if measure.kind.is_heap() { "the bytes" } else { "samples" };
    let mut notes = cut_stacks(adviser, tally, measure, kept);
    notes.extend(sampled_waits(profile, tally, measure, kept));
    notes.extend(unconfirmed_callers(selection, tally, measure, kept));
    notes.extend(unnamed(adviser, &by_address, kept, what));
    notes.extend(no_lines(adviser, &by_address, kept, what));
    notes
}

fn cut_stacks(adviser: &Adviser, tally: &Tally, measure: &Measure, kept: Weight) -> Vec<Note> {
    let profile = adviser.profile;
    let mut by_end = BTreeMap::<StackEnd, Weight>::new();
    for entry in tally.entries_of(measure) {
        let end = profile.end_of(entry.stack);
        if end != StackEnd::Root {
            *by_end.entry(end).or_default() += entry.weight;
        }
    }

    let mut notes = Vec::new();
    for end in [StackEnd::Dropped, StackEnd::Forbidden, StackEnd::NotCaught] {
        if let Some(share) = by_end.remove(&end).map(|weight| weight.percent_of(kept)) {
            let Advice { cause, remedy } = adviser.on_cut_stack(end, None);
            let text = format!("{} of the time is under [no stack]: {cause}", percent(share));
            notes.push(Note::new(NoteKind::NoStack, Some(share), text, remedy));
        }
    }
    if by_end.is_empty() {
        return notes;
    }
    let all_cut: Weight = by_end.values().copied().sum();
    let share = all_cut.percent_of(kept);
    let run = profile.recordings.iter().find_map(|recording| recording.run.as_ref());
    if run.is_some_and(|run| run.call_graph == CallGraph::None) {
        let text = "Stacks were not recorded, so totals are the same as self";
        notes.push(Note::new(NoteKind::CutStacks, Some(share), text, ""));
        return notes;
    }

    let outermost = outermost_binaries(profile);
    let mut by_end_and_binary = BTreeMap::<_, Weight>::new();
    for entry in tally.entries_of(measure) {
        let end = profile.end_of(entry.stack);
        if by_end.contains_key(&end) {
            *by_end_and_binary.entry((end, outermost[entry.stack.0 as usize])).or_default() += entry.weight;
        }
    }
    let mut by_advice = BTreeMap::<Advice, Weight>::new();
    for ((end, binary), weight) in by_end_and_binary {
        *by_advice.entry(adviser.on_cut_stack(end, binary)).or_default() += weight;
    }
    if let Some((Advice { cause, remedy }, most)) = by_advice.into_iter().max_by_key(|(_, weight)| *weight) {
        let part = if most == all_cut { String::new() } else { percent(most.percent_of(kept)) + " " };
        let text = format!("{} of stacks are cut short, {part}because {cause}", percent(share));
        notes.push(Note::new(NoteKind::CutStacks, Some(share), text, remedy));
    }
    notes
}

fn sampled_waits(profile: &Profile, tally: &Tally, measure: &Measure, kept: Weight) -> Option<Note> {
    measure.blocked_time?;
    let is_estimated =
        |entry: &&Entry| profile.node(entry.stack).is_some_and(|node| node.method == UnwindMethod::Estimated);
    let weight: Weight = tally.entries_of(measure).filter(is_estimated).map(|entry| entry.weight).sum();
    let share = Some(weight.percent_of(kept)).filter(|share| *share > 0.0)?;
    let text =
        format!("{} of the time is in short waits or preemptions, whose stacks are sampled", percent(share));
    Some(Note::new(NoteKind::SampledWaits, Some(share), text, "to have each one, record with sudo"))
}

/// The entries whose stacks, as they are shown, have the mark of an unconfirmed join.
pub fn with_unconfirmed_callers<'a>(
    selection: &Selection,
    entries: impl Iterator<Item = &'a Entry>,
) -> Vec<&'a Entry> {
    let profile = selection.profile;
    if !profile.binaries.iter().any(|binary| binary.module.kind == ModuleKind::Join) {
        return Vec::new();
    }
    let mut is_marked = vec![false; selection.shown_stack_count()];
    for index in 0..is_marked.len() {
        if let Some(node) = selection.node(ShownStack(index as u32)) {
            is_marked[index] = is_marked[node.callers.0 as usize]
                || profile.module_at(node.frame.address).kind == ModuleKind::Join;
        }
    }
    entries.filter(|entry| is_marked[selection.shown(entry.stack).0 as usize]).collect()
}

fn unconfirmed_callers(
    selection: &Selection,
    tally: &Tally,
    measure: &Measure,
    kept: Weight,
) -> Option<Note> {
    let marked = with_unconfirmed_callers(selection, tally.entries_of(measure));
    let weight: Weight = marked.into_iter().map(|entry| entry.weight).sum();
    let share = Some(weight.percent_of(kept)).filter(|share| *share > 0.0)?;
    let text = format!(
        "{} of stacks have [unconfirmed callers]: the callers of that mark were read at another moment, and may \
         belong to another call",
        percent(share)
    );
    Some(Note::new(NoteKind::UnconfirmedCallers, Some(share), text, ""))
}

/// For each `StackId`, the binary of its outermost frame.
fn outermost_binaries(profile: &Profile) -> Vec<Option<BinaryId>> {
    let mut binaries = vec![None; profile.nodes.len()];
    for (index, node) in profile.nodes.iter().enumerate().skip(StackId::FIRST_NODE.0 as usize) {
        binaries[index] = binaries[node.parent.0 as usize].or(Some(profile[node.address].binary));
    }
    binaries
}

/// For each `AddressId`, the weight of the samples whose innermost address it is.
fn weights_by_address(selection: &Selection, tally: &Tally, measure: &Measure) -> Vec<Weight> {
    let mut by_address = vec![Weight::default(); selection.profile.addresses.len()];
    for entry in tally.entries_of(measure) {
        if let Some(address) = selection.innermost_address(entry.stack) {
            by_address[address.0 as usize] += entry.weight;
        }
    }
    by_address
}

/// For each binary, the weight of its addresses that pass `matches`.
fn weights_by_binary(
    profile: &Profile,
    by_address: &[Weight],
    matches: impl Fn(&Address) -> bool,
) -> BTreeMap<BinaryId, Weight> {
    let mut by_binary = BTreeMap::<BinaryId, Weight>::new();
    for (address, weight) in profile.addresses.iter().zip(by_address) {
        if weight.samples > 0 && matches(address) {
            *by_binary.entry(address.binary).or_default() += *weight;
        }
    }
    by_binary
}

fn unnamed(adviser: &Adviser, by_address: &[Weight], kept: Weight, what: &str) -> Option<Note> {
    let profile = adviser.profile;
    let by_binary = weights_by_binary(profile, by_address, |address| !address.is_named());
    let (&most, weight) = by_binary.iter().max_by_key(|(_, weight)| **weight)?;
    let share = by_binary.values().copied().sum::<Weight>().percent_of(kept);
    let (Advice { cause, remedy }, name) = (adviser.on_unnamed(most), &profile[profile[most].name]);
    let part = if by_binary.len() > 1 { percent(weight.percent_of(kept)) + " " } else { String::new() };
    let text = format!("{} of {what} are unnamed, {part}because {name} {cause}", percent(share));
    Some(Note::new(NoteKind::Unnamed, Some(share), text, remedy))
}

fn no_lines(adviser: &Adviser, by_address: &[Weight], kept: Weight, what: &str) -> Vec<Note> {
    let profile = adviser.profile;
    let unnamed = weights_by_binary(profile, by_address, |address| !address.is_named());
    let mut notes = Vec::new();
    for (binary, weight) in weights_by_binary(profile, by_address, |address| lacks_lines(profile, address)) {
        let share = weight.percent_of(kept);
        // If much of the binary is unnamed, the note from `unnamed` already asks for its debug information.
        let is_stripped = unnamed.get(&binary).is_some_and(|weight| weight.percent_of(kept) >= HOT_PERCENT);
        if share >= HOT_PERCENT && !is_stripped {
            let (Advice { cause, remedy }, name) =
                (adviser.on_missing_lines(binary), &profile[profile[binary].name]);
            let text = format!("{} of {what} are in {name}, and {cause}", percent(share));
            notes.push(Note::new(NoteKind::NoLines, Some(share), text, remedy));
        }
    }
    notes
}
