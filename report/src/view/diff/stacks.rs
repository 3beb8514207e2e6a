//! The stacks of both sides in one tree, for a flame graph of the difference.

use super::{Diff, Sides, Squares};
use crate::query::{Key, Measure, Selection, Tally, Weight};
use crate::view::stacks::{Shape, Stacks};
use crate::view::statistics::{Cost, Difference};
use crate::view::{Answer, Tree, size};
use crate::{Error, v8};

/// The cost of one branch in one recording.
#[derive(Clone, Copy, Default)]
struct Part {
    own: Weight,
    total: Cost,
}

pub struct DiffStacks {
    /// Each branch's own weight is the larger of its old and new means, so that removed and added code both show.
    pub stacks: Stacks,
    /// One for each branch of `stacks.tree`.
    pub differences: Vec<Difference>,
}

impl Answer<'_, Diff> {
    /// The same comparison by whole stacks. Command arguments and process titles are hidden: see `query::sharing`.
    pub fn stacks(&self) -> Result<DiffStacks, Error> {
        self.reshaped_stacks(|stacks| stacks)
    }

    /// Like `stacks`, but each recording's stacks pass through `reshape` before they are compared.
    pub fn reshaped_stacks(&self, reshape: impl Fn(Stacks) -> Stacks) -> Result<DiffStacks, Error> {
        let mut selection = self.selection.clone();
        selection.prepare_to_share();
        let shape = Shape {
            split: selection.transforms.split,
            tells_inlined_apart: false,
            ends_waits_at_site: false,
        };
        let tally = selection.tally(&[shape.keys(), vec![Key::FILE]].concat())?;
        size::check_frame_copy_limit(&selection, &tally, self.measure())?;
        DiffStacks::new(&selection, &tally, self.measure(), shape, &self.view.sides, reshape)
    }
}

impl DiffStacks {
    fn new(
        selection: &Selection,
        tally: &Tally,
        measure: &Measure,
        shape: Shape,
        sides: &Sides,
        reshape: impl Fn(Stacks) -> Stacks,
    ) -> Result<Self, Error> {
        let squares = Squares::of(selection, tally)?;
        let recordings = selection.profile.recordings.len();
        let mut both = Stacks { tree: Tree::default(), labels: Default::default() };
        // Indexed by branch, then by recording.
        let mut parts = Vec::<Vec<Part>>::new();
        for recording in 0..recordings {
            // The two tallies have the same entries, and so give the same branches.
            let stacks_of = |tally: &Tally| {
                let entries = tally
                    .entries_of(measure)
                    .filter(|entry| tally.group(entry.group).recording() == recording);
                reshape(Stacks::of_entries(selection, tally, entries, shape))
            };
            let of_recording = stacks_of(tally);
            let squared = stacks_of(&squares.tally);
            let mut labels = Vec::new();
            for label in &of_recording.labels.all {
                let name = v8::stable_name(&label.name).map_or_else(|| label.name.clone(), Into::into);
                labels.push(both.labels.id(name, label.kind));
            }
            let mut branch_in_both = vec![Tree::ROOT; of_recording.tree.branches.len()];
            for (index, branch) in of_recording.tree.branches.iter().enumerate() {
                if index != Tree::ROOT {
                    branch_in_both[index] =
                        both.tree.child(branch_in_both[branch.parent], labels[branch.label as usize]);
                }
                parts.resize(both.tree.branches.len(), vec![Part::default(); recordings]);
                let part = &mut parts[branch_in_both[index]][recording];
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
