//! The stacks of both sides in one tree, for a flame graph of the difference.

use super::{Sides, Squares};
use crate::profile::v8;
use crate::view::stacks::{Shape, Stacks};
use crate::view::statistics::{Cost, Difference};
use crate::view::{Error, Key, Measure, Selection, Tally, Tree, Weight};

/// One branch in one recording.
#[derive(Clone, Copy, Default)]
struct Part {
    own: Weight,
    total: Cost,
}

pub struct DiffStacks {
    /// Each is as wide as it is on the side where it costs more.
    pub stacks: Stacks,
    /// By branch.
    pub differences: Vec<Difference>,
}

impl DiffStacks {
    /// What the tally must be by.
    pub fn keys(shape: Shape) -> Vec<Key> {
        [shape.keys(), vec![Key::FILE]].concat()
    }

    pub fn new(
        selection: &Selection,
        tally: &Tally,
        measure: &Measure,
        shape: Shape,
        sides: &Sides,
    ) -> Result<Self, Error> {
        let squares = Squares::of(selection, tally, &Self::keys(shape))?;
        let recordings = selection.profile.recordings.len();
        let mut both = Stacks { tree: Tree::default(), labels: Default::default() };
        // By branch, then by recording.
        let mut parts = Vec::<Vec<Part>>::new();
        for recording in 0..recordings {
            // The two tallies have the same entries, and so give the same branches.
            let [one, squared] = [tally, &squares.tally].map(|tally| {
                let entries = tally
                    .entries_of(measure)
                    .filter(|entry| tally.groups[entry.group as usize].last() == Some(&(recording as u64)));
                Stacks::of_entries(selection, tally, entries, shape)
            });
            let mut labels = Vec::new();
            for label in &one.labels.all {
                let name = v8::stable_name(&label.name).map_or_else(|| label.name.clone(), Into::into);
                labels.push(both.labels.id(name, label.kind));
            }
            let mut places = vec![Tree::ROOT; one.tree.branches.len()];
            for (index, branch) in one.tree.branches.iter().enumerate() {
                if index != Tree::ROOT {
                    places[index] = both.tree.child(places[branch.parent], labels[branch.label as usize]);
                }
                parts.resize(both.tree.branches.len(), vec![Part::default(); recordings]);
                let part = &mut parts[places[index]][recording];
                part.own += branch.own;
                part.total += squares.cost(branch.total, squared.tree.branches[index].total);
            }
        }
        let rows = parts.len();
        let mut differences = Vec::new();
        for (branch, parts) in both.tree.branches.iter_mut().zip(parts) {
            let own = sides.scaled_means(parts.iter().map(|part| part.own.period as f64));
            branch.own = Weight {
                period: own.old.max(own.new) as u64,
                samples: parts.iter().map(|part| part.own.samples).sum(),
            };
            differences.push(sides.compare(parts.iter().map(|part| part.total), rows));
        }
        Ok(Self { stacks: Stacks { tree: both.tree.finish(), labels: both.labels }, differences })
    }
}
