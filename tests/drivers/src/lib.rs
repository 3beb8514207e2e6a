//! Models of the kernel's PMU drivers, so that hardware events can be tested on a machine without counters.
//!
//! The tests preload this library into the real programs. `interpose` catches their system calls, and `kernel` answers
//! them. It asks the `driver` of one of the `machines` whether an event opens, and `counters` how long it would run.
//! The machine's files come from `sysfs`.
//!
//! A clock of the real kernel stands in for each hardware event, so rings, samples and permissions are real.
//! The models follow the source of Linux 6.12, or of 6.1 where their name says so. They do not replace hardware.
//!
//! | Variable | |
//! |---|---|
//! | `MODEL` | The machine's name. |
//! | `MODEL_FOLDER` | Gets its files, and `log`, which lists the hardware events that were opened and read. |
//! | `MODEL_SKID` | If set, events that leave the kernel out get samples there all the same. |

mod counters;
mod driver;
mod interpose;
mod kernel;
mod machines;
mod sysfs;
