//! Reads the kernel's accounting of CPU time, memory and I/O, for the `Usage` events, which have no perf counter.
//! An *account* is what the kernel has charged to one task, CPU or cgroup.
//!
//! - `tasks` adds up the accounts of processes that come and go, or of chosen threads.
//! - `machine` reads those of the whole machine, its CPUs, or a cgroup.

mod machine;
mod tasks;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::tasks::TaskAccounts;
use super::{Breakdown, CountedEvent, Method, RawCount, Row, RowKey};
use crate::event::{Cause, Usage};
use crate::sys::child::Ended;
use crate::target::{Account, Target, Who};

/// How `usage` is measured for this target and breakdown, or why it cannot be.
pub(super) fn method_for(usage: Usage, target: &Target, breakdown: Breakdown) -> Method {
    let unsupported = |why: &str| Method::Unsupported(Cause::Other(why.into()));
    let is_by_cpu = breakdown.is_cpus_or_cgroup() || target.are_cpus_chosen;
    match usage {
        Usage::Elapsed => Method::Accounts,
        Usage::VoluntarySwitches | Usage::InvoluntarySwitches => {
            if target.is_watched_per_task() || breakdown.is_by_task() {
                Method::SwitchRecords
            } else {
                unsupported("the two kinds of switch are told apart only for a command, -p or -t")
            }
        }
        _ if breakdown.is_by_task() => {
            unsupported("user and system time, memory and I/O are not divided among threads or processes")
        }
        Usage::UserTime | Usage::SystemTime if matches!(target.who, Who::Everyone) => Method::Accounts,
        _ if is_by_cpu => unsupported("the kernel does not account for that by CPU"),
        _ => Method::Accounts,
    }
}

enum Source {
    Tasks(TaskAccounts),
    /// The whole machine. The map gives the row that each CPU is counted in.
    Machine(BTreeMap<u32, RowKey>),
    Cgroup(PathBuf),
}

pub struct Accounts {
    source: Source,
    /// The accounts of each row, as they were at the last reading.
    last: BTreeMap<RowKey, Account>,
    /// The most resident memory that has been seen.
    pub peak_resident_bytes: Option<u64>,
    next_refresh: Instant,
}

impl Accounts {
    /// Takes a first reading, which later readings are relative to. `None` if no event needs the accounts.
    pub fn open(
        events: &[CountedEvent],
        target: &Target,
        row_of_cpu: &BTreeMap<u32, RowKey>,
    ) -> Option<Self> {
        events
            .iter()
            .find(|event| event.method == Method::Accounts && event.spec.usage != Some(Usage::Elapsed))?;
        let source = match &target.who {
            Who::Command(pid) => Source::Tasks(TaskAccounts::of_command(*pid)),
            Who::Processes { pids, descendants } => {
                Source::Tasks(TaskAccounts::of_processes(pids, descendants.is_some()))
            }
            Who::Threads(threads) => Source::Tasks(TaskAccounts::of_threads(threads)),
            Who::Everyone => Source::Machine(row_of_cpu.clone()),
            Who::Cgroup(path, _) => Source::Cgroup(path.clone()),
        };
        let mut accounts =
            Self { source, last: BTreeMap::new(), peak_resident_bytes: None, next_refresh: Instant::now() };
        accounts.last = accounts.read(None);
        Some(accounts)
    }

    /// Polls the accounts between two calls of `fill_in`, to catch peaks of memory and short-lived processes.
    pub fn refresh(&mut self) {
        /// The time between polls is this many times the duration of a poll. That limits the cost to 1% of a CPU.
        const WAIT_FACTOR: u32 = 100;
        const SHORTEST_WAIT: Duration = Duration::from_millis(100);
        let start = Instant::now();
        if start >= self.next_refresh {
            self.read(None);
            self.next_refresh = start + SHORTEST_WAIT.max(start.elapsed() * WAIT_FACTOR);
        }
    }

    fn read(&mut self, ended: Option<Ended>) -> BTreeMap<RowKey, Account> {
        let accounts = match &mut self.source {
            Source::Tasks(tasks) => [(RowKey::Whole, tasks.read(ended))].into(),
            Source::Machine(row_of_cpu) => machine::by_row(row_of_cpu),
            Source::Cgroup(path) => [(RowKey::Whole, machine::of_cgroup(path))].into(),
        };
        let now = accounts.values().filter_map(|account| account.resident_bytes);
        let of_command = ended.and_then(|ended| Account::from(ended).resident_bytes);
        self.peak_resident_bytes = now.chain(of_command).chain(self.peak_resident_bytes).max();
        accounts
    }

    /// Fills in what each row has used since the last call. `ended` is the launched command's final resource usage, or
    /// `None` while the command runs.
    pub fn fill_in(
        &mut self,
        rows: &mut BTreeMap<RowKey, Row>,
        events: &[CountedEvent],
        ended: Option<Ended>,
    ) {
        let now = self.read(ended);
        for (key, account) in &now {
            let Some(row) = rows.get_mut(key) else { continue };
            let used = account.since(self.last.get(key).copied().unwrap_or_default());
            let mut values = Vec::new();
            for event in events {
                values.push(match event.spec.usage.filter(|_| event.method == Method::Accounts) {
                    Some(Usage::UserTime) => used.user_ns,
                    Some(Usage::SystemTime) => used.system_ns,
                    Some(Usage::ResidentMemory) => used.resident_bytes,
                    Some(Usage::DiskReads) => used.read_bytes,
                    Some(Usage::DiskWrites) => used.written_bytes,
                    _ => None,
                });
            }
            let time = row.counts.iter().flatten().map(|count| count.enabled).max().unwrap_or(0);
            for (count, value) in row.counts.iter_mut().zip(values) {
                *count = value.map(|value| RawCount::exact(value, time)).or(*count);
            }
        }
        self.last = now;
    }

    /// A warning, if the accounts are known to be incomplete.
    pub fn remark(&self) -> Option<&'static str> {
        matches!(&self.source, Source::Tasks(tasks) if tasks.has_missed_exits).then_some(
            "user and system time and I/O may lack the last moments of tasks that exited with no parent in the target \
             waiting for them; task-clock has all the CPU time",
        )
    }
}
