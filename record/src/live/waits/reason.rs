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

/// `call` is `None` if the thread is blocked outside any system call.
pub fn reason_of(tid: Tid, call: Option<SystemCall>) -> Option<WaitReason> {
    let Some(SystemCall { number, arguments: [first, second, ..] }) = call else {
        let is_stopped = matches!(procfs::state(tid), Some('T' | 't'));
        return (!is_stopped).then_some(WaitReason::PageFault);
    };
    #[allow(non_upper_case_globals)]
    Some(match newer_equivalent(number) {
        SYS_futex | SYS_futex_waitv | SYS_flock | SYS_fcntl | SYS_semop | SYS_semtimedop => WaitReason::Lock,
        SYS_nanosleep | SYS_clock_nanosleep => WaitReason::Sleep,
        // With no descriptors, these only wait for their time-out.
        SYS_pselect6 if first == 0 => WaitReason::Sleep,
        SYS_ppoll if second == 0 => WaitReason::Sleep,
        SYS_pselect6 | SYS_ppoll | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_io_uring_enter => {
            WaitReason::Poll
        }
        // `clone` blocks only as `vfork` does.
        SYS_wait4 | SYS_waitid | SYS_clone | SYS_clone3 => WaitReason::Child,
        SYS_accept | SYS_accept4 | SYS_connect | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_sendto
        | SYS_sendmsg | SYS_sendmmsg => WaitReason::Network,
        SYS_fsync | SYS_fdatasync | SYS_sync | SYS_syncfs | SYS_sync_file_range | SYS_msync
        | SYS_io_getevents | SYS_fallocate | SYS_ftruncate | SYS_getdents64 | SYS_newfstatat | SYS_statx
        | SYS_unlinkat | SYS_renameat2 | SYS_mkdirat | SYS_copy_file_range => WaitReason::Disk,
        // Opening a FIFO blocks too, but interruptibly.
        SYS_openat if procfs::state(tid) == Some('D') => WaitReason::Disk,
        SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_write | SYS_writev
        | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_splice => return reason_of_descriptor(tid, first),
        _ => return None,
    })
}

/// x86-64 keeps old system calls that newer architectures lack.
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
    // The file may be on a network file system that hangs, so only cached facts are asked for.
    let file = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE).ok()?;
    match FileType::from_raw_mode(file.stx_mode.into()) {
        FileType::Fifo => Some(WaitReason::Pipe),
        FileType::Socket => Some(WaitReason::Network),
        FileType::RegularFile | FileType::BlockDevice | FileType::Directory => Some(WaitReason::Disk),
        _ => None,
    }
}
