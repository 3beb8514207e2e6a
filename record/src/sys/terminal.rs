use std::os::fd::{AsRawFd, BorrowedFd};

/// Whether this process is the terminal's foreground job and no program has put the terminal in raw mode,
/// as editors, pagers and prompts do.
pub fn is_free_to_draw_on(terminal: BorrowedFd) -> bool {
    let fd = terminal.as_raw_fd();
    // SAFETY: zero bytes are a valid `termios`, and the calls write to nothing else.
    unsafe {
        let mut modes: libc::termios = std::mem::zeroed();
        // A terminal that is not our controlling one has no foreground job that we could disturb.
        let foreground = libc::tcgetpgrp(fd);
        (foreground <= 0 || foreground == libc::getpgrp())
            && libc::tcgetattr(fd, &mut modes) == 0
            && modes.c_lflag & libc::ICANON != 0
    }
}
