//! Whether a status line would get in another program's way.

use std::os::fd::BorrowedFd;

use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp};

/// Whether this process is the terminal's foreground job and no program has put the terminal in raw mode,
/// as editors, pagers and prompts do.
pub fn is_free_to_draw_on(terminal: BorrowedFd) -> bool {
    // SAFETY: `getpgrp` takes no arguments. libc is used because the result is 0 for a group outside our pid namespace,
    // and rustix's `Pid` cannot hold 0.
    let own_group = unsafe { libc::getpgrp() };
    // A terminal that is not our controlling one has no foreground job that we could disturb.
    let is_in_background = tcgetpgrp(terminal).is_ok_and(|group| group.as_raw_nonzero().get() != own_group);
    !is_in_background && tcgetattr(terminal).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
}
