//! Qualified names for functions that DWARF gives no mangled name: gcc's lambdas and functions with
//! internal linkage, and all of Rust's in a build with line tables only. Unqualified, every `operator()`
//! or `next` would be counted as the same function.

use std::sync::Arc;

use foldhash::HashMap;
use gimli::{AttributeValue, DebugInfoOffset, Dwarf, Unit, UnitOffset, UnitRef};

use super::dwarf::Slice;

/// Longer chains of references, or deeper scopes, mean a cycle.
const MAX_DEPTH: usize = 32;

/// A namespace, type or function that has entries nested in it.
struct Scope {
    /// The offsets in the unit, from the scope's own entry to the end of its children.
    entries: std::ops::Range<usize>,
    /// The index of the enclosing scope in the unit's list of scopes.
    parent: Option<usize>,
    is_unnamed: bool,
}

/// (the address of `.debug_info` in memory, the unit's offset in that section).
type UnitKey = (usize, usize);

#[derive(Default)]
pub struct Scopes<'a> {
    by_unit: HashMap<UnitKey, Arc<[Scope]>>,
    /// The unit headers of each `.debug_info` section, by `section_key`.
    headers: HashMap<usize, Vec<gimli::UnitHeader<Slice<'a>>>>,
    units: HashMap<UnitKey, Arc<Unit<Slice<'a>>>>,
}

fn section_key(dwarf: &Dwarf<Slice>) -> usize {
    gimli::Section::reader(&dwarf.debug_info).slice().as_ptr() as usize
}

impl<'a> Scopes<'a> {
    pub fn qualified_name(&mut self, unit: UnitRef<Slice<'a>>, entry: UnitOffset) -> Option<String> {
        self.name(unit, entry, 0)
    }

    fn name(&mut self, unit: UnitRef<Slice<'a>>, offset: UnitOffset, depth: usize) -> Option<String> {
        let entry = unit.entry(offset).ok().filter(|_| depth < MAX_DEPTH)?;
        match entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification))
        {
            Some(AttributeValue::UnitRef(origin)) => return self.name(unit, origin, depth + 1),
            Some(AttributeValue::DebugInfoRef(origin)) => {
                return self.name_in_other_unit(unit.dwarf, origin, depth);
            }
            Some(AttributeValue::DebugInfoRefSup(origin)) => {
                return self.name_in_other_unit(unit.dwarf.sup()?, origin, depth);
            }
            _ => {}
        }
        let own = match entry.attr_value(gimli::DW_AT_name) {
            Some(name) => unit.attr_string(name).ok()?.to_string_lossy().into_owned(),
            None if entry.tag() == gimli::DW_TAG_namespace => "(anonymous namespace)".into(),
            None => String::new(),
        };
        let scopes = self
            .by_unit
            .entry((section_key(unit.dwarf), unit.header.offset().0))
            .or_insert_with(|| scopes_of(unit))
            .clone();
        let mut enclosing = scopes.partition_point(|scope| scope.entries.start < offset.0).checked_sub(1);
        while let Some(scope) =
            enclosing.map(|index| &scopes[index]).filter(|scope| !scope.entries.contains(&offset.0))
        {
            enclosing = scope.parent;
        }
        // Each lambda is an unnamed type. Number the unnamed types of a scope, so that its lambdas get distinct names.
        let is_earlier =
            |scope: &&Scope| scope.is_unnamed && scope.parent == enclosing && scope.entries.start < offset.0;
        let own = if own.is_empty() {
            format!("{{unnamed type#{}}}", scopes.iter().filter(is_earlier).count() + 1)
        } else {
            own
        };
        let outer =
            enclosing.and_then(|index| self.name(unit, UnitOffset(scopes[index].entries.start), depth + 1));
        Some(match outer {
            Some(outer) => format!("{outer}::{own}"),
            None => own,
        })
    }

    fn name_in_other_unit(
        &mut self,
        dwarf: &Dwarf<Slice<'a>>,
        offset: DebugInfoOffset,
        depth: usize,
    ) -> Option<String> {
        let headers = self.headers.entry(section_key(dwarf)).or_insert_with(|| {
            let mut units = dwarf.units();
            std::iter::from_fn(|| units.next().ok()?).collect()
        });
        let header = *headers[..headers.partition_point(|header| header.offset().0 <= offset.0)].last()?;
        let key = (section_key(dwarf), header.offset().0);
        let unit = match self.units.get(&key) {
            Some(unit) => unit.clone(),
            None => self.units.entry(key).or_insert(Arc::new(dwarf.unit(header).ok()?)).clone(),
        };
        self.name(unit.unit_ref(dwarf), offset.to_unit_offset(&header)?, depth + 1)
    }
}

/// The entries that can hold a function, in the order of their offsets.
fn scopes_of(unit: UnitRef<Slice>) -> Arc<[Scope]> {
    use gimli::{
        DW_TAG_class_type, DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_subprogram, DW_TAG_union_type,
    };
    let mut scopes = Vec::<Scope>::new();
    let mut open = Vec::<(isize, usize)>::new();
    let Ok(mut entries) = unit.entries_raw(None) else { return scopes.into() };
    while !entries.is_empty() {
        let (depth, offset) = (entries.next_depth(), entries.next_offset().0);
        while let Some((_, index)) = open.pop_if(|(opened_at, _)| *opened_at >= depth) {
            scopes[index].entries.end = offset;
        }
        let Ok(abbreviation) = entries.read_abbreviation() else { break };
        let Some(abbreviation) = abbreviation else { continue };
        let tags = [
            DW_TAG_namespace,
            DW_TAG_class_type,
            DW_TAG_structure_type,
            DW_TAG_union_type,
            DW_TAG_subprogram,
        ];
        if abbreviation.has_children() && tags.contains(&abbreviation.tag()) {
            let is_unnamed = abbreviation.tag() != DW_TAG_subprogram
                && abbreviation.attributes().iter().all(|attribute| attribute.name() != gimli::DW_AT_name);
            scopes.push(Scope {
                entries: offset..usize::MAX,
                parent: open.last().map(|(_, index)| *index),
                is_unnamed,
            });
            open.push((depth, scopes.len() - 1));
        }
        if entries.skip_attributes(abbreviation.attributes()).is_err() {
            break;
        }
    }
    scopes.into()
}
