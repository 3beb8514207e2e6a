//! The recording file: what it holds, and how that becomes bytes. `docs/format.md` is the specification.
//!
//! What it holds: `ids`, `run` (command, machine, events), `task`, `code` (modules, mappings, frames),
//! `stack`, `sample`, `names` (which answer a `request`), `outcome` (losses and totals).
//!
//! On the way to the file, and in reverse on the way back: `chunk` groups those values, `payload` and
//! `columns` encode one chunk, `envelope` frames it, and `writer` and `reader` keep the stream.
//!
//! `go` reads a table that both the writing and the reading side need.

#![forbid(unsafe_code)]

#[macro_use]
mod codes;

mod chunk;
mod code;
mod columns;
mod envelope;
mod error;
mod go;
mod ids;
pub mod limits;
mod names;
mod outcome;
mod payload;
mod reader;
mod request;
mod run;
mod sample;
mod stack;
mod task;
mod writer;

pub use chunk::{Chunk, ChunkKind, Table};
pub use code::{
    BuildId, Code, CodeRange, Excerpt, Frame, FrameKind, Image, Mapping, Module, ModuleKind, UnwindMethod,
};
pub use envelope::{MAGIC, VERSION};
pub use error::Error;
pub use go::go_functions;
pub use ids::{EventId, FileOffset, FrameId, ModuleId, Pid, SegmentId, StackId, TaskId, Tid, Timestamp};
pub use names::{AddressName, Location, NameProblem, NameSource, Names, StringId, Symbol};
pub use outcome::{CounterTime, CpuTime, EventTotal, Exit, Loss, LossKind, Remark, Totals};
pub use reader::{Decoder, Item, Packed, Reader};
pub use request::{BinaryFile, Contents, FileVersion, JitFiles, NameRequest};
pub use run::{Arch, CallGraph, Event, Rate, Run, Unit};
pub use sample::{Sample, SampleFlags};
pub use stack::{StackEnd, StackNode};
pub use task::{Task, TaskChange, TaskChangeKind};
pub use writer::Writer;
