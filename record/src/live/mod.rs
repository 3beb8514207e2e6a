//! Sampling a running target.
//!
//! `options` become `attrs`, each with its `precision`, which `open` opens on each task and CPU, writing to `rings`. `snapshot` and
//! `machine` describe what was there before. A `session` runs the threads: `drain` empties the rings for the
//! `crew`, in which each `worker` feeds a pipeline, which finds binaries through `locate` and writes to an `output`.
//! `courtesy` keeps those threads out of the target's way, and `swap_guards` keep a parent's samples from leaving with its children.
//! `clock` keeps a clock's samples fair to loops and to young threads.

mod attrs;
mod clock;
mod courtesy;
mod crew;
mod drain;
mod locate;
mod machine;
mod open;
mod options;
mod output;
mod precision;
mod rings;
mod session;
mod snapshot;
mod swap_guards;
mod worker;

pub use options::{MAX_STACK_BYTES, Options};
pub use output::Output;
pub use session::{Prepared, Progress, Session};

use crate::event::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(
        "cannot lock {0} KiB of memory for each CPU's ring; raise ulimit -l or kernel.perf_event_mlock_kb, stop this \
         user's other recorders, or ask for less with -m or --call-graph dwarf,8192"
    )]
    LockedMemory(usize),
    #[error(
        "cannot lock a page of memory for each CPU's records; raise ulimit -l or kernel.perf_event_mlock_kb, or stop \
         this user's other profilers"
    )]
    LockedMemoryForCounts,
    #[error("{0}")]
    Unusable(String),
    #[error("cannot write the recording: {0}")]
    Write(#[from] precord_format::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
