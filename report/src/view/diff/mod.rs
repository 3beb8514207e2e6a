//! Compares old recordings with new ones, the two "sides". All are loaded into one profile, the old ones first.
//!
//! `totals` compares whole recordings, this file the rows of a table, and `stacks` the branches of a flame graph.
//! `squares` estimates the variances for all three, and `gate` decides whether `--fail-above` fails.

mod gate;
mod squares;
mod stacks;
mod totals;

use std::collections::BTreeMap;

use precord_format::EventKind;

pub(super) use self::squares::Squares;
use self::totals::Totals;
use super::Answer;
use super::statistics::{Cost, Difference, Observation, compare};
use super::table::Table;
use crate::Error;
use crate::note::{Note, NoteKind};
use crate::profile::Profile;
use crate::query::keys::InDiff;
use crate::query::{Key, Measure, Order, Query, Selection, Value};

pub use gate::{Excess, Subject, Verdict};
pub use stacks::DiffStacks;
pub use totals::{Means, Total};

/// Which side each recording is on, and how to scale it. Used to compare rows and flame graph branches.
struct Sides {
    /// How many of the recordings, from the first, are the old side.
    old: usize,
    /// For each recording, the factor that its costs are multiplied by. It is 1 unless the diff is normalized.
    scales: Vec<f64>,
    /// For each recording, its typical sample period. See `Cost::usual_period`.
    usual_periods: Vec<f64>,
}

pub struct DiffRow {
    /// One for each of the diff's keys.
    pub values: Vec<Value>,
    pub difference: Difference,
    /// On both sides, some stack has a frame that matches the row, even if only as a caller.
    pub is_on_both_sides: bool,
}

pub struct Diff {
    pub keys: Vec<Key>,
    /// The costs of the rows are scaled to the old total, so that they compare shares.
    pub is_normalized: bool,
    /// In nanoseconds. `None` if a recording is unfinished.
    pub elapsed: Option<Means>,
    /// The total of the measure that the rows compare.
    pub total: Total,
    /// The scheduler's CPU time. Given only where `total` would miss the time in the kernel.
    pub cpu_time: Option<Total>,
    /// The totals of the other events that all recordings have.
    pub other_totals: Vec<Total>,
    /// The statistically significant changes first, then the rest. Within each part, the largest change comes first.
    pub rows: Vec<DiffRow>,
    sides: Sides,
}

impl Query {
    /// Compares the profile's first `old` recordings with the rest. Each side must have at least one recording.
    pub fn diff<'a>(
        &self,
        profile: &'a Profile,
        old: usize,
        is_normalized: bool,
    ) -> Result<Answer<'a, Diff>, Error> {
        let mut selection = self.select(profile)?;
        let totals = Totals::new(&selection, old)?;
        if selection.filter.events.is_empty()
            && let Some(first) = selection.measures.iter().find(|measure| totals.can_compare(measure))
        {
            selection.measures = vec![first.clone()];
        }
        let measure = selection.keep_one_measure()?;
        let note_on_kernel = totals.check_events(&measure)?;

        let keys = comparable_keys(&self.keys)?;
        let keys_with_recording = [&[Key::FILE], &keys[..]].concat();
        let tally = selection.tally(&keys_with_recording)?;
        let sides = Sides::new(&selection, &totals, &measure, is_normalized)?;
        let squares = Squares::of(&selection, &tally)?;
        let table_of = |tally| Table::new(&selection, tally, &measure, &keys_with_recording, self.order);
        let rows = sides.compare_rows(&table_of(&tally), &table_of(&squares.tally), &squares, self.order);

        let others =
            Measure::all(profile).into_iter().filter(|other| *other != measure && totals.can_compare(other));
        let diff = Diff {
            keys,
            is_normalized,
            elapsed: totals.elapsed(),
            total: totals.of(&measure),
            cpu_time: totals.cpu_time_for_user_only_counter(&measure),
            other_totals: others.map(|other| totals.of(&other)).collect(),
            rows,
            sides,
        };
        let mut answer = Answer::new(selection, tally, diff);
        answer.notes.extend(note_on_kernel);
        answer.notes.extend(note_on_runs(profile.recordings.len(), &measure));
        Ok(answer)
    }
}

impl Diff {
    pub fn totals(&self) -> impl Iterator<Item = &Total> {
        std::iter::once(&self.total).chain(&self.cpu_time).chain(&self.other_totals)
    }

    /// How many of the profile's recordings, from the first, are the old side.
    pub fn old_recording_count(&self) -> usize {
        self.sides.old
    }
}

fn comparable_keys(wanted: &[Key]) -> Result<Vec<Key>, Error> {
    let wanted = if wanted.is_empty() { &[Key::SYM] } else { wanted };
    let comparable = |key: &Key| match key.in_diff {
        InDiff::Same => Ok(*key),
        InDiff::Replaced(other) => Ok(*other),
        InDiff::Refused => Err(Error::KeyNotComparable { key: key.name }),
    };
    wanted.iter().map(comparable).collect()
}

