//! The recording file: what it holds, and how that becomes bytes. `docs/format.md` is the specification.
//!
//! What it holds: `ids`, `run` (command and machine), `event`, `task`, `process`, `code` (modules and frames), `stack`,
//! `sample` with its optional `field`s, `names`, `marker`, `heap`, and `outcome` (losses and totals).
//!
//! Writing goes through these modules, and reading in reverse: `chunk` groups those values, `payload`, `columns`
//! and `varints` encode one chunk, and `envelope` adds its header. `writer` and `reader` handle the sequence of chunks.
//! `version1` reads what the first format version laid out differently.

#![forbid(unsafe_code)]

#[macro_use]
mod codes;

mod chunk;
mod code;
mod columns;
mod envelope;
mod error;
mod event;
mod field;
mod heap;
mod ids;
pub mod limits;
mod marker;
mod names;
mod outcome;
mod payload;
mod process;
mod reader;
mod run;
mod sample;
mod stack;
mod task;
mod varints;
mod version1;
mod writer;

pub use chunk::{Chunk, ChunkKind, Table};
pub use code::{
    BuildId, Code, CodeRange, Excerpt, Frame, FrameKind, Image, Module, ModuleKind, UnwindMethod,
};
pub use envelope::{MAGIC, VERSION};
pub use error::Error;
pub use event::{Cache, Caches, Event, EventKind, Rate, Unit};
pub use field::{Field, Fields, WaitReason};
pub use heap::{BlockId, Free, HEAP_SHIM_PREFIX, HeapUpdate, ResidentMemory};
pub use ids::{EventId, FileOffset, FrameId, ModuleId, Pid, SegmentId, StackId, TaskId, Tid, Timestamp};
pub use marker::Marker;
pub use names::{AddressName, Location, NameProblem, NameSource, Names, StringId, Symbol};
pub use outcome::{CounterTime, CpuTime, EventTotal, Exit, Loss, LossKind, Remark, Totals};
pub use process::ProcessFacts;
pub use reader::{Decoder, Item, Packed, Reader};
pub use run::{Arch, CallGraph, Run};
pub use sample::{Sample, SampleFlags};
pub use stack::{StackEnd, StackNode};
pub use task::{Task, TaskChange, TaskChangeKind};
pub use writer::Writer;
