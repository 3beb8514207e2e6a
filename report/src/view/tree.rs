//! Stacks, merged wherever their frames have the same labels. A label is a number whose meaning each view defines.

use foldhash::HashMap;

use crate::profile::LocationId;
use crate::query::{Frame, Selection, ShownStack, Weight};

#[derive(Clone, Debug, Default)]
pub struct Branch {
    pub parent: usize,
    pub label: u32,
    pub own: Weight,
    /// `own` plus the children's totals. It is valid only after `Tree::finish`.
    pub total: Weight,
    /// In `first_child` and `next_sibling`, 0 means none: the root is nobody's child.
    first_child: u32,
    next_sibling: u32,
}

/// Parents come before their children. The root has no label.
#[derive(Clone)]
pub struct Tree {
    pub branches: Vec<Branch>,
    /// From (parent, label) to the child. A child that directly follows its parent in `branches` is left out of this
    /// map, which saves most of the hashing.
    by_label: HashMap<(u32, u32), u32>,
}

impl Default for Tree {
    fn default() -> Self {
        Self { branches: vec![Branch::default()], by_label: HashMap::default() }
    }
}

pub enum Visit {
    Enter(usize),
    Leave(usize),
}

impl Tree {
    pub const ROOT: usize = 0;

    /// The child with this label, which is added if there is none.
    pub fn child(&mut self, parent: usize, label: u32) -> usize {
        let add = |branches: &mut Vec<Branch>| {
            let index = branches.len() as u32;
            let next_sibling = std::mem::replace(&mut branches[parent].first_child, index);
            branches.push(Branch { parent, label, next_sibling, ..Branch::default() });
            index
        };
        match self.branches.get(parent + 1) {
            None => add(&mut self.branches) as usize,
            Some(next) if (next.parent, next.label) == (parent, label) => parent + 1,
            _ => *self.by_label.entry((parent as u32, label)).or_insert_with(|| add(&mut self.branches))
                as usize,
        }
    }

    /// Works out the totals.
    pub fn finish(mut self) -> Self {
        for branch in &mut self.branches {
            branch.total = branch.own;
        }
        for index in (1..self.branches.len()).rev() {
            let Branch { parent, total, .. } = self.branches[index];
            self.branches[parent].total += total;
        }
        self
    }

    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let present = |index: u32| (index != 0).then_some(index as usize);
        std::iter::successors(present(self.branches[parent].first_child), move |index| {
            present(self.branches[*index].next_sibling)
        })
    }

    /// From a branch up to, but without, the root.
    pub fn ancestry(&self, branch: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(branch), |index| Some(self.branches[*index].parent))
            .take_while(|index| *index != Self::ROOT)
    }

    /// Visits everything below a branch, depth first. It does not recurse, because stacks can be thousands of frames
    /// deep.
    pub fn walk(&self, top: usize) -> impl Iterator<Item = Visit> {
        let first = self.children(top).next().map(Visit::Enter);
        std::iter::successors(first, move |visit| match *visit {
            Visit::Enter(index) => {
                Some(self.children(index).next().map_or(Visit::Leave(index), Visit::Enter))
            }
            Visit::Leave(index) => match self.branches[index] {
                Branch { next_sibling: 0, parent, .. } => (parent != top).then_some(Visit::Leave(parent)),
                Branch { next_sibling, .. } => Some(Visit::Enter(next_sibling as usize)),
            },
        })
    }
}

/// Adds stacks to a tree, following each distinct prefix only once.
pub struct TreeBuilder<'a> {
    pub selection: &'a Selection<'a>,
    pub tree: Tree,
    /// A cache, indexed by `ShownStack`: (the `top` that the stack was last added under, plus one; the branch at which
    /// it ended). A first number of 0 means that the stack has not been added.
    branch_by_stack: Vec<(u32, u32)>,
    /// A scratch buffer for `add_stack`.
    path: Vec<(ShownStack, Frame)>,
}

impl<'a> TreeBuilder<'a> {
    pub fn new(selection: &'a Selection<'a>) -> Self {
        Self {
            selection,
            tree: Tree::default(),
            branch_by_stack: vec![(0, 0); selection.shown_stack_count()],
            path: Vec::new(),
        }
    }

    /// Adds a stack below the branch `top`, and returns the branch of its innermost frame. It is fastest if calls with
    /// one `top` are consecutive.
    pub fn add_stack(
        &mut self,
        top: usize,
        mut stack: ShownStack,
        mut label_of: impl FnMut(LocationId) -> u32,
    ) -> usize {
        let stamp = top as u32 + 1;
        let mut branch = loop {
            match (self.branch_by_stack[stack.0 as usize], self.selection.node(stack)) {
                ((cached_stamp, branch), _) if cached_stamp == stamp => break branch as usize,
                (_, Some(node)) => self.path.push((std::mem::replace(&mut stack, node.callers), node.frame)),
                (_, None) => break top,
            }
        };
        while let Some((stack, frame)) = self.path.pop() {
            for location in self.selection.locations(frame) {
                branch = self.tree.child(branch, label_of(location));
            }
            self.branch_by_stack[stack.0 as usize] = (stamp, branch as u32);
        }
        branch
    }
}
