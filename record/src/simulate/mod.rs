//! Runs a command under valgrind's callgrind, which simulates the processor's caches and branch predictor.
//!
//! In the order that data passes through them:
//!
//! - `events` says which events callgrind can give, and `caches` which caches it can simulate.
//! - `valgrind` finds valgrind and chooses its options. The `launcher` starts valgrind, and restarts it at each exec.
//! - Valgrind writes its files into a private `folder`. Each process has a `log` there.
//! - The `session` takes each process's output when the process has ended.
//! - `dump` parses that output, and `threads` works out which thread each dump belongs to.
//! - `recording` writes the dumps as samples, with stacks from `stacks` and addresses from `binaries`.
//!   For pstat, `counts` adds the dumps up instead.

mod binaries;
mod caches;
mod counts;
mod dump;
mod error;
mod events;
mod folder;
mod launcher;
mod log;
mod recording;
mod session;
mod stacks;
mod threads;
mod valgrind;

pub use caches::{CacheChoice, DEFAULT_CACHES, fit_cache};
pub use counts::Counts;
pub use dump::DumpReader;
pub use error::Error;
pub use events::{DEFAULT_EVENTS, SimulatedEvent};
pub use launcher::run_if_started_as_helper;
pub use recording::SimulatedRecording;
pub use session::{Consumer, Simulation};
pub use stacks::Router;
pub use valgrind::{DEFAULT_CALLERS, Options};
