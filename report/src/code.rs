//! Source text and machine code: from the recording if it was packed with them, or else from this machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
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

impl Source {
    fn excerpts(self, path: &str, wanted: &HashSet<u32>) -> Vec<Chunk> {
        let lines: Vec<_> = self.lines.into_iter().filter(|(number, _)| wanted.contains(number)).collect();
        let excerpt =
            |lines: &[_]| Excerpt { path: path.into(), modified: self.modified, lines: lines.to_vec() };
        lines.chunks(LINES_PER_CHUNK).map(excerpt).map(Chunk::Excerpt).collect()
    }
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

    fn local_source(&self, path: &str) -> Option<Source> {
        read_source(self.in_source_directories(path).or_else(|| open_regular(path.as_ref()).ok())?)
    }

    /// Looks in the user's source directories for each suffix of the path, longest first.
    fn in_source_directories(&self, path: &str) -> Option<File> {
        let suffixes = || {
            let after_slashes = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
            after_slashes.chain([path]).filter(|end| !end.starts_with('/'))
        };
        let mut relocated =
            self.source_directories.iter().flat_map(|directory| suffixes().map(|end| directory.join(end)));
        relocated.find_map(|path| open_regular(&path).ok())
    }

    /// What to tell a user who has asked for the code of a Python program, and will not get it.
    pub fn advice_on_scripts(&self, profile: &Profile) -> Option<&'static str> {
        (profile.has_interpreted_frames() && self.source_directories.is_empty())
            .then_some("Python source is stored only from a folder that you name; add --source-dir FOLDER")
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
    /// come not from the recording, but from the debug information of the binary that is on this machine.
    pub fn chunks(&self, profile: &Profile, id: BinaryId, module: ModuleId) -> Option<Vec<Chunk>> {
        let binary = &profile[id];
        match binary.module.kind {
            ModuleKind::File => {}
            ModuleKind::Interpreted => return Some(self.excerpts_of_script(profile, id).unwrap_or_default()),
            _ => return Some(Vec::new()),
        }
        let file = self.search.open_binary(&binary.module).ok()?;
        let SampledCode { functions, lines } = self.sampled_code(profile, id, module);
        let mut chunks = Vec::new();
        for (path, wanted) in lines {
            chunks.extend(
                self.local_source(&path).into_iter().flat_map(|source| source.excerpts(&path, &wanted)),
            );
        }
        for symbol in functions.into_values() {
            if let Some(bytes) = read_at(&file, symbol) {
                chunks.push(Chunk::Code(Code { module, start: symbol.start, bytes }));
            }
        }
        Some(chunks)
    }

    /// Only the recording vouches for a script's path. So the script must be a Python file in a directory that the user
    /// has named.
    fn excerpts_of_script(&self, profile: &Profile, id: BinaryId) -> Option<Vec<Chunk>> {
        let path = String::from_utf8_lossy(&profile[id].module.path);
        let after_last_parent = path.rsplit("../").next().filter(|path| path.ends_with(".py"))?;
        let source = read_source(self.in_source_directories(after_last_parent)?)?;
        let addresses = profile.addresses.iter().filter(|address| address.binary == id);
        let sampled = addresses.flat_map(|address| address.locations()).map(|at| profile[at].line);
        Some(source.excerpts(&path, &sampled.flat_map(lines_around).collect()))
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
                sampled
                    .lines
                    .entry(names.string(file).into())
                    .or_default()
                    .extend(lines_around(location.line));
            }
        }
        sampled
    }
}

fn lines_around(line: u32) -> RangeInclusive<u32> {
    line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES)
}

fn read_source(file: File) -> Option<Source> {
    // Skip files of size 0. Files in /proc are reported as regular files of that size, and reading some never ends.
    let (metadata, mut text) = (file.metadata().ok().filter(|metadata| metadata.len() > 0)?, Vec::new());
    file.take(metadata.len().min(MAX_SOURCE_BYTES)).read_to_end(&mut text).ok()?;
    let text = String::from_utf8_lossy(&text);
    let lines =
        text.trim_start_matches('\u{feff}').lines().map(|line| line.chars().take(MAX_LINE_CHARS).collect());
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Some(Source { lines: (1..).zip(lines).collect(), modified: modified.map(|since| since.as_secs()) })
}

fn read_at(file: &BinaryFile, symbol: Symbol) -> Option<Vec<u8>> {
    let (file, mut bytes) = (file.reader_at(symbol.start.0).ok()?, Vec::new());
    file.take(symbol.size.min(MAX_FUNCTION_BYTES)).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
