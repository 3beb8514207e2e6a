//! Whole stacks as a tree of names, for flame graphs, call trees and folded text.

use std::sync::Arc;

use foldhash::HashMap;
use precord_format::{ModuleKind, StackEnd, StackId, TaskId};

use super::table::NO_STACK;
use super::tally::Entry;
use super::tree::Grower;
use super::{Key, Measure, Selection, State, Tally, Tree};
use crate::profile::{LocationId, Profile, TextId};

pub const TRUNCATED: &str = "[truncated]";

/// What stands for the frames that a stack lacks.
pub fn missing_part(profile: &Profile, stack: StackId) -> Option<&'static str> {
    profile.node(stack).map_or(Some(NO_STACK), |node| (node.end != StackEnd::Root).then_some(TRUNCATED))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Thread,
    Native,
    Inlined,
    Kernel,
    Jit,
    /// Not a function: `[truncated]`, `[waiting]` and the like.
    Remark,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub name: Arc<str>,
    pub kind: Kind,
}

/// What stands below each stack's outermost frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Merged,
    Comm,
    Thread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub split: Split,
    /// Whether a function is two labels where it is inlined in some places and called in others.
    pub tells_inlined_apart: bool,
}

impl Shape {
    /// What the tally must be by.
    pub fn keys(self) -> Vec<Key> {
        match self.split {
            Split::Merged => vec![Key::STATE],
            Split::Comm => vec![Key::STATE, Key::COMM],
            Split::Thread => vec![Key::STATE, Key::TID],
        }
    }
}

#[derive(Clone, Default)]
pub struct Labels {
    pub all: Vec<Label>,
    ids: HashMap<Label, u32>,
}

impl Labels {
    pub fn id(&mut self, name: impl Into<Arc<str>>, kind: Kind) -> u32 {
        *self.ids.entry(Label { name: name.into(), kind }).or_insert_with_key(|label| {
            self.all.push(label.clone());
            self.all.len() as u32 - 1
        })
    }
}

#[derive(Clone)]
pub struct Stacks {
    pub tree: Tree,
    pub labels: Labels,
}

fn kind_of(profile: &Profile, location: LocationId, shape: Shape) -> Kind {
    match profile[profile.function_at(location).binary].module.kind {
        ModuleKind::Kernel | ModuleKind::KernelModule => Kind::Kernel,
        ModuleKind::Jit => Kind::Jit,
        ModuleKind::Skid => Kind::Remark,
        _ if profile[location].is_inlined && shape.tells_inlined_apart => Kind::Inlined,
        _ => Kind::Native,
    }
}

impl Stacks {
    pub fn new(selection: &Selection, tally: &Tally, measure: &Measure, shape: Shape) -> Self {
        Self::of_entries(selection, tally, tally.entries_of(measure), shape)
    }

    pub(super) fn of_entries<'a>(
        selection: &Selection,
        tally: &Tally,
        entries: impl Iterator<Item = &'a Entry>,
        shape: Shape,
    ) -> Self {
        let profile = selection.profile;
        let mut labels = Labels::default();
        let truncated = labels.id(TRUNCATED, Kind::Remark);
        let mut by_location = vec![None; profile.locations.len()];
        let mut grower = Grower::new(selection);
        let mut top = None;
        for entry in entries {
            let group = &tally.groups[entry.group as usize];
            top = top.filter(|(group, _)| *group == entry.group);
            let (_, top) = *top.get_or_insert_with(|| {
                let name = match shape.split {
                    Split::Merged => return (entry.group, Tree::ROOT),
                    Split::Comm => Arc::<str>::from(selection.thread_name(TextId(group[1] as u32))),
                    Split::Thread => {
                        let thread = &profile[TaskId(group[1] as u32)];
                        format!("{}-{}", selection.thread_name(thread.last_name()), thread.tid.0 as i32)
                            .into()
                    }
                };
                (entry.group, grower.tree.child(Tree::ROOT, labels.id(name, Kind::Thread)))
            });
            let is_cut = |end| !matches!(end, StackEnd::Root | StackEnd::Dropped | StackEnd::Forbidden);
            let label_of = |at: LocationId| {
                *by_location[at.0 as usize].get_or_insert_with(|| {
                    labels.id(profile[profile.function_at(at).name].clone(), kind_of(profile, at, shape))
                })
            };
            let mut branch =
                grower.follow(top, entry.stack, |end| is_cut(end).then_some(truncated), label_of);
            if branch == top {
                branch = grower.tree.child(top, labels.id(NO_STACK, Kind::Remark));
            }
            if let state @ (State::Waiting | State::Preempted) = State::picked(group[0]) {
                branch = grower.tree.child(branch, labels.id(format!("[{}]", state.name()), Kind::Remark));
            }
            grower.tree.branches[branch].own += entry.weight;
        }
        Self { tree: grower.tree.finish(), labels }
    }

    /// Puts the CPU time that has no samples beside the outermost frames.
    pub fn add_unsampled(&mut self, tally: &Tally, measure: &Measure) {
        for (name, weight) in tally.unsampled_of(measure) {
            let branch = self.tree.child(Tree::ROOT, self.labels.id(name, Kind::Remark));
            (self.tree.branches[branch].own, self.tree.branches[branch].total) = (weight, weight);
            self.tree.branches[Tree::ROOT].total += weight;
        }
    }

    pub fn label(&self, branch: usize) -> &Label {
        &self.labels.all[self.tree.branches[branch].label as usize]
    }

    /// The heaviest first, and ties by name.
    pub fn children_by_weight(&self, parent: usize) -> Vec<usize> {
        let mut children: Vec<_> = self.tree.children(parent).collect();
        children
            .sort_by_key(|child| (std::cmp::Reverse(self.tree.branches[*child].total), self.label(*child)));
        children
    }
}
