//! Models of the kernel's PMU drivers, so that hardware events can be tested on a machine without counters.
//!
//! The tests preload this library into the real programs. `interpose` catches their system calls, and `kernel` answers
//! them. `machines` describes each modelled machine. `driver` decides whether an event opens on it, and `counters`
//! for what share of the time the event runs. `sysfs` writes the machine's files.
//!
//! Each hardware event is backed by a cpu-clock event of the real kernel, so rings, samples and permissions are real.
//! The models follow the source of Linux 6.12, or of 6.1 where their name says so.
//! They are no substitute for tests on real hardware.
//!
//! | Environment variable | Meaning |
//! |---|---|
//! | `MODEL` | The machine's name. |
//! | `MODEL_FOLDER` | The folder for the machine's files and for `log`, which lists idle events and groups read. |
//! | `MODEL_SKID` | If set, events with `exclude_kernel` still get samples in the kernel, as skid would cause. |

mod counters;
mod driver;
mod interpose;
mod kernel;
mod machines;
mod sysfs;
