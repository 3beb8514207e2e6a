//! The note on multiplexed hardware counters, and an estimate of how much of an event the lost samples covered.

use precord_format::{EventId, Rate};

use crate::note::{Note, NoteKind};
use crate::profile::{Profile, Recording};
use crate::query::{Measure, Tally};
use crate::text::units::percent;

pub fn multiplexed(profile: &Profile, measure: &Measure) -> Option<Note> {
    let shares = profile
        .recordings
        .iter()
        .flat_map(|recording| measure.events().filter_map(|event| recording.share_on_counter(event)));
    let least = 100.0 * shares.filter(|share| *share > 0.0).reduce(f64::min)?;
    let text = format!(
        "The event had a hardware counter for {} of the time, so its numbers are scaled estimates",
        percent(least)
    );
    Some(Note::new(
        NoteKind::Multiplexed,
        Some(100.0 - least),
        text,
        "record fewer events at a time for exact ones",
    ))
}

/// The percentage of the measure that `lost` lost samples represent. `None` if that is less than one mean period.
pub fn lost_share(profile: &Profile, tally: &Tally, measure: &Measure, lost: u64) -> Option<f64> {
    /// Each thread may leave one period unfinished. The estimate allows for at most this many threads.
    const MAX_THREADS: usize = 20;
    /// The kernel discards unfinished periods as it tunes their length, up to about this many.
    const DISCARDED_PERIODS: usize = 4;
    let kept = tally.unfiltered_weight(measure);
    let share_by_sample_count = 100.0 * lost as f64 / (lost as f64 + kept.samples as f64);
    // When sampling by frequency, the kernel starts at a period of 1. A burst of such samples can fill a ring buffer,
    // yet represents almost no events. The number of lost samples would then overstate the loss, so the share is capped
    // by how far the samples' periods fall short of the event's count.
    let counted = |event: EventId| {
        let counts = profile.recordings.iter().map(|recording: &Recording| recording.counted(event));
        counts.sum::<Option<u64>>().filter(|_| matches!(profile[event].rate, Rate::Frequency(_)))
    };
    let Some(counted) = measure.events().map(counted).sum::<Option<u64>>().filter(|_| kept.samples > 0)
    else {
        return (lost > 0).then_some(share_by_sample_count);
    };
    let mean = kept.period as f64 / kept.samples as f64;
    let unfinished = mean * (DISCARDED_PERIODS + (profile.threads.len() - 1).min(MAX_THREADS)) as f64;
    let missing = counted as f64 - kept.period as f64 - unfinished;
    (lost > 0 && missing >= mean).then(|| share_by_sample_count.min(100.0 * missing / counted as f64))
}
