//! What a blocked thread waits for, judged by its system call and the kind of file that the call is on.

use libc::*;
use precord_format::{Tid, WaitReason};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};

use crate::target::procfs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: c_long,
    pub arguments: [u64; 6],
}

/// `call` is `None` if the thread is blocked outside any system call. It is then in a page fault, unless it is stopped.
pub fn reason_of(tid: Tid, call: Option<SystemCall>) -> Option<WaitReason> {
    let Some(SystemCall { number, arguments: [first_argument, second_argument, ..] }) = call else {
        let is_stopped = matches!(procfs::state(tid), Some('T' | 't'));
        return (!is_stopped).then_some(WaitReason::PageFault);
    };
    #[allow(non_upper_case_globals)]
    Some(match newer_equivalent(number) {
        SYS_futex | SYS_futex_waitv | SYS_flock | SYS_fcntl | SYS_semop | SYS_semtimedop => WaitReason::Lock,
        SYS_nanosleep | SYS_clock_nanosleep => WaitReason::Sleep,
        // With a count of 0 descriptors, these only wait for their time-out.
        SYS_pselect6 if first_argument == 0 => WaitReason::Sleep,
        SYS_ppoll if second_argument == 0 => WaitReason::Sleep,
        SYS_pselect6 | SYS_ppoll | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_io_uring_enter => {
            WaitReason::Poll
        }
        // `clone` blocks only with CLONE_VFORK, which waits for the child.
        SYS_wait4 | SYS_waitid | SYS_clone | SYS_clone3 => WaitReason::Child,
        SYS_accept | SYS_accept4 | SYS_connect | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_sendto
        | SYS_sendmsg | SYS_sendmmsg => WaitReason::Network,
        SYS_fsync | SYS_fdatasync | SYS_sync | SYS_syncfs | SYS_sync_file_range | SYS_msync
        | SYS_io_getevents | SYS_fallocate | SYS_ftruncate | SYS_getdents64 | SYS_newfstatat | SYS_statx
        | SYS_unlinkat | SYS_renameat2 | SYS_mkdirat | SYS_copy_file_range => WaitReason::Disk,
        // State D is uninterruptible sleep. Opening a FIFO blocks too, but in state S.
        SYS_openat if procfs::state(tid) == Some('D') => WaitReason::Disk,
        SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_write | SYS_writev
        | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_splice => {
            return reason_of_descriptor(tid, first_argument);
        }
        _ => return None,
    })
}

/// Maps an old system call that x86-64 still has to one that blocks for the same reason, and exists on every
/// architecture. Any other number is returned unchanged.
#[allow(non_upper_case_globals)]
fn newer_equivalent(number: c_long) -> c_long {
    #[cfg(target_arch = "x86_64")]
    match number {
        SYS_select => return SYS_pselect6,
        SYS_poll => return SYS_ppoll,
        SYS_epoll_wait => return SYS_epoll_pwait,
        SYS_vfork => return SYS_clone,
        SYS_open => return SYS_openat,
        SYS_stat | SYS_lstat => return SYS_newfstatat,
        SYS_unlink | SYS_rmdir => return SYS_unlinkat,
        SYS_rename | SYS_renameat => return SYS_renameat2,
        SYS_mkdir => return SYS_mkdirat,
        SYS_sendfile => return SYS_write,
        _ => {}
    }
    number
}

fn reason_of_descriptor(tid: Tid, descriptor: u64) -> Option<WaitReason> {
    let path = format!("/proc/{}/fd/{descriptor}", tid.0);
    // The file may be on a network file system that hangs, so only cached attributes are requested.
    let file = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE).ok()?;
    match FileType::from_raw_mode(file.stx_mode.into()) {
        FileType::Fifo => Some(WaitReason::Pipe),
        FileType::Socket => Some(WaitReason::Network),
        FileType::RegularFile | FileType::BlockDevice | FileType::Directory => Some(WaitReason::Disk),
        _ => None,
    }
}
