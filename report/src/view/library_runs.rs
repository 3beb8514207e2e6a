//! Folds each run (sequence) of library frames that leads to a function of the user's. This brings the user's functions
//! near the root of a flame graph.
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
/// Shorter runs, such as the C library's code that starts a thread, take little room and are not folded.
const MIN_FRAMES_TO_FOLD: usize = 4;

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

    /// If no function was recognized as the user's, no frame counts as a library's either.
    pub fn is_library(&self, label: &Label) -> bool {
        !self.0.is_empty() && !matches!(label.kind, Kind::Thread | Kind::Remark) && !self.has(&label.name)
    }
}

/// The consecutive library frames that end at one branch of the tree.
#[derive(Clone, Copy)]
struct Run {
    /// The branch that called the run's first frame. For a branch outside libraries, the run is empty and this is the
    /// branch itself.
    caller: usize,
    length: usize,
}

/// For each branch that directly follows a run to be folded, the branch that called the run. `None` for the other
/// branches. `labels` are the tree's labels.
pub(super) fn callers_of_folds(tree: &Tree, labels: &[Label], own: &OwnNames) -> Vec<Option<usize>> {
    let is_library: Vec<_> = labels.iter().map(|label| own.is_library(label)).collect();
    let is_own: Vec<_> =
        labels.iter().map(|label| label.kind != Kind::Thread && own.has(&label.name)).collect();
    let mut runs = vec![Run { caller: Tree::ROOT, length: 0 }; tree.branches.len()];
    let mut callers = vec![None; tree.branches.len()];
    for (index, branch) in tree.branches.iter().enumerate().skip(1) {
        let before = runs[branch.parent];
        if is_own[branch.label as usize] && before.length >= MIN_FRAMES_TO_FOLD {
            callers[index] = Some(before.caller);
        }
        runs[index] = if is_library[branch.label as usize] {
            Run { length: before.length + 1, ..before }
        } else {
            Run { caller: index, length: 0 }
        };
    }
    callers
}

impl Stacks {
    pub fn with_library_runs_folded(&self, own: &OwnNames) -> Self {
        let branches = &self.tree.branches;
        let is_library: Vec<_> = self.labels.all.iter().map(|label| own.is_library(label)).collect();
        let callers = callers_of_folds(&self.tree, &self.labels.all, own);

        // A library's branch is kept only if a stack ends in it, or passes through it in a run that is not folded.
        let mut stays = vec![false; branches.len()];
        for (index, branch) in branches.iter().enumerate().skip(1).rev() {
            stays[index] |= !is_library[branch.label as usize] || branch.own.samples > 0;
            stays[branch.parent] |= stays[index] && callers[index].is_none();
        }

        let (mut tree, mut labels) = (Tree::default(), self.labels.clone());
        let mut new_index = vec![Tree::ROOT; branches.len()];
        for (index, branch) in branches.iter().enumerate().skip(1).filter(|(index, _)| stays[*index]) {
            let parent = match callers[index] {
                Some(caller) => tree.child(new_index[caller], labels.id(LIBRARY_RUN, Kind::Remark)),
                None => new_index[branch.parent],
            };
            new_index[index] = tree.child(parent, branch.label);
            tree.branches[new_index[index]].own += branch.own;
        }
        Self { tree: tree.finish(), labels }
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
