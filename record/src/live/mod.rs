//! Sampling a running target.
//!
//! `options` become `attrs`, each with its `precision`, which `open` opens on each task and CPU, writing to `rings`. `snapshot` and
//! `machine` describe what was there before. A `session` runs the threads: `drain` empties the rings for the
//! `crew`, in which each `worker` feeds a pipeline, which finds binaries through `locate` and writes to an `output`.
//! `courtesy` keeps those threads out of the target's way, and `swap_guards` keep a parent's samples from leaving with its children.
//! `clock` keeps a clock's samples fair to loops and to young threads.

mod attrs;
mod clock;
mod cpu_avoidance;
mod drain;
mod error;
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
mod worker_pool;

pub use error::Error;
pub use options::{MAX_STACK_BYTES, Options};
pub use output::Output;
pub use session::{Prepared, Progress, Session};
