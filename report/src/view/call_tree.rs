//! A whole call tree, with its small branches pruned to keep it short.

use std::sync::Arc;

use super::stacks::{Shape, Stacks, answer_with_stacks};
use super::{Answer, Tree, size};
use crate::Error;
use crate::note::{Note, NoteKind};
use crate::profile::Profile;
use crate::query::{Query, Split, Weight};

/// Without `--percent-limit`, these limits are tried in order until the pruned tree is short enough.
const PERCENT_LIMITS: [f64; 4] = [1.0, 2.0, 5.0, 10.0];

pub struct CallTree {
    stacks: Stacks,
    /// The tree is bottom-up: its roots are the innermost frames.
    pub is_reversed: bool,
}

pub struct Limits {
    /// `--percent-limit`: branches under this percentage of `whole` are left out.
    pub percent: Option<f64>,
    pub whole: Weight,
    /// `--top`: the maximum number of rows.
    pub top: Option<usize>,
    /// How many lines of the terminal are free for rows.
    pub room: Option<usize>,
}

pub struct PrunedTree {
    /// Depth first.
    pub rows: Vec<TreeRow>,
    /// Descriptions of what is left out. Each is a clause that can follow "In this tree,".
    pub omissions: Vec<String>,
}

pub struct TreeRow {
    pub name: Arc<str>,
    pub depth: usize,
    /// How many directly recursive frames this row merges. It is 1 without recursion.
    pub repeats: usize,
    pub own: Weight,
    pub total: Weight,
    /// For drawing the tree's lines. A fork is a branch with several shown children. For each fork on the path to this
    /// row, outermost first: whether the fork has more children further down the list.
    pub forks: Vec<bool>,
    /// The row is a root, or the child of a fork.
    pub starts_branch: bool,
}

impl Query {
    pub fn call_tree<'a>(
        &self,
        profile: &'a Profile,
        is_reversed: bool,
    ) -> Result<Answer<'a, CallTree>, Error> {
        let split = if is_reversed { Split::Merged } else { self.transforms.split };
        let shape = Shape { split, ..Shape::MERGED };
        let Answer { selection, tally, notes, view: stacks } =
            answer_with_stacks(self.select(profile)?, shape)?;
        Ok(Answer { selection, tally, notes, view: CallTree { stacks, is_reversed } })
    }
}

impl PrunedTree {
    /// The omissions as notes, for the output formats that cannot print them below the rows.
    pub fn notes(&self) -> impl Iterator<Item = Note> {
        self.omissions
            .iter()
            .map(|omission| Note::new(NoteKind::Pruned, None, format!("In this tree, {omission}"), ""))
    }
}

impl CallTree {
    pub fn pruned(&self, limits: &Limits) -> Result<PrunedTree, Error> {
        let (percent, mut rows) = match limits.percent {
            Some(percent) => (percent, self.rows_above(percent, limits.whole, limits.top)?),
            None => self.rows_that_fit(limits)?,
        };
        let mut omissions = Vec::new();
        if let Some(top) = limits.top
            && rows.len() > top
        {
            rows.truncate(top);
            omissions.push("further rows are left out (--top sets that)".into());
        }
        if percent > 0.0 {
            let is_of_whole = limits.percent.is_some() || self.stacks.total() == limits.whole;
            let of_what = if is_of_whole { "" } else { " of this tree" };
            omissions
                .push(format!("branches under {percent}%{of_what} are left out (--percent-limit sets that)"));
        }
        Ok(PrunedTree { rows, omissions })
    }

    /// Raises the percent limit until the tree fits in `--top` rows or two screens. Returns the limit and the rows.
    fn rows_that_fit(&self, limits: &Limits) -> Result<(f64, Vec<TreeRow>), Error> {
        let max_rows = limits.top.or(limits.room.map(|room| 2 * room)).unwrap_or(usize::MAX);
        // With --top, the whole tree is tried first.
        let no_limit = limits.top.map(|_| 0.0);
        let mut chosen = None;
        for percent in no_limit.into_iter().chain(PERCENT_LIMITS) {
            let rows = match self.rows_above(percent, self.stacks.total(), limits.top) {
                // The unpruned tree exceeded a size limit, so try a pruned one.
                Err(_) if percent == 0.0 => continue,
                rows => rows?,
            };
            let fits = rows.len() <= max_rows;
            if !rows.is_empty() || chosen.is_none() {
                chosen = Some((percent, rows));
            }
            if fits {
                break;
            }
        }
        Ok(chosen.unwrap_or_default())
    }

