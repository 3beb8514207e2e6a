//! Function names, inline chains and source lines for some addresses of one module.

use std::ops::Range;

use bincode::{Decode, Encode};

use crate::{FileOffset, ModuleId, Timestamp};

codes! {
    /// Where a module's names came from. If there were several sources, this is the most detailed one.
    NameSource {
        Nothing = 1,
        DynamicSymbols = 2,
        SymbolTable = 3,
        KernelSymbols = 4,
        PerfMap = 5,
        JitDump = 6,
        Dwarf = 7,
        /// The recorder read them from the interpreter that ran the code.
        Interpreter = 8,
    }
}

codes! {
    /// Why addresses of a module have no name.
    NameProblem {
        /// The binary has no symbol for them.
        Stripped = 1,
        /// The binary was not found.
        Missing = 2,
        /// The file at that path is another build.
        Changed = 3,
        /// Without a build id, no file can be shown to be the recorded one.
        NoBuildId = 4,
        Unreadable = 5,
        /// The kernel hides its symbols' addresses from this user.
        KernelRestricted = 6,
        /// The recorded kernel is not the one that is running.
        OtherKernel = 7,
        /// Generated code that its runtime did not describe.
        NoJitMap = 8,
        /// The addresses lie outside every known mapping.
        Unmapped = 9,
        /// The binary was deleted while it ran, and this user could not open it through /proc.
        Deleted = 10,
        /// The mapped file holds code, but not in ELF format.
        NotElf = 11,
    }
}

/// An index into `Names::strings`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StringId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub function: StringId,
    pub file: Option<StringId>,
    /// Zero if unknown.
    pub line: u32,
}

/// The extent of the machine code of a function, named or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub start: FileOffset,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressName {
    pub offset: FileOffset,
    /// The time from which this name is valid. JIT code can be replaced, so one offset can have several names in turn.
    pub since: Timestamp,
    pub symbol: Option<Symbol>,
    /// A range of `Names::locations`: the function, then those inlined into it. Empty if it has no name.
    pub locations: Range<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    pub module: ModuleId,
    pub source: NameSource,
    /// The file that the names were read from, if that is not the module itself.
    pub origin: String,
    pub problem: Option<NameProblem>,
    /// What went wrong while reading, in words.
    pub detail: String,
    /// Demangled function names, and source paths.
    pub strings: Vec<String>,
    pub addresses: Vec<AddressName>,
    /// The inline chains of all `addresses`, concatenated.
    pub locations: Vec<Location>,
}

impl Names {
    /// A chunk with no addresses, and no source of names.
    pub fn empty(module: ModuleId) -> Self {
        Self {
            module,
            source: NameSource::Nothing,
            origin: String::new(),
            problem: None,
            detail: String::new(),
            strings: Vec::new(),
            addresses: Vec::new(),
            locations: Vec::new(),
        }
    }

    pub fn chain(&self, address: &AddressName) -> &[Location] {
        &self.locations[address.locations.start as usize..address.locations.end as usize]
    }

    pub fn string(&self, id: StringId) -> &str {
        &self.strings[id.0 as usize]
    }
}

/// The part of `Names` that is not stored by column.
#[derive(Encode, Decode)]
pub(crate) struct NamesHead {
    pub module: ModuleId,
    pub source: NameSource,
    pub origin: String,
    pub problem: Option<NameProblem>,
    pub detail: String,
    pub strings: Vec<String>,
}
