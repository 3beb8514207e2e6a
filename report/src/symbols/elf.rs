//! Names the addresses of one ELF binary, from its DWARF, symbol tables, PLT and unwind entries.

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use object::{Object, ObjectSegment};
use precord_elf::NameRequest;
use precord_format::{CodeRange, FileOffset, Module, NameProblem, NameSource, Names, Symbol};

use super::ElfAddress;
use super::bounds::Bounds;
use super::demangle::demangle;
use super::dwarf::{DebugInfo, FunctionName, LookupState};
use super::embed::{Embedder, Link};
use super::file::{ElfFile, section};
use super::locate::{Search, path_of};
use super::plt::Plt;
use super::storage::Storage;
use super::symtab::SymbolTable;

const MAX_MINI_DEBUG_BYTES: usize = 256 << 20;

pub struct Files {
    pub binary: Option<ElfFile>,
    pub debug: Option<ElfFile>,
    /// The root of the container that the binary is in.
    pub container: Option<PathBuf>,
}

impl Files {
    pub fn source(&self) -> NameSource {
        self.debug.iter().chain(&self.binary).map(|file| file.source).max().unwrap_or(NameSource::Nothing)
    }
}

struct Parsed<'a> {
    code: Vec<CodeRange>,
    symbols: SymbolTable<'a>,
    plt: Option<Plt<'a>>,
    bounds: Option<Bounds<'a>>,
    dwarf: Option<DebugInfo<'a>>,
    lookups: LookupState<'a>,
    demangled: HashMap<&'a [u8], Arc<str>>,
    source: NameSource,
    /// The path of the separate debug file. Empty if there is none.
    origin: String,
    container: Option<PathBuf>,
}

self_cell::self_cell!(
    pub struct Binary {
        owner: Storage,
        #[not_covariant]
        dependent: Parsed,
    }
);

impl Binary {
    pub fn load(module: &Module, files: Files, search: &Arc<Search>) -> Self {
        Self::new(Storage::default(), |storage| Parsed::new(module, files, search, storage))
    }

    pub fn storage(&self) -> &Storage {
        self.borrow_owner()
    }

    /// The root under which its debug files are looked for.
    pub fn container(&self) -> Option<PathBuf> {
        self.with_dependent(|_, parsed| parsed.container.clone())
    }

    /// Calls `advance` after each batch of addresses, with the size of the batch.
    pub fn name(&mut self, request: &NameRequest, advance: &dyn Fn(usize)) -> Vec<Names> {
        self.with_dependent_mut(|storage, parsed| {
            let mut embedder = Embedder::new(request.id);
            for offsets in request.offsets.chunks(256) {
                for offset in offsets {
                    parsed.name(*offset, storage, &mut embedder);
                }
                advance(offsets.len());
            }
            // Look for damaged DWARF only if over a tenth of the addresses were not covered, because the check reads
            // every unit again. A few addresses without DWARF are usual, as in start-up code.
            if parsed.lookups.problem.is_none()
                && std::mem::take(&mut parsed.lookups.uncovered_addresses) > 1 + request.offsets.len() / 10
            {
                parsed.lookups.problem = parsed.dwarf.as_ref().and_then(|dwarf| dwarf.find_damage(storage));
            }
            let problem = if parsed.code.is_empty() { NameProblem::Missing } else { NameProblem::Stripped };
            embedder.finish(
                parsed.source,
                &parsed.origin,
                problem,
                parsed.lookups.problem.as_deref().unwrap_or_default(),
            )
        })
    }
}

impl<'a> Parsed<'a> {
    fn new(module: &Module, files: Files, search: &Arc<Search>, storage: &'a Storage) -> Self {
        let mut source = files.source();
        let Files { binary, debug, container } = files;
        let keep = |file| storage.keep(file);
        let (binary, debug) = (binary.map(keep), debug.map(keep));
        let mini = binary.filter(|_| debug.is_none()).and_then(mini_debug_info).map(keep);
        let parsed_files: Vec<_> =
            [debug, binary, mini].into_iter().flatten().filter_map(|file| file.parse().ok()).collect();

        let mut lookups = LookupState::default();
        let dwarf = debug.or(binary).filter(|file| file.source == NameSource::Dwarf).and_then(|file| {
            let supplement = search.supplementary_debug_file(file, container.as_deref()).transpose();
            let binary_paths = vec![path_of(&module.path), file.path.clone()];
            let (search, container) = (search.clone(), container.clone());
            let find_split =
                Box::new(move |paths: &[PathBuf]| search.split_dwarf_files(paths, container.as_deref()));
            let loaded = supplement.and_then(|supplement| {
                DebugInfo::new(file, supplement.map(keep), binary_paths, find_split, storage)
            });
            if let Err(error) = &loaded {
                lookups.problem = Some(format!("its DWARF cannot be used: {error}"));
            }
            loaded.ok()
        });
        if dwarf.is_none() {
            source = source.min(NameSource::SymbolTable);
        }
        let elf = binary.and_then(|binary| binary.parse().ok());
        let code = if module.code.is_empty() {
            elf.as_ref().or(parsed_files.first()).map(code_of).unwrap_or_default()
        } else {
            module.code.clone()
        };
        Self {
            code,
            symbols: SymbolTable::new(&parsed_files),
            bounds: elf.as_ref().and_then(Bounds::new),
            plt: elf.map(Plt::new),
            dwarf,
            lookups,
            demangled: HashMap::default(),
            source,
            origin: debug.map(|debug| debug.path.display().to_string()).unwrap_or_default(),
            container,
        }
    }

