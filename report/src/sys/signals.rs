//! Handles fatal signals: recovers from SIGBUS in a truncated mapped file, and otherwise restores the terminal before
//! the process dies. The state is in statics, because a signal handler can reach nothing else.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

/// The signals that end a process by default, other than those that the programs handle elsewhere, such as SIGINT.
const FATAL: [c_int; 11] = [
    libc::SIGABRT,
    libc::SIGALRM,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGPROF,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
    libc::SIGVTALRM,
    libc::SIGXCPU,
];

/// The modes and escape sequences that restore the terminal to its original state.
struct TerminalReset {
    modes: libc::termios,
    escapes: Vec<u8>,
}

static RESET: OnceLock<TerminalReset> = OnceLock::new();
static SHOULD_RESET_TERMINAL: AtomicBool = AtomicBool::new(false);
static PAGE_SIZE: OnceLock<usize> = OnceLock::new();

thread_local! {
    static PAGES_LOST: Cell<u64> = const { Cell::new(0) };
}

/// From now on, reading a page of a mapped file that was truncated or is unreadable gives zeros, and not SIGBUS.
pub fn survive_truncated_files() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        // SAFETY: sysconf takes a plain integer.
        PAGE_SIZE.get_or_init(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);
        install(libc::SIGBUS);
    });
}

/// How many pages this thread has read as zeros because their file was truncated or unreadable.
pub fn pages_lost() -> u64 {
    // The handler runs in the middle of an ordinary read, which the compiler cannot know. The fence keeps it from
    // moving such reads past this one.
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
    PAGES_LOST.get()
}

/// From now on, a fatal signal first writes `escapes` to standard output and restores the terminal modes that are in
/// effect at this call.
pub fn guard_terminal(escapes: Vec<u8>) {
    // SAFETY: zero bytes are a valid `termios`.
    let mut modes: libc::termios = unsafe { zeroed() };
    // SAFETY: the pointer is to a live `termios`.
    if unsafe { libc::tcgetattr(libc::STDOUT_FILENO, &mut modes) } != 0 {
        return;
    }
    RESET.get_or_init(|| TerminalReset { modes, escapes });
    SHOULD_RESET_TERMINAL.store(true, Ordering::SeqCst);
    for signal in FATAL {
        if !is_ignored(signal) {
            install(signal);
        }
    }
}

pub fn stop_guarding_terminal() {
    SHOULD_RESET_TERMINAL.store(false, Ordering::SeqCst);
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zero bytes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn install(signal: c_int) {
    // SAFETY: zero bytes are a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        action.sa_sigaction = handle as *const () as libc::sighandler_t;
        // The alternate stack lets the handler run after a stack overflow.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(signal, &action, null_mut());
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, which for `BUS_ADRERR` holds an address.
    let fault_address = unsafe {
        (signal == libc::SIGBUS && (*info).si_code == libc::BUS_ADRERR).then(|| (*info).si_addr() as usize)
    };
    if fault_address.is_some_and(replace_with_zeros) {
        PAGES_LOST.set(PAGES_LOST.get() + 1);
        return;
    }
    // SAFETY: all four calls are async-signal-safe, and the pointers are into a static.
    unsafe {
        if let Some(reset) = RESET.get().filter(|_| SHOULD_RESET_TERMINAL.swap(false, Ordering::SeqCst)) {
            libc::write(libc::STDOUT_FILENO, reset.escapes.as_ptr().cast(), reset.escapes.len());
            libc::tcsetattr(libc::STDOUT_FILENO, libc::TCSANOW, &reset.modes);
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

fn replace_with_zeros(address: usize) -> bool {
    let Some(&size) = PAGE_SIZE.get() else { return false };
    let page = (address - address % size) as *mut c_void;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the page is part of a mapped file and has no contents any more, so nothing is lost.
    unsafe { libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
}
