//! Classifies functions by name, to work out why a thread that is blocked inside one is waiting.

use std::sync::LazyLock;

use precord_format::WaitReason::{self, *};
use regex::RegexSet;

/// "Plumbing" is the low-level wrappers that only pass a wait on to the kernel. Unrelated waits share them, so they do
/// not show what a thread waits for.
const PLUMBING: &str = r"(?x)
    ^(syscall|__kernel_vsyscall|__syscall\d?|_*(internal_)?syscall_cancel(_arch)?|__syscall_cp\w*|__cp_\w+|__timedwait\w*)$
  | ^[_A-Z]*(futex_\w+|lll_(lock_wait|mutex_lock)\w*|atomic_futex\w*)$
  | (^|::)(futex_wait|cvt|cvt_r)(::|$)
  | ^runtime\.futex | (^|/)(syscall|unix|linux)\.(Raw)?Syscall";

/// If several kernel frames match, the outermost decides. For example, a page fault can go on to wait for a disk.
const KERNEL_REASONS: [(&str, WaitReason); 8] = [
    (r"^(asm_)?exc_page_fault$|^do_mem_abort$|^handle_mm_fault$", PageFault),
    (r"futex|^do_semtimedop$|_sys_flock$|^(do_)?lock_file_wait$|^locks_lock_inode_wait$|^fcntl_setlk$", Lock),
    (r"nanosleep", Sleep),
    (r"^(do_epoll_wait|ep_poll|do_sys_poll|do_select|io_cqring_wait)$", Poll),
    (r"^(do_wait|kernel_wait4|kernel_waitid|wait_for_vfork_done)$|_sys_vfork$", Child),
    (r"^(anon_|fifo_)?pipe_(read|write|wait_\w+)$", Pipe),
    (
        r"^(sock_(read|write)_iter|sock_(recv|send)msg|__sys_(recv|send|accept|connect)\w*|sk_wait_data)$",
        Network,
    ),
    (
        r"^(io_schedule|jbd2_|balance_dirty_pages|folio_wait_|wait_on_page|nfs_|fuse_)|_f(data)?sync|_sync_file",
        Disk,
    ),
];

/// The C library's functions, for recordings that have neither the reason from the system call nor the names of kernel
/// functions.
const LIBRARY_REASONS: [(&str, WaitReason); 6] = [
    (r"futex|lll_lock_wait|pthread_(mutex|rwlock|cond)_|sem_(timed)?wait|lock_contended", Lock),
    (r"^[_A-Za-z]*nanosleep$", Sleep),
    (r"^_*(GI_+|libc_)?(p?poll|p?select)$|[eE]poll_?p?[wW]ait", Poll),
    (r"^_*(GI_+|libc_)?(wait4|waitpid|waitid|vfork)$", Child),
    (r"^_*(GI_+|libc_)?(accept4?|connect|recv|recvfrom|recvmsg|send|sendto|sendmsg)$", Network),
    (r"^_*(GI_+|libc_)?(fsync|fdatasync|msync|sync_file_range)$", Disk),
];

/// Functions in which a thread waits to be given work, or for another thread to finish.
const IDLE: &str = r"(?x)
    pthread_cond_\w*wait | sem_\w*wait | pthread_\w*join | ^_*(GI_+|libc_)?(accept4?|pause|sigsuspend|sig\w*wait\w*)$
  | Condvar.*wait | (^|::)park(_timeout|_condvar)?$ | Thread.*::join$ | ^rayon_core::sleep | ^gomp_\w*barrier_wait
  | ^runtime\.(stopm|sysmon|templateThread|notetsleepg|stoplockedm)$ | __atomic_futex_unsigned_base";

/// Functions that take a lock, or send to a channel that is full. A wait inside one of them delays work, so it is not
/// idle even if it uses a condition variable or `epoll`.
const LOCKING: &str = r"(^|[^a-zA-Z])lock[^:]*$|Lock[^:]*$|Monitor::[eE]nter|::send$";

/// What one function's name implies about a wait inside that function.
#[derive(Clone, Copy, Default)]
pub struct Meaning {
    /// The function matches `PLUMBING`, is internal to the C library, or is in the kernel.
    pub is_plumbing: bool,
    pub reason: Option<WaitReason>,
    /// The function matches `IDLE`.
    pub is_idle: bool,
    /// The function matches `LOCKING`.
    pub takes_lock: bool,
    /// The function waits for a condition variable.
    pub is_condition: bool,
}

impl Meaning {
    /// For a function of the C library. The Python function that called it says more. Python builds its own locks on
    /// semaphores, and uses a condition variable only for the GIL.
    pub fn called_by_interpreter(self) -> Self {
        Self {
            is_plumbing: true,
            reason: if self.is_condition { Some(Gil) } else { self.reason },
            is_idle: self.is_idle && self.reason != Some(Lock),
            takes_lock: false,
            ..self
        }
    }
}