    fn rows_above(&self, percent: f64, whole: Weight, top: Option<usize>) -> Result<Vec<TreeRow>, Error> {
        /// In a bottom-up tree, every chain of callers ends in the same start-up code. A chain is therefore cut this
        /// many frames after its last fork.
        const MAX_TAIL_FRAMES: usize = 5;
        let min_period = (whole.period as f64 * percent / 100.0).ceil() as u64;
        let max_rows = top.unwrap_or(usize::MAX);
        if !self.is_reversed {
            return list_rows(&self.stacks, min_period, usize::MAX, max_rows);
        }
        let max_tail_frames = if percent > 0.0 { MAX_TAIL_FRAMES } else { usize::MAX };
        list_rows(&self.stacks.reversed(min_period)?, min_period, max_tail_frames, max_rows)
    }
}

/// A branch whose row is still to come.
struct Pending {
    branch: usize,
    depth: usize,
    forks: Vec<bool>,
    /// The number of frames since the last fork.
    tail: usize,
}

/// Lists the branches whose total period is at least `min_period`, depth first. A chain that does not fork again is cut
/// after `max_tail_frames` frames. The listing stops as soon as it has more than `max_rows` rows.
fn list_rows(
    stacks: &Stacks,
    min_period: u64,
    max_tail_frames: usize,
    max_rows: usize,
) -> Result<Vec<TreeRow>, Error> {
    const MAX_BYTES: u64 = 1_000_000_000;
    /// Estimates of the memory that one row needs when it is laid out for output, and that each level of indent adds.
    const ROW_BYTES: usize = 400;
    const INDENT_BYTES: usize = 5;
    let branches = &stacks.tree.branches;
    let is_shown = |branch: &usize| branches[*branch].total.period >= min_period;
    let has_fork_below = forks_below(&stacks.tree, min_period);
    let shown_children =
        |parent| stacks.children_by_weight(parent).into_iter().filter(is_shown).collect::<Vec<_>>();
    let root = |branch| Pending { branch, depth: 0, forks: Vec::new(), tail: 0 };
    let mut pending: Vec<_> = shown_children(Tree::ROOT).into_iter().rev().map(root).collect();
    let mut rows = Vec::new();
    let mut bytes = 0;
    while rows.len() <= max_rows
        && let Some(Pending { branch, depth, forks, tail }) = pending.pop()
    {
        let mut own = branches[branch].own;
        let mut repeats = 1;
        let mut children = shown_children(branch);
        while let [only] = children[..]
            && branches[only].label == branches[branch].label
        {
            own += branches[only].own;
            repeats += 1;
            children = shown_children(only);
        }
        let name = stacks.label(branch).name.clone();
        // Each child in `pending` holds its own copy of `forks`, so count those bytes too.
        bytes += ROW_BYTES + name.len() + (INDENT_BYTES + children.len()) * forks.len();
        size::check(bytes as u64, MAX_BYTES, "bytes in a call tree")?;
        let indent = if depth == 0 { vec![false] } else { forks.clone() };
        rows.push(TreeRow {
            name,
            depth,
            repeats,
            own,
            total: branches[branch].total,
            starts_branch: tail == 0,
            forks,
        });
        let depth = depth + repeats;
        if let [only] = children[..] {
            if tail < max_tail_frames || has_fork_below[only] {
                pending.push(Pending { branch: only, depth, forks: indent, tail: tail + 1 });
            }
            continue;
        }
        for (index, &child) in children.iter().enumerate().rev() {
            let has_more = index + 1 < children.len();
            pending.push(Pending {
                branch: child,
                depth,
                forks: [&indent[..], &[has_more]].concat(),
                tail: 0,
            });
        }
    }
    Ok(rows)
}

/// For each branch, whether it or a descendant has several children whose total period is at least `min_period`.
fn forks_below(tree: &Tree, min_period: u64) -> Vec<bool> {
    let is_shown = |branch: &usize| tree.branches[*branch].total.period >= min_period;
    let mut has_fork = vec![false; tree.branches.len()];
    for index in (1..tree.branches.len()).rev().filter(is_shown) {
        has_fork[index] |= tree.children(index).filter(is_shown).count() > 1;
        has_fork[tree.branches[index].parent] |= has_fork[index];
    }
    has_fork
}
