//! From an event's name to something that the kernel will open.
//!
//! - The `catalog` has a machine's events: the `generic` ones, `usage`, and those of each `pmu`, `tracepoint` and `vendor`.
//! - `parse` reads perf's syntax into a `spec`, with its `terms` and `modifiers`.
//! - `probe` finds an attr that the kernel accepts, as close as possible to the one wanted. If there is none, `refusal`
//!   explains why.
//! - `processor` holds the facts about each make of processor that opening an event cannot reveal.
//! - `wakeups` finds the tracepoint for `--wakers`.
//! - `swap_guard` keeps the kernel from moving inherited events between threads.

mod catalog;
mod generic;
mod modifiers;
mod parse;
mod pmu;
#[cfg(target_os = "linux")]
mod probe;
mod processor;
#[cfg(target_os = "linux")]
mod refusal;
mod spec;
#[cfg(target_os = "linux")]
mod swap_guard;
mod terms;
#[cfg(test)]
mod tests;
mod tracepoint;
mod usage;
mod vendor;
#[cfg(target_os = "linux")]
mod wakeups;

pub use catalog::{Catalog, CorePmu};
pub use generic::{GenericEvent, generic_events, name_of};
pub use modifiers::{Modifiers, Precision};
pub use parse::ParseError;
#[cfg(target_os = "linux")]
pub(crate) use probe::{MemberRefusal, Probed, Request, Variant, probe_group};
pub use processor::{PreciseSampling, Processor};
#[cfg(target_os = "linux")]
pub use refusal::{Cause, Refusal, why_no_counter};
pub use spec::{Encoding, EventSpec, Group};
#[cfg(target_os = "linux")]
pub(crate) use swap_guard::{SwapGuard, SwapGuardPlan, dummy_attr};
pub use usage::Usage;
pub use vendor::{NoVendorNames, VendorEvent, VendorEvents};
#[cfg(target_os = "linux")]
pub use wakeups::NoWakeups;
