//! The table of functions that the Go runtime needs, and that stripping therefore leaves in place. The recorder
//! finds the roots of stacks in it, and reports find names.

use std::ops::Range;

use precord_format::limits;

use crate::program_headers::word;

/// (addresses, name) of each function of a 64-bit binary from Go 1.18 or later. `section` gives the address and
/// the bytes of one of its sections. The layouts are `pcHeader`, `moduledata` and `_func` in Go's runtime.
pub fn go_functions<'a>(
    section: impl Fn(&str) -> Option<(u64, &'a [u8])>,
) -> Option<impl Iterator<Item = (Range<u64>, &'a [u8])>> {
    let (address, table) = section(".gopclntab").or_else(|| section(".data.rel.ro.gopclntab"))?;
    // The magic number of Go 1.18 or 1.20, two bytes of padding, the size of an instruction, and that of a pointer.
    let [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, _, 8, ..] = table else { return None };
    let header = |index: u64| word::<8>(table, 8 * index);
    let part = |index| table.get(usize::try_from(header(index)?).ok()?..);
    // These words of `pcHeader` are `nfunc`, `funcnameOffset` and `pclnOffset`. Word 3 is `textStart`.
    let (count, names, entries) = (header(1)?, part(4)?, part(8)?);
    // Since Go 1.26, only `moduledata` says where the code starts. Its word 22 is `text`.
    let in_module = || {
        let (_, module) =
            section(".go.module").filter(|(_, module)| word::<8>(module, 0) == Some(address))?;
        word::<8>(module, 8 * 22)
    };
    let text = header(3).filter(|text| *text != 0).or_else(in_module)?;
    Some((0..count).map_while(move |index| {
        // An entry is the function's start, relative to `text`, and the offset of its `_func`. The function ends where
        // the next entry's function starts.
        let field = |offset: u64| word::<4>(entries, 8 * index + offset);
        let (start, function, end) = (field(0), field(4), field(8));
        let name = names.get(word::<4>(entries, function? + 4)? as usize..)?;
        let name = name[..name.len().min(limits::NAME_BYTES)].split(|byte| *byte == 0).next()?;
        Some((text.checked_add(start?)?..text.checked_add(end?)?, name))
    }))
}
