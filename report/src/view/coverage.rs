//! Time that has no samples. There are three accounts of it: the samples, the event's own count, and the scheduler's.

use precord_format::{CpuTime, EventId, LossKind, Rate, Unit};

use super::trust::Note;
use super::{Measure, Selection, Tally};
use crate::profile::{Profile, Recording};
use crate::render::units::{amount, percent};

pub const KERNEL_ROW: &str = "[kernel, not sampled]";
pub const OTHER_ROW: &str = "[not sampled]";

/// With fewer, even a function at 50% is uncertain by ten points.
const FEW_SAMPLES: u64 = 100;
/// A gap is noise if it is fewer periods than this: each thread leaves some unfinished.
const SURE_PERIODS: f64 = 10.0;
/// Or if it is less than this much of the count.
const SURE_SHARE: f64 = 0.02;
const MILLISECOND: f64 = 1e6;

/// CPU time that no sample stands for, as a table or a flame graph shows it.
#[derive(Clone, Copy, Debug)]
pub struct UnsampledRow {
    pub name: &'static str,
    pub event: EventId,
    pub period: u64,
}

/// An event's count beside its samples, over all recordings.
struct Gap {
    counted: f64,
    /// What a sample stands for.
    period: f64,
    /// The part without samples that was in the kernel, if that was left out. `None` if it cannot be told apart.
    in_kernel: Option<f64>,
    /// The rest of what has no samples.
    other: f64,
    /// How much of that the lost samples stood for.
    lost: f64,
}

fn nanoseconds(value: f64) -> String {
    amount(value as u64, Unit::Nanoseconds)
}

/// The scheduler's account, if it is of the same stretch as the events'.
fn matching_cpu_time(recording: &Recording) -> Option<CpuTime> {
    recording.cpu_time().filter(|_| recording.unwatched_cpu_time().is_none())
}

impl Gap {
    /// `None` unless every recording watched tasks, and has the event's count.
    fn of(profile: &Profile, tally: &Tally, id: EventId) -> Option<Self> {
        let (event, kept) = (&profile[id], tally.whole_event(id));
        let (mut counted, mut sampled, mut lost) = (0.0, kept.period as f64, 0.0);
        let mut kernel_time = Some(0.0);
        for recording in profile.recordings.iter().filter(|recording| recording.opened(id).is_some()) {
            recording.totals.as_ref()?.cpu_time?;
            let own = recording.counted_in_whole_run(id)? as f64;
            counted += own;
            if recording.is_trimmed {
                // Its dropped samples cannot be told from those that it has kept, among several recordings.
                sampled =
                    recording.sampled_in_whole_run(id).filter(|_| profile.recordings.len() == 1)? as f64;
            }
            let losses = recording.losses.iter().filter(|loss| loss.event.is_none_or(|event| event == id));
            lost +=
                losses.filter(|loss| loss.kind.counts_samples()).map(|loss| loss.count as f64).sum::<f64>();
            // The clocks count on where they are not sampled.
            let opened = recording.opened(id)?;
            if event.unit == Unit::Nanoseconds && !opened.user {
                return None;
            } else if event.unit == Unit::Nanoseconds && !opened.kernel {
                let share = matching_cpu_time(recording).map(|cpu| cpu.kernel_ns as f64 / cpu.both() as f64);
                kernel_time = kernel_time.zip(share).map(|(sum, share)| sum + share * own);
            }
        }
        let period = match (event.rate, event.unit) {
            (Rate::Period(period), _) => period as f64,
            (Rate::Frequency(frequency), Unit::Nanoseconds) => 1e9 / frequency as f64,
            _ => kept.period as f64 / kept.samples.max(1) as f64,
        };
        let missing = (counted - sampled).max(0.0);
        let mut gap =
            Self { counted, period, in_kernel: None, other: missing, lost: (lost * period).min(missing) };
        if let Some(by_scheduler) = kernel_time {
            // The scheduler divides the time by ticks, and so is rougher than the gap itself.
            let unexplained = missing - gap.lost;
            let is_all = by_scheduler > 0.0 && !gap.is_more_than_noise(unexplained - 1.25 * by_scheduler);
            let in_kernel = if is_all { unexplained } else { by_scheduler };
            (gap.in_kernel, gap.other) = (Some(in_kernel), missing - in_kernel);
        }
        Some(gap)
    }

