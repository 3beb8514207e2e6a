//! Chooses the frames that are wide enough to draw, and computes their positions.

use std::rc::Rc;

use super::Paint;
use crate::Error;
use crate::text::{escape_for_terminal, short_name, shorten, truncate_keeping_end};
use crate::view::library_runs::OwnNames;
use crate::view::stacks::{Label, Stacks};
use crate::view::{Tree, size};

const MAX_FRAMES: u64 = 500_000;
/// A longer tooltip would be unreadable.
const MAX_NAME_COLUMNS: usize = 600;
const MAX_LABEL_COLUMNS: usize = 160;

/// What the frames of one function have in common.
pub struct Naming {
    /// For the tooltip.
    pub name: String,
    /// What is written on the frame, as far as it fits.
    pub label: String,
    /// The function is the user's own.
    pub is_own: bool,
    /// The frame replaces consecutive library frames: see `view::library_runs`.
    pub is_library_run: bool,
}

impl Naming {
    fn of(label: &Label, own: &OwnNames) -> Self {
        let name = escape_for_terminal(&label.name);
        Self {
            name: shorten(&name, MAX_NAME_COLUMNS).into(),
            label: truncate_keeping_end(&short_name(&name), MAX_LABEL_COLUMNS).into(),
            is_own: own.has(&label.name),
            is_library_run: label.is_library_run(),
        }
    }
}

pub struct Frame {
    pub naming: Rc<Naming>,
    pub paint: Paint,
    /// The depth in the graph. The root is in row 0.
    pub row: usize,
    /// The position of the left edge, in the same unit as `period`.
    pub start: u64,
    /// The frame's total cost, which is its width.
    pub period: u64,
}

impl Frame {
    /// A grey frame that represents no function, such as the root.
    fn plain(name: &str, row: usize, start: u64, period: u64) -> Self {
        let naming = Naming { name: name.into(), label: name.into(), is_own: false, is_library_run: false };
        let paint = Paint { colour: (210, 210, 210), remark: String::new() };
        Self { naming: Rc::new(naming), paint, row, start, period }
    }
}

pub struct Layout {
    /// Depth first, and siblings by name. The first is the root, `all`.
    pub frames: Vec<Frame>,
}

/// A branch that is still to be laid out.
struct Pending {
    branch: usize,
    row: usize,
    start: u64,
}

impl Layout {
    /// `paint` maps a branch's index to the colour and the remark of its frame.
    pub fn new(stacks: &Stacks, own: &OwnNames, paint: impl Fn(usize) -> Paint) -> Result<Self, Error> {
        let period = |branch: usize| stacks.tree.branches[branch].total.period;
        let mut namings = vec![None; stacks.labels.all.len()];
        let mut frames = vec![Frame::plain("all", 0, 0, period(Tree::ROOT))];
        let mut pending = drawn_children(stacks, &Pending { branch: Tree::ROOT, row: 0, start: 0 });
        // `pending` runs from right to left, so this is the right edge of the root's drawn children.
        let drawn =
            pending.first().map_or(0, |rightmost| rightmost.start.saturating_add(period(rightmost.branch)));
        while let Some(next) = pending.pop() {
            let Pending { branch, row, start } = next;
            let naming = namings[stacks.tree.branches[branch].label as usize]
                .get_or_insert_with(|| Rc::new(Naming::of(stacks.label(branch), own)));
            frames.push(Frame {
                naming: naming.clone(),
                paint: paint(branch),
                row,
                start,
                period: period(branch),
            });
            size::check(frames.len() as u64, MAX_FRAMES, "frames in a flame graph")?;
            pending.extend(drawn_children(stacks, &next));
        }
        if drawn < period(Tree::ROOT) {
            frames.push(Frame::plain("[too thin to draw]", 1, drawn, period(Tree::ROOT) - drawn));
        }
        Ok(Self { frames })
    }

    /// The root's period, which is the graph's full width.
    pub fn whole(&self) -> u64 {
        self.frames[0].period
    }

    pub fn rows(&self) -> usize {
        self.frames.iter().map(|frame| frame.row + 1).max().unwrap_or(0)
    }
}

/// The children that are wide enough to draw, from right to left.
fn drawn_children(stacks: &Stacks, parent: &Pending) -> Vec<Pending> {
    let period = |branch: usize| stacks.tree.branches[branch].total.period;
    let thinnest = stacks.min_drawn_period();
    let mut branches: Vec<_> =
        stacks.tree.children(parent.branch).filter(|child| period(*child) >= thinnest).collect();
    branches.sort_by_key(|child| stacks.label(*child));
    let mut start = parent.start;
    let mut children = Vec::new();
    for branch in branches {
        children.push(Pending { branch, row: parent.row + 1, start });
        start = start.saturating_add(period(branch));
    }
    children.reverse();
    children
}
