//! One tree that holds the page's stacks, both as a flame graph draws them and as a table counts them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use precord_format::{Excerpt, StackId};

use crate::Error;
use crate::profile::{BinaryId, LocationId, Profile, TextId};
use crate::query::{NO_STACK, Selection, State, Tally};
use crate::view::library_runs::{LIBRARY_RUN, OwnNames, callers_of_folds};
use crate::view::stacks::{Kind, Label, Shape, StackLabels, TRUNCATED, add_stack, kind_of};
use crate::view::tree::TreeBuilder;
use crate::view::{Tree, size};

/// A browser takes several seconds to load a tree of this size.
const MOST_BRANCHES: u64 = 4_000_000;

/// A row of `--sort dso,sym`, or a remark such as `[truncated]`.
pub struct PageFunction {
    pub name: Arc<str>,
    pub kind: Kind,
    pub is_mine: bool,
    pub binary: Option<BinaryId>,
    pub file: Option<TextId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: TextId,
    pub number: u32,
    pub binary: BinaryId,
}

/// What a label of the tree stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PageLabel {
    /// An index into `PageStacks::functions`.
    pub function: u32,
    /// Set only in a stack as a table counts it, and only if the page has the file's text.
    pub line: Option<SourceLine>,
}

/// The branches at which one stack ends.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackEnds {
    /// In a flame graph.
    pub drawn: u32,
    /// In a table, where the stack counts in the totals of this branch and its ancestors.
    pub counted: u32,
    /// The branch whose own cost it is in a table. That is `counted`, or with `my_code` the caller of a library.
    pub charged: u32,
}

#[derive(Default)]
pub struct PageStacks {
    pub tree: Tree,
    /// By branch of a drawn stack: if it follows a run of library frames that is folded, the run's caller.
    pub callers_of_folds: Vec<Option<usize>>,
    pub functions: Vec<PageFunction>,
    pub labels: Vec<PageLabel>,
    /// By name: the branch of some CPU time without samples.
    pub unsampled: HashMap<&'static str, usize>,
    /// By the names of the function and of its binary.
    function_ids: HashMap<(Arc<str>, Option<TextId>), u32>,
    label_ids: HashMap<PageLabel, u32>,
    files_with_text: HashSet<TextId>,
}

/// Labels the frames of one sort of stack.
struct Labeller<'a> {
    stacks: &'a mut PageStacks,
    selection: &'a Selection<'a>,
    tells_lines_apart: bool,
    by_location: Vec<Option<u32>>,
}

impl<'a> Labeller<'a> {
    fn new(stacks: &'a mut PageStacks, selection: &'a Selection<'a>, tells_lines_apart: bool) -> Self {
        Self {
            stacks,
            selection,
            tells_lines_apart,
            by_location: vec![None; selection.profile.locations.len()],
        }
    }

    /// Returns the branch at which each stack ends.
    fn add_stacks(mut self, stacks: impl Iterator<Item = (StackId, State)>) -> Result<Vec<usize>, Error> {
        let mut builder = TreeBuilder::new(self.selection);
        builder.tree = std::mem::take(&mut self.stacks.tree);
        let mut ends = Vec::new();
        for (stack, state) in stacks {
            ends.push(add_stack(&mut builder, Tree::ROOT, stack, state, &mut self));
            size::check(builder.tree.branches.len() as u64, MOST_BRANCHES, "frames in a page")?;
        }
        self.stacks.tree = builder.tree;
        Ok(ends)
    }
}