fn note_on_runs(recordings: usize, measure: &Measure) -> Option<Note> {
    match recordings {
        2 if measure.is_simulated => Some(Note::new(
            NoteKind::SingleRuns,
            None,
            "Every difference counts as a change, which holds if the program does the same on each run",
            "if threads or random hashing make it vary, name several: OLD1 OLD2 OLD3 --vs NEW1 NEW2 NEW3",
        )),
        2 => Some(Note::new(
            NoteKind::SingleRuns,
            None,
            "With one recording a side, the intervals cover sampling noise but not run-to-run noise",
            "for that, name several: OLD1 OLD2 OLD3 --vs NEW1 NEW2 NEW3",
        )),
        ..6 => Some(Note::new(
            NoteKind::FewRuns,
            None,
            "So few recordings say little of the spread between runs, so even a large change may not be sure",
            "name three or more a side",
        )),
        _ => None,
    }
}

/// The rows of all recordings that have the same values.
struct Joined<'a> {
    values: &'a [Value],
    /// One for each recording. `None` if no stack of that recording has the row.
    costs: Vec<Option<Cost>>,
}

impl Sides {
    fn new(
        selection: &Selection,
        totals: &Totals,
        measure: &Measure,
        is_normalized: bool,
    ) -> Result<Self, Error> {
        let sums: Vec<_> = totals.sampled(measure).iter().map(|cost| cost.sum).collect();
        // A filter may leave a recording without samples, which is a valid difference. An empty recording is an error
        // if there is no filter, or when normalizing, which divides by the recording's total.
        // That nothing is in use is a valid result too.
        if let Some(empty) = sums.iter().position(|sum| *sum == 0.0)
            && (is_normalized || !selection.has_sample_filter() && measure.kind != EventKind::InUse)
        {
            return Err(Error::NothingToCompare {
                recording: selection.profile.recordings[empty].name.clone(),
            });
        }
        let old_mean = Means::of(&sums, totals.old).old;
        let scales = sums.iter().map(|sum| if is_normalized { old_mean / sum } else { 1.0 }).collect();
        Ok(Self { old: totals.old, scales, usual_periods: totals.usual_periods(measure) })
    }

    fn scaled_means(&self, by_recording: impl Iterator<Item = f64>) -> Means {
        let scaled: Vec<_> = by_recording.zip(&self.scales).map(|(sum, scale)| sum * scale).collect();
        Means::of(&scaled, self.old)
    }

    /// Compares one row's costs. `rows` is how many rows are compared in all, which widens the interval.
    fn compare(&self, by_recording: impl Iterator<Item = Cost>, rows: usize) -> Difference {
        let mut all = Vec::new();
        for (index, cost) in by_recording.enumerate() {
            let scale = self.scales[index];
            all.push(Observation {
                cost: Cost { sum: cost.sum * scale, variance: cost.variance * scale * scale },
                usual_period: self.usual_periods[index] * scale,
            });
        }
        let (old, new) = all.split_at(self.old);
        compare(old, new, totals::ERROR_PARTS * rows)
    }

    /// The keys of both tables are the recording and then the diff's keys. `squared` is built from `squares.tally`.
    fn compare_rows(&self, table: &Table, squared: &Table, squares: &Squares, order: Order) -> Vec<DiffRow> {
        let squared: BTreeMap<_, _> = squared.rows().map(|row| (&row.identity, row.cost(order))).collect();
        let mut joined = BTreeMap::new();
        for row in table.rows() {
            let ([recording, identity @ ..], [_, values @ ..]) = (&row.identity[..], &row.values[..]) else {
                continue;
            };
            let cost = squares.cost(row.cost(order), squared.get(&row.identity).copied().unwrap_or_default());
            let new = || Joined { values, costs: vec![None; self.scales.len()] };
            joined.entry(identity).or_insert_with(new).costs[*recording as usize] = Some(cost);
        }
        joined.retain(|_, row| row.costs.iter().flatten().any(|cost| cost.sum > 0.0));

        let mut rows = Vec::new();
        for Joined { values, costs } in joined.values() {
            let (old, new) = costs.split_at(self.old);
            rows.push(DiffRow {
                values: values.to_vec(),
                difference: self.compare(costs.iter().map(|cost| cost.unwrap_or_default()), joined.len()),
                is_on_both_sides: old.iter().any(Option::is_some) && new.iter().any(Option::is_some),
            });
        }
        rows.sort_by(|DiffRow { difference: a, .. }, DiffRow { difference: b, .. }| {
            b.is_significant().cmp(&a.is_significant()).then(b.change().abs().total_cmp(&a.change().abs()))
        });
        rows
    }
}
