//! The kernel's records, as values. They are the same in a ring and in a perf.data.
//!
//! - `parse` turns `bytes` into a `record`, using the `layout` of its event. A counter's value is a `reading`.
//!   `walked` reads the samples that our BPF program writes, and `wakeup` the data of a wake-up.
//! - A `heap_record` comes from the heap shim, and travels with the kernel's records.
//! - `order` sorts the records of all CPUs by time.
//! - `thread_tree` follows which thread started which. `detach` notices when the kernel detaches the events from a
//!   program, such as a setuid one.
//! - `running` describes the running kernel's own code, for which no records come.

mod bytes;
mod detach;
mod heap_record;
mod layout;
mod order;
mod parse;
#[cfg(test)]
mod parse_tests;
mod reading;
mod record;
pub mod running;
mod thread_tree;
mod wakeup;
mod walked;

pub(crate) use bytes::Bytes;
pub use detach::{DetachWatch, WHY_DETACHED};
pub use heap_record::{CallerStack, HeapObstacle, HeapRecord};
pub use layout::Layout;
pub use order::{Sorter, Timed};
pub use parse::Parser;
pub use reading::Reading;
#[cfg(target_os = "linux")]
pub(crate) use reading::read_event;
pub use record::{
    BlockedThread, Body, FileIdentity, Map, RawSample, Record, SourceId, StackBytes, Switch, Thread,
    UserState,
};
pub use thread_tree::{Serial, ThreadNode, ThreadTree};
pub use wakeup::WakeupLayout;
pub use walked::{WalkedFrame, WalkedStack};
