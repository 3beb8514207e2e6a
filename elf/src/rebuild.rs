//! Rebuilds an ordinary ELF file from one that has no section headers, or from a process's memory.
//!
//! The program headers lead to the build id, the unwind tables and the exported symbols. Section headers for those are
//! appended to a copy of the file. All that reads binaries can then read the copy like any other.

use crate::program_headers::{
    HEADERS_BYTES, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE, ProgramHeaders, Segment, word,
};

/// A larger binary is not rebuilt, because the copy is held in memory.
pub const MOST_REBUILT_BYTES: u64 = 256 << 20;

const SECTION_HEADER_BYTES: u64 = 64;
const SYMBOL_BYTES: u64 = 24;
// The offsets of `e_shoff` and `e_shentsize` in the ELF header. `e_shnum` and `e_shstrndx` follow the latter.
const SECTION_TABLE_AT: usize = 40;
const SECTION_HEADER_SIZE_AT: usize = 58;

const SHT_PROGBITS: u32 = 1;
const SHT_STRTAB: u32 = 3;
const SHT_NOTE: u32 = 7;
const SHT_DYNSYM: u32 = 11;

const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

struct Section {
    name: &'static str,
    /// One of `SHT_*`.
    kind: u32,
    place: Segment,
}

/// Whether a file that starts with `header` is a 64-bit little-endian ELF file whose section headers have
/// been removed or cut off.
pub fn lacks_section_headers(header: &[u8], file_size: u64) -> bool {
    let table = word::<8>(header, SECTION_TABLE_AT as u64).unwrap_or(0);
    let count = word::<2>(header, SECTION_HEADER_SIZE_AT as u64 + 2).unwrap_or(0);
    header.starts_with(b"\x7fELF\x02\x01")
        && (table == 0 || table.saturating_add(count * SECTION_HEADER_BYTES) > file_size)
}

/// `None` if a part that the loader needs is missing too.
pub fn rebuild_from_file(file: &[u8]) -> Option<Vec<u8>> {
    let headers = ProgramHeaders::parse(file)?;
    let size = Some(headers.loaded_size()).filter(|size| *size <= MOST_REBUILT_BYTES)?;
    Image { bytes: file.get(..size as usize)?.to_vec(), headers, load_bias: 0 }.with_section_headers()
}

/// Rebuilds the binary whose ELF header a process has at `start`. `read` fills a buffer from the process's memory.
pub fn rebuild_from_memory(start: u64, read: impl Fn(u64, &mut [u8]) -> Option<()>) -> Option<Vec<u8>> {
    let mut first_page = [0; HEADERS_BYTES];
    read(start, &mut first_page)?;
    let headers = ProgramHeaders::parse(&first_page)?;
    let first = headers.of_kind(PT_LOAD).next()?;
    let load_bias = start.wrapping_add(first.offset).wrapping_sub(first.address);
    let mut bytes = vec![0; Some(headers.loaded_size()).filter(|size| *size <= MOST_REBUILT_BYTES)? as usize];
    let mut read_so_far = 0;
    for segment in headers.of_kind(PT_LOAD) {
        // Real segments do not overlap, so no more is read than the file had.
        read_so_far = Some(read_so_far + segment.size).filter(|total| *total <= bytes.len() as u64)?;
        let in_file = &mut bytes[segment.offset as usize..segment.end() as usize];
        read(segment.address.wrapping_add(load_bias), in_file)?;
    }
    Image { bytes, headers, load_bias }.with_section_headers()
}

/// The loaded segments of a binary, at their offsets in the file.
struct Image {
    bytes: Vec<u8>,
    headers: ProgramHeaders,
    /// What the loader has added to the linker's addresses. 0 if the bytes are from a file.
    load_bias: u64,
}

impl Image {
    fn bytes_of(&self, place: Segment) -> Option<&[u8]> {
        self.bytes.get(usize::try_from(place.offset).ok()?..usize::try_from(place.end()).ok()?)
    }

    fn dynamic_value(&self, tag: u64) -> Option<u64> {
        let entries = self.bytes_of(self.headers.of_kind(PT_DYNAMIC).next()?)?.chunks(16);
        let mut entries = entries.take_while(|entry| word::<8>(entry, 0) != Some(0));
        word::<8>(entries.find(|entry| word::<8>(entry, 0) == Some(tag))?, 8)
    }

    /// Where an entry of the dynamic segment points. glibc adds the load bias to these entries, and musl does not.
    fn dynamic_table(&self, tag: u64) -> Option<Segment> {
        let address = self.dynamic_value(tag)?;
        self.headers.loaded_from(address.wrapping_sub(self.load_bias)).or(self.headers.loaded_from(address))
    }

