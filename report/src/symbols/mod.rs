//! Addresses to function names, inline chains and source lines.
//!
//! `symbolizer` takes the requests. For a binary, `locate` (with `debuginfod` and `download`) finds its `file`s, and `elf` asks `dwarf`
//! (with `units` and `scopes`), `symtab`, `plt` and `bounds`. `kernel` reads kallsyms, and `jit` (with `jit_lines`) what runtimes write. Names pass through `demangle`,
//! and `embed` packs them for the recording. `code` finds source text and machine code.
//!
//! A loaded binary's files are in its `storage`, and the `cache` keeps it for later requests.

mod bounds;
mod cache;
mod code;
mod debuginfod;
mod demangle;
mod download;
mod dwarf;
mod elf;
mod embed;
mod file;
pub mod jit;
mod jit_lines;
mod kernel;
mod locate;
mod plt;
mod scopes;
mod storage;
mod symbolizer;
mod symtab;
mod units;

pub use code::{CONTEXT_LINES, CodeFinder, Source};
pub use debuginfod::Debuginfod;
pub use file::open_regular;
pub use locate::Search;
pub use symbolizer::{Progress, Symbolizer};

/// An address as the linker laid the binary out, which is what symbols and DWARF use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ElfAddress(u64);
