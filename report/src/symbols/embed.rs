//! Packs names into chunks that keep the format's limits.

use foldhash::HashMap;
use precord_format::{
    AddressName, FileOffset, Location, ModuleId, NameProblem, NameSource, Names, StringId, Symbol, Timestamp,
    limits,
};

use super::demangle::bounded;

/// Leaves room for the longest single chain.
const FULL_BYTES: usize = limits::CHUNK_BYTES / 4;

/// (function, source file, line).
pub type Link<'a> = (&'a str, Option<&'a str>, u32);

pub struct Embedder {
    module: ModuleId,
    chunks: Vec<Names>,
    ids: HashMap<String, StringId>,
    bytes: usize,
}

impl Embedder {
    pub fn new(module: ModuleId) -> Self {
        Self { module, chunks: vec![empty(module)], ids: HashMap::default(), bytes: 0 }
    }

    /// The chain is outermost first, and empty for an address without a name.
    pub fn add(&mut self, offset: FileOffset, since: Timestamp, symbol: Option<Symbol>, chain: &[Link]) {
        let rows = self.chunks.last().map_or(0, |names| names.addresses.len().max(names.locations.len()));
        if self.bytes > FULL_BYTES || rows + limits::INLINE_DEPTH > limits::CHUNK_ROWS {
            self.chunks.push(empty(self.module));
            self.ids.clear();
            self.bytes = 0;
        }
        let Some(names) = self.chunks.last_mut() else { return };
        let start = names.locations.len() as u32;
        for &(function, file, line) in chain.iter().take(limits::INLINE_DEPTH) {
            if self.bytes > 3 * FULL_BYTES {
                break;
            }
            let mut id = |text: &str| {
                self.ids.get(text).copied().unwrap_or_else(|| {
                    let id = StringId(names.strings.len() as u32);
                    names.strings.push(bounded(text));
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

    /// `problem` is kept only if some address has no name.
    pub fn finish(
        mut self,
        source: NameSource,
        origin: &str,
        problem: NameProblem,
        detail: &str,
    ) -> Vec<Names> {
        for names in &mut self.chunks {
            let is_lacking = names.addresses.iter().any(|address| address.locations.is_empty());
            (names.source, names.problem) = (source, Some(problem).filter(|_| is_lacking));
            (names.origin, names.detail) = (bounded(origin), bounded(detail));
        }
        self.chunks
    }
}

fn empty(module: ModuleId) -> Names {
    let (origin, detail, strings, addresses, locations) = Default::default();
    Names {
        module,
        source: NameSource::Nothing,
        origin,
        problem: None,
        detail,
        strings,
        addresses,
        locations,
    }
}

/// Records that names were looked for, and why there are none.
pub fn nameless(module: ModuleId, offsets: &[FileOffset], problem: NameProblem, detail: &str) -> Vec<Names> {
    let mut embedder = Embedder::new(module);
    offsets.iter().for_each(|offset| embedder.add(*offset, Timestamp(0), None, &[]));
    embedder.finish(NameSource::Nothing, "", problem, detail)
}
