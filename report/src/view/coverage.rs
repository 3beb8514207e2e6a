//! Time that has no samples. There are three accounts of it: the samples, the event's own count, and the scheduler's.

use precord_format::{CpuTime, Rate, Unit};

use super::trust::{Note, lost_samples};
use super::{Measure, Tally};
use crate::profile::{Profile, Recording};
use crate::render::units::{amount, percent};

/// With fewer, even a function at 50% is uncertain by ten points.
const FEW_SAMPLES: u64 = 100;
/// A gap of fewer periods than this may be chance.
const SURE_PERIODS: f64 = 20.0;
const MILLISECOND: f64 = 1e6;

fn nanoseconds(value: f64) -> String {
    amount(value as u64, Unit::Nanoseconds)
}

/// The scheduler's account, if it is of the same stretch as the events'.
fn matching_cpu_time(recording: &Recording) -> Option<CpuTime> {
    recording.cpu_time().filter(|_| recording.unwatched_cpu_time().is_none())
}

pub fn unwatched(recording: &Recording) -> Option<Note> {
    let (cpu, unwatched) = recording.cpu_time().zip(recording.unwatched_cpu_time())?;
    let share = 100.0 * unwatched as f64 / cpu.both() as f64;
    let text = format!(
        "{} of the CPU time ({}) was not watched: the clock stops in switches, exits and pauses, and outside the chosen tasks and CPUs",
        percent(share),
        nanoseconds(unwatched as f64)
    );
    Some(Note::new("unwatched", Some(share), text, ""))
}

/// (what a clock counted, how much of that has no samples, kept or lost).
fn clock_gap(profile: &Profile, tally: &Tally) -> Option<(f64, f64)> {
    let [recording] = &profile.recordings[..] else { return None };
    let (event, total) = recording.clock().filter(|_| !recording.is_trimmed)?;
    let sampled = tally.whole_event(event);
    let lost = lost_samples(profile) as f64 * sampled.period as f64 / sampled.samples.max(1) as f64;
    Some((total.value as f64, (total.value as f64 - sampled.period as f64 - lost).max(0.0)))
}

pub fn kernel_left_out(profile: &Profile, recording: &Recording, tally: &Tally) -> Option<Note> {
    const WHICH: &str = "the kernel, which this user may not sample";
    recording.totals.as_ref().filter(|_| recording.events.iter().any(|(event, _)| event.kernel_refused))?;
    let (share, text) = match (matching_cpu_time(recording), clock_gap(profile, tally)) {
        (Some(cpu), gap) => {
            // The scheduler may divide the time by ticks, with which a program can keep step.
            let kernel = gap.map_or(f64::MAX, |(_, gap)| gap).min(cpu.kernel_ns as f64);
            let share = Some(100.0 * kernel / cpu.both() as f64).filter(|share| *share >= 0.1)?;
            let whose = if recording.is_trimmed { "whole run's " } else { "" };
            (
                Some(share),
                format!("{} of the {whose}CPU time ({}) was in {WHICH}", percent(share), nanoseconds(kernel)),
            )
        }
        (None, Some((counted, gap))) => {
            let share = (gap > SURE_PERIODS * MILLISECOND).then_some(100.0 * gap / counted)?;
            let text = format!(
                "{} of the CPU time ({}) was in {WHICH}, or in threads that lived for less than one period",
                percent(share),
                nanoseconds(gap)
            );
            (Some(share), text)
        }
        (None, None) => (None, format!("An unknown share of the CPU time was in {WHICH}")),
    };
    Some(Note::new(
        "kernel_not_sampled",
        share,
        text,
        "record with sudo, or set kernel.perf_event_paranoid=1",
    ))
}

/// Too few samples, or samples that stand for much less than the counter saw.
pub fn shortfall(profile: &Profile, tally: &Tally, measure: &Measure) -> Option<Note> {
    if measure.has_off_cpu {
        return None;
    }
    let (mut counted, mut explained) = (0.0, 0.0);
    for recording in &profile.recordings {
        for (event, id) in recording.events.iter().filter(|(_, id)| measure.events.contains(id)) {
            if recording.share_on_counter(*id) == Some(0.0) {
                // The recorder's remark says why.
                return None;
            }
            let value = recording.counted(*id).map_or(f64::NAN, |counted| counted as f64);
            counted += value;
            // The clocks count on where they are not sampled.
            explained += match matching_cpu_time(recording) {
                _ if event.unit != Unit::Nanoseconds || event.kernel && event.user => 0.0,
                Some(cpu) if event.user => value * cpu.kernel_ns as f64 / cpu.both() as f64,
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
        && missed > SURE_PERIODS * mean.max(if measure.unit == Unit::Nanoseconds { MILLISECOND } else { 1.0 })
    {
        let share = 100.0 * missed / counted;
        let is_refused = measure.events.iter().any(|event| profile[*event].kernel_refused);
        let or_kernel =
            if is_refused && measure.unit == Unit::Nanoseconds { ", or run in the kernel" } else { "" };
        let text = format!(
            "{} of what the counter saw has no samples, which skews the shares. That happens when threads live for less than one period{or_kernel}",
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
