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
    /// The symbol states no size, so `end` is the start of the next symbol or the end of the section.
    pub is_label: bool,
    is_local: bool,
}

impl Entry<'_> {
    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }
}

/// A sort key for the names of one address. The name with the smallest key is shown. The key favours the name that a
/// program would call: global, with few leading underscores, and short. Ties are broken alphabetically.
pub fn preference(name: &[u8], is_local: bool) -> impl Ord {
    let without_version = name.split(|byte| *byte == b'@').next().unwrap_or(name);
    (is_local, name.iter().take_while(|byte| **byte == b'_').count(), without_version.len(), name)
}

#[derive(Default)]
pub struct SymbolTable<'a>(Vec<Entry<'a>>);

impl<'a> SymbolTable<'a> {
    pub fn new(files: &[object::File<'a>]) -> Self {
        let mut entries = Vec::new();
        for elf in files {
            entries.extend(elf.symbols().filter_map(|symbol| code_entry(elf, &symbol, true)));
            entries.extend(elf.dynamic_symbols().filter_map(|symbol| code_entry(elf, &symbol, false)));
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
        // Keep one symbol for each address. Drop labels inside a function, which `find` would return instead of the
        // function.
        let (mut previous_start, mut covered_until) = (None, 0);
        entries.retain(|entry| {
            let should_keep = previous_start.replace(entry.start) != Some(entry.start)
                && !(entry.is_label && entry.start < covered_until);
            covered_until = covered_until.max(if entry.is_label { 0 } else { entry.end });
            should_keep
        });
        for index in 1..entries.len() {
            if entries[index - 1].is_label {
                entries[index - 1].end = entries[index - 1].end.min(entries[index].start);
            }
        }
        Self(entries)
    }

    pub fn find(&self, address: ElfAddress) -> Option<&Entry<'a>> {
        /// How many earlier symbols are tried. Hand-written assembly can have a function inside another.
        const MAX_SYMBOLS_TRIED: usize = 4;
        let before = &self.0[..self.0.partition_point(|entry| entry.start <= address.0)];
        before.iter().rev().take(MAX_SYMBOLS_TRIED).find(|entry| address.0 < entry.end)
    }
}

/// `None` unless the symbol names code. `is_full_table` is true for .symtab and false for .dynsym.
fn code_entry<'a>(
    elf: &object::File<'a>,
    symbol: &object::Symbol<'a, '_>,
    is_full_table: bool,
) -> Option<Entry<'a>> {
    if !matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Unknown) {
        return None;
    }
    let section = symbol.section_index()?;
    let name = symbol.name_bytes().ok()?;
    // `$x` and `.L1` mark places inside functions.
    if matches!(name, [] | [b'$', ..] | [b'.', b'L', ..]) {
        return None;
    }
    // On 32-bit ARM, the lowest bit says that the code is Thumb.
    let start = if elf.architecture() == object::Architecture::Arm {
        symbol.address() & !1
    } else {
        symbol.address()
    };
    let is_label = symbol.size() == 0;
    let mut end = start.saturating_add(symbol.size());
    if is_label {
        let section = elf.section_by_index(section).ok()?;
        // Recognize code by the section's flags, not its kind. In a debug file the section has no bytes, so its kind is
        // not `Text`.
        let SectionFlags::Elf { sh_flags, .. } = section.flags() else { return None };
        // A label extends to the next symbol. In .dynsym that may be many functions away, so ignore labels there.
        if !is_full_table || !sh_flags.contains(elf::SHF_EXECINSTR) {
            return None;
        }
        end = section.address().saturating_add(section.size());
    }
    Some(Entry { start, end, name, is_label, is_local: symbol.is_local() })
}
