//! What this process was started with, read before Rust's runtime changes it.
//!
//! Before `main`, the runtime ignores SIGPIPE and opens /dev/null in place of each closed standard stream.
//! A launched command would inherit both.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::signals::is_ignored;

#[derive(Clone, Copy, Default)]
pub(super) struct Startup {
    pub ignores_sigpipe: bool,
    /// For standard input, output and error.
    pub is_closed: [bool; 3],
}

static STARTUP: OnceLock<Startup> = OnceLock::new();

/// The C library calls the functions in this section before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static READ_BEFORE_MAIN: extern "C" fn() = read;

extern "C" fn read() {
    // SAFETY: F_GETFD takes no pointer and changes nothing.
    let is_closed = |fd: c_int| unsafe { libc::fcntl(fd, libc::F_GETFD) } == -1;
    STARTUP.get_or_init(|| Startup {
        ignores_sigpipe: is_ignored(libc::SIGPIPE),
        is_closed: [0, 1, 2].map(is_closed),
    });
}

impl Startup {
    pub fn of_this_process() -> Self {
        STARTUP.get().copied().unwrap_or_default()
    }
}
