//! Sampling a running target.
//!
//! - `options` become `attrs`. `open` opens them on each task and CPU, with rings of the
//!   `ring_sizes` that are allowed. Where it may, it attaches the program of `bpf`, which unwinds in the kernel.
//! - `machine` and `snapshot` describe what was there before the recording.
//! - A `session` runs the threads, or fails with an `error`.
//! - `drain` empties the rings, lets the `clock` drop or reweight samples to remove bias, and hands the records to the
//!   `worker_pool`.
//! - `processes` reads the command lines and exit statuses that the records lack.
//! - Each `worker` unwinds and records its share. It finds binaries through `locate` and `deleted`, and writes to the
//!   `output`. With `--off-cpu`, it has `waits` read the stacks of blocked threads.
//!
//! Beside that path, `cpu_avoidance` keeps our threads off the target's CPUs, and `swap_guards` keeps the kernel from
//! swapping a parent's events with those of its short-lived children, which would lose the parent's samples.

mod attrs;
mod bpf;
mod clock;
mod cpu_avoidance;
mod deleted;
mod drain;
mod error;
mod locate;
pub(crate) mod machine;
mod open;
mod options;
mod output;
mod processes;
mod ring_sizes;
mod session;
mod snapshot;
mod swap_guards;
mod waits;
mod worker;
mod worker_pool;

pub use error::Error;
pub use options::{BpfUse, MAX_STACK_BYTES, Options};
pub use output::Output;
pub use session::{Prepared, Progress, Session};
