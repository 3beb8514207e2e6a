//! Packs names into chunks that stay within the recording format's limits.

use foldhash::HashMap;
use precord_format::{
    AddressName, FileOffset, Location, ModuleId, NameProblem, NameSource, Names, StringId, Symbol, Timestamp,
    limits,
};

use super::demangle::truncate_for_recording;

/// A new chunk starts once the strings take this many bytes. The rest of the chunk is reserved for the last address,
/// whose chain of inlined calls may have many long names.
const FULL_BYTES: usize = limits::CHUNK_BYTES / 4;

/// One function in an address's chain of inlined calls.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: u32,
}

impl<'a> Link<'a> {
    pub fn without_line(function: &'a str) -> Self {
        Self { function, file: None, line: 0 }
    }
}

/// Builds the `Names` chunks for one module, to be embedded in a recording.
pub struct Embedder {
    module: ModuleId,
    chunks: Vec<Names>,
    /// The strings of the current chunk.
    ids: HashMap<String, StringId>,
    /// The total length of the current chunk's strings.
    bytes: usize,
}

impl Embedder {
    pub fn new(module: ModuleId) -> Self {
        Self { module, chunks: vec![Names::empty(module)], ids: HashMap::default(), bytes: 0 }
    }

    /// The chain is outermost first, and empty for an address without a name.
    pub fn add(&mut self, offset: FileOffset, symbol: Option<Symbol>, chain: &[Link]) {
        self.add_since(offset, Timestamp(0), symbol, chain);
    }

    /// Like `add`, for JIT code: the address has this name only from the time `since` on.
    pub fn add_since(
        &mut self,
        offset: FileOffset,
        since: Timestamp,
        symbol: Option<Symbol>,
        chain: &[Link],
    ) {
        let rows = self.chunks.last().map_or(0, |names| names.addresses.len().max(names.locations.len()));
        if self.bytes > FULL_BYTES || rows + limits::INLINE_DEPTH > limits::CHUNK_ROWS {
            self.chunks.push(Names::empty(self.module));
            self.ids.clear();
            self.bytes = 0;
        }
        let Some(names) = self.chunks.last_mut() else { return };
        let start = names.locations.len() as u32;
        for &Link { function, file, line } in chain.iter().take(limits::INLINE_DEPTH) {
            if self.bytes > 3 * FULL_BYTES {
                break;
            }
            let mut id = |text: &str| {
                self.ids.get(text).copied().unwrap_or_else(|| {
                    let id = StringId(names.strings.len() as u32);
                    names.strings.push(truncate_for_recording(text));
                    self.bytes += text.len().min(limits::NAME_BYTES);
                    self.ids.insert(text.into(), id);
                    id
                })
            };
            let location = Location { function: id(function), file: file.map(id), line };
            names.locations.push(location);
        }
        names.addresses.push(AddressName {
            offset,
            since,
            symbol,
            locations: start..names.locations.len() as u32,
        });
    }

    /// `problem` is stored only in the chunks where some address has no name.
    pub fn finish(
        mut self,
        source: NameSource,
        origin: &str,
        problem: NameProblem,
        detail: &str,
    ) -> Vec<Names> {
        for names in &mut self.chunks {
            let has_unnamed_address = names.addresses.iter().any(|address| address.locations.is_empty());
            names.source = source;
            names.problem = has_unnamed_address.then_some(problem);
            names.origin = truncate_for_recording(origin);
            names.detail = truncate_for_recording(detail);
        }
        self.chunks
    }
}

/// Gives all addresses the same name.
pub fn chunks_with_one_name(
    module: ModuleId,
    offsets: &[FileOffset],
    name: &str,
    source: NameSource,
) -> Vec<Names> {
    let mut embedder = Embedder::new(module);
    for offset in offsets {
        embedder.add(*offset, None, &[Link::without_line(name)]);
    }
    embedder.finish(source, "", NameProblem::Stripped, "")
}

/// Records that names were looked for, and why there are none.
pub fn chunks_without_names(
    module: ModuleId,
    offsets: &[FileOffset],
    problem: NameProblem,
    detail: &str,
) -> Vec<Names> {
    let mut embedder = Embedder::new(module);
    for offset in offsets {
        embedder.add(*offset, None, &[]);
    }
    embedder.finish(NameSource::Nothing, "", problem, detail)
}
