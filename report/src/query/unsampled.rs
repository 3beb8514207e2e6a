//! Estimates the CPU time that has no samples, by comparing three figures: the sum of the samples' periods, the event's
//! own count, and the scheduler's CPU time.

use precord_format::{CpuTime, EventId, EventKind, Rate, Unit};

use super::{Selection, Tally};
use crate::profile::{Profile, Recording};

const KERNEL_ROW: &str = "[kernel, not sampled]";
const OTHER_ROW: &str = "[not sampled]";

/// A gap of fewer sampling periods than this is noise, because each thread leaves some periods unfinished.
pub const MIN_GAP_PERIODS: f64 = 10.0;
/// A gap is also noise if it is less than this share of the count.
const MIN_GAP_SHARE: f64 = 0.02;

/// CPU time that no sample stands for, as a table or a flame graph shows it.
#[derive(Clone, Copy, Debug)]
pub struct UnsampledRow {
    pub name: &'static str,
    pub event: EventId,
    pub period: u64,
}

/// The gap between an event's count and what its samples stand for, over all recordings.
pub struct Gap {
    /// The event's count. All the struct's fields are in the event's unit.
    pub counted: f64,
    /// The sampling period, or the mean period if it varies.
    pub period: f64,
    /// The part of the gap that was spent in the kernel while the kernel was not sampled. `None` if that is unknown.
    pub in_kernel: Option<f64>,
    /// The rest of the gap.
    pub other: f64,
    /// The part of `other` that the lost samples stood for.
    pub lost: f64,
}

/// The scheduler's CPU time, unless it includes time during which the events were not counting.
pub fn matching_cpu_time(recording: &Recording) -> Option<CpuTime> {
    recording.cpu_time().filter(|_| recording.unwatched_cpu_time().is_none())
}

impl Gap {
    /// `None` unless every recording is of tasks (not of whole CPUs), and has the event's count.
    pub fn of(profile: &Profile, tally: &Tally, id: EventId) -> Option<Self> {
        let (event, kept) = (&profile[id], tally.unfiltered_event_weight(id));
        let mut counted = 0.0;
        let mut sampled = kept.period as f64;
        let mut lost = 0.0;
        let mut kernel_time = Some(0.0);
        let mut beyond_cpu_time = 0.0;
        for recording in profile.recordings.iter().filter(|recording| recording.event_as_opened(id).is_some())
        {
            // Only a recording of tasks, and not of whole CPUs, has the scheduler's CPU time.
            recording.totals.as_ref()?.cpu_time?;
            let own = recording.counted_in_whole_run(id)? as f64;
            counted += own;
            if recording.is_trimmed {
                // Trimming dropped samples, so use the recording's own sum for the whole run. That sum replaces the
                // tally's, which covers all recordings, so it works only if there is a single recording.
                sampled =
                    recording.sampled_in_whole_run(id).filter(|_| profile.recordings.len() == 1)? as f64;
            }
            let losses = recording.losses.iter().filter(|loss| loss.event.is_none_or(|event| event == id));
            lost +=
                losses.filter(|loss| loss.kind.counts_samples()).map(|loss| loss.count as f64).sum::<f64>();
            // A clock keeps counting in the kernel or in user space even if it takes no samples there.
            let opened = recording.event_as_opened(id)?;
            if let Some(cpu) = recording.cpu_time().filter(|_| event.kind == EventKind::CpuTime) {
                beyond_cpu_time += (own - cpu.user_plus_kernel_ns() as f64).max(0.0);
            }
            if event.kind == EventKind::CpuTime && !opened.user {
                return None;
            } else if event.kind == EventKind::CpuTime && !opened.kernel {
                let share = matching_cpu_time(recording)
                    .map(|cpu| cpu.kernel_ns as f64 / cpu.user_plus_kernel_ns() as f64);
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
            // The scheduler splits user from kernel time by ticks, so its figure is rough. A gap of up to a quarter
            // more than that figure still counts as all in the kernel.
            let unexplained = missing - gap.lost;
            let is_all_in_kernel =
                by_scheduler > 0.0 && !gap.is_more_than_noise(unexplained - 1.25 * by_scheduler);
            let in_kernel = if is_all_in_kernel { unexplained } else { by_scheduler };
            gap.in_kernel = Some(in_kernel);
            gap.other = missing - in_kernel;
        }
        Some(gap.without_steal_time(beyond_cpu_time))
    }

    /// A clock keeps counting while the host runs another virtual machine, but the scheduler's CPU time does not. That is
    /// not the program's time.
    fn without_steal_time(self, beyond_cpu_time: f64) -> Self {
        let stolen = beyond_cpu_time.min(self.other - self.lost).max(0.0);
        Self { counted: self.counted - stolen, other: self.other - stolen, ..self }
    }

    pub fn is_more_than_noise(&self, part: f64) -> bool {
        part >= MIN_GAP_SHARE * self.counted && part >= MIN_GAP_PERIODS * self.period.max(1.0)
    }

    pub fn percent(&self, part: f64) -> f64 {
        100.0 * part / self.counted
    }
}

/// The rows for the CPU time without samples. There are none if a filter is set or a recording is trimmed.
pub fn unsampled_rows(selection: &Selection, tally: &Tally) -> Vec<UnsampledRow> {
    let profile = selection.profile;
    if selection.has_sample_filter() || profile.recordings.iter().any(|recording| recording.is_trimmed) {
        return Vec::new();
    }
    let mut rows = Vec::new();
    for measure in selection
        .measures
        .iter()
        .filter(|measure| measure.unit == Unit::Nanoseconds && !measure.has_blocked_time())
    {
        let event = measure.event;
        let Some(gap) = Gap::of(profile, tally, event) else { continue };
        // With the `:u` modifier, the user has asked to leave the kernel out, so its time gets no row.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steal_time_leaves_the_gap_but_lost_samples_stay() {
        let other_and_counted = |beyond_cpu_time| {
            let gap = Gap { counted: 1200.0, period: 1.0, in_kernel: Some(0.0), other: 230.0, lost: 30.0 };
            let gap = gap.without_steal_time(beyond_cpu_time);
            (gap.other, gap.counted)
        };
        assert_eq!(
            [0.0, 150.0, 500.0].map(other_and_counted),
            [(230.0, 1200.0), (80.0, 1050.0), (30.0, 1000.0)]
        );
    }
}
