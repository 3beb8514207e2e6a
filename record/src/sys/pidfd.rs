//! A handle to a process, through which its exit status can be read after its parent has waited for it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use precord_format::Pid;
use rustix::process::{PidfdFlags, pidfd_open};

pub struct Pidfd(OwnedFd);

impl Pidfd {
    pub fn open(pid: Pid) -> io::Result<Self> {
        let pid = i32::try_from(pid.0).ok().and_then(rustix::process::Pid::from_raw);
        Ok(Self(pidfd_open(pid.ok_or(io::ErrorKind::InvalidInput)?, PidfdFlags::empty())?))
    }

    /// The status in the form that `wait` gives. `None` until the parent has waited, and always before Linux 6.15.
    pub fn wait_status(&self) -> Option<i32> {
        // SAFETY: zero bytes are a valid `pidfd_info`.
        let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
        info.mask = libc::PIDFD_INFO_EXIT.into();
        // SAFETY: the request's number holds the size of the struct, and the kernel writes no more than that.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info) };
        (result == 0 && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0).then_some(info.exit_code)
    }
}
