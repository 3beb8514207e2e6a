//! What this machine has, and how a test is skipped for what it lacks.
//!
//! Nothing here runs the programs under test. Otherwise a bug in them could turn a failure into a skip.

use std::io::Write;
use std::path::Path;
use std::process::Command;

/// Ends the test early unless the condition holds. The other arguments are a format string that names what is missing.
macro_rules! needs {
    ($is_met:expr, $($what:tt)+) => {
        let is_met: bool = $is_met;
        if !is_met {
            $crate::machine::skip(&format!($($what)+));
            return;
        }
    };
}

/// Reports a skip. If `ALLOWED_SKIPS` is set, the test fails unless `missing` is one of its lines.
#[track_caller]
pub fn skip(missing: &str) {
    if let Ok(allowed) = std::env::var("ALLOWED_SKIPS") {
        assert!(
            allowed.lines().any(|line| line == missing),
            "needs {missing}, which is not in ALLOWED_SKIPS"
        );
    }
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: needs {missing}\n", thread.name().unwrap_or_default());
    // The test harness would capture `eprintln!`, and show it only for a test that fails.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// `kernel.perf_event_paranoid`. A kernel without perf events counts as the strictest level.
pub fn paranoid() -> i32 {
    match std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid") {
        Ok(level) => level.trim().parse().unwrap(),
        Err(_) => 4,
    }
}

const PMUS: &str = "/sys/bus/event_source/devices";

/// The processor's PMU is called `cpu` on most x86 machines. On hybrid and Arm ones it has a file `cpus`.
pub fn has_pmu() -> bool {
    let mut pmus = std::fs::read_dir(PMUS).into_iter().flatten().flatten();
    pmus.any(|pmu| pmu.file_name() == "cpu" || pmu.path().join("cpus").exists())
}

pub fn has_breakpoints() -> bool {
    Path::new(PMUS).join("breakpoint").exists()
}

pub fn has_linux(major: u32, minor: u32) -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(|character: char| !character.is_ascii_digit());
    let mut next_number = || numbers.next().unwrap().parse::<u32>().unwrap();
    (next_number(), next_number()) >= (major, minor)
}

/// Whether root can unwind stacks in the kernel.
pub fn has_bpf() -> bool {
    has_linux(6, 4) && Path::new("/sys/kernel/btf/vmlinux").exists()
}

pub fn has_cpus_0_and_1() -> bool {
    can_run("taskset -c 0 true && taskset -c 1 true")
}

/// Whether the program is on the PATH.
pub fn has(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&path).any(|directory| directory.join(program).is_file())
}

/// Whether a shell script succeeds in an empty directory.
pub fn can_run(script: &str) -> bool {
    let directory = tempfile::tempdir().unwrap();
    Command::new("sh").args(["-c", script]).current_dir(&directory).output().unwrap().status.success()
}

/// Whether a C compiler, with its options, can build a program that runs.
pub fn can_build(compiler: &str) -> bool {
    can_run(&format!(
        "echo 'int main(void) {{ return 0; }}' > empty.c && {compiler} -o empty empty.c && ./empty"
    ))
}

/// Whether perf is installed, and can sample the event here.
pub fn perf_can_sample(event: &str) -> bool {
    can_run(&format!("perf record -q --no-bpf-event -N -e {event} true"))
}

/// The Python interpreters to test: the system's, and those that `PYTHONS` lists. An ordinary user must be able to run them.
pub fn pythons() -> Vec<String> {
    let listed = std::env::var("PYTHONS").unwrap_or_default();
    let system = Some(SYSTEM_PYTHON).filter(|python| has(python));
    system.into_iter().chain(listed.split_whitespace()).map(String::from).collect()
}

pub const SYSTEM_PYTHON: &str = "/usr/bin/python3";