    fn is_more_than_noise(&self, part: f64) -> bool {
        part >= SURE_SHARE * self.counted && part >= SURE_PERIODS * self.period.max(1.0)
    }

    fn percent(&self, part: f64) -> f64 {
        100.0 * part / self.counted
    }
}

/// For the clocks, when no filter is set.
pub fn unsampled_rows(selection: &Selection, tally: &Tally) -> Vec<UnsampledRow> {
    let profile = selection.profile;
    if selection.is_narrowed() || profile.recordings.iter().any(|recording| recording.is_trimmed) {
        return Vec::new();
    }
    let mut rows = Vec::new();
    for measure in selection.measures.iter().filter(|measure| measure.unit == Unit::Nanoseconds) {
        let event = measure.events[0];
        let gap = Gap::of(profile, tally, event).filter(|_| !measure.has_off_cpu);
        let Some(gap) = gap else { continue };
        // Whoever wrote `:u` has asked to leave the kernel out.
        let is_kernel_wanted = profile[event].kernel || profile[event].kernel_refused;
        let parts = match gap.in_kernel {
            Some(in_kernel) if is_kernel_wanted => vec![(KERNEL_ROW, in_kernel), (OTHER_ROW, gap.other)],
            None if !is_kernel_wanted => Vec::new(),
            _ => vec![(OTHER_ROW, gap.other)],
        };
        for (name, part) in parts.into_iter().filter(|(_, part)| gap.is_more_than_noise(*part)) {
            rows.push(UnsampledRow { name, event, period: part as u64 });
        }
    }
    rows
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

pub fn kernel_left_out(profile: &Profile, recording: &Recording, tally: &Tally) -> Option<Note> {
    const WHICH: &str = "the kernel, which this user may not sample";
    recording.totals.as_ref().filter(|_| recording.events.iter().any(|(event, _)| event.kernel_refused))?;
    let clock = recording.clock().filter(|_| profile.recordings.len() == 1);
    let gap = clock.and_then(|(event, _)| Gap::of(profile, tally, event));
    let whose = if recording.is_trimmed { "whole run's " } else { "" };
    let measured = |part: f64, whole: f64, bound: &str| {
        let share = Some(100.0 * part / whole).filter(|share| *share >= 0.1)?;
        let text = format!(
            "{bound}{} of the {whose}CPU time ({}) was in {WHICH}",
            percent(share),
            nanoseconds(part)
        );
        Some((Some(share), text))
    };
    let (share, text) = match (gap, matching_cpu_time(recording)) {
        (Some(Gap { in_kernel: Some(in_kernel), counted, .. }), _) => measured(in_kernel, counted, "")?,
        (Some(gap), _) if gap.other > SURE_PERIODS * MILLISECOND => {
            measured(gap.other, gap.counted, "Up to ")?
        }
        (Some(_), _) => return None,
        (None, Some(cpu)) => measured(cpu.kernel_ns as f64, cpu.both() as f64, "")?,
        (None, None) => (None, format!("An unknown share of the CPU time was in {WHICH}")),
    };
    Some(Note::new(
        "kernel_not_sampled",
        share,
        text,
        "record with sudo, or set kernel.perf_event_paranoid=1",
    ))
}

fn faster(rate: Rate) -> &'static str {
    if let Rate::Period(_) = rate { "lower -c" } else { "raise -F" }
}

/// A trimmed recording knows only the threads of its last part, in which a clock cannot have counted more than this.
fn most_in_kept_part(recording: &Recording, unit: Unit) -> f64 {
    let kept = recording
        .duration()
        .zip(recording.run.as_ref())
        .filter(|_| recording.is_trimmed && unit == Unit::Nanoseconds);
    kept.map_or(f64::MAX, |(duration, run)| duration as f64 * f64::from(run.cpus))
}

