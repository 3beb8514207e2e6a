//! Counting events without sampling them.
//!
//! `plan` decides how each event can be counted, and `counter_set` opens them at one place. A `session`
//! reads those sets as a whole or by `place`. To count by thread it keeps a `ledger`, which the `follower` thread feeds
//! from the kernel's records, and asks `exit_reports` whether this kernel sends a thread's last counts. `switches` are
//! counted from records where no counter may. `value` scales what is read, and `metrics` and `formula` work out what it means.

#[cfg(target_os = "linux")]
mod counter_set;
#[cfg(target_os = "linux")]
mod error;
#[cfg(target_os = "linux")]
mod exit_reports;
#[cfg(target_os = "linux")]
mod follower;
mod formula;
#[cfg(target_os = "linux")]
mod ledger;
pub mod metrics;
mod place;
#[cfg(target_os = "linux")]
mod plan;
#[cfg(target_os = "linux")]
mod session;
#[cfg(target_os = "linux")]
mod switches;
mod value;

#[cfg(target_os = "linux")]
pub use error::Error;
pub use formula::Formula;
pub use place::{Breakdown, Place};
#[cfg(target_os = "linux")]
pub use plan::{CountedEvent, Method, try_counting};
#[cfg(target_os = "linux")]
pub use session::{Counting, Row};
pub use value::{Count, Raw};
