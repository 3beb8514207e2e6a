//! Addresses to function names, inline chains and source lines.
//!
//! `symbolizer` takes the requests. For a binary, `locate` finds its `file`s, and `elf` asks `dwarf`
//! (with `scopes`), `symtab`, `plt` and `bounds`. `kernel` reads kallsyms. Names pass through `demangle`,
//! and `embed` packs them for the recording.

mod bounds;
mod demangle;
mod dwarf;
mod elf;
mod embed;
mod file;
mod kernel;
mod locate;
mod plt;
mod scopes;
mod symbolizer;
mod symtab;

pub use file::open_regular;
pub use locate::Search;
pub use symbolizer::{Progress, Symbolizer};

/// An address as the linker laid the binary out, which is what symbols and DWARF use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ElfAddress(u64);
