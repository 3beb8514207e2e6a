//! Facts about this machine and process, and this process's own settings.

use std::io;
use std::sync::LazyLock;

use precord_format::Timestamp;

use super::check;

pub fn page_size() -> usize {
    // SAFETY: sysconf takes a plain integer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The unit of the CPU times in /proc.
pub fn nanoseconds_per_tick() -> u64 {
    // SAFETY: sysconf takes a plain integer.
    1_000_000_000 / unsafe { libc::sysconf(libc::_SC_CLK_TCK) }.max(1) as u64
}

/// The clock that records are stamped with.
pub fn now() -> Timestamp {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Timestamp((time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64).wrapping_sub(*CLOCK_OFFSET as u64))
}

/// A time namespace shifts our clock, and not the one that stamps records.
static CLOCK_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let mut monotonic = offsets.split_whitespace().skip(1).map(|number| number.parse::<i64>().unwrap_or(0));
    monotonic.next().unwrap_or(0) * 1_000_000_000 + monotonic.next().unwrap_or(0)
});

pub fn effective_user() -> u32 {
    // SAFETY: it takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// The limits on open files and on locked memory.
pub struct Limits([libc::rlimit; 2]);

impl Limits {
    pub fn now() -> io::Result<Self> {
        let mut limits = [libc::rlimit { rlim_cur: 0, rlim_max: 0 }; 2];
        for (resource, limit) in [libc::RLIMIT_NOFILE, libc::RLIMIT_MEMLOCK].into_iter().zip(&mut limits) {
            // SAFETY: the pointer is to a live `rlimit`.
            check(unsafe { libc::getrlimit(resource, limit) })?;
        }
        Ok(Self(limits))
    }

    /// It may be called between fork and exec.
    pub(super) fn apply(&self) -> io::Result<()> {
        for (resource, limit) in [libc::RLIMIT_NOFILE, libc::RLIMIT_MEMLOCK].into_iter().zip(&self.0) {
            // SAFETY: the pointer is to a live `rlimit`.
            check(unsafe { libc::setrlimit(resource, limit) })?;
        }
        Ok(())
    }
}

/// What this process may lock beyond the allowance that each user has for each CPU.
pub fn lockable_bytes() -> usize {
    Limits::now().map_or(0, |limits| limits.0[1].rlim_cur.min(1 << 40) as usize)
}

pub fn raise_limits() -> io::Result<()> {
    Limits(Limits::now()?.0.map(|limit| libc::rlimit { rlim_cur: limit.rlim_max, ..limit })).apply()
}

/// Asks that the calling thread run promptly when it wakes, even if every CPU is busy: by a real-time
/// priority where that is allowed, or else by a short time slice, which Linux 6.12 and later favour.
pub fn prefer_prompt_wakeups() {
    let request = |policy: i32, priority, runtime| {
        // SAFETY: zero bytes are a valid `sched_attr`.
        let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
        attr.size = size_of::<libc::sched_attr>() as u32;
        attr.sched_policy = policy as u32;
        attr.sched_priority = priority;
        attr.sched_runtime = runtime;
        // SAFETY: the pointer is to a live struct of the size that it states.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attr, 0) == 0 }
    };
    let _ = request(libc::SCHED_FIFO, 1, 0) || request(libc::SCHED_OTHER, 0, 100_000);
}

/// Asks that the calling thread get its share of a CPU even among thousands of busy ones, if that is allowed.
pub fn prefer_larger_share() {
    // SAFETY: it takes plain integers. On Linux it applies to the calling thread alone.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -15) };
}

/// A copy of our own vdso, which is the one that every process of our word size has.
pub fn vdso_image() -> Option<Vec<u8>> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let vdso = crate::target::procfs::parse_maps(&maps).find(|map| map.path == b"[vdso]")?;
    // SAFETY: the kernel has just said that this range is mapped. It is read-only, and nothing in this
    // program unmaps it.
    Some(unsafe { std::slice::from_raw_parts(vdso.start as *const u8, vdso.length as usize) }.to_vec())
}
