//! Names the PLT stubs through which a binary calls shared libraries. Stubs have no symbols, so each is named after the
//! function whose GOT slot it jumps through. The order and code of stubs vary between linkers, but every stub loads its
//! slot.

use std::cell::OnceCell;
use std::ops::Range;

use foldhash::HashMap;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::ElfAddress;
use super::demangle::{demangle, truncate_for_recording};
use super::symtab::SymbolTable;

enum Callee<'a> {
    Imported(&'a [u8]),
    /// The address of an IFUNC resolver that picks an implementation, as for libc's own `memcpy`.
    Indirect(u64),
}

pub struct Plt<'a> {
    elf: object::File<'a>,
    sections: Vec<(Range<u64>, &'a [u8])>,
    /// Keyed by the address of the GOT slot.
    by_slot: OnceCell<HashMap<u64, Callee<'a>>>,
}

impl<'a> Plt<'a> {
    pub fn new(elf: object::File<'a>) -> Self {
        let sections = [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(|name| {
            let section = elf.section_by_name(name)?;
            let code = section.data().ok()?;
            Some((section.address()..section.address().checked_add(code.len() as u64)?, code))
        });
        Self { sections: sections.collect(), elf, by_slot: OnceCell::new() }
    }

    pub fn stub_at(
        &self,
        ElfAddress(address): ElfAddress,
        symbols: &SymbolTable,
    ) -> Option<(Range<u64>, String)> {
        let (section, code) = self.sections.iter().find(|(section, _)| section.contains(&address))?;
        let at = (address - section.start) as usize;
        let found = match self.elf.architecture() {
            Architecture::X86_64 => x86_64_stub(code, section.start, at),
            Architecture::Aarch64 => aarch64_stub(code, section.start, at),
            _ => None,
        };
        let named = found.and_then(|(stub, slot)| {
            let name = match self.by_slot.get_or_init(|| self.callees()).get(&slot)? {
                Callee::Imported(name) => name,
                Callee::Indirect(resolver) => symbols.find(ElfAddress(*resolver))?.name,
            };
            let range = section.start + stub.start as u64..section.start.saturating_add(stub.end as u64);
            Some((range, truncate_for_recording(&format!("{}@plt", demangle(name)))))
        });
        // Any other address is taken to be in the lazy-binding code, which all stubs run on their first call.
        Some(named.unwrap_or_else(|| (section.clone(), "[plt]".into())))
    }

    fn callees(&self) -> HashMap<u64, Callee<'a>> {
        let imports = self.elf.dynamic_symbol_table();
        let name = |index| imports.as_ref()?.symbol_by_index(index).ok()?.name_bytes().ok();
        // A static binary has no dynamic symbols, but still has IFUNC relocations in `.rela.plt`. Each is three 8-byte
        // words: the slot, the type, and the resolver's address.
        let static_relocations = self
            .elf
            .section_by_name(".rela.plt")
            .filter(|_| imports.is_none())
            .and_then(|section| section.data().ok());
        let static_relocations =
            static_relocations.unwrap_or_default().as_chunks::<8>().0.as_chunks::<3>().0.iter();
        let static_relocations = static_relocations.map(|[slot, _, addend]| {
            (u64::from_le_bytes(*slot), Callee::Indirect(u64::from_le_bytes(*addend)))
        });
        let dynamic =
            self.elf.dynamic_relocations().into_iter().flatten().filter_map(|(slot, relocation)| {
                Some(match relocation.target() {
                    RelocationTarget::Symbol(index) => (slot, Callee::Imported(name(index)?)),
                    _ => (slot, Callee::Indirect(relocation.addend() as u64)),
                })
            });
        dynamic.chain(static_relocations).collect()
    }
}

/// Finds the stub that contains offset `at` of `code`, a section that starts at `address`. Returns the stub's range in
/// `code`, and the address of the slot in its `jmp *slot(%rip)`.
fn x86_64_stub(code: &[u8], address: u64, at: usize) -> Option<(Range<usize>, u64)> {
    // A short stub is `jmp *slot(%rip)` (ff 25 and a displacement) and a two-byte `nop` (66 90).
    let is_short = matches!(code, [0xff, 0x25, _, _, _, _, 0x66, 0x90, ..]);
    let size = if is_short { 8 } else { 16 };
    let start = at / size * size;
    let stub = code.get(start..start + size)?;
    // The jump's offset depends on what precedes it: nothing (0), `bnd` (1), `endbr64` (4), both (5), or mold's `mov
    // $index, %r11d` without (6) or with (10) `endbr64`.
    let jump =
        [0, 1, 4, 5, 6, 10].into_iter().find(|&jump| stub.get(jump..jump + 2) == Some(&[0xff, 0x25]))?;
    let displacement = i32::from_le_bytes(*stub.get(jump + 2..)?.first_chunk()?);
    Some((
        start..start + size,
        address.wrapping_add((start + jump + 6) as u64).wrapping_add_signed(displacement.into()),
    ))
}

/// Like `x86_64_stub`. The slot's address comes from the stub's `adrp x16, page; ldr x17, [x16, offset]`.
fn aarch64_stub(code: &[u8], address: u64, at: usize) -> Option<(Range<usize>, u64)> {
    const BTI_C: u32 = 0xd503_245f;
    let word = |index: usize| code.as_chunks().0.get(index).copied().map(u32::from_le_bytes);
    let here = at / 4 + usize::from(word(at / 4)? == BTI_C);
    // Search backwards for the stub's `adrp x16`.
    let first = (here.saturating_sub(5)..=here)
        .rev()
        .find(|&index| word(index).is_some_and(|word| word & 0x9f00_001f == 0x9000_0010))?;
    let (adrp, ldr) = (word(first)?, word(first + 1)?);
    // `adrp` holds a signed number of 4 KiB pages in two fields. `ldr` holds its offset in units of 8 bytes.
    let pages = ((adrp >> 5 & 0x7ffff) << 13 | (adrp >> 29 & 3) << 11) as i32 >> 11;
    let page = (address.wrapping_add(4 * first as u64) & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    Some((4 * first..4 * first + 16, page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8)))
}
