//! Replaces some of the C library's functions, so that calls on perf events go to `Kernel`, our model of the kernel.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, PoisonError};

use perf_event_open_sys::bindings::perf_event_attr;

use crate::kernel::{Call, Kernel};
use crate::sysfs::REPLACED;

/// The C library's own function of that name and type.
macro_rules! real {
    ($name:literal as $type:ty) => {
        std::mem::transmute::<*mut c_void, $type>(libc::dlsym(libc::RTLD_NEXT, $name.as_ptr()))
    };
}

type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;

static KERNEL: Mutex<Option<Kernel>> = Mutex::new(None);
/// The process that may use `KERNEL`. A forked child must not: another thread may have held the lock at the fork.
static OWNER: std::sync::OnceLock<u32> = std::sync::OnceLock::new();

thread_local! {
    /// The model's own calls go straight to the C library.
    static IS_IN_MODEL: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` on the model, which is created on first use. Returns `None` in a forked child or inside the model.
fn with_kernel<T>(work: impl FnOnce(&mut Kernel) -> T) -> Option<T> {
    if *OWNER.get_or_init(std::process::id) != std::process::id() || IS_IN_MODEL.replace(true) {
        return None;
    }
    let mut kernel = KERNEL.lock().unwrap_or_else(PoisonError::into_inner);
    let result = work(kernel.get_or_insert_with(Kernel::from_environment));
    IS_IN_MODEL.set(false);
    Some(result)
}

/// Like `with_kernel`, but returns `None` if the model has not been created yet.
/// `read` and `close` use this, because the profiled program calls them too.
fn with_started_kernel<T>(work: impl FnOnce(&mut Kernel) -> T) -> Option<T> {
    OWNER.get().and_then(|_| with_kernel(work))
}

pub fn real_perf_event_open(mut call: Call) -> Result<c_int, c_int> {
    let (cpu, leader) = (call.cpu.map_or(-1, |cpu| cpu as c_int), call.leader.unwrap_or(-1));
    // SAFETY: the attr is live, and the other arguments are integers.
    let fd = unsafe {
        real!(c"syscall" as Syscall)(
            libc::SYS_perf_event_open,
            &raw mut call.attr,
            call.pid,
            cpu,
            leader,
            call.flags,
        )
    };
    if fd >= 0 { Ok(fd as c_int) } else { Err(std::io::Error::last_os_error().raw_os_error().unwrap_or(0)) }
}

pub fn is_root() -> bool {
    // SAFETY: this call has no arguments, and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

pub fn close_real(fd: c_int) {
    // SAFETY: the caller has just opened the descriptor, and owns it.
    unsafe { libc::close(fd) };
}

/// Sets a sampling period so long that the event never produces a sample.
pub fn stop_samples(fd: c_int) {
    const A_YEAR_NS: u64 = 31_536_000_000_000_000;
    // SAFETY: this ioctl reads one u64 through the pointer.
    unsafe { libc::ioctl(fd, perf_event_open_sys::bindings::PERIOD as _, &A_YEAR_NS) };
}

/// The real `syscall` is variadic. A fixed list works, as x86-64 and AArch64 pass variadic integers like fixed ones.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    let open = |kernel: &mut Kernel| {
        // SAFETY: the first argument of this call points to an attr.
        let attr = unsafe { *(a as *const perf_event_attr) };
        let (cpu, leader) = (u32::try_from(c as c_int).ok(), Some(d as c_int).filter(|leader| *leader >= 0));
        kernel.open(Call { attr, pid: b as c_int, cpu, leader, flags: e })
    };
    let answer = if number == libc::SYS_perf_event_open { with_kernel(open) } else { None };
    match answer {
        Some(Ok(fd)) => fd.into(),
        Some(Err(errno)) => {
            // SAFETY: each thread has an errno.
            unsafe { *libc::__errno_location() = errno };
            -1
        }
        // SAFETY: the caller's arguments, passed on.
        None => unsafe { real!(c"syscall" as Syscall)(number, a, b, c, d, e, f) },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn read(fd: c_int, buffer: *mut c_void, size: usize) -> isize {
    // SAFETY: the caller's arguments, passed on.
    let count = unsafe {
        real!(c"read" as unsafe extern "C" fn(c_int, *mut c_void, usize) -> isize)(fd, buffer, size)
    };
    // A counter's reading is a small number of 64-bit words. Any other result is passed on unchanged.
    if count <= 0 || count % 8 != 0 || count > 4096 {
        return count;
    }
    // SAFETY: `read` has just written `count` bytes to the buffer.
    let bytes =
        unsafe { std::slice::from_raw_parts_mut(buffer.cast::<u8>(), count as usize) }.as_chunks_mut().0;
    let adjust = |kernel: &mut Kernel| {
        let mut words: Vec<_> = bytes.iter().copied().map(u64::from_ne_bytes).collect();
        let words_kept = kernel.adjust_reading(fd, &mut words);
        for (bytes, word) in bytes.iter_mut().zip(words) {
            *bytes = word.to_ne_bytes();
        }
        8 * words_kept as isize
    };
    with_started_kernel(adjust).unwrap_or(count)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    with_started_kernel(|kernel| kernel.close(fd));
    // SAFETY: the caller's argument, passed on.
    unsafe { real!(c"close" as unsafe extern "C" fn(c_int) -> c_int)(fd) }
}

/// Redirects a path in `REPLACED` into the model's folder. Any other path is returned unchanged.
fn replaced(path: &CStr) -> CString {
    let bytes = path.to_bytes();
    if REPLACED.iter().any(|start| bytes.starts_with(start.as_bytes()))
        && let Some(folder) = with_kernel(|kernel| kernel.folder.clone())
    {
        return CString::new([folder.as_os_str().as_bytes(), bytes].concat()).expect("a path has no NUL");
    }
    path.into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: the path is a C string, and the other arguments are the caller's.
    unsafe {
        let open = real!(c"open64" as unsafe extern "C" fn(*const c_char, c_int, ...) -> c_int);
        open(replaced(CStr::from_ptr(path)).as_ptr(), flags, mode)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: *const c_char) -> *mut libc::DIR {
    // SAFETY: the path is a C string.
    unsafe {
        let open = real!(c"opendir" as unsafe extern "C" fn(*const c_char) -> *mut libc::DIR);
        open(replaced(CStr::from_ptr(path)).as_ptr())
    }
}
