//! Reverses a tree of stacks: the innermost frames become the roots, and their callers become their children.

use super::Tree;
use super::size::{MOST_ADDED_FRAMES, check};
use super::stacks::Stacks;
use crate::Error;
use crate::query::Weight;

/// Stacks that have been followed outward as far as one branch of the original tree.
#[derive(Clone, Copy)]
struct PartialStack {
    branch: usize,
    weight: Weight,
}

impl Stacks {
    /// Stacks share outer frames far more than inner ones, so the full reversed tree can be huge. To bound it, a branch
    /// whose total period is under `min_period` gets no callers.
    pub fn reversed(&self, min_period: u64) -> Result<Self, Error> {
        let branches = &self.tree.branches;
        let mut innermost = Vec::new();
        for (index, branch) in branches.iter().enumerate().filter(|(_, branch)| branch.own.samples > 0) {
            innermost.push(PartialStack { branch: index, weight: branch.own });
        }
        let mut tree = Tree::default();
        let mut pending = vec![(Tree::ROOT, innermost)];
        while let Some((parent, mut partials)) = pending.pop() {
            partials.sort_unstable_by_key(|partial| (branches[partial.branch].label, partial.branch));
            // Partial stacks that have reached the same branch are merged.
            partials.dedup_by(|later, earlier| {
                if later.branch == earlier.branch {
                    earlier.weight += later.weight;
                }
                later.branch == earlier.branch
            });
            for same_label in partials.chunk_by(|a, b| branches[a.branch].label == branches[b.branch].label) {
                let child = tree.child(parent, branches[same_label[0].branch].label);
                let is_thin =
                    same_label.iter().map(|partial| partial.weight).sum::<Weight>().period < min_period;
                let mut callers = Vec::new();
                for &PartialStack { branch, weight } in same_label {
                    match branches[branch].parent {
                        caller if caller == Tree::ROOT || is_thin => tree.branches[child].own += weight,
                        caller => callers.push(PartialStack { branch: caller, weight }),
                    }
                }
                if !callers.is_empty() {
                    pending.push((child, callers));
                }
            }
            check(tree.branches.len() as u64, MOST_ADDED_FRAMES, "frames in reversed stacks")?;
        }
        Ok(Self { tree: tree.finish(), labels: self.labels.clone() })
    }
}