/// What the counter saw and no sample stands for, apart from the kernel's time and lost samples, which have their own notes.
pub fn unsampled(profile: &Profile, tally: &Tally, measure: &Measure) -> Option<Note> {
    let id = measure.events[0];
    let gap = Gap::of(profile, tally, id).filter(|gap| gap.in_kernel.is_some())?;
    let missed = Some(gap.other - gap.lost).filter(|missed| gap.is_more_than_noise(*missed))?;
    let whose = if profile.recordings[0].is_trimmed { "whole run's " } else { "" };
    let what = if measure.unit == Unit::Nanoseconds { "CPU time" } else { "events" };
    let was_throttled =
        profile.recordings.iter().flat_map(|one| &one.losses).any(|loss| loss.kind == LossKind::Throttled);
    // Each leaves a period unfinished on each CPU that it ran on, and most run on few.
    let by_threads = 2.0 * (profile.threads.len() - 1) as f64 * gap.period;
    let threads_can_explain =
        by_threads >= missed.min(most_in_kept_part(&profile.recordings[0], measure.unit));
    let (cause, remedy) = if was_throttled {
        (", because the kernel throttled sampling", "")
    } else if threads_can_explain {
        let is_cycles = profile[id].generic_name.as_deref() == Some("cycles");
        let remedy = if is_cycles {
            "record with -e cpu-clock, which is fair to them"
        } else {
            faster(profile[id].rate)
        };
        (", because each of many short threads left a period unfinished", remedy)
    } else {
        ("", "")
    };
    let text = format!("{} of the {whose}{what} got no samples{cause}", percent(gap.percent(missed)));
    Some(Note::new("unsampled", Some(gap.percent(missed)), text, remedy))
}

/// Whether the target's threads were off the CPU for nearly all of the time.
fn was_mostly_idle(recording: &Recording) -> bool {
    const SHORTEST_NS: u64 = 100_000_000;
    let totals =
        recording.totals.as_ref().filter(|totals| totals.cpu_time.is_some() && !recording.is_trimmed);
    let on_cpu = totals.and_then(|totals| totals.events.iter().flatten().map(|total| total.enabled_ns).max());
    let on_cpu = on_cpu.max(recording.cpu_time().map(CpuTime::both));
    on_cpu
        .zip(recording.duration())
        .is_some_and(|(on_cpu, elapsed)| elapsed >= SHORTEST_NS && on_cpu < elapsed / 10)
}

pub fn few_samples(profile: &Profile, tally: &Tally, measure: &Measure) -> Option<Note> {
    let samples = tally.kept(measure).samples;
    // The recorder's remark tells of an event that never got a counter.
    let had_no_counter =
        profile.recordings.iter().any(|one| one.share_on_counter(measure.events[0]) == Some(0.0));
    if samples >= FEW_SAMPLES || measure.has_off_cpu || measure.rate == Rate::Period(1) || had_no_counter {
        return None;
    }
    let text = match samples {
        0 => "There are no samples".into(),
        1 => "There is only 1 sample, so shares are rough".into(),
        samples => format!("There are only {samples} samples, so shares are rough"),
    };
    let has_blocked_time = profile.events.iter().any(|event| event.name == super::OFF_CPU);
    let remedy = match profile.recordings.iter().all(was_mostly_idle) {
        // It did run, and other notes say why that was not seen.
        false if profile.recordings.iter().any(|one| one.unwatched_cpu_time().is_some()) => String::new(),
        true if has_blocked_time => "the program mostly waited, and --event off-cpu shows where".into(),
        true => "the program mostly waited, so record with --off-cpu to see where".into(),
        false => format!("record for longer, or {}", faster(measure.rate)),
    };
    Some(Note::new("few_samples", None, text, remedy))
}
