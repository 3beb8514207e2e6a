//! From the kernel to a recording.
//!
//! In the order that data passes through them:
//!
//! - `event` turns names into attrs, and `target` says which tasks and CPUs to open the events on.
//! - `live` opens the events and empties their `rings`, through `sys`. Or `import` reads a perf.data.
//! - `kernel` parses the records and puts them in order.
//! - `perf` turns the records into observations, which are the recorder's input.
//! - The `recorder` follows tasks and mappings, has `unwind` walk each stack, and writes the file.
//!
//! `simulate` is another source of observations, which needs no help from the kernel.
//! `heap` adds the records of the shim that `--heap` preloads.
//! Beside that path, `count` reads counters without sampling, and `secrets` masks command lines.

pub mod count;
pub mod event;
#[cfg(target_os = "linux")]
pub mod heap;
pub mod import;
pub mod kernel;
#[cfg(target_os = "linux")]
pub mod live;
pub mod perf;
pub mod recorder;
#[cfg(target_os = "linux")]
mod rings;
pub mod secrets;
#[cfg(target_os = "linux")]
pub mod simulate;
#[cfg(target_os = "linux")]
mod sys;
#[cfg(not(target_os = "linux"))]
#[allow(unsafe_code)]
mod sys {
    pub mod libpfm;
}
pub mod target;
pub mod unwind;

#[cfg(target_os = "linux")]
pub use sys::{
    child::{Child, Ended, HeldChild, LaunchError, check_runnable},
    signals::{Signal, Signals},
    terminal::is_free_to_draw_on,
};

#[cfg(target_os = "linux")]
use sys::system::vdso_image;

#[cfg(not(target_os = "linux"))]
fn vdso_image() -> Option<Vec<u8>> {
    None
}
