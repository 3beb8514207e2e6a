//! Old recordings against new ones. They are loaded into one profile, the old ones first.
//!
//! `totals` compares whole recordings, this file the rows of a table, and `stacks` the branches of a flame graph.
//! `squares` gives the variance of each, and `gate` the verdict.

mod gate;
mod squares;
mod stacks;
mod totals;

use std::collections::BTreeMap;

pub use gate::{Excess, Subject, Verdict};
use squares::Squares;
pub use stacks::DiffStacks;
pub use totals::{Means, Total, Totals};

use super::statistics::{Cost, Difference, Observation, compare};
use super::table::{Order, Row, Table};
use super::{Error, Key, Measure, Selection, Tally, Value};

/// What is needed to compare any part of the recordings.
pub struct Sides<'a> {
    totals: &'a Totals<'a>,
    is_normalized: bool,
    /// These two are by recording. A scale is what its costs are multiplied by.
    scales: Vec<f64>,
    usual_periods: Vec<f64>,
}

pub struct DiffRow {
    pub values: Vec<Value>,
    pub difference: Difference,
    /// Each side has it in some stack, if only as a caller.
    pub is_on_both_sides: bool,
}

pub struct Diff {
    pub keys: Vec<Key>,
    pub is_normalized: bool,
    pub total: Total,
    /// Where the total alone would miss the time in the kernel.
    pub cpu_time: Option<Total>,
    /// The sure changes first, and each part by size.
    pub rows: Vec<DiffRow>,
}

/// The keys that a diff is tallied by. The first is the recording.
pub fn keys(wanted: &[Key]) -> Result<Vec<Key>, Error> {
    if let Some(key) = wanted
        .iter()
        .find(|key| [Key::TID, Key::PID, Key::FILE, Key::ADDR, Key::PAGE, Key::CACHELINE].contains(key))
    {
        return Err(Error::Unanswerable(format!(
            "{} differs from run to run, so it cannot be compared; try --sort comm,sym",
            key.name
        )));
    }
    let wanted = if wanted.is_empty() { &[Key::SYM] } else { wanted };
    Ok([Key::FILE]
        .iter()
        .chain(wanted)
        .map(|key| if *key == Key::SYM { Key::STABLE_SYM } else { *key })
        .collect())
}

impl<'a> Sides<'a> {
    pub fn new(
        selection: &Selection,
        totals: &'a Totals,
        measure: &Measure,
        is_normalized: bool,
    ) -> Result<Self, Error> {
        let sums: Vec<_> = totals.sampled(measure).iter().map(|cost| cost.sum).collect();
        // A filter may well leave nothing of one side. That is a difference, unless it is to be scaled.
        if let Some(empty) = sums.iter().position(|sum| *sum == 0.0)
            && (is_normalized || !selection.is_narrowed())
        {
            let name = &selection.profile.recordings[empty].name;
            return Err(Error::Unanswerable(format!("{name} has no samples to compare")));
        }
        let old = totals.means(&sums).old;
        let scales = sums.iter().map(|sum| if is_normalized { old / sum } else { 1.0 }).collect();
        Ok(Self { totals, is_normalized, scales, usual_periods: totals.usual_periods(measure) })
    }

    fn scaled_means(&self, by_recording: impl Iterator<Item = f64>) -> Means {
        self.totals.means(&by_recording.zip(&self.scales).map(|(sum, scale)| sum * scale).collect::<Vec<_>>())
    }

    fn compare(&self, by_recording: impl Iterator<Item = Cost>, rows: usize) -> Difference {
        let mut all = Vec::new();
        for (index, cost) in by_recording.enumerate() {
            let scale = self.scales[index];
            all.push(Observation {
                cost: Cost { sum: cost.sum * scale, variance: cost.variance * scale * scale },
                usual_period: self.usual_periods[index] * scale,
            });
        }
        let (old, new) = all.split_at(self.totals.old);
        compare(old, new, totals::HALVES * rows)
    }
}

/// The rows of all recordings that have the same keys.
struct Joined<'a> {
    values: &'a [Value],
    /// By recording. `None` where it is in no stack.
    costs: Vec<Option<Cost>>,
}

impl Diff {
    /// The tally must be by `keys`, which come from the function of that name.
    pub fn new(
        selection: &Selection,
        tally: &Tally,
        measure: &Measure,
        keys: &[Key],
        sides: &Sides,
        order: Order,
    ) -> Result<Self, Error> {
        let squares = Squares::of(selection, tally, keys)?;
        let [table, squared] =
            [tally, &squares.tally].map(|tally| Table::new(selection, tally, measure, keys, order));
        let weight = |row: &Row| if order == Order::Total { row.total } else { row.own };
        let squared: BTreeMap<_, _> = squared.rows().map(|row| (&row.identity, weight(row))).collect();
        let mut joined = BTreeMap::new();
        for row in table.rows() {
            let new = || Joined { values: &row.values[1..], costs: vec![None; sides.scales.len()] };
            let cost = squares.cost(weight(row), squared.get(&row.identity).copied().unwrap_or_default());
            joined.entry(&row.identity[1..]).or_insert_with(new).costs[row.identity[0] as usize] = Some(cost);
        }
        joined.retain(|_, row| row.costs.iter().flatten().any(|cost| cost.sum > 0.0));

        let row = |Joined { values, costs }: &Joined| {
            let (old, new) = costs.split_at(sides.totals.old);
            DiffRow {
                values: values.to_vec(),
                difference: sides.compare(costs.iter().map(|cost| cost.unwrap_or_default()), joined.len()),
                is_on_both_sides: old.iter().any(Option::is_some) && new.iter().any(Option::is_some),
            }
        };
        let mut rows: Vec<_> = joined.values().map(row).collect();
        rows.sort_by(|DiffRow { difference: a, .. }, DiffRow { difference: b, .. }| {
            b.is_sure().cmp(&a.is_sure()).then(b.change().abs().total_cmp(&a.change().abs()))
        });
        Ok(Self {
            keys: keys[1..].to_vec(),
            is_normalized: sides.is_normalized,
            total: sides.totals.of(measure),
            cpu_time: sides.totals.cpu_time_beside(measure),
            rows,
        })
    }
}
