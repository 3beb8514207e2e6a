//! Counting events without sampling them.
//!
//! - `plan` decides how each event can be counted.
//! - `attach` opens a `counter_set` on each of the target's threads or CPUs.
//! - The `side_band` reader empties its `side_band_rings`, and counts `switches` from records if the user may not open
//!   a counter for them.
//! - To count by thread, it hands its records to `per_thread`, which reads the `thread_counters`. `exit_reports` finds
//!   out which of `per_thread`'s two strategies this kernel needs.
//! - `accounts` reads CPU times, memory and I/O from /proc, because they have no perf counter.
//! - A `session` reads all of this as one `row` for each thread, CPU or other part, or fails with an `error`.
//! - `value` scales the count of a multiplexed counter up to the whole time.

#[cfg(target_os = "linux")]
mod accounts;
#[cfg(target_os = "linux")]
mod attach;
#[cfg(target_os = "linux")]
mod counter_set;
#[cfg(target_os = "linux")]
mod error;
#[cfg(target_os = "linux")]
mod exit_reports;
#[cfg(target_os = "linux")]
mod per_thread;
#[cfg(target_os = "linux")]
mod plan;
mod row;
#[cfg(target_os = "linux")]
mod session;
#[cfg(target_os = "linux")]
mod side_band;
#[cfg(target_os = "linux")]
mod side_band_rings;
#[cfg(target_os = "linux")]
mod switches;
#[cfg(target_os = "linux")]
mod thread_counters;
mod value;

#[cfg(target_os = "linux")]
pub use error::Error;
#[cfg(target_os = "linux")]
pub use plan::{CountedEvent, Method, fit_together, try_counting};
pub use row::{Breakdown, Row, RowKey};
#[cfg(target_os = "linux")]
pub use session::Counting;
pub use value::{Count, RawCount};
