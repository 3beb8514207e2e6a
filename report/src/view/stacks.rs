//! Whole stacks as a tree of names, for flame graphs, call trees and folded text.

use std::sync::Arc;

use foldhash::HashMap;
use precord_format::{ModuleKind, StackEnd, StackId};

use super::tree::TreeBuilder;
use super::{Answer, Tree, size};
use crate::Error;
use crate::profile::{LocationId, Profile};
use crate::query::{Entry, Group, Key, Measure, NO_STACK, Query, Selection, Split, State, Tally, Weight};

pub const TRUNCATED: &str = "[truncated]";

/// The placeholder name for a stack's missing frames. `None` if the stack is complete.
pub fn missing_frames_label(profile: &Profile, stack: StackId) -> Option<&'static str> {
    profile.node(stack).map_or(Some(NO_STACK), |node| (node.end != StackEnd::Root).then_some(TRUNCATED))
}

/// What a frame in the tree represents. It decides the frame's colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// The pseudo-frame that names a thread, at the root of its stacks.
    Thread,
    /// A function in user space that is not JIT-compiled. Without `Shape::tells_inlined_apart`, it may be inlined.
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

/// Options that decide which stacks share a branch of the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub split: Split,
    /// Whether a function's inlined and non-inlined frames get separate labels.
    pub tells_inlined_apart: bool,
    /// Whether the stack of a wait ends at `Profile::wait_site`, the function that a table charges. Otherwise the stack
    /// keeps all its frames, and ends in a pseudo-frame for the thread's state, such as `[waiting]`.
    pub ends_waits_at_site: bool,
}

impl Shape {
    /// All threads together.
    pub const MERGED: Self =
        Self { split: Split::Merged, tells_inlined_apart: false, ends_waits_at_site: true };

    /// The keys that a tally needs to be grouped by for this shape.
    pub fn keys(self) -> Vec<Key> {
        match self.split {
            Split::Merged => vec![Key::STATE],
            Split::Comm => vec![Key::STATE, Key::COMM],
            Split::Thread => vec![Key::STATE, Key::TID],
        }
    }
}

/// Interned labels. A `Branch::label` is an index into `all`.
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

pub(super) fn kind_of(profile: &Profile, location: LocationId, shape: Shape) -> Kind {
    match profile[profile.function_at(location).binary].module.kind {
        ModuleKind::Kernel | ModuleKind::KernelModule | ModuleKind::KernelTime => Kind::Kernel,
        ModuleKind::Jit => Kind::Jit,
        ModuleKind::Skid | ModuleKind::Join | ModuleKind::Omission => Kind::Remark,
        _ if profile[location].is_inlined && shape.tells_inlined_apart => Kind::Inlined,
        _ => Kind::Native,
    }
}

/// The name of the pseudo-frame at the root of a group's stacks: its thread. `None` if threads are merged.
fn base_name(selection: &Selection, group: Group, split: Split) -> Option<Arc<str>> {
    match split {
        Split::Merged => None,
        Split::Comm => Some(selection.thread_name(group.comm()).into()),
        Split::Thread => {
            let thread = &selection.profile[group.thread()];
            Some(format!("{}-{}", selection.thread_name(thread.last_name()), thread.tid.0 as i32).into())
        }
    }
}

impl Query {
    /// Every distinct stack of one measure. Command arguments and process titles are hidden: see `query::sharing`.
    pub fn folded_stacks<'a>(&self, profile: &'a Profile) -> Result<Answer<'a, Stacks>, Error> {
        let shape =
            Shape { split: self.transforms.split, tells_inlined_apart: false, ends_waits_at_site: false };
        let mut answer = answer_with_stacks(self.select_for_sharing(profile)?, shape)?;
        if self.transforms.is_reversed {
            answer.view = answer.view.reversed(0)?;
        }
        Ok(answer)
    }

    /// The stacks of one measure, and its CPU time without samples. Arguments and process titles are hidden.
    pub fn flame_graph<'a>(&self, profile: &'a Profile) -> Result<Answer<'a, Stacks>, Error> {
        // With `--my-code`, one frame can represent both inlined and non-inlined calls, so they are not told apart.
        let shape = Shape {
            split: self.transforms.split,
            tells_inlined_apart: !self.transforms.my_code,
            ends_waits_at_site: false,
        };
        let mut answer = answer_with_stacks(self.select_for_sharing(profile)?, shape)?;
        if answer.view.total().period == 0 {
            return Err(Error::NothingToDraw { notes: answer.notes });
        }
        if self.transforms.is_reversed {
            answer.view = answer.view.reversed(answer.view.min_drawn_period())?;
        }
        answer.tally = answer.tally.with_unsampled(&answer.selection);
        answer.view.add_unsampled(&answer.tally, &answer.selection.measures[0]);
        Ok(answer)
    }
}

