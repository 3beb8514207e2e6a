//! One function for each parser of ours. None may panic, hang or take much memory, whatever the bytes.
//!
//! `files` takes whole recordings, `names` what JIT runtimes write, `syntax` what users type, and `unwinder` stacks
//! with their tables.
//!
//! `inputs/NAME` holds a target's seeds, and every input that has ever made it fail.

mod files;
mod names;
mod syntax;
mod unwinder;

pub use files::{perf_data, recording};
pub use names::{jitdump, perf_map};
pub use syntax::{events, formula};
pub use unwinder::unwinder;

/// Takes a part that is preceded by its length as a u16, or as much of it as there is.
fn take_part<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let Some((length, rest)) = bytes.split_first_chunk() else { return std::mem::take(bytes) };
    let (part, rest) = rest.split_at(rest.len().min(u16::from_le_bytes(*length).into()));
    *bytes = rest;
    part
}
