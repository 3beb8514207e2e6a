//! One fuzz target for each of the project's parsers. None may panic, hang or take much memory, whatever the bytes.
//!
//! The inputs of `files` are whole recordings. Those of `names` are the symbol files of JIT runtimes. Those of `syntax`
//! are event lists and metric formulas. Those of `unwinder` are stacks with unwind tables. Those of `callgrind` are
//! valgrind's output. Those of `binaries` are ELF files and symbol names. Those of `python` are an interpreter's memory.
//!
//! `inputs/NAME` holds a target's seeds, and every input that has ever made it fail.

mod binaries;
mod callgrind;
mod files;
mod names;
mod python;
mod syntax;
mod unwinder;

pub use binaries::{mangled_name, program_headers};
pub use callgrind::callgrind;
pub use files::{perf_data, recording};
pub use names::{jitdump, perf_map};
pub use python::python;
pub use syntax::{events, formula};
pub use unwinder::unwinder;

/// Removes a u16 length and that many bytes from the front of `bytes`. Returns those bytes, or fewer if the input ends.
fn take_part<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let Some((length, rest)) = bytes.split_first_chunk() else { return std::mem::take(bytes) };
    let (part, rest) = rest.split_at(rest.len().min(u16::from_le_bytes(*length).into()));
    *bytes = rest;
    part
}
