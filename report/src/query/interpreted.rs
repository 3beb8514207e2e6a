//! Folds an interpreter's own frames into the interpreted functions that they run, unless `--native` is set.
//!
//! A stack without interpreted frames stays as it was recorded, because it has nothing else to show.

use foldhash::HashMap;
use precord_format::{ModuleKind, StackId};

use super::frames::{Frame, ShownNode, ShownStack};
use crate::profile::{Profile, Role};

/// What is left of one recorded stack.
#[derive(Clone, Copy)]
struct Folded {
    stack: ShownStack,
    has_interpreted_frame: bool,
    /// The mark of a join that nothing has been shown after yet. Until then there is no join to doubt.
    mark: Option<Frame>,
}

/// A recorded stack keeps its number. The folded stacks are numbered after the recorded ones.
pub struct FoldedStacks {
    first: usize,
    nodes: Vec<ShownNode>,
    /// Indexed by `StackId`.
    shown: Vec<ShownStack>,
}

impl FoldedStacks {
    pub fn of(profile: &Profile) -> Self {
        let first = profile.nodes.len();
        let (mut nodes, mut ids) = (Vec::new(), HashMap::default());
        let mut push = |callers, frame| {
            let node = ShownNode { callers, frame };
            *ids.entry(node).or_insert_with(|| {
                nodes.push(node);
                ShownStack((first + nodes.len() - 1) as u32)
            })
        };
        let empty = |end| Folded { stack: ShownStack(end), has_interpreted_frame: false, mark: None };
        let mut all: Vec<_> = (0..StackId::FIRST_NODE.0).map(empty).collect();
        for node in &profile.nodes[all.len()..] {
            let mut folded = all[node.parent.0 as usize];
            let (address, kind) = (node.address, profile.module_at(node.address).kind);
            let kept = || {
                profile[address]
                    .locations()
                    .filter(|at| profile.role_of(profile[*at].function) != Role::Machinery)
            };
            let frames: Vec<_> = if kind == ModuleKind::Join {
                folded.mark = Some(Frame { address, only: None });
                Vec::new()
            } else if kept().count() == profile[address].locations().len() {
                vec![Frame { address, only: None }]
            } else {
                kept().map(|at| Frame { address, only: Some(at) }).collect()
            };
            for frame in frames {
                if let Some(mark) = folded.mark.take() {
                    folded.stack = push(folded.stack, mark);
                }
                folded.stack = push(folded.stack, frame);
            }
            folded.has_interpreted_frame |= kind == ModuleKind::Interpreted;
            all.push(folded);
        }
        let shown = |(folded, recorded): (Folded, u32)| {
            if folded.has_interpreted_frame { folded.stack } else { ShownStack(recorded) }
        };
        Self { first, nodes, shown: all.into_iter().zip(0..).map(shown).collect() }
    }

    pub fn shown(&self, stack: StackId) -> ShownStack {
        self.shown[stack.0 as usize]
    }

    /// `None` if the stack is a recorded one.
    pub fn node(&self, stack: ShownStack) -> Option<ShownNode> {
        self.nodes.get((stack.0 as usize).checked_sub(self.first)?).copied()
    }

    pub fn count(&self) -> usize {
        self.first + self.nodes.len()
    }
}
