//! What a reader must know before believing the numbers: each doubt with its share and its remedy.

use std::collections::BTreeMap;

use precord_format::{CallGraph, LossKind, Rate, StackEnd, Unit};

use super::explain::{explain_end, explain_unnamed};
use super::{Measure, Selection, Tally, Weight};
use crate::profile::{BinaryId, Profile, Recording};
use crate::render::units::{amount, count, percent};

/// With fewer, even a function at 50% is uncertain by ten points.
const FEW_SAMPLES: u64 = 100;
const FOR_THE_KERNEL: &str = "record with sudo, or set kernel.perf_event_paranoid=1";

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    /// For scripts.
    pub kind: &'static str,
    pub percent: Option<f64>,
    pub text: String,
    pub remedy: String,
}

impl Note {
    pub fn new(
        kind: &'static str,
        percent: Option<f64>,
        text: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { kind, percent, text: text.into(), remedy: remedy.into() }
    }

    /// In a few words, where there is no room for more.
    pub fn brief(&self) -> String {
        let share = self.percent.map(|share| percent(share) + " ").unwrap_or_default();
        format!("{share}{}", self.kind.replace('_', " "))
    }
}

impl std::fmt::Display for Note {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if self.remedy.is_empty() {
            write!(f, "{}.", self.text)
        } else {
            write!(f, "{}; {}.", self.text, self.remedy)
        }
    }
}

pub fn notes(selection: &Selection, tally: &Tally) -> Vec<Note> {
    let profile = selection.profile;
    let mut notes = Vec::new();
    for recording in &profile.recordings {
        let mut own = of_recording(recording);
        for note in own.iter_mut().filter(|_| profile.recordings.len() > 1) {
            note.text = format!("{}: {}", recording.name, note.text);
        }
        notes.extend(own);
    }
    for measure in &selection.measures {
        let mut own = losses(profile, tally, measure);
        own.extend(missing_blocked_time(selection, measure));
        own.extend(shortfall(profile, tally, measure));
        own.extend(cut_stacks(profile, tally, measure));
        own.extend(unnamed(profile, tally, measure));
        for note in own.iter_mut().filter(|_| selection.measures.len() > 1) {
            note.text = format!("{}: {}", measure.name, note.text);
        }
        notes.extend(own);
    }
    notes
}

fn missing_blocked_time(selection: &Selection, measure: &Measure) -> Option<Note> {
    let event = measure.events.last().filter(|_| measure.has_off_cpu)?;
    let lacks_it = |recording: &&Recording| recording.events.iter().all(|(_, id)| id != event);
    let text = match selection.profile.recordings.iter().find(lacks_it) {
        _ if !selection.filter.cpus.is_empty() => "Blocked time is on no CPU, so --cpu leaves it out".into(),
        recording => {
            format!("{} was recorded without --off-cpu, so its blocked time is missing", recording?.name)
        }
    };
    Some(Note::new("no_blocked_time", None, text, ""))
}

fn lost(recording: &Recording, counts: impl Fn(&precord_format::Loss) -> bool) -> u64 {
    recording.losses.iter().filter(|loss| counts(loss)).fold(0, |sum, loss| sum.saturating_add(loss.count))
}

pub fn lost_samples(profile: &Profile) -> u64 {
    profile
        .recordings
        .iter()
        .fold(0, |sum, recording| sum.saturating_add(lost(recording, |loss| loss.kind.counts_samples())))
}