    /// Only the hash tables tell how many symbols there are.
    fn symbol_count(&self) -> Option<u64> {
        if let Some(table) = self.dynamic_table(DT_HASH) {
            return word::<4>(self.bytes_of(table)?, 4);
        }
        // The GNU table has a header of 16 bytes, a Bloom filter, each bucket's first symbol, and then a hash for each
        // symbol from `first_hashed` on. The hash of a bucket's last symbol is odd.
        let table = self.bytes_of(self.dynamic_table(DT_GNU_HASH)?)?;
        let (buckets, first_hashed) = (word::<4>(table, 0)?, word::<4>(table, 4)?);
        let buckets_at = 16 + 8 * word::<4>(table, 8)?;
        let mut last = (0..buckets).map_while(|bucket| word::<4>(table, buckets_at + 4 * bucket)).max()?;
        while word::<4>(table, buckets_at + 4 * buckets + 4 * last.checked_sub(first_hashed)?)? & 1 == 0 {
            last += 1;
        }
        Some(last + 1)
    }

    /// The symbols come right after their strings.
    fn symbol_sections(&self) -> Option<[Section; 2]> {
        let first_bytes =
            |table: Segment, size: u64| (size <= table.size).then_some(Segment { size, ..table });
        let strings = first_bytes(self.dynamic_table(DT_STRTAB)?, self.dynamic_value(DT_STRSZ)?)?;
        let symbols = first_bytes(self.dynamic_table(DT_SYMTAB)?, self.symbol_count()? * SYMBOL_BYTES)?;
        Some([
            Section { name: ".dynstr", kind: SHT_STRTAB, place: strings },
            Section { name: ".dynsym", kind: SHT_DYNSYM, place: symbols },
        ])
    }

    /// `.eh_frame` has no stated size, and is taken to reach the end of its segment.
    fn unwind_sections(&self) -> Option<[Section; 2]> {
        /// Version 1, and a pointer to `.eh_frame` that has 4 bytes and is relative to itself. Every linker writes this.
        const INDEX_START: [u8; 2] = [1, 0x1b];
        let index = self.headers.of_kind(PT_GNU_EH_FRAME).next()?;
        let distance = word::<4>(self.bytes_of(index).filter(|index| index.starts_with(&INDEX_START))?, 4)?;
        let frames =
            self.headers.loaded_from(index.address.wrapping_add_signed(4 + i64::from(distance as i32)))?;
        Some([
            Section { name: ".eh_frame_hdr", kind: SHT_PROGBITS, place: index },
            Section { name: ".eh_frame", kind: SHT_PROGBITS, place: frames },
        ])
    }

    fn with_section_headers(self) -> Option<Vec<u8>> {
        let notes = self.headers.of_kind(PT_NOTE).filter(|place| self.bytes_of(*place).is_some());
        let mut sections: Vec<_> =
            notes.map(|place| Section { name: ".note", kind: SHT_NOTE, place }).collect();
        sections.extend(self.symbol_sections().into_iter().chain(self.unwind_sections()).flatten());

        let mut file = self.bytes;
        let mut names = b"\0".to_vec();
        // Section 0 is always empty.
        let mut table = vec![0; SECTION_HEADER_BYTES as usize];
        for (Section { name, kind, place }, index) in sections.iter().zip(1..) {
            let strings = if *kind == SHT_DYNSYM { index - 1 } else { 0 };
            table.extend(section_header(names.len() as u32, *kind, *place, strings));
            names.extend([name.as_bytes(), b"\0"].concat());
        }
        let (offset, size) = (file.len() as u64, names.len() as u64);
        let place = Segment { kind: 0, is_executable: false, offset, address: 0, size, alignment: 1 };
        table.extend(section_header(0, SHT_STRTAB, place, 0));
        file.extend(names);
        file.resize(file.len().next_multiple_of(8), 0);

        let (table_at, names_index) = (file.len() as u64, sections.len() as u16 + 1);
        let counts =
            [SECTION_HEADER_BYTES as u16, names_index + 1, names_index].map(u16::to_le_bytes).concat();
        file.get_mut(SECTION_TABLE_AT..SECTION_TABLE_AT + 8)?.copy_from_slice(&table_at.to_le_bytes());
        file.get_mut(SECTION_HEADER_SIZE_AT..SECTION_HEADER_SIZE_AT + 6)?.copy_from_slice(&counts);
        file.extend(table);
        Some(file)
    }
}

/// An `Elf64_Shdr`. `strings` is the index of a symbol table's strings.
fn section_header(name_at: u32, kind: u32, place: Segment, strings: u64) -> Vec<u8> {
    let name_and_kind = u64::from(name_at) | u64::from(kind) << 32;
    let (flags, entry_size) = (0, if kind == SHT_DYNSYM { SYMBOL_BYTES } else { 0 });
    [name_and_kind, flags, place.address, place.offset, place.size, strings, place.alignment, entry_size]
        .map(u64::to_le_bytes)
        .concat()
}
