//! The parts of an ELF file that the unwinder needs.
//!
//! They are read, not mapped: a binary that is overwritten while it is mapped would kill the recorder.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, ReadRef};
use precord_format::{
    BinaryFile, BuildId, CodeRange, Contents, FileOffset, FileVersion, Module, Pid, Timestamp, go_functions,
};

use crate::unwind::{Section, Segment, UnwindSections};

/// Opening a device can have effects, and opening a pipe can block.
pub fn open_regular(path: &Path) -> std::io::Result<(File, Metadata)> {
    if !fs::metadata(path)?.is_file() {
        return Err(std::io::ErrorKind::InvalidInput.into());
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    Ok((file, metadata))
}

pub fn open_binary(path: &Path) -> io::Result<BinaryFile> {
    let (file, metadata) = open_regular(path)?;
    Ok(BinaryFile { handle: Some(Arc::new(file)), path: path.into(), version: FileVersion::of(&metadata) })
}

fn handle_of(file: &BinaryFile) -> Option<Arc<File>> {
    file.handle.clone().or_else(|| open_binary(&file.path).ok()?.handle)
}

/// Whether the contents are still those of the build that was found. Ask after reading from them.
pub fn is_intact(contents: &Contents, build_id: Option<&BuildId>) -> bool {
    let Contents::File(file) = contents else { return true };
    let metadata = match &file.handle {
        Some(handle) => handle.metadata(),
        None => fs::metadata(&file.path),
    };
    let is_same_build =
        || build_id.is_some() && identify(contents).and_then(|elf| elf.build_id).as_ref() == build_id;
    metadata.is_ok_and(|now| FileVersion::of(&now) == file.version) || is_same_build()
}

pub fn all_bytes(contents: &Contents) -> Option<Vec<u8>> {
    let Contents::File(file) = contents else { return None };
    let mut bytes = vec![0; file.version.size as usize];
    Cursor { file: &*handle_of(file)?, position: 0 }.read_exact(&mut bytes).ok()?;
    Some(bytes)
}

/// Reads a file without moving the position that its other users share.
struct Cursor<'a> {
    file: &'a File,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = std::os::unix::fs::FileExt::read_at(self.file, buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(offset) => self.file.metadata()?.len().saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

pub struct ElfIdentity {
    pub build_id: Option<BuildId>,
    pub code: Vec<CodeRange>,
}

impl ElfIdentity {
    /// Completes what a record said of it. `version` is that of its file, if it has one.
    pub fn describe(self, module: Module, version: Option<FileVersion>) -> Module {
        let modified = version.map(|version| version.modified_ns / 1_000_000_000);
        // Two builds of one second would otherwise be one module, and lend each other their names.
        let owner = version
            .filter(|_| self.build_id.is_none())
            .map(|version| (Pid(0), Timestamp(version.modified_ns)));
        Module { build_id: self.build_id, code: self.code, modified, owner, ..module }
    }
}

/// `None` if it is not an ELF file.
pub fn identify(contents: &Contents) -> Option<ElfIdentity> {
    fn read<'a>(data: impl ReadRef<'a>) -> Option<ElfIdentity> {
        let elf = object::File::parse(data).ok()?;
        let code = elf.segments().filter(|segment| segment.permissions().executable()).map(|segment| {
            let (offset, size) = segment.file_range();
            CodeRange { offset: FileOffset(offset), size, address: segment.address() }
        });
        let build_id = elf.build_id().ok().flatten().map(|id| BuildId(id.iter().copied().take(64).collect()));
        Some(ElfIdentity { build_id, code: code.take(16).collect() })
    }
    match contents {
        Contents::File(file) => read(&ReadCache::new(Cursor { file: &*handle_of(file)?, position: 0 })),
        Contents::Image(image) => read(&image[..]),
        _ => None,
    }
}

/// Go's stacks begin in these: a goroutine's, a thread's, and the system stack that the runtime switches to.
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
    // The table is of an older Go, or a C linker has merged it into another section.
    let symbols = elf.section_by_name(".go.buildinfo").map(|_| elf.symbols()).into_iter().flatten();
    symbols
        .filter(|symbol| symbol.name_bytes().is_ok_and(is_root))
        .map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size()))
        .collect()
}

pub fn unwind_sections(contents: &Contents) -> Option<UnwindSections> {
    /// That of 16,000 functions. LLVM's tables take 8 MB, and a profile meets a small part of them.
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
            let file = &*handle_of(file)?;
            let sections = read(&ReadCache::new(Cursor { file, position: 0 }))?;
            // Into the page cache in one sweep, so that no entry waits for a disk.
            let Range { start, end } = sections.eh_frame_in_file.clone().unwrap_or_default();
            let _ = io::copy(&mut Cursor { file, position: start }.take(end - start), &mut io::sink());
            Some(sections)
        }
        Contents::Image(image) => read(&image[..]),
        _ => None,
    }
}

/// Enough bytes for some instructions, or for most entries of a table. Fewer, or none, at the end of the file.
pub fn bytes_at(contents: &Contents, offset: FileOffset) -> Vec<u8> {
    const BYTES: usize = 256;
    match contents {
        Contents::File(file) => {
            let Some(file) = handle_of(file) else { return Vec::new() };
            let mut code = vec![0; BYTES];
            let count = Cursor { file: &file, position: offset.0 }.read(&mut code).unwrap_or(0);
            code.truncate(count);
            code
        }
        Contents::Image(image) => {
            image.get(offset.0 as usize..).unwrap_or_default().iter().take(BYTES).copied().collect()
        }
        _ => Vec::new(),
    }
}
