//! A call tree that is expanded lazily, one level at a time.

use foldhash::HashMap;

use super::Tree;
use super::stacks::Stacks;
use crate::query::Weight;

/// A sequence of calls, top-down from the roots or bottom-up from the innermost frames. A bottom-up path corresponds to
/// many branches of the top-down tree. Following those on demand is far cheaper than reversing the whole tree.
pub struct CallPath {
    /// The label of the path's last function.
    pub label: u32,
    pub own: Weight,
    pub total: Weight,
    is_bottom_up: bool,
    /// The indices of the branches at which the path ends, each with the weight that it contributes to the path.
    members: Vec<(usize, Weight)>,
}

impl CallPath {
    pub fn roots(stacks: &Stacks, is_bottom_up: bool) -> Vec<Self> {
        let branches = &stacks.tree.branches;
        if !is_bottom_up {
            return Self::gather(
                stacks,
                stacks.tree.children(Tree::ROOT).map(|child| (child, branches[child].total)),
                false,
            );
        }
        let innermost = branches
            .iter()
            .enumerate()
            .filter(|(_, branch)| branch.own.samples > 0)
            .map(|(index, branch)| (index, branch.own));
        Self::gather(stacks, innermost, true)
            .into_iter()
            .map(|path| Self { own: path.total, ..path })
            .collect()
    }

    /// Makes one path for each distinct label among `members`, heaviest first.
    fn gather(
        stacks: &Stacks,
        members: impl Iterator<Item = (usize, Weight)>,
        is_bottom_up: bool,
    ) -> Vec<Self> {
        let mut paths = HashMap::<u32, Self>::default();
        for (index, weight) in members.filter(|(index, _)| *index != Tree::ROOT) {
            let (label, own) = (stacks.tree.branches[index].label, stacks.tree.branches[index].own);
            let own = if is_bottom_up { Weight::default() } else { own };
            let path = paths.entry(label).or_insert_with(|| Self {
                label,
                own,
                total: Weight::default(),
                is_bottom_up,
                members: Vec::new(),
            });
            path.total += weight;
            path.members.push((index, weight));
        }
        let mut paths: Vec<_> = paths.into_values().collect();
        paths.sort_by_key(|path| (std::cmp::Reverse(path.total), &stacks.labels.all[path.label as usize]));
        paths
    }

    pub fn branches(&self) -> impl Iterator<Item = usize> {
        self.members.iter().map(|(branch, _)| *branch)
    }

    pub fn has_children(&self, stacks: &Stacks) -> bool {
        let next_branch = |branch| {
            if self.is_bottom_up {
                stacks.tree.ancestry(branch).nth(1)
            } else {
                stacks.tree.children(branch).next()
            }
        };
        self.branches().any(|branch| next_branch(branch).is_some())
    }

    /// The paths that are one call longer.
    pub fn children(&self, stacks: &Stacks) -> Vec<Self> {
        let tree = &stacks.tree;
        if self.is_bottom_up {
            let callers =
                self.members.iter().map(|(branch, weight)| (tree.branches[*branch].parent, *weight));
            Self::gather(stacks, callers, true)
        } else {
            let callees = self.branches().flat_map(|branch| tree.children(branch));
            Self::gather(stacks, callees.map(|child| (child, tree.branches[child].total)), false)
        }
    }
}
