//! Ordered kernel records to chunks of a recording, whether they come from rings or from a perf.data.
//!
//! `pipeline` takes each record, as the `plan` says. `tasks` and `address_space` follow who runs what. `binaries` asks
//! the `locator` for each mapped file, `binary` (with `elf` and `jit`) knows what is in it, and `open_files` says when to close it.
//! The `resolver` gives a sample's stack its id: `stack` assembles the frames, `precise` checks those of a precise sample,
//! `far_callers` finds those beyond a large one, and `segment` interns them, unless `chains` knows them already.
//! `off_cpu` adds up blocked time, and `journal` writes the chunks and has their addresses named.

mod address_space;
mod binaries;
mod binary;
mod chains;
mod elf;
mod far_callers;
mod jit;
mod journal;
mod locator;
mod off_cpu;
mod open_files;
mod pipeline;
mod plan;
mod precise;
mod resolver;
mod segment;
mod stack;
mod tasks;

pub use binary::Located;
pub use jit::MapPlace;
pub use journal::{Journal, Namer, Sink};
pub use locator::Locator;
pub use pipeline::Pipeline;
pub use plan::{Plan, Share, Source};
