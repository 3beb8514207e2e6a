//! From an event's name to something that the kernel will open.
//!
//! - `parse` reads perf's syntax into a `spec` with its `modifiers`. It looks names up in `generic`, `pmu` and `tracepoint`.
//! - `probe` finds an attr that the kernel accepts, as close as possible to the one wanted. If there is none, `refusal`
//!   explains why.
//! - `processor` holds the facts about each make of processor that opening an event cannot reveal.
//! - `swap_guard` keeps the kernel from moving inherited events between threads.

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
#[cfg(test)]
mod tests;
mod tracepoint;

pub use generic::{GenericEvent, generic_events, name_of};
pub use modifiers::{Modifiers, Precision};
pub use parse::{Catalog, ParseError};
#[cfg(target_os = "linux")]
pub(crate) use probe::{MemberRefusal, Probed, Request, Variant, probe_group};
pub use processor::{PreciseSampling, Processor};
#[cfg(target_os = "linux")]
pub use refusal::{Cause, Refusal, why_no_counter};
pub use spec::{Encoding, EventSpec, Group};
#[cfg(target_os = "linux")]
pub(crate) use swap_guard::{SwapGuard, SwapGuardPlan, dummy_attr};
