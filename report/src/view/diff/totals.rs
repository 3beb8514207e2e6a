//! Compares the total costs of the old and the new recordings.

use precord_format::{EventId, EventKind, Unit};

use super::squares::variance_of_sample;
use crate::Error;
use crate::note::{Note, NoteKind};
use crate::profile::Recording;
use crate::query::{Measure, Selection};
use crate::view::statistics::{Cost, Difference, Observation, compare};

/// The allowed chance of a false positive, `FAMILY_ERROR`, is divided into this many equal parts: one for the total,
/// and one that all the rows share.
pub(super) const ERROR_PARTS: usize = 2;

/// A mean for each side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Means {
    pub old: f64,
    pub new: f64,
}

impl Means {
    /// The first `old` values are the old side's.
    pub(super) fn of(by_recording: &[f64], old: usize) -> Self {
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        Self { old: mean(&by_recording[..old]), new: mean(&by_recording[old..]) }
    }
}

/// The comparison of one measure's total cost.
pub struct Total {
    pub name: String,
    pub is_simulated: bool,
    pub unit: Unit,
    pub difference: Difference,
    /// The part of the total that a clock event (cpu-clock or task-clock) counted, but that has no samples.
    pub unsampled: Means,
}

/// Each recording's total cost in each event, from which a `Total` is made.
pub struct Totals<'a> {
    recordings: &'a [Recording],
    /// How many of the recordings, from the first, are the old side.
    pub(super) old: usize,
    has_sample_filter: bool,
    /// The cost of the samples that pass the filters, indexed by recording and then by event.
    kept: Vec<Vec<Cost>>,
}

impl<'a> Totals<'a> {
    /// Adds up the samples of every event, including the events that the selection has not chosen.
    pub fn new(selection: &Selection<'a>, old: usize) -> Result<Self, Error> {
        let profile = selection.profile;
        let mut kept = vec![vec![Cost::default(); profile.events.len()]; profile.recordings.len()];
        selection.scan(selection.blocks.clone(), |samples| {
            for sample in &*samples {
                if let Some(period) = selection.kept_period(sample) {
                    let cost = &mut kept[profile[sample.task].recording][sample.event.0 as usize];
                    *cost +=
                        Cost { sum: period as f64, variance: variance_of_sample(profile, sample, period) };
                }
            }
            Ok(())
        })?;
        Ok(Self {
            recordings: &profile.recordings,
            old,
            has_sample_filter: selection.has_sample_filter(),
            kept,
        })
    }

    /// For each recording, the cost of the measure's samples that pass the filters.
    pub(super) fn sampled(&self, measure: &Measure) -> Vec<Cost> {
        let of_recording = |by_event: &Vec<Cost>| {
            let mut cost = Cost::default();
            for event in measure.events() {
                cost += by_event[event.0 as usize];
            }
            cost
        };
        self.kept.iter().map(of_recording).collect()
    }

    /// For each recording, its typical sample period. A recording without samples gets the largest period of the
    /// others.
    pub(super) fn usual_periods(&self, measure: &Measure) -> Vec<f64> {
        if measure.is_simulated {
            return vec![0.0; self.recordings.len()];
        }
        if measure.kind.is_heap() {
            // A small block has this period. With an interval of 1, every block is there.
            return self
                .recordings
                .iter()
                .map(|recording| recording.heap.interval.saturating_sub(1) as f64)
                .collect();
        }
        let periods: Vec<_> = self.sampled(measure).iter().map(Cost::usual_period).collect();
        let coarsest = periods.iter().flatten().fold(1.0, |most, period| period.max(most));
        periods.into_iter().map(|period| period.unwrap_or(coarsest)).collect()
    }

    /// The first recording that lacks an event of the measure.
    fn lacking(&self, measure: &Measure) -> Option<&Recording> {
        let has = |recording: &Recording, event| recording.events.iter().any(|(_, id)| *id == event);
        self.recordings.iter().find(|recording| !measure.events().all(|event| has(recording, event)))
    }

    /// Whether every recording has the measure's events, and at least one recording has samples of them.
    pub fn can_compare(&self, measure: &Measure) -> bool {
        self.lacking(measure).is_none() && self.sampled(measure).iter().any(|cost| cost.sum > 0.0)
    }