fn of_recording(recording: &Recording) -> Vec<Note> {
    let mut notes = Vec::new();
    if recording.damaged_bytes > 0 {
        let share = 100.0 * recording.damaged_bytes as f64 / recording.bytes.max(1) as f64;
        let text = format!(
            "{} bytes of the file ({}) are damaged, and what they held is missing",
            count(recording.damaged_bytes),
            percent(share)
        );
        notes.push(Note::new("damaged", Some(share), text, "copy the file again, or record again"));
    }
    if !recording.is_finished && !recording.is_live {
        notes.push(Note::new("unfinished", None, "The recording is unfinished: its recorder is still running, or was killed, or the file is cut short", ""));
    }
    notes.extend(
        recording
            .remarks
            .iter()
            .filter(|remark| remark.is_doubt)
            .map(|remark| Note::new("remark", None, &remark.text, "")),
    );
    let tasks = lost(recording, |loss| loss.kind == LossKind::TaskRecords);
    if tasks > 0 {
        let text = format!(
            "{} records of mappings, threads or switches were lost, so some names or blocked time may be missing",
            count(tasks)
        );
        notes.push(Note::new(
            "lost_records",
            None,
            text,
            "raise ulimit -l, or record on a less busy machine",
        ));
    }
    let unreadable = lost(recording, |loss| matches!(loss.kind, LossKind::Unreadable | LossKind::Other));
    if unreadable > 0 {
        notes.push(Note::new(
            "unreadable_records",
            None,
            format!("{} of the kernel's records could not be read", count(unreadable)),
            "",
        ));
    }
    if let Some(cpu) = recording.cpu_time()
        && recording.events.iter().any(|(event, _)| event.kernel_refused)
        && let share @ 0.1.. = 100.0 * cpu.kernel_ns as f64 / (cpu.user_ns as f64 + cpu.kernel_ns as f64)
    {
        let text = format!(
            "{} of the {}CPU time ({}) was in the kernel, which this user may not sample",
            percent(share),
            if recording.is_trimmed { "whole run's " } else { "" },
            amount(cpu.kernel_ns, Unit::Nanoseconds)
        );
        notes.push(Note::new("kernel_not_sampled", Some(share), text, FOR_THE_KERNEL));
    }
    notes
}

fn losses(profile: &Profile, tally: &Tally, measure: &Measure) -> Vec<Note> {
    let of_kind = |kind| {
        let is_ours = |loss: &precord_format::Loss| {
            loss.kind == kind && loss.event.is_none_or(|event| measure.events.contains(&event))
        };
        profile.recordings.iter().fold(0u64, |sum, recording| sum.saturating_add(lost(recording, is_ours)))
    };
    let slower = if let Rate::Period(_) = measure.rate { "raise -c" } else { "lower -F" };
    let causes = [
        (
            LossKind::RingFull,
            "the kernel's ring was full",
            format!("{slower}, raise -m, or use --call-graph dwarf,16384"),
        ),
        (
            LossKind::QueueFull,
            "the recorder fell behind",
            format!("{slower}, or use --call-graph dwarf,16384"),
        ),
        (LossKind::Skipped, "the kernel or the hardware skipped them", slower.into()),
    ];
    let taken = causes.iter().map(|(kind, ..)| of_kind(*kind) as f64).sum::<f64>()
        + tally.whole(measure).samples as f64;
    let mut notes = Vec::new();
    for (kind, cause, remedy) in causes {
        if let lost @ 1.. = of_kind(kind) {
            let share = 100.0 * lost as f64 / taken;
            notes.push(Note::new(
                "lost_samples",
                Some(share),
                format!("{} samples ({}) were lost because {cause}", count(lost), percent(share)),
                remedy,
            ));
        }
    }
    if let times @ 1.. = of_kind(LossKind::Throttled) {
        let often = if times == 1 { "once".into() } else { format!("{} times", count(times)) };
        let text = format!("The kernel throttled sampling {often}, so busy stretches are undercounted");
        notes.push(Note::new("throttled", None, text, slower));
    }
    notes
}

/// Too few samples, or samples that stand for much less than the counter saw.
fn shortfall(profile: &Profile, tally: &Tally, measure: &Measure) -> Option<Note> {
    if measure.has_off_cpu {
        return None;
    }
    let (mut counted, mut explained, mut may_be_kernel) = (0.0, 0.0, false);
    for recording in &profile.recordings {
        let totals = recording.totals.as_ref().filter(|_| !recording.is_trimmed);
        for (index, (event, _)) in
            recording.events.iter().enumerate().filter(|(_, (_, id))| measure.events.contains(id))
        {
            let value = totals
                .and_then(|totals| *totals.events.get(index)?)
                .map_or(f64::NAN, |total| total.value as f64);
            counted += value;
            // The clocks count on where they are not sampled.
            explained += match recording.cpu_time() {
                _ if event.unit != Unit::Nanoseconds || event.kernel && event.user => 0.0,
                Some(cpu) if event.user => {
                    value * cpu.kernel_ns as f64 / (cpu.user_ns as f64 + cpu.kernel_ns as f64)
                }
                None if event.kernel_refused => {
                    may_be_kernel = true;
                    0.0
                }
                _ => f64::NAN,
            };
        }
    }
    let (whole, kept) = (tally.whole(measure), tally.kept(measure));
    let mean = whole.period as f64 / whole.samples.max(1) as f64;
    let has_losses = profile.recordings.iter().any(|recording| !recording.losses.is_empty());
    let is_of_tasks = profile
        .recordings
        .iter()
        .all(|recording| recording.totals.as_ref().is_some_and(|totals| totals.cpu_time.is_some()));
    let missed = counted - explained - whole.period as f64;
    let faster = if let Rate::Period(_) = measure.rate { "lower -c" } else { "raise -F" };
    if !has_losses
        && is_of_tasks
        && missed > 0.1 * counted
        && missed > 20.0 * mean.max(if measure.unit == Unit::Nanoseconds { 1e6 } else { 1.0 })
    {
        let share = 100.0 * missed / counted;
        if may_be_kernel {
            let text = format!(
                "{} of the CPU time has no samples: it was in the kernel, which this user may not sample, or in threads that lived for less than one period",
                percent(share)
            );
            return Some(Note::new("kernel_not_sampled", Some(share), text, FOR_THE_KERNEL));
        }
        let text = format!(
            "{} of what the counter saw has no samples, as happens when threads live for less than one period",
            percent(share)
        );
        return Some(Note::new("unsampled", Some(share), text, faster));
    }
    let is_every_event = measure.rate == Rate::Period(1);
    (kept.samples < FEW_SAMPLES && !is_every_event).then(|| {
        let text = match kept.samples {
            0 => "There are no samples".into(),
            1 => "There is only 1 sample, so shares are rough".into(),
            samples => format!("There are only {samples} samples, so shares are rough"),
        };
        Note::new("few_samples", None, text, format!("record for longer, or {faster}"))
    })
}

