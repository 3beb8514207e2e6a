//! Safe wrappers around Linux. All of this crate's unsafe code is here, and it imports nothing from the other modules.
//!
//! - `startup`, `signals` and `child` launch a command in the state in which this process was started.
//! - `event_fd` opens a perf event. `poll` waits for its `ring`, in which a `borrowed_stack` can stay while it is read.
//! - `bpf_objects` loads a BPF program, and creates its maps.
//! - `memory` reads another process's memory. `shared_memory` is what the heap shim writes to.
//! - `system`, `bpf` and `terminal` answer questions about the machine and this process.
//! - A `pidfd` gives the exit status of a process that is not our child.
//! - `libpfm` loads the library that knows the vendors' names for events.

#![allow(unsafe_code)]

pub mod borrowed_stack;
pub mod bpf;
pub mod bpf_objects;
pub mod child;
pub mod event_fd;
pub mod libpfm;
pub mod memory;
pub mod pidfd;
pub mod poll;
pub mod ring;
pub mod shared_memory;
pub mod signals;
pub mod startup;
pub mod system;
pub mod terminal;

use std::io;

/// Turns the C convention of -1 and errno into a `Result`.
fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
