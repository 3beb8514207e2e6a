//! Who calls whom: one function's neighbours, and whole call trees pruned to be read.

use std::sync::Arc;

use foldhash::HashMap;

use super::lookup::{functions_called, not_in_samples};
use super::stacks::{Kind, Stacks};
use super::tree::Visit;
use super::{Error, Tree, Weight, size};
use crate::profile::Profile;

pub struct Neighbours {
    /// The functions that the name stands for, taken as one.
    pub names: Vec<Arc<str>>,
    pub own: Weight,
    pub total: Weight,
    /// Heaviest first. A sample counts once for each, however deep the recursion.
    pub callers: Vec<(Arc<str>, Weight)>,
    pub callees: Vec<(Arc<str>, Weight)>,
}

impl Neighbours {
    pub fn of(profile: &Profile, stacks: &Stacks, name: &str) -> Result<Self, Error> {
        let neighbours = Self::of_names(
            stacks,
            functions_called(profile, name)?.into_iter().map(|name| profile[name].clone()).collect(),
        );
        match neighbours.total.samples {
            0 => not_in_samples(profile, name),
            _ => Ok(neighbours),
        }
    }

    pub fn of_names(stacks: &Stacks, mut names: Vec<Arc<str>>) -> Self {
        names.sort();
        let tree = &stacks.tree;
        let is_target: Vec<_> = stacks
            .labels
            .all
            .iter()
            .map(|label| label.kind != Kind::Thread && names.binary_search(&label.name).is_ok())
            .collect();
        let is_it = |branch: usize| branch != Tree::ROOT && is_target[tree.branches[branch].label as usize];
        // (whether it is a caller, its name).
        let edge = |branch: usize| match (is_it(branch), tree.branches[branch].parent) {
            (true, parent) if parent != Tree::ROOT && !is_it(parent) => {
                Some((true, &stacks.label(parent).name))
            }
            (false, parent) if is_it(parent) => Some((false, &stacks.label(branch).name)),
            _ => None,
        };
        let (mut own, mut total, mut depth) = (Weight::default(), Weight::default(), 0);
        let mut edges = HashMap::<_, (u32, Weight)>::default();
        for visit in tree.walk(Tree::ROOT) {
            match visit {
                Visit::Enter(index) => {
                    let branch = &tree.branches[index];
                    if is_it(index) {
                        own += branch.own;
                        total += if depth == 0 { branch.total } else { Weight::default() };
                        depth += 1;
                    }
                    if let Some((on_path, weight)) = edge(index).map(|edge| edges.entry(edge).or_default()) {
                        *weight += if *on_path == 0 { branch.total } else { Weight::default() };
                        *on_path += 1;
                    }
                }
                Visit::Leave(index) => {
                    depth -= i32::from(is_it(index));
                    edge(index).into_iter().for_each(|edge| edges.entry(edge).or_default().0 -= 1);
                }
            }
        }
        let side = |wanted: bool| {
            let of_side = edges.iter().filter(|((is_caller, _), _)| *is_caller == wanted);
            let mut side: Vec<_> =
                of_side.map(|((_, name), (_, weight))| ((*name).clone(), *weight)).collect();
            side.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
            side
        };
        Self { callers: side(true), callees: side(false), names, own, total }
    }
}

pub struct TreeRow {
    pub name: Arc<str>,
    pub depth: usize,
    /// How many times in a row it calls itself, plus one.
    pub repeats: usize,
    pub own: Weight,
    pub total: Weight,
    /// For each fork above it, and its own, whether more branches follow.
    pub forks: Vec<bool>,
    pub starts_branch: bool,
}