    fn name(&mut self, offset: FileOffset, storage: &'a Storage, embedder: &mut Embedder) {
        let Some(bias) = CodeRange::bias_at(&self.code, offset) else {
            return embedder.add(offset, None, &[]);
        };
        let address = ElfAddress(offset.0.wrapping_add(bias));
        let to_symbol = |range: std::ops::Range<u64>| Symbol {
            start: FileOffset(range.start.wrapping_sub(bias)),
            size: range.end.saturating_sub(range.start),
        };
        if let Some((stub, name)) = self.plt.as_ref().and_then(|plt| plt.stub_at(address, &self.symbols)) {
            return embedder.add(offset, Some(to_symbol(stub)), &[Link::without_line(&name)]);
        }
        let by_unwind_entry = || self.bounds.as_ref()?.function_at(address);
        // A label has no size, so it seems to cover any stripped function that follows it. Reject the label if the
        // unwind entries show that a function starts after it.
        let symbol = self.symbols.find(address).filter(|symbol| {
            !symbol.is_label || by_unwind_entry().is_none_or(|function| function.start <= symbol.start)
        });
        let range = symbol.map(|symbol| symbol.range()).or_else(by_unwind_entry);

        let source_frames = self
            .dwarf
            .as_ref()
            .map(|dwarf| dwarf.source_frames(address, &mut self.lookups, storage))
            .unwrap_or_default();
        let mut demangled =
            |raw: &'a [u8]| self.demangled.entry(raw).or_insert_with(|| demangle(raw).into()).clone();
        // The outermost name is the symbol's, so that it is the same with and without debug information.
        let mut outermost = symbol.map(|symbol| demangled(symbol.name));
        let mut chain = Vec::new();
        for frame in &source_frames {
            let name = outermost.take().or_else(|| match &frame.function {
                FunctionName::Raw(raw) => Some(demangled(raw)),
                FunctionName::Qualified(name) => Some(name[..].into()),
                FunctionName::Unknown => None,
            });
            chain.extend(name.map(|name| (name, frame.file, frame.line)));
        }
        chain.extend(outermost.map(|name| (name, None, 0)));
        let chain: Vec<Link> = chain
            .iter()
            .map(|(name, file, line)| Link { function: name, file: *file, line: *line })
            .collect();
        embedder.add(offset, range.map(to_symbol), &chain);
    }
}

/// The executable segments. In a debug file made by objcopy they have no size and a wrong offset, so those
/// are left out.
fn code_of(elf: &object::File) -> Vec<CodeRange> {
    let ranges = elf.segments().filter(|segment| segment.permissions().executable()).map(|segment| {
        let (offset, size) = segment.file_range();
        CodeRange {
            offset: FileOffset(offset),
            size: if size == segment.size() { size } else { 0 },
            address: segment.address(),
        }
    });
    ranges.filter(|range| range.size > 0).collect()
}

/// The compressed symbol table that Fedora and Android leave in stripped binaries.
fn mini_debug_info(binary: &ElfFile) -> Option<ElfFile> {
    let mut compressed = section(&binary.parse().ok()?, ".gnu_debugdata")?.1;
    // The buffer allows for a hundredfold expansion. Its pages take no memory until they are written.
    let mut buffer = vec![0; MAX_MINI_DEBUG_BYTES.min(compressed.len().saturating_mul(100))];
    let mut out = std::io::Cursor::new(&mut buffer[..]);
    lzma_rs::xz_decompress(&mut compressed, &mut out).ok()?;
    let size = out.position() as usize;
    ElfFile::from_memory(buffer[..size].into(), PathBuf::new()).ok()
}
