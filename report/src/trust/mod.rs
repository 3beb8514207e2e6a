//! Notes: warnings about the quality of the data, each with the share that it affects and a remedy.
//!
//! This file has the notes on the file and on lost records. `counters` has those on multiplexing, `coverage` those
//! on time without samples, `heap` those on the heap, and `frames` those on stacks, names and lines. `advice` has the text of causes and
//! remedies. It uses `origin` to find out whether a binary is the user's, a package's or a language runtime's.

pub mod advice;
mod counters;
mod coverage;
mod frames;
mod heap;
mod origin;

use precord_format::{LossKind, Rate};

use self::advice::Adviser;
use self::counters::{lost_share, multiplexed};
use self::coverage::{few_samples, kernel_left_out, unsampled, unwatched};
pub(crate) use self::frames::with_unconfirmed_callers;
use crate::note::{Note, NoteKind, ON_SIMULATION};
use crate::profile::{Profile, Recording};
use crate::query::{Measure, Selection, Tally};
use crate::text::units::{count, percent};

/// The notes at the top of a report. Those that affect less than `MIN_PERCENT` of the weight appear only in `info`.
pub fn notes(selection: &Selection, tally: &Tally) -> Vec<Note> {
    const MIN_PERCENT: f64 = 0.5;
    let mut notes = all_notes(selection, tally);
    // Damage is always reported: its share is of the file's bytes, and a few lost bytes can affect any share of the
    // samples.
    notes.retain(|note| {
        note.kind == NoteKind::Damaged || note.percent.is_none_or(|share| share >= MIN_PERCENT)
    });
    notes
}

pub fn all_notes(selection: &Selection, tally: &Tally) -> Vec<Note> {
    let profile = selection.profile;
    let adviser = Adviser::new(profile);
    let mut notes = Vec::new();
    if selection.measures.iter().any(|measure| measure.is_simulated) {
        notes.push(Note::new(NoteKind::Simulated, None, ON_SIMULATION, ""));
    }
    let is_only_heap =
        !selection.measures.is_empty() && selection.measures.iter().all(|measure| measure.kind.is_heap());
    for (index, recording) in profile.recordings.iter().enumerate() {
        let mut own = of_recording(recording);
        own.extend(heap::of_recording(selection, index));
        if !is_only_heap {
            own.extend(kernel_left_out(profile, recording, tally));
            own.extend(unwatched(recording));
        }
        if profile.recordings.len() > 1 {
            prefix(&mut own, &recording.name);
        }
        notes.extend(own);
    }
    notes.extend(heap::on_moment(selection, tally));
    for measure in &selection.measures {
        let mut own = losses(profile, tally, measure);
        own.extend(multiplexed(profile, measure));
        own.extend(missing_blocked_time(selection, measure));
        own.extend(unsampled(profile, tally, measure));
        own.extend(few_samples(profile, tally, measure));
        own.extend(frames::all(&adviser, selection, tally, measure));
        if selection.measures.len() > 1 {
            prefix(&mut own, &measure.name);
        }
        notes.extend(own);
    }
    notes
}

/// Starts each note's text with `subject`, the recording or event that the note is about.
fn prefix(notes: &mut [Note], subject: &str) {
    for note in notes {
        note.text = format!("{subject}: {}", note.text);
    }
}

fn missing_blocked_time(selection: &Selection, measure: &Measure) -> Option<Note> {
    let event = measure.blocked_time?;
    let lacks_it = |recording: &&Recording| recording.events.iter().all(|(_, id)| *id != event);
    let text = if selection.filter.cpus.is_empty() {
        let recording = selection.profile.recordings.iter().find(lacks_it)?;
        format!("{} was recorded without --off-cpu, so its blocked time is missing", recording.name)
    } else {
        "Blocked time is on no CPU, so --cpu leaves it out".into()
    };
    Some(Note::new(NoteKind::NoBlockedTime, None, text, ""))
}

/// The total `count` of the recording's losses for which `counts` is true.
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
        notes.push(Note::new(NoteKind::Damaged, Some(share), text, "copy the file again, or record again"));
    }
    if !recording.is_finished && !recording.is_live {
        let text = "The recording is unfinished: its recorder is still running, or was killed, or the file is cut short";
        notes.push(Note::new(NoteKind::Unfinished, None, text, ""));
    }
    notes.extend(
        recording
            .remarks
            .iter()
            .filter(|remark| remark.is_doubt)
            .map(|remark| Note::new(NoteKind::Remark, None, &remark.text, "")),
    );
    let tasks = lost(recording, |loss| loss.kind == LossKind::TaskRecords);
    if tasks > 0 {
        let text = format!(
            "{} records of mappings, threads or switches were lost, so some names or blocked time may be missing",
            count(tasks)
        );
        notes.push(Note::new(
            NoteKind::LostRecords,
            None,
            text,
            "raise ulimit -l, or record on a less busy machine",
        ));
    }
    let unreadable = lost(recording, |loss| matches!(loss.kind, LossKind::Unreadable | LossKind::Other));
    if unreadable > 0 {
        notes.push(Note::new(
            NoteKind::UnreadableRecords,
            None,
            format!("{} of the kernel's records could not be read", count(unreadable)),
            "",
        ));
    }
    notes
}

fn losses(profile: &Profile, tally: &Tally, measure: &Measure) -> Vec<Note> {
    if measure.kind.is_heap() {
        return Vec::new();
    }
    let of_kind = |kind| {
        let is_of_measure = |loss: &precord_format::Loss| {
            loss.kind == kind && loss.event.is_none_or(|event| measure.includes(event))
        };
        profile
            .recordings
            .iter()
            .fold(0u64, |sum, recording| sum.saturating_add(lost(recording, is_of_measure)))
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
    let all = causes.iter().fold(0u64, |sum, (kind, ..)| sum.saturating_add(of_kind(*kind)));
    let share_of_all = lost_share(profile, tally, measure, all);
    let mut notes = Vec::new();
    for (kind, cause, remedy) in causes {
        if let (lost @ 1.., Some(share_of_all)) = (of_kind(kind), share_of_all) {
            let share = share_of_all * lost as f64 / all as f64;
            notes.push(Note::new(
                NoteKind::LostSamples,
                Some(share),
                format!("{} samples ({}) were lost because {cause}", count(lost), percent(share)),
                remedy,
            ));
        }
    }
    if let times @ 1.. = of_kind(LossKind::Throttled) {
        let often = if times == 1 { "once".into() } else { format!("{} times", count(times)) };
        let text = format!("The kernel throttled sampling {often}, so busy stretches are undercounted");
        notes.push(Note::new(NoteKind::Throttled, None, text, slower));
    }
    notes
}
