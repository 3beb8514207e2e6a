//! One function's cost by source line and by instruction.

use std::collections::BTreeMap;
use std::sync::Arc;

use precord_format::{FileOffset, Symbol};

use super::lookup::{functions_called, not_in_samples};
use super::{Error, Measure, Selection, Tally, Weight};
use crate::profile::{BinaryId, TextId};

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub own: Weight,
    /// With what is called or inlined there. Recursion counts once.
    pub total: Weight,
    /// The last entry that went into `total`.
    counted: Option<usize>,
}

impl Cost {
    fn add(&mut self, entry: usize, weight: Weight, is_innermost: bool) {
        self.own += if is_innermost { weight } else { Weight::default() };
        self.total += if self.counted.replace(entry) == Some(entry) { Weight::default() } else { weight };
    }
}

/// (source file, line). Without debug information there is no file.
pub type SourceLine = (Option<TextId>, u32);

/// The machine code of a function that is, or has inlined, the one asked for.
#[derive(Default)]
pub struct Body {
    pub name: Option<TextId>,
    pub size: u64,
    /// A call's cost is at its last byte.
    pub addresses: BTreeMap<FileOffset, (Cost, SourceLine)>,
}

pub struct Annotation {
    pub names: Vec<Arc<str>>,
    pub cost: Cost,
    /// With a binary that the line was compiled into.
    pub lines: BTreeMap<SourceLine, (Cost, BinaryId)>,
    pub bodies: BTreeMap<(BinaryId, FileOffset), Body>,
}

impl Annotation {
    pub fn of(selection: &Selection, tally: &Tally, measure: &Measure, name: &str) -> Result<Self, Error> {
        let profile = selection.profile;
        let names = functions_called(profile, name)?;
        let is_wanted: Vec<_> =
            profile.functions.iter().map(|function| names.binary_search(&function.name).is_ok()).collect();
        let is_there =
            |address| selection.locations(address).any(|at| is_wanted[profile[at].function.0 as usize]);
        // By stack: the nearest one, itself included, whose innermost frame is in the function.
        let mut nearest = vec![None; profile.nodes.len()];
        for (index, node) in
            profile.nodes.iter().enumerate().skip(precord_format::StackId::FIRST_NODE.0 as usize)
        {
            nearest[index] =
                if is_there(node.address) { Some(index) } else { nearest[node.parent.0 as usize] };
        }

        let (lines, bodies) = Default::default();
        let mut all = Self {
            names: names.iter().map(|name| profile[*name].clone()).collect(),
            cost: Cost::default(),
            lines,
            bodies,
        };
        for (number, entry) in tally.entries_of(measure).enumerate() {
            let hidden = profile
                .frames(entry.stack)
                .take_while(|node| selection.locations(node.address).next().is_none());
            let leaf = hidden.last().map_or(entry.stack, |node| node.parent);
            for index in std::iter::successors(nearest[entry.stack.0 as usize], |index| {
                nearest[profile.nodes[*index].parent.0 as usize]
            }) {
                let (id, is_leaf) = (profile.nodes[index].address, index == leaf.0 as usize);
                let (address, mut line) = (&profile[id], (None, 0));
                for at in selection.locations(id).filter(|at| is_wanted[profile[*at].function.0 as usize]) {
                    let is_innermost = is_leaf && selection.locations(id).next_back() == Some(at);
                    line = (profile[at].file, profile[at].line);
                    all.cost.add(number, entry.weight, is_innermost);
                    all.lines.entry(line).or_insert((Cost::default(), address.binary)).0.add(
                        number,
                        entry.weight,
                        is_innermost,
                    );
                }
                let Symbol { start, size } =
                    address.symbol.unwrap_or(Symbol { start: address.offset, size: 0 });
                let body = all.bodies.entry((address.binary, start)).or_default();
                (body.name, body.size) =
                    (address.locations().next().map(|at| profile.function_at(at).name), size);
                body.addresses.entry(address.offset).or_insert((Cost::default(), line)).0.add(
                    number,
                    entry.weight,
                    is_leaf,
                );
            }
        }
        match all.cost.total.samples {
            0 => not_in_samples(profile, name),
            _ => Ok(all),
        }
    }
}
