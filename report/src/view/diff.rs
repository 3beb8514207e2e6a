//! Old recordings against new ones. They are loaded into one profile, the old ones first.

use std::collections::BTreeMap;

use super::stacks::{Shape, Stacks};
use super::statistics::{Difference, Observation, compare};
use super::table::{Order, Table};
use super::trust::Note;
use super::{Error, Key, Measure, OFF_CPU, Selection, Tally, Tree, Value, Weight};
use crate::profile::v8;

pub struct Sides {
    pub old: usize,
    /// By recording: all that the filters kept, and what its costs are multiplied by.
    pub totals: Vec<Weight>,
    scales: Vec<f64>,
}

pub struct DiffRow {
    pub values: Vec<Value>,
    pub difference: Difference,
}

pub struct Diff {
    pub keys: Vec<Key>,
    pub sides: Sides,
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

/// A sample of blocked time is the exact sum of many waits, so their number says nothing of its noise. No two runs wait
/// equally long, though, so it gets the noise of as much running time at the default rate.
pub fn as_if_sampled(selection: &Selection, mut tally: Tally) -> Tally {
    const PERIOD_NS: u64 = 1_000_000;
    for entry in tally.entries.iter_mut().filter(|entry| selection.profile[entry.event].name == OFF_CPU) {
        entry.weight.samples = entry.weight.period.div_ceil(PERIOD_NS);
    }
    tally
}

/// Refuses recordings that did not all measure the same thing.
pub fn check_events(selection: &Selection, measure: &Measure) -> Result<Vec<Note>, Error> {
    let recordings = &selection.profile.recordings;
    let own = |index: usize| {
        recordings[index]
            .events
            .iter()
            .filter(|(_, id)| measure.events.contains(id))
            .map(|(event, _)| event)
            .collect::<Vec<_>>()
    };
    if let Some(other) = (0..recordings.len())
        .find(|index| own(*index).len() < measure.events.len())
        .map(|index| &recordings[index])
    {
        let names: Vec<_> = other.events.iter().map(|(event, _)| &event.name[..]).collect();
        return Err(Error::Unanswerable(format!(
            "{} has {}, not {}; different events cannot be compared",
            other.name,
            names.join(" and "),
            measure.name
        )));
    }
    let differs = (0..recordings.len()).any(|index| own(index)[0].kernel != own(0)[0].kernel);
    let text = "Only some of the recordings have the kernel's samples, so its functions differ for that reason alone";
    Ok(differs
        .then(|| Note::new("kernel_on_one_side", None, text, "record all as the same user"))
        .into_iter()
        .collect())
}

impl Sides {
    /// `place` is that of `Key::FILE` among the tally's keys.
    pub fn new(
        selection: &Selection,
        tally: &Tally,
        measure: &Measure,
        place: usize,
        old: usize,
        normalizes: bool,
    ) -> Result<Self, Error> {
        let recordings = &selection.profile.recordings;
        let mut totals = vec![Weight::default(); recordings.len()];
        tally
            .entries_of(measure)
            .for_each(|entry| totals[tally.groups[entry.group as usize][place] as usize] += entry.weight);
        // A filter may well leave nothing of one side. That is a difference, unless it is to be scaled.
        if let Some(empty) = totals
            .iter()
            .position(|total| total.period == 0)
            .filter(|_| normalizes || !selection.is_narrowed())
        {
            return Err(Error::Unanswerable(format!("{} has no samples to compare", recordings[empty].name)));
        }
        let mut sides = Self { old, scales: vec![1.0; totals.len()], totals };
        if normalizes {
            sides.scales =
                sides.totals.iter().map(|total| sides.mean(0..old) / total.period as f64).collect();
        }
        Ok(sides)
    }

    fn mean(&self, recordings: std::ops::Range<usize>) -> f64 {
        self.totals[recordings.clone()].iter().map(|total| total.period as f64).sum::<f64>()
            / recordings.len() as f64
    }

    /// The mean cost of a recording on each side.
    pub fn means(&self) -> (f64, f64) {
        (self.mean(0..self.old), self.mean(self.old..self.totals.len()))
    }

