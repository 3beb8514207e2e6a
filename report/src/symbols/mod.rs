//! Addresses to function names, inline chains and source lines.
//!
//! The `symbolizer` takes requests, and `embed` packs the answers for the recording. Names come from three sources:
//!
//! - A binary. `locate` finds its ELF files (`file`), if need be through `debuginfod` and `download`.
//!   `elf` then looks each address up in `dwarf` (with `sections`, `units` and `scopes`), `symtab`, `plt` and `bounds`,
//!   and passes the names through `demangle`.
//!   The binary's `storage` owns the files, and the `cache` keeps the loaded binary for later requests.
//! - The `kernel`'s kallsyms. `running_kernel` says whether the running kernel is the recorded one.
//! - The perf maps and jitdumps that JIT compilers write. `jit` reads them, and `jit_lines` their line tables.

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
mod sections;
mod storage;
mod symbolizer;
mod symtab;
mod units;

pub use debuginfod::Debuginfod;
pub use demangle::demangle;

pub(crate) use dwarf::tells_of_missing_file;
pub use locate::Search;
pub use symbolizer::{Progress, Symbolizer};

/// A link-time virtual address, as symbol tables and DWARF use. It is neither a file offset nor a run-time address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ElfAddress(u64);
