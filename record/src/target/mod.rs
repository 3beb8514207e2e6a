//! What to watch.
//!
//! - `resolve` turns what the user named into tasks and CPUs.
//! - `descendants` finds a process's descendants.
//! - `procfs` reads /proc, which has each task's `account` of CPU time, memory and I/O.
//! - `pid_namespace` identifies the namespace in which we see the tasks' ids.
//! - `error` says why a target cannot be used.

#[cfg(target_os = "linux")]
mod account;
#[cfg(target_os = "linux")]
mod descendants;
mod error;
mod pid_namespace;
#[cfg(target_os = "linux")]
pub mod procfs;
#[cfg(target_os = "linux")]
mod resolve;

#[cfg(target_os = "linux")]
pub use account::Account;
pub use error::TargetError;
pub use pid_namespace::PidNamespace;
#[cfg(target_os = "linux")]
pub use resolve::{Target, Who, online_cpus};

/// A bound on CPU numbers that no machine reaches. It keeps `0-4000000000` from filling memory.
const MAX_CPU: u32 = 1 << 16;

/// A list in the kernel's style, such as `0-3,8`. The result is ascending, without repeats.
pub fn parse_cpu_list(list: &str) -> Result<Vec<u32>, String> {
    let mut cpus = std::collections::BTreeSet::new();
    for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last && last < MAX_CPU => cpus.extend(first..=last),
            _ => return Err(format!("{item:?} is not a CPU or a range of CPUs, such as 2 or 0-3")),
        }
    }
    if cpus.is_empty() { Err("the list of CPUs is empty".into()) } else { Ok(cpus.into_iter().collect()) }
}
