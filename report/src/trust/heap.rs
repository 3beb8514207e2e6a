//! Notes on a heap profile: what was lost, and the memory that it does not explain.

use precord_format::{EventId, EventKind};

use crate::note::{Note, NoteKind};
use crate::profile::{Level, Profile};
use crate::query::{Measure, Moment, Selection, Tally};
use crate::text::units::{bytes, count};

/// Even a small program has some megabytes of stacks, globals and relocated data.
const LEAST_UNSEEN_BYTES: u64 = 20_000_000;
const LEAST_NOTABLE_PEAK_BYTES: u64 = 1_000_000;

/// The notes on one recording. There are none unless the selection has one of the heap's events.
pub fn of_recording(selection: &Selection, index: usize) -> Vec<Note> {
    let recording = &selection.profile.recordings[index];
    let is_recorded =
        |measure: &&Measure| measure.kind.is_heap() && recording.event_as_opened(measure.event).is_some();
    let measures: Vec<_> = selection.measures.iter().filter(is_recorded).collect();
    let mut notes = Vec::new();
    if measures.is_empty() {
        return notes;
    }
    let is_of_heap = |event: EventId| selection.profile[event].kind.is_heap();
    if let lost @ 1.. = super::lost(recording, |loss| loss.event.is_some_and(is_of_heap)) {
        let text = format!("{} samples of allocations were lost because the recorder stalled", count(lost));
        notes.push(Note::new(NoteKind::LostSamples, None, text, "the bytes are too low, so record again"));
    }
    if recording.heap.has_lost_frees() {
        let until = match recording.heap.frees_lost_until {
            Some(time) => format!(" before {:.3} s", recording.since_start(time) as f64 / 1e9),
            None => String::new(),
        };
        let text = format!(
            "Some frees may have been lost, so in-use leaves out the blocks that were allocated{until} and not seen to be freed"
        );
        notes.push(Note::new(NoteKind::LostFrees, None, text, "record again"));
    } else if !recording.is_trimmed {
        notes.extend(unseen_memory(selection.profile, index));
    }
    if recording.is_trimmed && measures.iter().any(|measure| measure.kind == EventKind::InUse) {
        let text = "in-use has only the blocks that were allocated in the part that --keep-last has kept";
        notes.push(Note::new(NoteKind::UnseenMemory, None, text, ""));
    }
    notes
}

pub fn on_moment(selection: &Selection, tally: &Tally) -> Option<Note> {
    let note = |text: String, remedy| Note::new(NoteKind::MomentInUse, None, text, remedy);
    let in_use = selection.measures.iter().find(|measure| measure.kind == EventKind::InUse);
    if selection.filter.at != Moment::End {
        return in_use
            .is_none()
            .then(|| note("--at has no effect on this event".into(), "add --event in-use"));
    }
    let at_end = tally.unfiltered_weight(in_use.filter(|_| selection.profile.recordings.len() == 1)?).period;
    let peak = selection.profile.peak_of_whole_heap(0).ok()?.bytes;
    (peak >= LEAST_NOTABLE_PEAK_BYTES && at_end < peak / 4).then(|| {
        let text = format!(
            "in-use is of the end, when only {} of the peak's {} were left. A program that frees everything as it \
             exits hides its leaks",
            bytes(at_end),
            bytes(peak)
        );
        note(text, "add --at peak")
    })
}

/// Peaks are compared, because an allocator keeps much of what has been freed.
fn unseen_memory(profile: &Profile, recording: usize) -> Option<Note> {
    let mut resident = Level::default();
    profile.resident_levels(recording, |_| true, |level| resident = resident.higher(level));
    if resident.bytes < LEAST_UNSEEN_BYTES {
        return None;
    }
    let heap = profile.peak_of_whole_heap(recording).ok()?;
    let unseen = resident.bytes.saturating_sub(heap.bytes);
    if unseen < LEAST_UNSEEN_BYTES.max(resident.bytes / 2) {
        return None;
    }
    let text = format!(
        "Up to {} were resident, but the recorded heap never held more than {}. The rest may be stacks, globals, the \
         allocator's overhead, or memory that a runtime manages itself",
        bytes(resident.bytes),
        bytes(heap.bytes)
    );
    let share = 100.0 * unseen as f64 / resident.bytes as f64;
    Some(Note::new(NoteKind::UnseenMemory, Some(share), text, "-e page-faults records what first touches it"))
}
