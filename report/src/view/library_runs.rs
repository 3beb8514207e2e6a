//! Folds the runs of library frames that lead to the user's functions, so that those are near the root of a picture.
//!
//! A runtime such as tokio puts dozens of frames before the user's first function. Each such run becomes one frame, and
//! runs with the same caller merge. The libraries that the user's last function calls are left as they are.

use std::sync::Arc;

use foldhash::HashSet;

use super::Tree;
use super::stacks::{Kind, Label, Stacks};
use crate::profile::FunctionId;
use crate::query::Selection;

/// The name of the frame that stands for a run.
pub const LIBRARY_RUN: &str = "[library frames]";
/// Shorter runs take little room. The C library's start of a thread is one of them.
const SHORTEST_FOLDED: usize = 4;

/// The names of the user's functions.
#[derive(Default)]
pub struct OwnNames(HashSet<Arc<str>>);

impl OwnNames {
    pub fn of(selection: &Selection) -> Self {
        let profile = selection.profile;
        let mut names = HashSet::default();
        for (id, function) in (0..).zip(&profile.functions) {
            if selection.ownership().is_mine(FunctionId(id)) {
                names.insert(profile[function.name].clone());
            }
        }
        Self(names)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// If nothing is the user's, nothing is a library either.
    pub fn is_library(&self, label: &Label) -> bool {
        !self.0.is_empty() && !matches!(label.kind, Kind::Thread | Kind::Remark) && !self.has(&label.name)
    }
}

/// The library frames that end at a branch.
#[derive(Clone, Copy)]
struct Run {
    /// The branch that called the first of them. It is the branch itself if that is not a library's.
    caller: usize,
    length: usize,
}

pub struct Folded {
    pub tree: Tree,
    /// By branch of the unfolded tree: its branch in `tree`, or the root if it was folded away.
    pub new_index: Vec<usize>,
}

/// `labels` says what the tree's labels stand for. `label_of_run` is called only if there is a run to fold.
pub(super) fn fold_library_runs(
    unfolded: &Tree,
    labels: &[Label],
    own: &OwnNames,
    mut label_of_run: impl FnMut() -> u32,
) -> Folded {
    let branches = &unfolded.branches;
    let is_library: Vec<_> = labels.iter().map(|label| own.is_library(label)).collect();
    let is_own: Vec<_> =
        labels.iter().map(|label| label.kind != Kind::Thread && own.has(&label.name)).collect();
    let mut runs = vec![Run { caller: Tree::ROOT, length: 0 }; branches.len()];
    for (index, branch) in branches.iter().enumerate().skip(1) {
        let before = runs[branch.parent];
        runs[index] = if is_library[branch.label as usize] {
            Run { length: before.length + 1, ..before }
        } else {
            Run { caller: index, length: 0 }
        };
    }
    let follows_fold = |index: usize| {
        is_own[branches[index].label as usize] && runs[branches[index].parent].length >= SHORTEST_FOLDED
    };

    // A library's branch stays only for the stacks that pass through it and are not folded there.
    let mut stays = vec![false; branches.len()];
    for (index, branch) in branches.iter().enumerate().skip(1).rev() {
        stays[index] |= !is_library[branch.label as usize] || branch.own.samples > 0;
        stays[branch.parent] |= stays[index] && !follows_fold(index);
    }

    let mut tree = Tree::default();
    let mut new_index = vec![Tree::ROOT; branches.len()];
    for (index, branch) in branches.iter().enumerate().skip(1).filter(|(index, _)| stays[*index]) {
        let parent = if follows_fold(index) {
            tree.child(new_index[runs[branch.parent].caller], label_of_run())
        } else {
            new_index[branch.parent]
        };
        new_index[index] = tree.child(parent, branch.label);
        tree.branches[new_index[index]].own += branch.own;
    }
    Folded { tree: tree.finish(), new_index }
}

impl Stacks {
    pub fn with_library_runs_folded(&self, own: &OwnNames) -> Self {
        let mut labels = self.labels.clone();
        let folded =
            fold_library_runs(&self.tree, &self.labels.all, own, || labels.id(LIBRARY_RUN, Kind::Remark));
        Self { tree: folded.tree, labels }
    }

    pub fn has_folded_runs(&self) -> bool {
        self.labels.all.iter().any(Label::is_library_run)
    }
}

impl Label {
    pub fn is_library_run(&self) -> bool {
        self.kind == Kind::Remark && *self.name == *LIBRARY_RUN
    }
}
