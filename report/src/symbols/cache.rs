//! The binaries that stay loaded between requests. They hold no file open or mapped meanwhile.
//!
//! The recorder requests a binary's names whenever the last process that uses the binary has exited. Most binaries
//! never run again, but the compiler in a build runs thousands of times. So a binary is cached only from its second
//! request on.

use std::collections::VecDeque;

use foldhash::HashSet;
use precord_format::Module;

use super::elf::Binary;

/// A loaded binary takes memory for its symbols, and for its DWARF if that was compressed.
const MAX_LOADED_BINARIES: usize = 64;
/// The limit on the size of `Cache::requested`.
const MAX_REMEMBERED_MODULES: usize = 4096;

#[derive(Default)]
pub struct Cache {
    /// Whether to cache a binary from its first request on, instead of its second.
    pub keeps_all_binaries: bool,
    /// Least recently used first.
    loaded: VecDeque<(Module, Binary)>,
    /// The modules that have been requested at least once.
    requested: HashSet<Module>,
}

impl Cache {
    /// Notes a request, and returns whether its binary is worth keeping afterwards.
    pub fn note_request(&mut self, module: &Module) -> bool {
        if self.requested.len() >= MAX_REMEMBERED_MODULES {
            self.requested.clear();
        }
        self.keeps_all_binaries || !self.requested.insert(module.clone())
    }

    pub fn take(&mut self, module: &Module) -> Option<Binary> {
        let index = self.loaded.iter().position(|(cached, _)| cached == module)?;
        self.loaded.remove(index).map(|(_, binary)| binary)
    }

    pub fn put(&mut self, module: Module, binary: Binary) {
        if self.loaded.len() >= MAX_LOADED_BINARIES {
            self.loaded.pop_front();
        }
        self.loaded.push_back((module, binary));
    }
}
