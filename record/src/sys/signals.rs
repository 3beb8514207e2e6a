//! Signals read from a signalfd, so that no handler ever runs.

use std::fs::File;
use std::io::{self, Read};
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::ptr::{null, null_mut};
use std::time::Duration;

use libc::{c_int, signalfd_siginfo, sigset_t};

use super::check;
use super::poll::Poller;
use super::system::Limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// A request to finish. A signal from the terminal has reached the launched program too.
    Stop { number: u8, from_terminal: bool },
    /// Ctrl-Z.
    Suspend,
    /// SIGUSR1.
    Pause,
    /// SIGUSR2.
    Resume,
    /// SIGCHLD.
    ChildChanged,
}

pub struct Signals {
    file: File,
    pub(super) original: OriginalState,
}

/// The original values of the settings that this process changes. They are restored for a launched command.
pub(super) struct OriginalState {
    pub mask: sigset_t,
    pub sigchld_handler: libc::sighandler_t,
    pub limits: Limits,
}

impl Signals {
    /// Blocks the signals, so that they can be read from a descriptor. Call it before any thread is started, because
    /// threads inherit the mask.
    pub fn take_over() -> io::Result<Self> {
        use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXFSZ};
        // With SIGXFSZ blocked, a write past the file size limit fails like any other.
        let mut wanted = vec![SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGCHLD, SIGXFSZ];
        // A blocked signal reaches the signalfd even if it is ignored. So leave an ignored SIGHUP alone, or nohup would
        // have no effect.
        if !is_ignored(SIGHUP) {
            wanted.push(SIGHUP);
        }
        let set = set_of(&wanted);
        let mut original_mask = set_of(&[]);
        // SAFETY: both sets are initialized, and the new descriptor has no other owner.
        let file = unsafe {
            check(libc::sigprocmask(libc::SIG_BLOCK, &set, &mut original_mask))?;
            File::from_raw_fd(check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?)
        };
        // SAFETY: the default action runs no code of ours. Were SIGCHLD ignored, exit statuses would be discarded.
        let sigchld_handler = unsafe { libc::signal(SIGCHLD, libc::SIG_DFL) };
        Ok(Self {
            file,
            original: OriginalState { mask: original_mask, sigchld_handler, limits: Limits::now() },
        })
    }

    /// Takes the next pending signal, without blocking.
    pub fn take_pending(&self) -> Option<Signal> {
        let mut info = [0; size_of::<signalfd_siginfo>()];
        loop {
            (&self.file).read_exact(&mut info).ok()?;
            let field = |offset: usize| i32::from_ne_bytes(info.as_chunks().0[offset / 4]);
            let from_terminal = field(offset_of!(signalfd_siginfo, ssi_code)) == libc::SI_KERNEL;
            return Some(match field(offset_of!(signalfd_siginfo, ssi_signo)) {
                libc::SIGXFSZ => continue,
                libc::SIGCHLD => Signal::ChildChanged,
                libc::SIGTSTP => Signal::Suspend,
                libc::SIGUSR1 => Signal::Pause,
                libc::SIGUSR2 => Signal::Resume,
                number => Signal::Stop { number: number as u8, from_terminal },
            });
        }
    }

    pub fn wait(&self, timeout: Duration) -> io::Result<Option<Signal>> {
        let mut poller = Poller::default();
        poller.add(self.as_fd());
        poller.wait(timeout)?;
        Ok(self.take_pending())
    }

    /// Stops this process as Ctrl-Z would have, and returns when it is continued.
    pub fn suspend(&self) {
        let set = set_of(&[libc::SIGTSTP]);
        // SAFETY: the set is initialized, and the signal's default action runs no code of ours.
        unsafe {
            libc::raise(libc::SIGTSTP);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, null_mut());
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn set_of(signals: &[c_int]) -> sigset_t {
    // SAFETY: zero bytes are a valid `sigset_t`, and both calls write only to it.
    unsafe {
        let mut set = zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

pub(super) fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zero bytes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
