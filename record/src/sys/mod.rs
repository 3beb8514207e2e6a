//! Safe wrappers around Linux. All of this crate's unsafe code is here.

#![allow(unsafe_code)]

pub mod bpf;
pub mod child;
pub mod event_fd;
pub mod loan;
pub mod poll;
pub mod ring;
pub mod signals;
mod startup;
pub mod system;
pub mod terminal;

use std::io;

/// Turns the C convention of -1 and errno into a `Result`.
fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
