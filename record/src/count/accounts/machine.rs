//! The accounts of the whole machine, of its CPUs, or of a cgroup.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::count::RowKey;
use crate::sys::system::nanoseconds_per_tick;
use crate::target::Account;
use crate::target::procfs::number_after;

const KIB: u64 = 1024;

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// For each row, the user and system time of its CPUs.
/// The kernel does not account for memory and I/O by CPU, so only a row for the whole machine has those.
pub fn by_row(row_of_cpu: &BTreeMap<u32, RowKey>) -> BTreeMap<RowKey, Account> {
    let mut accounts = BTreeMap::<RowKey, Account>::new();
    for (cpu, times) in read("/proc/stat").lines().filter_map(times_of_cpu) {
        if let Some(key) = row_of_cpu.get(&cpu) {
            accounts.entry(*key).and_modify(|sum| *sum = *sum + times).or_insert(times);
        }
    }
    if let Some(whole) = accounts.get_mut(&RowKey::Whole) {
        let (memory, paging) = (read("/proc/meminfo"), read("/proc/vmstat"));
        let mapped_kib = number_after(&memory, "AnonPages:").zip(number_after(&memory, "Mapped:"));
        whole.resident_bytes = mapped_kib.map(|(anonymous, of_files)| (anonymous + of_files) * KIB);
        whole.read_bytes = number_after(&paging, "pgpgin").map(|kib| kib * KIB);
        whole.written_bytes = number_after(&paging, "pgpgout").map(|kib| kib * KIB);
    }
    accounts
}

/// Parses a `cpuN` line of /proc/stat into the CPU's number and times.
/// As in vmstat, user time includes niced tasks, and system time includes interrupts.
fn times_of_cpu(line: &str) -> Option<(u32, Account)> {
    let (cpu, rest) = line.strip_prefix("cpu")?.split_once(' ')?;
    let ticks: Vec<u64> = rest.split(' ').filter_map(|field| field.parse().ok()).collect();
    let [user, nice, system, _idle, _iowait, irq, softirq, ..] = ticks[..] else { return None };
    let times = Account {
        user_ns: Some((user + nice) * nanoseconds_per_tick()),
        system_ns: Some((system + irq + softirq) * nanoseconds_per_tick()),
        ..Account::default()
    };
    Some((cpu.parse().ok()?, times))
}

/// For a cgroup of version 2. Memory and I/O are known only if the cgroup has the `memory` and `io` controllers.
pub fn of_cgroup(path: &Path) -> Account {
    let (times, memory) = (read(path.join("cpu.stat")), read(path.join("memory.stat")));
    let mapped = number_after(&memory, "anon").zip(number_after(&memory, "file_mapped"));
    let devices = fs::read_to_string(path.join("io.stat")).ok();
    let sum_over_devices = |key: &str| {
        let words = devices.as_ref()?.split_whitespace();
        Some(words.filter_map(|word| word.strip_prefix(key)?.parse::<u64>().ok()).sum())
    };
    Account {
        user_ns: number_after(&times, "user_usec").map(|microseconds| microseconds * 1000),
        system_ns: number_after(&times, "system_usec").map(|microseconds| microseconds * 1000),
        resident_bytes: mapped.map(|(anonymous, of_files)| anonymous + of_files),
        read_bytes: sum_over_devices("rbytes="),
        written_bytes: sum_over_devices("wbytes="),
    }
}
