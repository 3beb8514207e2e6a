//! The parts of an ELF file that the unwinder needs.

use std::io::{self, Read};
use std::ops::Range;

use foldhash::HashMap;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, ReadRef};
use precord_elf::{Contents, go_functions};

use crate::unwind::{Section, Segment, UnwindSections};

/// The Go runtime's functions in which a stack begins: a goroutine's, a thread's, or the system stack.
fn go_roots<'a, R: ReadRef<'a>>(elf: &object::File<'a, R>) -> Vec<Range<u64>> {
    const ROOTS: [&str; 8] =
        ["goexit", "mstart", "rt0_go", "clone", "mcall", "morestack", "systemstack", "asmcgocall"];
    let is_root = |name: &[u8]| {
        let name = name.strip_suffix(b".abi0").unwrap_or(name);
        name.strip_prefix(b"runtime.").is_some_and(|name| ROOTS.iter().any(|root| root.as_bytes() == name))
    };
    let section = |name: &str| {
        let section = elf.section_by_name(name)?;
        Some((section.address(), section.data().ok()?))
    };
    if let Some(functions) = go_functions(section) {
        return functions.filter(|(_, name)| is_root(name)).map(|(range, _)| range).collect();
    }
    // Fall back on symbols: the function table is an older Go's, or a C linker has merged it into another section.
    let symbols = elf.section_by_name(".go.buildinfo").map(|_| elf.symbols()).into_iter().flatten();
    symbols
        .filter(|symbol| symbol.name_bytes().is_ok_and(is_root))
        .map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size()))
        .collect()
}

/// The link-time addresses of the dynamic symbols whose names start with `prefix`, by the rest of the name.
pub fn exported_symbols(contents: &Contents, prefix: &str) -> Option<HashMap<String, u64>> {
    fn read<'a>(data: impl ReadRef<'a>, prefix: &str) -> Option<HashMap<String, u64>> {
        let elf = object::File::parse(data).ok()?;
        let symbols = elf
            .dynamic_symbols()
            .filter_map(|symbol| Some((symbol.name().ok()?.strip_prefix(prefix)?.into(), symbol.address())));
        Some(symbols.collect())
    }
    match contents {
        Contents::File(file) => read(&ReadCache::new(file.reader_at(0).ok()?), prefix),
        Contents::Image(image) => read(&image[..], prefix),
        _ => None,
    }
}

pub fn unwind_sections(contents: &Contents) -> Option<UnwindSections> {
    /// If `.eh_frame_hdr` has at least this size (about 16,000 functions), `.eh_frame` is read on demand and not
    /// loaded. For example, libLLVM's tables take 8 MB, and a profile needs only a small part of them.
    const LARGE_INDEX_BYTES: usize = 128 << 10;
    fn read<'a>(data: impl ReadRef<'a>) -> Option<UnwindSections> {
        let elf = object::File::parse(data).ok()?;
        let section = |name| {
            let section = elf.section_by_name(name)?;
            Some(Section {
                address: section.address(),
                bytes: section.uncompressed_data().ok()?.into_owned(),
            })
        };
        let segments = elf.segments().map(|segment| {
            let (start, size) = segment.file_range();
            Segment { in_file: start..start.saturating_add(size), address: segment.address() }
        });
        let plt =
            elf.section_by_name(".plt").map(|plt| plt.address()..plt.address().saturating_add(plt.size()));
        let eh_frame_hdr: Section = section(".eh_frame_hdr").unwrap_or_default();
        let large = elf
            .section_by_name(".eh_frame")
            .filter(|_| eh_frame_hdr.bytes.len() >= LARGE_INDEX_BYTES && eh_frame_hdr.is_searchable());
        let eh_frame_in_file = large
            .as_ref()
            .and_then(|section| section.file_range())
            .map(|(start, size)| start..start.saturating_add(size));
        let eh_frame = large.map(|section| Section { address: section.address(), bytes: Vec::new() });
        Some(UnwindSections {
            segments: segments.collect(),
            eh_frame: eh_frame.or_else(|| section(".eh_frame")).unwrap_or_default(),
            eh_frame_in_file,
            eh_frame_hdr,
            debug_frame: section(".debug_frame").unwrap_or_default().bytes,
            plt: plt.unwrap_or_default(),
            entry: elf.entry(),
            roots: go_roots(&elf),
        })
    }
    match contents {
        Contents::File(file) => {
            let sections = read(&ReadCache::new(file.reader_at(0).ok()?))?;
            // Read `.eh_frame` into the page cache in one pass, so that no later lookup waits for the disk.
            let Range { start, end } = sections.eh_frame_in_file.clone().unwrap_or_default();
            let _ = io::copy(&mut file.reader_at(start).ok()?.take(end - start), &mut io::sink());
            Some(sections)
        }
        Contents::Image(image) => read(&image[..]),
        _ => None,
    }
}
