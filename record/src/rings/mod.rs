//! The rings that the kernel writes records into. Sampling and counting both use them.
//!
//! - `attrs` asks an event for the records that describe tasks.
//! - A `cpu_ring` collects one kind of record from all the events on one CPU.
//! - An `event_ring` is a mapped buffer, read as parsed records. Each `cpu_ring` has one, and so can any single event.
//! - The `drain_thread` waits until rings have filled, and then calls a function that empties them.

mod attrs;
mod cpu_ring;
mod drain_thread;
mod event_ring;

pub use attrs::{ask_for_task_records, ask_for_thread_cpu_and_time};
pub use cpu_ring::{CpuRing, RingKind, find_ring};
pub use drain_thread::DrainThread;
pub use event_ring::{Drained, EventRing, OpenError};
