//! The SIGPIPE action and the standard streams that this process started with, read before Rust's runtime changes them.
//!
//! Before `main`, the runtime ignores SIGPIPE and opens /dev/null in place of each closed standard stream.
//! A launched command would inherit both.

use std::ffi::c_int;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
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

/// Replaces this process with `command`, after restoring the `Startup` state. Returns only if the exec fails.
pub fn exec_as_started(command: &mut Command) -> io::Error {
    let startup = Startup::of_this_process();
    let restore = move || {
        // SAFETY: neither call takes a pointer, and the streams are not used again before the exec.
        unsafe {
            libc::signal(libc::SIGPIPE, if startup.ignores_sigpipe { libc::SIG_IGN } else { libc::SIG_DFL });
            for stream in (0..3).filter(|stream| startup.is_closed[*stream as usize]) {
                libc::close(stream);
            }
        }
        Ok(())
    };
    // SAFETY: `exec` runs the closure in this process, without a fork, so no lock can be in an unknown state.
    unsafe { command.pre_exec(restore) }.exec()
}

impl Startup {
    pub fn of_this_process() -> Self {
        STARTUP.get().copied().unwrap_or_default()
    }
}
