//! Registers and a copy of the stack to return addresses. No I/O: callers supply the bytes.
//!
//! `tables` finds an address's call frame information and boils it down to a `rule`; `walk` applies one
//! rule after another to `registers` and `memory`, with `expression` for the rules that are programs.
//! Where there are no tables, `epilogue` reads the instructions. `quick` is a faster walk for the usual stacks.

mod aarch64;
mod architecture;
mod epilogue;
mod expression;
mod memory;
mod quick;
mod registers;
mod rule;
mod tables;
#[cfg(test)]
mod tests;
mod walk;
mod x86_64;

pub use architecture::Architecture;
pub use quick::{Shortcuts, Trail};
pub use rule::Rule;
pub use tables::{Section, Segment, Tables, UnwindSections};
pub use walk::{Code, LargeFrame, RuntimeFrame, Walk};