/// The branches that weigh at least `least`, depth first. Past `longest_tail` frames, a chain that does
/// not fork again is cut. It stops as soon as it has more than `most_rows`.
pub fn pruned(
    stacks: &Stacks,
    least: u64,
    longest_tail: usize,
    most_rows: usize,
) -> Result<Vec<TreeRow>, Error> {
    const MOST_BYTES: u64 = 1_000_000_000;
    /// Roughly what a row takes in a sheet, and each level of its indent.
    const ROW_BYTES: usize = 400;
    const INDENT_BYTES: usize = 5;
    let branches = &stacks.tree.branches;
    let is_shown = |branch: &usize| branches[*branch].total.period >= least;
    let mut has_fork_below = vec![false; branches.len()];
    for index in (1..branches.len()).rev().filter(is_shown) {
        has_fork_below[index] |= stacks.tree.children(index).filter(is_shown).count() > 1;
        has_fork_below[branches[index].parent] |= has_fork_below[index];
    }
    let shown_children =
        |parent| stacks.children_by_weight(parent).into_iter().filter(is_shown).collect::<Vec<_>>();
    let (mut rows, mut bytes) = (Vec::new(), 0);
    // (branch, depth, forks, frames since the last fork).
    let mut pending: Vec<_> =
        shown_children(Tree::ROOT).into_iter().rev().map(|branch| (branch, 0, Vec::new(), 0)).collect();
    while rows.len() <= most_rows
        && let Some((first, depth, forks, tail)) = pending.pop()
    {
        let (mut own, mut repeats, mut children) = (branches[first].own, 1, shown_children(first));
        while let [only] = children[..]
            && branches[only].label == branches[first].label
        {
            own += branches[only].own;
            (repeats, children) = (repeats + 1, shown_children(only));
        }
        let name = stacks.label(first).name.clone();
        // Each child waits its turn with an indent of its own.
        bytes += ROW_BYTES + name.len() + (INDENT_BYTES + children.len()) * forks.len();
        size::check(bytes as u64, MOST_BYTES, "bytes in a call tree")?;
        let indent = if depth == 0 { vec![false] } else { forks.clone() };
        rows.push(TreeRow {
            name,
            depth,
            repeats,
            own,
            total: branches[first].total,
            starts_branch: tail == 0,
            forks,
        });
        for (index, &child) in children.iter().enumerate().rev() {
            match children.len() {
                1 if tail >= longest_tail && !has_fork_below[child] => {}
                1 => pending.push((child, depth + repeats, indent.clone(), tail + 1)),
                count => {
                    pending.push((child, depth + repeats, [&indent[..], &[index + 1 < count]].concat(), 0))
                }
            }
        }
    }
    Ok(rows)
}

/// A place in a call tree that is unfolded step by step. Going up, one place is many of the tree's
/// branches, and turning the whole tree round would cost far more than the few places that are looked at.
pub struct Fork {
    pub label: u32,
    pub own: Weight,
    pub total: Weight,
    is_bottom_up: bool,
    /// Each with the weight that has come through it.
    members: Vec<(usize, Weight)>,
}

impl Fork {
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
            .map(|fork| Self { own: fork.total, ..fork })
            .collect()
    }

    /// Heaviest first.
    fn gather(
        stacks: &Stacks,
        members: impl Iterator<Item = (usize, Weight)>,
        is_bottom_up: bool,
    ) -> Vec<Self> {
        let mut forks = HashMap::<u32, Self>::default();
        for (index, weight) in members.filter(|(index, _)| *index != Tree::ROOT) {
            let (label, own) = (stacks.tree.branches[index].label, stacks.tree.branches[index].own);
            let own = if is_bottom_up { Weight::default() } else { own };
            let fork = forks.entry(label).or_insert_with(|| Self {
                label,
                own,
                total: Weight::default(),
                is_bottom_up,
                members: Vec::new(),
            });
            fork.total += weight;
            fork.members.push((index, weight));
        }
        let mut forks: Vec<_> = forks.into_values().collect();
        forks.sort_by_key(|fork| (std::cmp::Reverse(fork.total), &stacks.labels.all[fork.label as usize]));
        forks
    }

    pub fn branches(&self) -> impl Iterator<Item = usize> {
        self.members.iter().map(|(branch, _)| *branch)
    }

    pub fn has_next(&self, stacks: &Stacks) -> bool {
        let goes_on = |branch| {
            if self.is_bottom_up {
                stacks.tree.ancestry(branch).nth(1)
            } else {
                stacks.tree.children(branch).next()
            }
        };
        self.branches().any(|branch| goes_on(branch).is_some())
    }

    pub fn next(&self, stacks: &Stacks) -> Vec<Self> {
        let tree = &stacks.tree;
        match self.is_bottom_up {
            true => Self::gather(
                stacks,
                self.members.iter().map(|(branch, weight)| (tree.branches[*branch].parent, *weight)),
                true,
            ),
            false => Self::gather(
                stacks,
                self.branches()
                    .flat_map(|branch| tree.children(branch))
                    .map(|child| (child, tree.branches[child].total)),
                false,
            ),
        }
    }
}
