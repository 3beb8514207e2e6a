//! One function's cost by source line and by instruction.

use std::collections::BTreeMap;
use std::sync::Arc;

use precord_format::{FileOffset, Symbol};

use super::Answer;
use crate::Error;
use crate::profile::{BinaryId, Profile, TextId};
use crate::query::lookup::{functions_named, not_in_samples};
use crate::query::{Frame, Measure, Query, Selection, ShownNode, ShownStack, Tally, Weight};

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub own: Weight,
    /// Includes the functions that are called or inlined there. A recursive stack counts once.
    pub total: Weight,
    /// The index of the last tally entry that was added to `total`, so that no entry is added twice.
    counted: Option<usize>,
}

impl Cost {
    fn add(&mut self, entry: usize, weight: Weight, is_innermost: bool) {
        if is_innermost {
            self.own += weight;
        }
        if self.counted != Some(entry) {
            self.counted = Some(entry);
            self.total += weight;
        }
    }
}

/// (source file, line). Without debug information there is no file.
pub type SourceLine = (Option<TextId>, u32);

/// The machine code of the annotated function, or of a function into which it was inlined.
#[derive(Default)]
pub struct Body {
    pub name: Option<TextId>,
    /// In bytes.
    pub size: u64,
    /// The cost of a callee is listed at the last byte of the call instruction.
    pub addresses: BTreeMap<FileOffset, (Cost, SourceLine)>,
}

pub struct Annotation {
    pub names: Vec<Arc<str>>,
    pub cost: Cost,
    /// Each line's cost, and one of the binaries that the line was compiled into.
    pub lines: BTreeMap<SourceLine, (Cost, BinaryId)>,
    /// Keyed by the binary, and the offset at which the function's code starts.
    pub bodies: BTreeMap<(BinaryId, FileOffset), Body>,
}

impl Query {
    pub fn annotation<'a>(
        &self,
        profile: &'a Profile,
        function: &str,
    ) -> Result<Answer<'a, Annotation>, Error> {
        let mut selection = self.select(profile)?;
        let measure = selection.keep_one_measure()?;
        let tally = selection.tally(&[])?;
        let annotation = Annotation::of(&selection, &tally, &measure, function)?;
        Ok(Answer::new(selection, tally, annotation))
    }
}

impl Annotation {
    pub(super) fn of(
        selection: &Selection,
        tally: &Tally,
        measure: &Measure,
        name: &str,
    ) -> Result<Self, Error> {
        let profile = selection.profile;
        let names = functions_named(selection, name)?;
        let is_wanted: Vec<_> =
            profile.functions.iter().map(|function| names.binary_search(&function.name).is_ok()).collect();
        let is_there =
            |frame| selection.locations(frame).any(|at| is_wanted[profile[at].function.0 as usize]);
        let nearest = nearest_stacks(selection, is_there);

        let mut annotation = Self {
            names: names.iter().map(|name| profile[*name].clone()).collect(),
            cost: Cost::default(),
            lines: BTreeMap::new(),
            bodies: BTreeMap::new(),
        };
        for (number, entry) in tally.entries_of(measure).enumerate() {
            let stack = selection.charged_stack_of(entry);
            // The sample is charged to the innermost frame that `--hide` leaves.
            let mut leaf = selection.node(selection.charged(stack));
            while let Some(hidden) = leaf.filter(|node| selection.locations(node.frame).next().is_none()) {
                leaf = selection.node(hidden.callers);
            }
            let innermost = nearest[selection.shown(stack).0 as usize];
            for node in std::iter::successors(innermost, |node| nearest[node.callers.0 as usize]) {
                let frame = node.frame;
                let address = &profile[frame.address];
                let is_leaf = Some(node) == leaf;
                let mut line = (None, 0);
                for at in selection.locations(frame).filter(|at| is_wanted[profile[*at].function.0 as usize])
                {
                    let is_innermost = is_leaf && selection.locations(frame).next_back() == Some(at);
                    line = (profile[at].file, profile[at].line);
                    annotation.cost.add(number, entry.weight, is_innermost);
                    let (cost, _) = annotation.lines.entry(line).or_insert((Cost::default(), address.binary));
                    cost.add(number, entry.weight, is_innermost);
                }
                let Symbol { start, size } =
                    address.symbol.unwrap_or(Symbol { start: address.offset, size: 0 });
                let body = annotation.bodies.entry((address.binary, start)).or_default();
                body.name = address.locations().next().map(|at| profile.function_at(at).name);
                body.size = size;
                let (cost, _) = body.addresses.entry(address.offset).or_insert((Cost::default(), line));
                cost.add(number, entry.weight, is_leaf);
            }
        }
        if annotation.cost.total.samples == 0 { Err(not_in_samples(profile, name)) } else { Ok(annotation) }
    }
}

/// For each `ShownStack`, its innermost node whose frame is wanted. This lets a walk up a stack skip to the frames of
/// the annotated function.
fn nearest_stacks(selection: &Selection, is_wanted: impl Fn(Frame) -> bool) -> Vec<Option<ShownNode>> {
    let mut nearest = vec![None; selection.shown_stack_count()];
    for index in 0..nearest.len() {
        if let Some(node) = selection.node(ShownStack(index as u32)) {
            nearest[index] =
                if is_wanted(node.frame) { Some(node) } else { nearest[node.callers.0 as usize] };
        }
    }
    nearest
}
