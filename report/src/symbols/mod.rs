//! Addresses to function names, inline chains and source lines.
//!
//! The `symbolizer` takes requests, and `embed` packs the answers for the recording. It has three sources:
//!
//! - A binary. `locate` finds its `file`s, if need be through `debuginfod` and `download`. `elf` then asks `dwarf`
//!   (with `units` and `scopes`), `symtab`, `plt` and `bounds`, and passes their names through `demangle`.
//!   Those files are held in the binary's `storage`, and the `cache` keeps it for later requests.
//! - The `kernel`'s kallsyms. `running_kernel` says whether those fit the recording.
//! - What `jit` compilers write, with the line tables in `jit_lines`.

mod bounds;
mod cache;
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
pub(crate) mod running_kernel;
mod scopes;
mod storage;
mod symbolizer;
mod symtab;
mod units;

pub use debuginfod::Debuginfod;

pub(crate) use dwarf::tells_of_missing_file;
pub use locate::Search;
pub use symbolizer::{Progress, Symbolizer};

/// An address as the linker laid the binary out, which is what symbols and DWARF use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ElfAddress(u64);