    /// Fails if a recording lacks an event of the measure. Returns a note if only some recordings sampled the kernel.
    pub fn check_events(&self, measure: &Measure) -> Result<Option<Note>, Error> {
        if let Some(other) = self.lacking(measure) {
            let events = other.events.iter().map(|(event, _)| event.name.clone()).collect();
            return Err(Error::DifferentEvents {
                recording: other.name.clone(),
                events,
                wanted: measure.name.clone(),
            });
        }
        let has_kernel = |recording: &Recording| {
            recording.events.iter().any(|(event, id)| *id == measure.event && event.kernel)
        };
        let differs = self.recordings.iter().any(has_kernel) && !self.recordings.iter().all(has_kernel);
        let text = "Only some of the recordings have the kernel's samples, so its functions differ for that reason alone";
        Ok(differs.then(|| Note::new(NoteKind::KernelOnOneSide, None, text, "record all as the same user")))
    }

    /// In nanoseconds. `None` if a recording is unfinished.
    pub fn elapsed(&self) -> Option<Means> {
        let durations = self.recordings.iter().map(|recording| Some(recording.duration()? as f64));
        Some(Means::of(&durations.collect::<Option<Vec<_>>>()?, self.old))
    }

    pub fn of(&self, measure: &Measure) -> Total {
        // Add the unsampled time only if it is known for every recording. Otherwise the sides would not be comparable.
        let gaps = (0..self.recordings.len()).map(|index| self.clock_gap(index, measure.event));
        let gaps = gaps.collect::<Option<Vec<_>>>().unwrap_or_else(|| vec![0.0; self.recordings.len()]);
        let mut observations = Vec::new();
        for ((mut cost, usual_period), gap) in
            self.sampled(measure).into_iter().zip(self.usual_periods(measure)).zip(&gaps)
        {
            // The unsampled time comes from an exact count, but still varies from run to run.
            // Give it the variance that it would have if it had been sampled.
            cost += Cost { sum: *gap, variance: gap.max(0.0) * usual_period };
            observations.push(Observation { cost, usual_period });
        }
        let Means { old, new } = Means::of(&gaps, self.old);
        Total {
            name: measure.name.clone(),
            is_simulated: measure.is_simulated,
            unit: measure.unit,
            difference: compare(&observations[..self.old], &observations[self.old..], ERROR_PARTS),
            unsampled: Means { old: old.max(0.0), new: new.max(0.0) },
        }
    }

    /// A clock event's count minus the sum of its samples' periods, in nanoseconds, for the recording at `index`.
    /// `None` for other events, and if the count covers time that the samples were not meant to cover.
    fn clock_gap(&self, index: usize, id: EventId) -> Option<f64> {
        let recording = &self.recordings[index];
        let position = recording.events.iter().position(|(_, own)| *own == id)?;
        let (event, totals) = (&recording.events[position].0, recording.totals.as_ref()?);
        let counted = (*totals.events.get(position)?)?.value;
        // A clock keeps counting in a mode (user or kernel) that the user excluded, and on an idle CPU when whole CPUs
        // are recorded. Only a recording of tasks has `cpu_time`.
        let is_all_wanted = event.user && (event.kernel || event.kernel_refused) && totals.cpu_time.is_some();
        let is_whole = !self.has_sample_filter && !recording.is_trimmed;
        (event.kind == EventKind::CpuTime && is_all_wanted && is_whole && counted > 0)
            .then(|| counted as f64 - self.kept[index][id.0 as usize].sum)
    }

    /// The scheduler's CPU time, if the measure is cycles and this user was not allowed to count them in the kernel.
    /// Unlike a clock, that counter stops in the kernel, so its total would not show an increase in kernel time.
    pub fn cpu_time_for_user_only_counter(&self, measure: &Measure) -> Option<Total> {
        /// The resolution that is assumed for the scheduler's CPU time, which may be updated only at timer ticks.
        const TICK_NS: f64 = 1e6;
        let is_user_cycles = |(event, id): &(precord_format::Event, EventId)| {
            let is_cycles = event.generic_name.as_deref() == Some("cycles");
            *id == measure.event && is_cycles && event.kernel_refused
        };
        if self.has_sample_filter || !self.recordings.iter().flat_map(|one| &one.events).any(is_user_cycles) {
            return None;
        }
        let observe = |recording: &Recording| {
            let sum = recording.cpu_time().filter(|_| !recording.is_trimmed)?.user_plus_kernel_ns() as f64;
            Some(Observation { cost: Cost { sum, variance: sum * TICK_NS }, usual_period: TICK_NS })
        };
        let all = self.recordings.iter().map(observe).collect::<Option<Vec<_>>>()?;
        Some(Total {
            name: "CPU time".into(),
            is_simulated: false,
            unit: Unit::Nanoseconds,
            difference: compare(&all[..self.old], &all[self.old..], ERROR_PARTS),
            unsampled: Means::default(),
        })
    }
}
