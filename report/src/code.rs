//! Source text and machine code: from the recording if it was packed with them, or else from this machine.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashSet;
use precord_elf::{BinaryFile, Contents, NameRequest, open_regular};
use precord_format::{Chunk, Code, Excerpt, FileOffset, ModuleId, ModuleKind, Symbol};

use crate::profile::{BinaryId, Profile};
use crate::symbols::{Search, Symbolizer};

const MAX_SOURCE_BYTES: u64 = 32 << 20;
const MAX_FUNCTION_BYTES: u64 = 4 << 20;
const LINES_PER_CHUNK: usize = 2000;
const MAX_LINE_CHARS: usize = 1000;
/// How many lines before and after each sampled line are shown, and stored by `pack --with-code`.
pub const CONTEXT_LINES: u32 = 4;

#[derive(Default)]
pub struct Source {
    /// Keyed by line number, counting from 1.
    pub lines: BTreeMap<u32, String>,
    /// In seconds since 1970.
    pub modified: Option<u64>,
}

#[derive(Clone, Default)]
pub struct CodeFinder {
    pub search: Arc<Search>,
    pub source_directories: Vec<PathBuf>,
}

/// The functions and source lines of one binary that `pack --with-code` stores.
#[derive(Default)]
struct SampledCode {
    functions: BTreeMap<FileOffset, Symbol>,
    /// The numbers of lines, by source file.
    lines: BTreeMap<String, HashSet<u32>>,
}

impl CodeFinder {
    pub fn source(&self, profile: &Profile, path: &str) -> Option<Source> {
        let mut packed = Source::default();
        for excerpt in profile.excerpts.iter().filter(|excerpt| excerpt.path == path) {
            packed.lines.extend(excerpt.lines.iter().cloned());
            packed.modified = excerpt.modified;
        }
        Some(packed).filter(|packed| !packed.lines.is_empty()).or_else(|| self.local_source(path))
    }

    /// Looks in the user's source directories for each suffix of the path, longest first. Then tries the path itself.
    fn local_source(&self, path: &str) -> Option<Source> {
        let suffixes = || {
            path.match_indices('/')
                .map(|(at, _)| &path[at + 1..])
                .chain([path])
                .filter(|end| !end.starts_with('/'))
        };
        let relocated =
            self.source_directories.iter().flat_map(|directory| suffixes().map(|end| directory.join(end)));
        let file = relocated.chain([path.into()]).find_map(|path: PathBuf| open_regular(&path).ok())?;
        // Skip files of size 0. Files in /proc are reported as regular files of that size, and reading some never ends.
        let (metadata, mut text) = (file.metadata().ok().filter(|metadata| metadata.len() > 0)?, Vec::new());
        file.take(metadata.len().min(MAX_SOURCE_BYTES)).read_to_end(&mut text).ok()?;
        let text = String::from_utf8_lossy(&text);
        let lines = (1..).zip(
            text.trim_start_matches('\u{feff}')
                .lines()
                .map(|line| line.chars().take(MAX_LINE_CHARS).collect()),
        );
        let modified =
            metadata.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Some(Source { lines: lines.collect(), modified: modified.map(|since| since.as_secs()) })
    }

    pub fn machine_code(&self, profile: &Profile, id: BinaryId, symbol: Symbol) -> Option<Vec<u8>> {
        let binary = &profile[id];
        let of_image = || {
            Some(binary.image.as_ref()?.get(symbol.start.0 as usize..)?.get(..symbol.size as usize)?.to_vec())
        };
        let packed =
            binary.code.iter().find(|code| code.start == symbol.start).map(|code| code.bytes.clone());
        packed.or_else(of_image).or_else(|| read_at(&self.search.open_binary(&binary.module).ok()?, symbol))
    }

    /// The chunks that `pack --with-code` adds for a binary. `None` if the binary is not on this machine.
    ///
    /// An untrusted recording could name any local file as source code, to get it copied into the output. So the paths
    /// come not from the recording, but from
    /// the debug information of the binary that is on this machine.
    pub fn chunks(&self, profile: &Profile, id: BinaryId, module: ModuleId) -> Option<Vec<Chunk>> {
        let binary = &profile[id];
        if binary.module.kind != ModuleKind::File {
            return None;
        }
        let file = self.search.open_binary(&binary.module).ok()?;
        let SampledCode { functions, lines } = self.sampled_code(profile, id, module);
        let mut chunks = Vec::new();
        for (source_path, wanted) in lines {
            let Some(Source { lines, modified }) = self.local_source(&source_path) else { continue };
            let lines: Vec<_> = lines.into_iter().filter(|(number, _)| wanted.contains(number)).collect();
            for lines in lines.chunks(LINES_PER_CHUNK) {
                chunks.push(Chunk::Excerpt(Excerpt {
                    path: source_path.clone(),
                    modified,
                    lines: lines.to_vec(),
                }));
            }
        }
        for symbol in functions.into_values() {
            if let Some(bytes) = read_at(&file, symbol) {
                chunks.push(Chunk::Code(Code { module, start: symbol.start, bytes }));
            }
        }
        Some(chunks)
    }

    /// Names the binary's sampled addresses afresh, from this machine's copy.
    fn sampled_code(&self, profile: &Profile, id: BinaryId, module: ModuleId) -> SampledCode {
        let addresses = profile.addresses.iter().filter(|address| address.binary == id);
        let offsets: BTreeSet<_> = addresses.map(|address| address.offset).collect();
        let request = NameRequest {
            id: module,
            module: profile[id].module.clone(),
            contents: Contents::Unsought,
            root: None,
            offsets: offsets.into_iter().collect(),
        };
        let mut sampled = SampledCode::default();
        for names in Symbolizer::new(self.search.clone()).name(vec![request], &()) {
            for symbol in names.addresses.iter().filter_map(|address| address.symbol) {
                sampled.functions.insert(symbol.start, symbol);
            }
            for location in &names.locations {
                let Some(file) = location.file else { continue };
                let around =
                    location.line.saturating_sub(CONTEXT_LINES)..=location.line.saturating_add(CONTEXT_LINES);
                sampled.lines.entry(names.string(file).into()).or_default().extend(around);
            }
        }
        sampled
    }
}

fn read_at(file: &BinaryFile, symbol: Symbol) -> Option<Vec<u8>> {
    let (file, mut bytes) = (file.reader_at(symbol.start.0).ok()?, Vec::new());
    file.take(symbol.size.min(MAX_FUNCTION_BYTES)).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
