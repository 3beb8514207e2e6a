//! Finds the DWARF compilation unit that covers an address.
//!
//! addr2line parses the root entry of every unit before its first lookup. That is wasteful: glibc has thousands of
//! units, and a profile needs only a few. So if `.debug_aranges` identifies the unit, and that unit refers to no other,
//! addr2line is given that unit alone.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use addr2line::Context;
use gimli::{DebugInfo, LittleEndian, Reader, Section, UnitHeader};

use super::dwarf::{Dwarf, Slice};

pub struct Units<'a> {
    dwarf: Arc<Dwarf<'a>>,
    index: Index<'a>,
    /// addr2line's context for all units together, as the fallback.
    all: OnceCell<gimli::Result<Context<Slice<'a>>>>,
}

/// A unit, and addr2line's context for it alone. The context is `None` if the unit cannot be read without others.
type Unit<'a> = (UnitHeader<Slice<'a>>, OnceCell<Option<Context<Slice<'a>>>>);

#[derive(Default)]
struct Index<'a> {
    /// Sorted by offset in `.debug_info`.
    units: Vec<Unit<'a>>,
    /// Sorted by address, without overlaps. Each range has the index of its unit in `units`.
    ranges: Vec<(Range<u64>, usize)>,
    /// Whether `.debug_aranges` lists every unit. If so, an address outside `ranges` has no DWARF.
    lists_every_unit: bool,
}

impl<'a> Units<'a> {
    pub fn new(dwarf: Arc<Dwarf<'a>>) -> gimli::Result<Self> {
        let units = Self { index: Index::of(&dwarf).unwrap_or_default(), dwarf, all: OnceCell::new() };
        if units.index.ranges.is_empty() {
            units.all()?;
        }
        Ok(units)
    }

    /// `None` if no unit covers the address.
    pub fn context_for(&self, address: u64) -> gimli::Result<Option<&Context<Slice<'a>>>> {
        let Index { units, ranges, lists_every_unit } = &self.index;
        let nearest = ranges[..ranges.partition_point(|(range, _)| range.start <= address)].last();
        let single_unit_context =
            match nearest.filter(|(range, _)| range.contains(&address)).map(|(_, unit)| &units[*unit]) {
                Some((header, context)) => context.get_or_init(|| self.context_of_one(header)).as_ref(),
                None if *lists_every_unit => return Ok(None),
                None => None,
            };
        single_unit_context.map_or_else(|| self.all(), Ok).map(Some)
    }

    fn all(&self) -> gimli::Result<&Context<Slice<'a>>> {
        self.all.get_or_init(|| Context::from_arc_dwarf(self.dwarf.clone())).as_ref().map_err(|error| *error)
    }

    fn context_of_one(&self, header: &UnitHeader<Slice<'a>>) -> Option<Context<Slice<'a>>> {
        let whole = &*self.dwarf;
        if refers_to_others(whole, header).unwrap_or(true) {
            return None;
        }
        let bytes = whole
            .debug_info
            .reader()
            .slice()
            .get(header.offset().0..)?
            .get(..header.length_including_self())?;
        let Dwarf {
            debug_abbrev,
            debug_addr,
            debug_line,
            debug_line_str,
            debug_str,
            debug_str_offsets,
            ranges,
            ..
        } = *whole;
        let debug_info = DebugInfo::new(bytes, LittleEndian);
        let mut part = Dwarf {
            debug_info,
            debug_abbrev,
            debug_addr,
            debug_line,
            debug_line_str,
            debug_str,
            debug_str_offsets,
            ranges,
            ..Dwarf::default()
        };
        part.abbreviations_cache
            .set::<Slice>(header.debug_abbrev_offset(), whole.abbreviations(header).ok()?);
        Context::from_dwarf(part).ok()
    }
}

impl<'a> Index<'a> {
    fn of(dwarf: &Dwarf<'a>) -> Option<Self> {
        // With a dwz supplementary file, each single-unit context would parse all of that file's units again.
        if dwarf.sup.is_some() {
            return None;
        }
        let (mut headers, mut units) = (dwarf.units(), Vec::new());
        while let Some(header) = headers.next().ok()? {
            units.push((header, OnceCell::new()));
        }
        let mut sets = dwarf.debug_aranges.headers();
        let mut ranges = Vec::new();
        let mut is_listed = vec![false; units.len()];
        while let Some(set) = sets.next().ok()? {
            let unit = units
                .binary_search_by_key(&set.debug_info_offset().0, |(header, _)| header.offset().0)
                .ok()?;
            is_listed[unit] = true;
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
        has_no_overlap.then(|| Self { lists_every_unit: !is_listed.contains(&false), units, ranges })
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
