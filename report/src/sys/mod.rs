//! Safe wrappers around the operating system. All of this crate's unsafe code is here.
//!
//! `mapping` maps files that another process may change. `signals` handles the faults that follow from that,
//! and restores the terminal when a signal is fatal.

#![allow(unsafe_code)]

pub mod mapping;
pub mod signals;