pub(super) fn answer_with_stacks(mut selection: Selection, shape: Shape) -> Result<Answer<Stacks>, Error> {
    let measure = selection.keep_one_measure()?;
    let tally = selection.tally(&shape.keys())?;
    size::check_frame_copy_limit(&selection, &tally, &measure)?;
    let stacks = Stacks::new(&selection, &tally, &measure, shape);
    Ok(Answer::new(selection, tally, stacks))
}

/// Gives the frames of a stack their labels in a tree.
pub(super) trait StackLabels {
    fn of_location(&mut self, at: LocationId) -> u32;
    fn of_remark(&mut self, name: &str) -> u32;
}

/// Labels frames by name and kind.
struct ByName<'a> {
    profile: &'a Profile,
    shape: Shape,
    labels: Labels,
    by_location: Vec<Option<u32>>,
}

impl StackLabels for ByName<'_> {
    fn of_location(&mut self, at: LocationId) -> u32 {
        let Self { profile, shape, labels, by_location } = self;
        *by_location[at.0 as usize].get_or_insert_with(|| {
            labels.id(profile[profile.function_at(at).name].clone(), kind_of(profile, at, *shape))
        })
    }

    fn of_remark(&mut self, name: &str) -> u32 {
        self.labels.id(name, Kind::Remark)
    }
}

/// Adds a stack below the branch `top`, with its pseudo-frames, such as `[truncated]` before it and `[waiting]` after
/// it. Returns its last branch.
pub(super) fn add_stack(
    builder: &mut TreeBuilder,
    top: usize,
    stack: StackId,
    state: State,
    labels: &mut impl StackLabels,
) -> usize {
    let selection = builder.selection;
    let base = match selection.profile.end_of(stack) {
        StackEnd::Root | StackEnd::Dropped | StackEnd::Forbidden | StackEnd::NotCaught => top,
        _ => builder.tree.child(top, labels.of_remark(TRUNCATED)),
    };
    let mut branch = builder.add_stack(base, selection.shown(stack), |at| labels.of_location(at));
    if branch == top {
        branch = builder.tree.child(top, labels.of_remark(NO_STACK));
    }
    if state != State::Running {
        branch = builder.tree.child(branch, labels.of_remark(&format!("[{}]", state.name())));
    }
    branch
}

impl Stacks {
    pub(super) fn new(selection: &Selection, tally: &Tally, measure: &Measure, shape: Shape) -> Self {
        Self::of_entries(selection, tally, tally.entries_of(measure), shape)
    }

    pub(super) fn of_entries<'a>(
        selection: &Selection,
        tally: &Tally,
        entries: impl Iterator<Item = &'a Entry>,
        shape: Shape,
    ) -> Self {
        let profile = selection.profile;
        let by_location = vec![None; profile.locations.len()];
        let mut labeller = ByName { profile, shape, labels: Labels::default(), by_location };
        let mut builder = TreeBuilder::new(selection);
        // The entries are in order of group, so only the last group's branch needs remembering.
        let mut last_group = None;
        let mut top = Tree::ROOT;
        for entry in entries {
            let group = tally.group(entry.group);
            if last_group != Some(entry.group) {
                last_group = Some(entry.group);
                if let Some(name) = base_name(selection, group, shape.split) {
                    top = builder.tree.child(Tree::ROOT, labeller.labels.id(name, Kind::Thread));
                }
            }
            let branch = if shape.ends_waits_at_site {
                add_stack(&mut builder, top, selection.charged_stack_of(entry), State::Running, &mut labeller)
            } else {
                add_stack(&mut builder, top, entry.stack, group.state(), &mut labeller)
            };
            builder.tree.branches[branch].own += entry.weight;
        }
        Self { tree: builder.tree.finish(), labels: labeller.labels }
    }

    /// Puts the CPU time that has no samples beside the outermost frames.
    fn add_unsampled(&mut self, tally: &Tally, measure: &Measure) {
        for (name, weight) in tally.unsampled_of(measure) {
            let branch = self.tree.child(Tree::ROOT, self.labels.id(name, Kind::Remark));
            self.tree.branches[branch].own = weight;
            self.tree.branches[branch].total = weight;
            self.tree.branches[Tree::ROOT].total += weight;
        }
    }

    pub fn total(&self) -> Weight {
        self.tree.branches[Tree::ROOT].total
    }

    /// The least period that a branch needs to be drawn in a flame graph.
    pub fn min_drawn_period(&self) -> u64 {
        /// The share of the graph's width that is about a tenth of a pixel.
        const SHARE: f64 = 1e-4;
        ((self.total().period as f64 * SHARE) as u64).max(1)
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
