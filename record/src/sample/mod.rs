//! From observations to the chunks of a recording, whatever their source.
//!
//! In the order that data passes through them:
//!
//! - The `recorder` takes each `observation`, and writes what its `settings` ask for.
//! - `tasks` and `address_space` follow which thread runs which code.
//! - `binaries` asks the `locator` for each mapped file. `binary`, `elf` and `jit` know what is in it.
//!   `open_files` says when to close it.
//! - The `resolver` gives a stack its id, unless `chains` knows it already. `stack` assembles the frames.
//!   `precise` checks those of a precise sample. `far_callers` finds those beyond a very large frame.
//!   `interpreted` numbers the frames that have no address.
//! - `off_cpu` adds up blocked time.
//! - `segment` holds the tables of ids, and `chunk_writer` writes them and has their addresses named.

mod address_space;
mod binaries;
mod binary;
mod chains;
mod chunk_writer;
mod elf;
mod far_callers;
mod interpreted;
mod jit;
mod locator;
mod observation;
mod off_cpu;
mod open_files;
mod precise;
mod recorder;
mod resolver;
mod segment;
mod settings;
mod stack;
mod tasks;

pub use binary::Located;
pub use chunk_writer::{ChunkWriter, Namer, Sink};
pub use interpreted::SourceLine;
pub use jit::PerfMapPath;
pub use locator::Locator;
pub use observation::{FinishedFrame, Interrupt, KernelStack, Observation, StackInput, UserStack, Value};
pub use recorder::Recorder;
pub use settings::{BlockedTime, Settings, Share};
// TEMP
pub use crate::perf::{Plan, Source};
pub type Journal = ChunkWriter;
