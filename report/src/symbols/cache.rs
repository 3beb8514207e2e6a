//! The binaries that stay loaded between requests. They hold no file open or mapped meanwhile.
//!
//! A recorder asks about a binary whenever its last process has exited. Most never run again, but a build's
//! compiler does so thousands of times. So a binary is kept from its second request on.

use std::collections::VecDeque;

use foldhash::HashSet;
use precord_format::Module;

use super::elf::Binary;

/// A loaded binary takes memory for its symbols, and for its DWARF if that was compressed.
const MOST_LOADED: usize = 64;
/// The limit on the size of `Cache::requested`.
const MOST_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Cache {
    /// Keeps a binary from its first request on.
    pub keeps_all: bool,
    /// Least recently used first.
    loaded: VecDeque<(Module, Binary)>,
    requested: HashSet<Module>,
}

impl Cache {
    /// Notes a request, and returns whether its binary is worth keeping afterwards.
    pub fn note_request(&mut self, module: &Module) -> bool {
        if self.requested.len() >= MOST_REMEMBERED {
            self.requested.clear();
        }
        self.keeps_all || !self.requested.insert(module.clone())
    }

    pub fn take(&mut self, module: &Module) -> Option<Binary> {
        let index = self.loaded.iter().position(|(known, _)| known == module)?;
        self.loaded.remove(index).map(|(_, binary)| binary)
    }

    pub fn put(&mut self, module: Module, binary: Binary) {
        if self.loaded.len() >= MOST_LOADED {
            self.loaded.pop_front();
        }
        self.loaded.push_back((module, binary));
    }
}
