//! Finds return addresses from registers and a copy of the stack. It does no I/O: callers supply the bytes.
//!
//! `tables` caches the `rule` for each address. A rule is derived from the call frame information that `cfi` finds or,
//! where there is none, from the instructions that `epilogue` reads. `walk` applies one rule after another to
//! `registers` and `memory`, and `expression` evaluates the DWARF expressions in rules. `quick` is a faster walk for
//! the usual stacks. `architecture` has what differs between `x86_64` and `aarch64`. `calls` finds the functions that a
//! call can reach, and `prologue` the size of a frame whose frame pointer is unknown. `hotspot` has the rules
//! for the code that a JVM generates. `without_tables` has the walk's steps by frame pointer, link register and search.
//! `frame_state` shows each frame's registers and slots to whoever watches a walk.
//! `in_kernel` fills the `rule_table` of the BPF program, and confirms that program's stacks.

mod aarch64;
mod architecture;
mod calls;
mod cfi;
mod epilogue;
mod expression;
mod frame_state;
mod hotspot;
mod in_kernel;
mod memory;
mod prologue;
mod quick;
mod registers;
mod rule;
pub mod rule_table;
mod tables;
#[cfg(test)]
mod tests;
mod walk;
mod without_tables;
pub(crate) mod x86_64;

pub use architecture::Architecture;
pub use calls::{Callees, Calls, Functions};
pub use cfi::{Section, Segment, UnwindSections};
pub use frame_state::FrameState;
pub use hotspot::{Blob, BlobKind};
pub use in_kernel::KnownRules;
pub use prologue::FrameSize;
pub use quick::{Shortcuts, Trail};
pub use registers::UserPosition;
pub use rule::Rule;
pub use tables::Tables;
pub use walk::{Boundary, CallMatch, Code, RuntimeFrame, Walk};
