//! Facts about this machine and process, and this process's own settings.

use std::io;
use std::sync::LazyLock;

use precord_format::Timestamp;
pub use rustix::param::page_size;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// The unit of the CPU times in /proc.
pub fn nanoseconds_per_tick() -> u64 {
    1_000_000_000 / rustix::param::clock_ticks_per_second().max(1)
}

/// The clock that records are stamped with.
pub fn now() -> Timestamp {
    timestamp_of_monotonic(monotonic_nanoseconds())
}

/// `CLOCK_MONOTONIC` as this process and its children read it.
pub fn monotonic_nanoseconds() -> u64 {
    read_clock(ClockId::Monotonic)
}

fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// From a reading of `CLOCK_MONOTONIC` by this process or a child.
pub fn timestamp_of_monotonic(nanoseconds: u64) -> Timestamp {
    Timestamp(nanoseconds.wrapping_sub(*CLOCK_OFFSET_NS as u64))
}

/// A time namespace shifts this process's monotonic clock by this much, but does not shift the
/// timestamps of records.
static CLOCK_OFFSET_NS: LazyLock<i64> = LazyLock::new(|| {
    // The first line is `monotonic SECONDS NANOSECONDS`.
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let field = |index| offsets.split_whitespace().nth(index).and_then(|text| text.parse::<i64>().ok());
    field(1).unwrap_or(0) * 1_000_000_000 + field(2).unwrap_or(0)
});

pub fn nanoseconds_since_boot() -> u64 {
    read_clock(ClockId::Boottime)
}

pub fn effective_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The resource limits that perf events run into.
pub(super) struct Limits {
    open_files: Rlimit,
    locked_memory: Rlimit,
}

impl Limits {
    pub fn now() -> Self {
        Self { open_files: getrlimit(Resource::Nofile), locked_memory: getrlimit(Resource::Memlock) }
    }

    /// Safe to call between fork and exec.
    pub fn apply(&self) -> io::Result<()> {
        setrlimit(Resource::Nofile, self.open_files)?;
        setrlimit(Resource::Memlock, self.locked_memory)?;
        Ok(())
    }
}

/// How many bytes this process may lock beyond the allowance that each user has for each CPU.
pub fn lockable_bytes() -> usize {
    const UNLIMITED_BYTES: u64 = 1 << 40;
    getrlimit(Resource::Memlock).current.unwrap_or(UNLIMITED_BYTES).min(UNLIMITED_BYTES) as usize
}

/// Raises the limits on open files and locked memory to their hard limits.
pub fn raise_limits() -> io::Result<()> {
    let mut limits = Limits::now();
    limits.open_files.current = limits.open_files.maximum;
    limits.locked_memory.current = limits.locked_memory.maximum;
    limits.apply()
}

/// Asks that the calling thread run promptly when it wakes, even if every CPU is busy: by a real-time
/// priority where that is allowed, or else by a short time slice, which Linux 6.12 and later favour.
pub fn request_low_wakeup_latency() {
    let request = |policy: i32, priority, slice_ns| {
        // SAFETY: zero bytes are a valid `sched_attr`.
        let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
        attr.size = size_of::<libc::sched_attr>() as u32;
        attr.sched_policy = policy as u32;
        attr.sched_priority = priority;
        attr.sched_runtime = slice_ns;
        // SAFETY: the pointer is to a live struct of the size that it states.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attr, 0) == 0 }
    };
    if !request(libc::SCHED_FIFO, 1, 0) {
        request(libc::SCHED_OTHER, 0, 100_000);
    }
}

/// Asks that the calling thread get its share of a CPU even among thousands of busy ones, if that is allowed.
pub fn request_larger_cpu_share() {
    // On Linux, a priority belongs to one thread.
    let _ = rustix::process::setpriority_process(None, -15);
}

/// A copy of our own vdso, which is the one that every process of our word size has.
pub fn vdso_image() -> Option<Vec<u8>> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    // The line is `START-END PERMISSIONS OFFSET DEVICE INODE [vdso]`.
    let line = maps.lines().find(|line| line.split_whitespace().nth(5) == Some("[vdso]"))?;
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    let start = usize::from_str_radix(start, 16).ok()?;
    let length = usize::from_str_radix(end, 16).ok()?.checked_sub(start)?;
    // SAFETY: the kernel has just said that this range is mapped. It is read-only, and nothing in this
    // program unmaps it.
    Some(unsafe { std::slice::from_raw_parts(start as *const u8, length) }.to_vec())
}
