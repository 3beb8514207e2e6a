//! Symbol tables, by address.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SectionFlags, SymbolKind, elf};

use precord_elf::go_functions;

use super::ElfAddress;
use super::file::section;

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub start: u64,
    pub end: u64,
    pub name: &'a [u8],
    /// The symbol states no size, so `end` is only where something else begins.
    pub is_label: bool,
    is_local: bool,
}

impl Entry<'_> {
    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }
}

/// Of several names for one address, the least is shown: the one that a program would call, and always
/// the same one.
pub fn preference(name: &[u8], is_local: bool) -> impl Ord {
    let plain = name.split(|byte| *byte == b'@').next().unwrap_or(name);
    (is_local, name.iter().take_while(|byte| **byte == b'_').count(), plain.len(), name)
}

#[derive(Default)]
pub struct SymbolTable<'a>(Vec<Entry<'a>>);

impl<'a> SymbolTable<'a> {
    pub fn new(files: &[object::File<'a>]) -> Self {
        let mut entries = Vec::new();
        for elf in files {
            let is_thumb_capable = elf.architecture() == object::Architecture::Arm;
            let all = elf
                .symbols()
                .map(|symbol| (symbol, true))
                .chain(elf.dynamic_symbols().map(|symbol| (symbol, false)));
            entries.extend(all.filter_map(|(symbol, is_full_table)| {
                let (start, size) = (symbol.address() & !u64::from(is_thumb_capable), symbol.size());
                let section = symbol
                    .section_index()
                    .filter(|_| matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Unknown))?;
                // `$x` and `.L1` mark places inside functions.
                let name = symbol
                    .name_bytes()
                    .ok()
                    .filter(|name| !matches!(name, [] | [b'$', ..] | [b'.', b'L', ..]))?;
                let end = if size > 0 {
                    start.saturating_add(size)
                } else {
                    // Among exported symbols alone, the next one may be many functions away.
                    let section = elf.section_by_index(section).ok().filter(|_| is_full_table)?;
                    // By its flags, since in a debug file it has no bytes and so is not of the kind `Text`.
let is_code = matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(elf::SHF_EXECINSTR));
                    Some(section.address().saturating_add(section.size())).filter(|_| is_code)?
                };
                Some(Entry { start, end, name, is_label: size == 0, is_local: symbol.is_local() })
            }));
        }
        if let [stripped] = files
            && stripped.symbol_table().is_none()
        {
            let entry =
                |(Range { start, end }, name)| Entry { start, end, name, is_label: false, is_local: false };
            entries.extend(go_functions(|name| section(stripped, name)).into_iter().flatten().map(entry));
        }
        entries.sort_unstable_by(|a, b| {
            let by_name = || preference(a.name, a.is_local).cmp(&preference(b.name, b.is_local));
            (a.start, a.is_label).cmp(&(b.start, b.is_label)).then_with(by_name).then(b.end.cmp(&a.end))
        });
        // Labels inside a function would hide it.
        let (mut previous, mut covered_until) = (None, 0);
        entries.retain(|entry| {
            let is_kept = previous.replace(entry.start) != Some(entry.start)
                && !(entry.is_label && entry.start < covered_until);
            covered_until = covered_until.max(if entry.is_label { 0 } else { entry.end });
            is_kept
        });
        for index in 1..entries.len() {
            if entries[index - 1].is_label {
                entries[index - 1].end = entries[index - 1].end.min(entries[index].start);
            }
        }
        Self(entries)
    }

    pub fn find(&self, address: ElfAddress) -> Option<&Entry<'a>> {
        /// Hand-written assembly can have a function inside another.
        const NESTED: usize = 4;
        let before = &self.0[..self.0.partition_point(|entry| entry.start <= address.0)];
        before.iter().rev().take(NESTED).find(|entry| address.0 < entry.end)
    }
}
