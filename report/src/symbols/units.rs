//! Finds the DWARF compilation unit that covers an address.
//!
//! addr2line parses the root entry of every unit before its first lookup. That is wasteful: glibc has thousands of
//! units, and a profile needs only a few. So if `.debug_aranges` identifies the unit, and that unit refers to no other,
//! addr2line is given that unit alone.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use addr2line::Context;
use gimli::{AbbreviationsCacheStrategy, DebugInfo, Reader, Section, UnitHeader};

use super::dwarf::{Dwarf, Slice};
use super::sections::LazySection;
use super::storage::Storage;

pub struct Units<'a> {
    debug_info: LazySection<'a>,
    other_sections: Dwarf<'a>,
    index: Index<'a>,
    /// All sections, once all of `.debug_info` has been needed.
    whole: OnceCell<Arc<Dwarf<'a>>>,
    /// Whether `.debug_aranges` lists every unit. If so, an address that the index lacks has no DWARF.
    is_index_complete: OnceCell<bool>,
    /// addr2line's context for all units together, as the fallback.
    all: OnceCell<gimli::Result<Context<Slice<'a>>>>,
}

/// What `.debug_aranges` says. A unit is known by its offset in `.debug_info`.
#[derive(Default)]
struct Index<'a> {
    /// addr2line's context for each unit alone. It is `None` if the unit cannot be read without others.
    units: BTreeMap<usize, OnceCell<Option<Box<Context<Slice<'a>>>>>>,
    /// Sorted by address, without overlaps. Each range has its unit.
    ranges: Vec<(Range<u64>, usize)>,
}

impl<'a> Units<'a> {
    pub fn new(
        debug_info: LazySection<'a>,
        other_sections: Dwarf<'a>,
        storage: &'a Storage,
    ) -> gimli::Result<Self> {
        let units = Self {
            index: Index::of(&other_sections).unwrap_or_default(),
            debug_info,
            other_sections,
            whole: OnceCell::new(),
            is_index_complete: OnceCell::new(),
            all: OnceCell::new(),
        };
        if units.index.ranges.is_empty() {
            units.all(storage)?;
        }
        Ok(units)
    }

    /// `None` if no unit covers the address.
    pub fn context_for(
        &self,
        address: u64,
        storage: &'a Storage,
    ) -> gimli::Result<Option<&Context<Slice<'a>>>> {
        let Index { units, ranges } = &self.index;
        let nearest = ranges[..ranges.partition_point(|(range, _)| range.start <= address)].last();
        let single_unit_context = match nearest.filter(|(range, _)| range.contains(&address)) {
            Some((_, unit)) => {
                units[unit].get_or_init(|| self.context_of_one(*unit, storage).map(Box::new)).as_deref()
            }
            None if self.is_index_complete(storage) => return Ok(None),
            None => None,
        };
        single_unit_context.map_or_else(|| self.all(storage), Ok).map(Some)
    }

    pub fn whole_dwarf(&self, storage: &'a Storage) -> &Arc<Dwarf<'a>> {
        self.whole.get_or_init(|| {
            let mut dwarf = self.dwarf_with(self.debug_info.whole(storage));
            dwarf.debug_aranges = self.other_sections.debug_aranges;
            dwarf.sup = self.other_sections.sup.clone();
            dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
            dwarf.into()
        })
    }

    fn is_index_complete(&self, storage: &'a Storage) -> bool {
        *self.is_index_complete.get_or_init(|| {
            let mut headers = DebugInfo::from(self.debug_info.whole(storage)).units();
            let offsets =
                std::iter::from_fn(|| headers.next().transpose()).map(|unit| Some(unit.ok()?.offset().0));
            offsets.eq(self.index.units.keys().copied().map(Some))
        })
    }

    fn all(&self, storage: &'a Storage) -> gimli::Result<&Context<Slice<'a>>> {
        let context = self.all.get_or_init(|| Context::from_arc_dwarf(self.whole_dwarf(storage).clone()));
        context.as_ref().map_err(|error| *error)
    }

    fn context_of_one(&self, offset: usize, storage: &'a Storage) -> Option<Context<Slice<'a>>> {
        const MOST_BYTES_OF_LENGTH: usize = 12;
        let (length, format) =
            self.debug_info.part(offset, MOST_BYTES_OF_LENGTH, storage)?.read_initial_length().ok()?;
        let length = length.checked_add(format.initial_length_size().into())?;
        let dwarf = self.dwarf_with(self.debug_info.part(offset, length, storage)?);
        if refers_to_others(&dwarf, &dwarf.units().next().ok()??).unwrap_or(true) {
            return None;
        }
        Context::from_dwarf(dwarf).ok()
    }

    fn dwarf_with(&self, debug_info: Slice<'a>) -> Dwarf<'a> {
        let Dwarf {
            debug_abbrev,
            debug_addr,
            debug_line,
            debug_line_str,
            debug_str,
            debug_str_offsets,
            ranges,
            ..
        } = self.other_sections;
        Dwarf {
            debug_info: debug_info.into(),
            debug_abbrev,
            debug_addr,
            debug_line,
            debug_line_str,
            debug_str,
            debug_str_offsets,
            ranges,
            ..Dwarf::default()
        }
    }
}

impl<'a> Index<'a> {
    fn of(dwarf: &Dwarf<'a>) -> Option<Self> {
        // With a dwz supplementary file, each single-unit context would parse all of that file's units again.
        if dwarf.sup.is_some() {
            return None;
        }
        let Self { mut units, mut ranges } = Self::default();
        let mut sets = dwarf.debug_aranges.headers();
        while let Some(set) = sets.next().ok()? {
            let unit = set.debug_info_offset().0;
            units.insert(unit, OnceCell::new());
            let mut entries = set.entries();
            while let Some(gimli::Range { begin, end }) = entries.next().ok()?.map(|entry| entry.range()) {
                // Functions that the linker dropped are left at 0.
                if 0 < begin && begin < end {
                    ranges.push((begin..end, unit));
                }
            }
        }
        // Several units can claim the range of one inline function. The linker kept the first unit's copy.
        ranges.sort_by_key(|(range, unit)| (range.start, *unit));
        ranges.dedup_by(|later, first| later.0 == first.0);
        let has_no_overlap = ranges.is_sorted_by(|a, b| a.0.end <= b.0.start);
        has_no_overlap.then_some(Self { units, ranges })
    }
}

/// Whether any of the unit's abbreviations has a form that can point into another unit, as after link-time
/// optimization.
fn refers_to_others(dwarf: &Dwarf, header: &UnitHeader<Slice>) -> gimli::Result<bool> {
    let mut table = *dwarf.debug_abbrev.reader();
    table.skip(header.debug_abbrev_offset().0)?;
    while table.read_uleb128()? != 0 {
        let (_tag, _has_children) = (table.read_uleb128()?, table.read_u8()?);
        loop {
            match (table.read_uleb128()?, gimli::DwForm(table.read_uleb128_u16()?)) {
                (0, gimli::DW_FORM_null) => break,
                (_, gimli::DW_FORM_ref_addr | gimli::DW_FORM_indirect) => return Ok(true),
                (_, gimli::DW_FORM_implicit_const) => table.skip_leb128()?,
                _ => {}
            }
        }
    }
    Ok(false)
}