pub fn is_c_library(binary_name: &str) -> bool {
    ["libc.so", "libc-2.", "libpthread", "ld-musl"].iter().any(|start| binary_name.starts_with(start))
}

/// Python 3.10 gives a method's name without its class, so the file and the last part of the name decide.
pub fn in_python(file: &[u8], name: &str) -> Meaning {
    let name = name.rsplit('.').next().unwrap_or(name);
    let is_in = |end: &str| file.ends_with(end.as_bytes());
    let is_idle = is_in("/threading.py") && matches!(name, "wait" | "join" | "_shutdown")
        || is_in("/concurrent/futures/thread.py") && name == "_worker"
        || is_in("/multiprocessing/queues.py") && name == "get";
    let takes_lock = is_in("/threading.py") && name == "acquire" || is_in("/queue.py") && name == "put";
    Meaning { is_idle, takes_lock, ..Meaning::default() }
}

/// The patterns are constants, so they are known to be valid.
fn compile<'a>(patterns: impl IntoIterator<Item = &'a str>) -> RegexSet {
    RegexSet::new(patterns).unwrap_or_default()
}

pub fn in_kernel(name: &str) -> Meaning {
    static REASONS: LazyLock<RegexSet> =
        LazyLock::new(|| compile(KERNEL_REASONS.map(|(pattern, _)| pattern)));
    let reason = REASONS.matches(name).iter().next().map(|index| KERNEL_REASONS[index].1);
    Meaning { is_plumbing: true, reason, ..Meaning::default() }
}

pub fn in_program(name: &str) -> Meaning {
    static REASONS: LazyLock<RegexSet> =
        LazyLock::new(|| compile(LIBRARY_REASONS.map(|(pattern, _)| pattern)));
    static KINDS: LazyLock<RegexSet> = LazyLock::new(|| compile([PLUMBING, IDLE, LOCKING]));
    let name = without_types(name);
    let kinds = KINDS.matches(&name);
    Meaning {
        is_plumbing: kinds.matched(0),
        reason: REASONS.matches(&name).iter().next().map(|index| LIBRARY_REASONS[index].1),
        is_idle: kinds.matched(1),
        takes_lock: kinds.matched(2),
        is_condition: name.contains("pthread_cond_") && name.contains("wait"),
    }
}

/// The name without its parameters and generic arguments, whose types could match any pattern.
fn without_types(name: &str) -> String {
    let mut kept = String::new();
    let mut depth = 0u32;
    // In Rust's `<Type as Trait>::function`, the first bracket holds the function's scope.
    for character in name.trim_start_matches('<').chars() {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ if depth == 0 => kept.push(character),
            _ => {}
        }
    }
    kept.trim_end_matches("::").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_low_level_wrappers_are_plumbing() {
        for name in [
            "syscall",
            "__GI___lll_lock_wait",
            "__futex_abstimed_wait_common64",
            "__internal_syscall_cancel",
            "std::sys::pal::unix::futex::futex_wait",
            "runtime.futex.abi0",
            "internal/runtime/syscall.Syscall6",
        ] {
            assert!(in_program(name).is_plumbing, "{name}");
        }
        for name in ["fdatasync", "<std::sys::sync::mutex::futex::Mutex>::lock_contended", "handle_syscall"] {
            assert!(!in_program(name).is_plumbing, "{name}");
        }
    }

    #[test]
    fn waiting_for_work_is_distinguished_from_taking_a_lock() {
        let kind = |name| (in_program(name).is_idle, in_program(name).takes_lock);
        for name in [
            "___pthread_cond_timedwait64",
            "std::sync::poison::condvar::Condvar::wait<MutexGuard<RwLock<u8>>>",
            "tokio::runtime::park::Inner::park",
            "__pthread_clockjoin_ex",
        ] {
            assert_eq!(kind(name), (true, false), "{name}");
        }
        for name in [
            "___pthread_mutex_lock",
            "RawMutex::lock_slow",
            "XactLockTableWait",
            "ObjectMonitor::EnterI(JavaThread*)",
        ] {
            assert_eq!(kind(name), (false, true), "{name}");
        }
        for name in
            ["block_on", "clock_nanosleep", "std::condition_variable::wait(std::unique_lock<std::mutex>&)"]
        {
            assert_eq!(kind(name), (false, false), "{name}");
        }
    }

    #[test]
    fn the_kernels_functions_give_reasons() {
        assert_eq!(in_kernel("__x64_sys_futex").reason, Some(Lock));
        assert_eq!(in_kernel("anon_pipe_read").reason, Some(Pipe));
        assert_eq!(in_kernel("__x64_sys_fdatasync").reason, Some(Disk));
        assert_eq!(in_kernel("vfs_read").reason, None);
    }
}
