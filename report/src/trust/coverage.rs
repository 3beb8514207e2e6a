//! Notes on what the samples do not cover: the kernel, time in which the events were not counting, and runs that were
//! too short.

use precord_format::{EventKind, LossKind, ModuleKind, Rate, Unit};

use crate::note::{Note, NoteKind};
use crate::profile::{Node, Profile, Recording};
use crate::query::unsampled::{Gap, MIN_GAP_PERIODS, matching_cpu_time};
use crate::query::{Measure, Tally, Weight};
use crate::text::units::{amount, percent};

/// With fewer samples, the 95% confidence interval of a function at 50% is wider than 40% to 60%.
const FEW_SAMPLES: u64 = 100;

const MILLISECOND: f64 = 1e6;

fn nanoseconds(value: f64) -> String {
    amount(value as u64, Unit::Nanoseconds)
}

/// The note on CPU time that the scheduler accounted for while the events were not counting.
pub fn unwatched(recording: &Recording) -> Option<Note> {
    let (cpu, unwatched) = recording.cpu_time().zip(recording.unwatched_cpu_time())?;
    let share = 100.0 * unwatched as f64 / cpu.user_plus_kernel_ns() as f64;
    let text = format!(
        "{} of the CPU time ({}) was not watched: the clock stops in switches, exits and pauses, and outside the chosen tasks and CPUs",
        percent(share),
        nanoseconds(unwatched as f64)
    );
    Some(Note::new(NoteKind::Unwatched, Some(share), text, ""))
}

pub fn kernel_left_out(profile: &Profile, recording: &Recording, tally: &Tally) -> Option<Note> {
    const THE_KERNEL: &str = "the kernel, which this user may not sample";
    if recording.totals.is_none() || !recording.events.iter().any(|(event, _)| event.kernel_refused) {
        return None;
    }
    // The tally's totals are not split by recording, so the gap is usable only if there is a single recording.
    let clock = recording.cpu_time_event().filter(|_| profile.recordings.len() == 1);
    let gap = clock.and_then(|(event, _)| Gap::of(profile, tally, event));
    let estimated = estimated_kernel_time(profile, tally) as f64;
    let whose = if recording.is_trimmed { "whole run's " } else { "" };
    let measured = |part: f64, whole: f64, qualifier: &str| {
        let share = Some(100.0 * part / whole).filter(|share| *share >= 0.1)?;
        let text = format!(
            "{qualifier}{} of the {whose}CPU time ({}) was in {THE_KERNEL}{}",
            percent(share),
            nanoseconds(part),
            if estimated > 0.0 { ", so its callers under [kernel, estimated] are approximate" } else { "" }
        );
        Some((Some(share), text))
    };
    let (share, text) = match (gap, matching_cpu_time(recording)) {
        (Some(Gap { in_kernel: Some(in_kernel), counted, .. }), _) => {
            measured(in_kernel + estimated, counted, "")?
        }
        (Some(gap), _) if gap.other > MIN_GAP_PERIODS * MILLISECOND => {
            measured(gap.other, gap.counted, "Up to ")?
        }
        (Some(_), _) => return None,
        (None, Some(cpu)) => measured(cpu.kernel_ns as f64, cpu.user_plus_kernel_ns() as f64, "")?,
        (None, None) => (None, format!("An unknown share of the CPU time was in {THE_KERNEL}")),
    };
    Some(Note::new(
        NoteKind::KernelNotSampled,
        share,
        text,
        "record with sudo, or set kernel.perf_event_paranoid=1",
    ))
}

/// The part of the kernel's time that the recorder has charged to interpreted functions.
fn estimated_kernel_time(profile: &Profile, tally: &Tally) -> u64 {
    let is_estimate = |node: &Node| profile.module_at(node.address).kind == ModuleKind::KernelTime;
    let entries = tally.entries.iter().filter(|entry| profile.node(entry.stack).is_some_and(is_estimate));
    entries.map(|entry| entry.weight).sum::<Weight>().period
}

fn how_to_sample_faster(rate: Rate) -> &'static str {
    if let Rate::Period(_) = rate { "lower -c" } else { "raise -F" }
}

