//! From an event's name to something that the kernel will open.
//!
//! `parse` reads perf's syntax into a `spec` with its `modifiers`, looking names up in `generic`, `pmu` and `tracepoint`.
//! `settle` finds the nearest attr that the kernel accepts, and `refusal` explains a no. `inherit` works around
//! how the kernel hands events to new tasks.

mod generic;
#[cfg(target_os = "linux")]
mod inherit;
mod modifiers;
mod parse;
mod pmu;
#[cfg(target_os = "linux")]
mod refusal;
#[cfg(target_os = "linux")]
mod settle;
mod spec;
#[cfg(test)]
mod tests;
mod tracepoint;

pub use generic::{GenericEvent, generic_events, name_of};
#[cfg(target_os = "linux")]
pub(crate) use inherit::{anchor, enable_families};
pub use modifiers::{Modifiers, Precision};
pub use parse::{Catalog, ParseError};
#[cfg(target_os = "linux")]
pub use refusal::{Cause, Refusal};
#[cfg(target_os = "linux")]
pub(crate) use settle::{Settled, dummy_attr, settle};
pub use spec::{Encoding, EventSpec, Group};