    fn compare(&self, weights: &[Weight], rows: usize) -> Difference {
        let mean_period = |total: &Weight| total.period as f64 / total.samples as f64;
        let coarsest = self.totals.iter().map(mean_period).fold(0.0, f64::max);
        let observe = |((weight, total), scale): ((&Weight, &Weight), &f64)| Observation {
            cost: weight.period as f64 * scale,
            samples: weight.samples,
            usual_period: scale * if total.samples == 0 { coarsest } else { mean_period(total) },
        };
        let all: Vec<_> = weights.iter().zip(&self.totals).zip(&self.scales).map(observe).collect();
        compare(&all[..self.old], &all[self.old..], rows)
    }
}

impl Diff {
    pub fn new(table: &Table, sides: Sides, order: Order) -> Self {
        let mut joined = BTreeMap::new();
        for row in table.rows().filter(|row| order == Order::Total || row.own.samples > 0) {
            let (_, weights) = joined
                .entry(&row.identity[1..])
                .or_insert_with(|| (&row.values[1..], vec![Weight::default(); sides.totals.len()]));
            weights[row.identity[0] as usize] = if order == Order::Total { row.total } else { row.own };
        }
        let row = |(values, weights): &(&[Value], Vec<Weight>)| DiffRow {
            values: values.to_vec(),
            difference: sides.compare(weights, joined.len()),
        };
        let mut rows: Vec<_> = joined.values().map(row).collect();
        rows.sort_by(|DiffRow { difference: a, .. }, DiffRow { difference: b, .. }| {
            b.is_sure().cmp(&a.is_sure()).then(b.change().abs().total_cmp(&a.change().abs()))
        });
        Self { keys: table.keys[1..].to_vec(), sides, rows }
    }

    /// The rows that surely grew by more than this share of the old total.
    pub fn grown_by(&self, percent: f64) -> impl Iterator<Item = &DiffRow> {
        self.rows.iter().filter(move |row| row.difference.low > self.sides.means().0 * percent / 100.0)
    }
}

/// The stacks of both sides in one tree, each as wide as it is on the side where it costs more, and by
/// branch how they differ. The tally must be by the shape's keys and then `Key::FILE`.
pub fn stacks(
    selection: &Selection,
    tally: &Tally,
    measure: &Measure,
    shape: Shape,
    sides: &Sides,
) -> (Stacks, Vec<Difference>) {
    let mut both = Stacks { tree: Tree::default(), labels: Default::default() };
    // By branch, then by recording: (own, total).
    let mut weights = Vec::<Vec<(Weight, Weight)>>::new();
    for recording in 0..sides.totals.len() {
        let entries = tally
            .entries_of(measure)
            .filter(|entry| tally.groups[entry.group as usize].last() == Some(&(recording as u64)));
        let one = Stacks::of_entries(selection, tally, entries, shape);
        let mut places = vec![Tree::ROOT; one.tree.branches.len()];
        for (index, branch) in one.tree.branches.iter().enumerate() {
            if index != Tree::ROOT {
                let label = one.label(index);
                let name = v8::stable_name(&label.name).map_or_else(|| label.name.clone(), Into::into);
                places[index] = both.tree.child(places[branch.parent], both.labels.id(name, label.kind));
            }
            weights.resize(both.tree.branches.len(), vec![Default::default(); sides.totals.len()]);
            let (own, total) = &mut weights[places[index]][recording];
            *own += branch.own;
            *total += branch.total;
        }
    }
    let rows = weights.len();
    let mut differences = Vec::new();
    for (branch, weights) in both.tree.branches.iter_mut().zip(weights) {
        let (own, total): (Vec<_>, Vec<_>) = weights.into_iter().unzip();
        let widest = sides.compare(&own, rows);
        branch.own = Weight {
            period: widest.old.max(widest.new) as u64,
            samples: own.iter().map(|own| own.samples).sum(),
        };
        differences.push(sides.compare(&total, rows));
    }
    (Stacks { tree: both.tree.finish(), labels: both.labels }, differences)
}