/// An upper bound on the CPU time in the part of a trimmed recording that was kept: its duration times the number of
/// CPUs. Such a recording lists only that part's threads, so their unfinished periods need not explain more than this.
/// `f64::MAX` if the recording is not trimmed, or the unit is not time.
fn max_cpu_time_in_kept_part(recording: &Recording, unit: Unit) -> f64 {
    let kept = recording
        .duration()
        .zip(recording.run.as_ref())
        .filter(|_| recording.is_trimmed && unit == Unit::Nanoseconds);
    kept.map_or(f64::MAX, |(duration, run)| duration as f64 * f64::from(run.cpus))
}

/// The note on events that were counted but have no samples. It excludes kernel time and lost samples, which have their
/// own notes.
pub fn unsampled(profile: &Profile, tally: &Tally, measure: &Measure) -> Option<Note> {
    let id = measure.event;
    let gap = Gap::of(profile, tally, id).filter(|gap| gap.in_kernel.is_some())?;
    let missed = Some(gap.other - gap.lost).filter(|missed| gap.is_more_than_noise(*missed))?;
    let whose = if profile.recordings[0].is_trimmed { "whole run's " } else { "" };
    let what = if measure.unit == Unit::Nanoseconds { "CPU time" } else { "events" };
    let was_throttled =
        profile.recordings.iter().flat_map(|one| &one.losses).any(|loss| loss.kind == LossKind::Throttled);
    // Each thread leaves a period unfinished on each CPU that it ran on. Most run on few CPUs, so assume two.
    let in_unfinished_periods = 2.0 * (profile.threads.len() - 1) as f64 * gap.period;
    let threads_can_explain =
        in_unfinished_periods >= missed.min(max_cpu_time_in_kept_part(&profile.recordings[0], measure.unit));
    let (cause, remedy) = if was_throttled {
        (", because the kernel throttled sampling", "")
    } else if threads_can_explain {
        let is_cycles = profile[id].generic_name.as_deref() == Some("cycles");
        let remedy = if is_cycles {
            "record with -e cpu-clock, which is fair to them"
        } else {
            how_to_sample_faster(profile[id].rate)
        };
        (", because each of many short threads left a period unfinished", remedy)
    } else {
        ("", "")
    };
    let text = format!("{} of the {whose}{what} got no samples{cause}", percent(gap.percent(missed)));
    Some(Note::new(NoteKind::Unsampled, Some(gap.percent(missed)), text, remedy))
}

/// Whether the target's threads were off the CPU for nearly all of the time.
fn was_mostly_idle(recording: &Recording) -> bool {
    const MIN_DURATION_NS: u64 = 100_000_000;
    recording
        .time_on_cpus()
        .zip(recording.duration())
        .is_some_and(|(on_cpu, elapsed)| elapsed >= MIN_DURATION_NS && on_cpu < elapsed / 10)
}

pub fn few_samples(profile: &Profile, tally: &Tally, measure: &Measure) -> Option<Note> {
    // Reports give the heap's sampling error itself.
    if measure.kind.is_heap() || !measure.is_sampled() {
        return None;
    }
    let samples = tally.kept(measure).samples;
    // An event that never got a hardware counter already has a note, from the recorder.
    let had_no_counter =
        profile.recordings.iter().any(|one| one.share_on_counter(measure.event) == Some(0.0));
    if samples >= FEW_SAMPLES || measure.rate == Rate::Period(1) || had_no_counter {
        return None;
    }
    let text = match samples {
        0 => "There are no samples".into(),
        1 => "There is only 1 sample, so shares are rough".into(),
        samples => format!("There are only {samples} samples, so shares are rough"),
    };
    let has_blocked_time = profile.events.iter().any(|event| event.kind == EventKind::BlockedTime);
    let was_idle = profile.recordings.iter().all(was_mostly_idle);
    let remedy = if was_idle && has_blocked_time {
        "the program mostly waited, and --event off-cpu shows where".into()
    } else if was_idle {
        "the program mostly waited, so record with --off-cpu to see where".into()
    } else if profile.recordings.iter().any(|one| one.unwatched_cpu_time().is_some()) {
        // The program did run, and other notes say why that time was not sampled.
        String::new()
    } else {
        format!("record for longer, or {}", how_to_sample_faster(measure.rate))
    };
    Some(Note::new(NoteKind::FewSamples, None, text, remedy))
}