fn cut_stacks(profile: &Profile, tally: &Tally, measure: &Measure) -> Vec<Note> {
    let mut by_end = BTreeMap::<StackEnd, Weight>::new();
    tally
        .entries_of(measure)
        .for_each(|entry| *by_end.entry(profile.end_of(entry.stack)).or_default() += entry.weight);
    let kept = tally.kept(measure);
    let run = profile.recordings.iter().find_map(|recording| recording.run.as_ref());
    let explain = |end| explain_end(end, run.map_or(0, |run| run.stack_bytes));
    by_end.remove(&StackEnd::Root);

    let mut notes = Vec::new();
    for end in [StackEnd::Dropped, StackEnd::Forbidden] {
        if let Some(share) = by_end.remove(&end).map(|weight| weight.percent_of(kept)) {
            let (cause, remedy) = explain(end);
            notes.push(Note::new(
                "no_stack",
                Some(share),
                format!("{} of the time is under [no stack]: {cause}", percent(share)),
                remedy,
            ));
        }
    }
    let Some((&end, &most)) = by_end.iter().max_by_key(|(_, weight)| **weight) else { return notes };
    let share = by_end.values().copied().sum::<Weight>().percent_of(kept);
    let (cause, remedy) = explain(end);
    let is_binarys_fault =
        matches!(end, StackEnd::BadUnwindInfo | StackEnd::Unmapped | StackEnd::BinaryUnreadable);
    let remedy = if is_binarys_fault { "`preport info` names the binary where they stop" } else { remedy };
    notes.push(if run.is_some_and(|run| run.call_graph == CallGraph::None) {
        Note::new("cut_stacks", Some(share), "Stacks were not recorded, so totals are the same as self", "")
    } else {
        let because = if by_end.len() > 1 {
            format!("{} because", percent(most.percent_of(kept)))
        } else {
            "because".into()
        };
        Note::new(
            "cut_stacks",
            Some(share),
            format!("{} of stacks are cut short, {because} {cause}", percent(share)),
            remedy,
        )
    });
    notes
}

fn unnamed(profile: &Profile, tally: &Tally, measure: &Measure) -> Option<Note> {
    let mut by_binary = BTreeMap::<BinaryId, Weight>::new();
    for entry in tally.entries_of(measure) {
        if let Some(address) =
            profile.node(entry.stack).map(|node| &profile[node.address]).filter(|address| !address.is_named())
        {
            *by_binary.entry(address.binary).or_default() += entry.weight;
        }
    }
    let (&most, weight) = by_binary.iter().max_by_key(|(_, weight)| **weight)?;
    let kept = tally.kept(measure);
    let share = by_binary.values().copied().sum::<Weight>().percent_of(kept);
    let ((cause, remedy), name) = (explain_unnamed(profile, &profile[most]), &profile[profile[most].name]);
    let part = if by_binary.len() > 1 {
        format!(", {} because", percent(weight.percent_of(kept)))
    } else {
        ", because".into()
    };
    Some(Note::new(
        "unnamed",
        Some(share),
        format!("{} of samples are unnamed{part} {name} {cause}", percent(share)),
        remedy,
    ))
}