impl StackLabels for Labeller<'_> {
    fn of_location(&mut self, at: LocationId) -> u32 {
        if let Some(known) = self.by_location[at.0 as usize] {
            return known;
        }
        let profile = self.selection.profile;
        let (location, function) = (profile[at], profile.function_at(at));
        let id = self.stacks.function_id(
            PageFunction {
                name: profile[function.name].clone(),
                kind: kind_of(profile, at, Shape::MERGED),
                is_mine: self.selection.ownership().is_mine(location.function),
                binary: Some(function.binary),
                file: location.file,
            },
            Some(profile[function.binary].name),
        );
        let file =
            location.file.filter(|file| self.tells_lines_apart && self.stacks.files_with_text.contains(file));
        let line = file.map(|file| SourceLine { file, number: location.line, binary: function.binary });
        *self.by_location[at.0 as usize].insert(self.stacks.label_id(PageLabel { function: id, line }))
    }

    fn of_remark(&mut self, name: &str) -> u32 {
        self.stacks.remark(name)
    }
}

impl PageStacks {
    pub(super) fn new(profile: &Profile, excerpts: &[Excerpt]) -> Self {
        let files_with_text =
            excerpts.iter().filter_map(|excerpt| profile.texts.find(&excerpt.path)).collect();
        let mut stacks = Self { files_with_text, ..Self::default() };
        // The root has the label 0, which must stand for something.
        stacks.remark(NO_STACK);
        stacks
    }

    fn function_id(&mut self, function: PageFunction, binary_name: Option<TextId>) -> u32 {
        *self.function_ids.entry((function.name.clone(), binary_name)).or_insert_with(|| {
            self.functions.push(function);
            self.functions.len() as u32 - 1
        })
    }

    fn label_id(&mut self, label: PageLabel) -> u32 {
        *self.label_ids.entry(label).or_insert_with(|| {
            self.labels.push(label);
            self.labels.len() as u32 - 1
        })
    }

    fn remark(&mut self, name: &str) -> u32 {
        let remark =
            PageFunction { name: name.into(), kind: Kind::Remark, is_mine: false, binary: None, file: None };
        let function = self.function_id(remark, None);
        self.label_id(PageLabel { function, line: None })
    }

    pub(super) fn add_unsampled(&mut self, name: &'static str) {
        let label = self.remark(name);
        self.unsampled.insert(name, self.tree.child(Tree::ROOT, label));
    }

    /// Returns where each entry's stack ends. The tally must be by state.
    pub(super) fn add_entries(
        &mut self,
        selection: &Selection,
        tally: &Tally,
    ) -> Result<Vec<StackEnds>, Error> {
        let as_drawn = tally.entries.iter().map(|entry| (entry.stack, tally.group(entry.group).state()));
        let drawn = Labeller::new(self, selection, false).add_stacks(as_drawn)?;
        self.find_folds(selection);

        let as_counted =
            tally.entries.iter().map(|entry| (selection.charged_stack_of(entry), State::Running));
        let counted = Labeller::new(self, selection, true).add_stacks(as_counted)?;
        let (truncated, no_stack) = (self.remark(TRUNCATED), self.remark(NO_STACK));
        let mut ends = Vec::new();
        for (index, entry) in tally.entries.iter().enumerate() {
            let mut counted = counted[index];
            // A table has no row for `[truncated]`.
            if self.tree.branches[counted].label == truncated {
                counted = self.tree.child(Tree::ROOT, no_stack);
            }
            let stack = selection.charged_stack_of(entry);
            let is_library_call = selection.shown(stack) != selection.charged(stack);
            let charged = if is_library_call { self.tree.branches[counted].parent } else { counted };
            ends.push(StackEnds {
                drawn: drawn[index] as u32,
                counted: counted as u32,
                charged: charged as u32,
            });
        }
        Ok(ends)
    }

    fn find_folds(&mut self, selection: &Selection) {
        // The page draws the folds with this function, although no branch has it.
        self.remark(LIBRARY_RUN);
        let label = |label: &PageLabel| {
            let function = &self.functions[label.function as usize];
            Label { name: function.name.clone(), kind: function.kind }
        };
        let labels: Vec<_> = self.labels.iter().map(label).collect();
        self.callers_of_folds = callers_of_folds(&self.tree, &labels, &OwnNames::of(selection));
    }
}
