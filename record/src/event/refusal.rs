//! Turns an errno from `perf_event_open` into a cause and a remedy for the user.

use std::{fmt, io};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::Catalog;
use crate::sys::event_fd::Scope;
use crate::target::procfs;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot open {event}: {cause}")]
pub struct Refusal {
    pub event: String,
    pub cause: Cause,
}

impl Refusal {
    pub fn new(event: &str, cause: Cause) -> Self {
        Self { event: event.into(), cause }
    }

    pub(crate) fn of(event: &str, attr: &perf_event_attr, scope: Scope, error: &io::Error) -> Self {
        Self::new(event, diagnose(attr, scope, error, &Machine::now()))
    }
}

/// Why an event cannot be opened. `Cause::reason` describes each variant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    NoPmu,
    UnsupportedByProcessor,
    CannotSample,
    /// `kernel.perf_event_paranoid` is at `level`. `needs` is the highest level that would allow the event.
    Paranoid {
        level: i64,
        needs: i64,
        /// What the current level forbids, as words for the message.
        forbids: &'static str,
    },
    ExcludedByModifier,
    Seccomp,
    /// The task with this tid belongs to another user, or has raised privileges.
    TaskNotPermitted(u32),
    SecurityPolicy,
    NoPerfEvents,
    RateLimit {
        wanted: u64,
        limit: u64,
    },
    Precision,
    LeaderSampling,
    GroupTooLarge,
    PreciseGroup,
    NeedsSlotsLeader,
    OnlyCounted,
    NeedsWholeCpus,
    NoBreakpointLeft,
    BadBreakpoint,
    Busy,
    OpenFiles,
    TargetGone,
    Other(String),
}

impl Cause {
    pub(super) fn only_in_kernel(was_denied: bool) -> Self {
        if !was_denied {
            return Self::ExcludedByModifier;
        }
        Self::Paranoid {
            level: Machine::now().paranoid,
            needs: 1,
            forbids: "events that happen in the kernel",
        }
    }

    /// Whether the hardware lacks the event, as opposed to the event being forbidden or asked for wrongly.
    pub fn is_lack_of_hardware(&self) -> bool {
        matches!(self, Self::NoPmu | Self::UnsupportedByProcessor | Self::CannotSample)
    }

    /// What is wrong, without what to do about it.
    pub fn reason(&self) -> String {
        let reason = match self {
            Self::Paranoid { level, forbids, .. } => {
                return format!("kernel.perf_event_paranoid is {level}, which forbids {forbids}");
            }
            Self::RateLimit { wanted, limit } => {
                return format!("{wanted} Hz is above kernel.perf_event_max_sample_rate, which is {limit}");
            }
            Self::TaskNotPermitted(tid) => {
                return format!("task {tid} belongs to another user or has raised privileges");
            }
            Self::NoPmu => "this machine exposes no PMU (no hardware counters)",
            Self::UnsupportedByProcessor => "this processor does not have that event",
            Self::CannotSample => "this machine can count that event but not sample it",
            Self::ExcludedByModifier => "it happens only in the kernel, which its modifiers leave out",
            Self::Seccomp => "a seccomp filter blocks perf_event_open, as containers do by default",
            Self::SecurityPolicy => "a security module or kernel lockdown forbids it",
            Self::NoPerfEvents => "this kernel or sandbox has no perf events",
            Self::Precision => "this machine cannot sample it that precisely",
            Self::LeaderSampling => "before Linux 6.12, :S cannot follow a program's threads",
            Self::GroupTooLarge => "its group does not fit the counters, or mixes PMUs",
            Self::PreciseGroup => "its group does not fit the counters at that precision",
            Self::NeedsSlotsLeader => "it can only be counted, in a group that slots leads",
            Self::OnlyCounted => "it is not an event that can be sampled",
            Self::NeedsWholeCpus => "it measures a part of the machine and not a program",
            Self::NoBreakpointLeft => "the processor's breakpoint registers, usually four, are all taken",
            Self::BadBreakpoint => "the processor cannot watch that",
            Self::Busy => "another program has the counters to itself",
            Self::OpenFiles => "too many open files (one is needed for each event, thread and CPU)",
            Self::TargetGone => "the target has exited",
            Self::Other(text) => text,
        };
        reason.into()
    }

    /// The reason, worded for a footnote that stands for several events.
    pub fn footnote(&self) -> String {
        match self {
            Self::UnsupportedByProcessor => "this processor does not have the event".into(),
            _ => self.reason(),
        }
    }

    /// What the user can do about it.
    pub fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::Paranoid { needs, .. } => {
                return Some(format!(
                    "run with sudo, or type: sudo sysctl kernel.perf_event_paranoid={needs}"
                ));
            }
            Self::RateLimit { wanted, limit } => {
                return Some(format!(
                    "try -F {limit}, or type: sudo sysctl kernel.perf_event_max_sample_rate={wanted}"
                ));
            }
            Self::TaskNotPermitted(_) => "run with sudo",
            Self::NoPmu => "try -e cpu-clock or -e page-faults",
            Self::UnsupportedByProcessor => "--list shows the events that work here",
            Self::CannotSample => "try pstat, or -e cpu-clock",
            Self::ExcludedByModifier => "drop the :u",
            Self::Seccomp => {
                "start the container with --cap-add PERFMON or --security-opt seccomp=unconfined, or profile it \
                 from the host"
            }
            Self::SecurityPolicy => "see the kernel log (dmesg)",
            Self::NoPerfEvents => "it needs CONFIG_PERF_EVENTS",
            Self::Precision => "use :P for the best that it can do",
            Self::LeaderSampling => "drop the :S, or use -a",
            Self::GroupTooLarge => "use smaller groups",
            Self::PreciseGroup => "use :P, or a smaller group",
            Self::NeedsSlotsLeader => "use pstat --topdown",
            Self::OnlyCounted => "count it with pstat",
            Self::NeedsWholeCpus => "use -a",
            Self::NoBreakpointLeft => "use fewer",
            Self::BadBreakpoint => {
                "use a length of 1, 2, 4 or 8, an address that is a multiple of it, and :w, :rw or :x"
            }
            Self::Busy => "stop it, or try -e cpu-clock",
            Self::OpenFiles => "raise ulimit -Hn, or use -a",
            Self::TargetGone | Self::Other(_) => return None,
        };
        Some(remedy.into())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.remedy() {
            Some(remedy) => write!(f, "{}; {remedy}", self.reason()),
            None => f.write_str(&self.reason()),
        }
    }
}

/// (cause, remedy) for a hardware event that opened, but was never scheduled on a counter.
pub fn why_no_counter() -> (&'static str, &'static str) {
    match procfs::kernel_setting::<u32>("nmi_watchdog") {
        Some(1..) => (
            "too few are free, and the NMI watchdog holds one",
            "use fewer events or smaller groups, or type: sudo sysctl kernel.nmi_watchdog=0",
        ),
        _ => ("too few are free", "use fewer events or smaller groups"),
    }
}

/// The settings and rights that explain a refusal.
struct Machine {
    paranoid: i64,
    max_rate: u64,
    has_pmu: bool,
    /// Has CAP_SYS_ADMIN. CAP_PERFMON does not lift Debian's level 3.
    is_admin: bool,
    has_perfmon: bool,
    /// Whether this process runs under a seccomp filter.
    has_seccomp: bool,
}

impl Machine {
    fn now() -> Self {
        const CAP_SYS_ADMIN: u32 = 21;
        const CAP_PERFMON: u32 = 38;
        let status = |field| procfs::status_field("self", field).unwrap_or_default();
        // Capabilities inside a user namespace do not count for perf events. Only the outermost namespace maps all
        // 4294967295 uids.
        let is_outermost =
            std::fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.contains("4294967295"));
        let capabilities =
            u64::from_str_radix(&status("CapEff"), 16).ok().filter(|_| is_outermost).unwrap_or(0);
        Self {
            paranoid: procfs::kernel_setting("perf_event_paranoid").unwrap_or(2),
            max_rate: procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(u64::MAX),
            has_pmu: Catalog::of_this_machine().has_hardware_counters(),
            is_admin: capabilities & 1 << CAP_SYS_ADMIN != 0,
            has_perfmon: capabilities & 1 << CAP_PERFMON != 0,
            has_seccomp: status("Seccomp") == "2",
        }
    }
}

fn diagnose(attr: &perf_event_attr, scope: Scope, error: &io::Error, machine: &Machine) -> Cause {
    let is_hardware =
        [abi::PERF_TYPE_HARDWARE, abi::PERF_TYPE_HW_CACHE, abi::PERF_TYPE_RAW].contains(&attr.type_);
    let is_breakpoint = attr.type_ == abi::PERF_TYPE_BREAKPOINT;
    let is_sampled = attr.sample_period != 0;
    let reads_in_samples = attr.sample_type & u64::from(abi::PERF_SAMPLE_READ) != 0;
    match error.raw_os_error().unwrap_or(0) {
        libc::EPERM | libc::ENOSYS if machine.has_seccomp => Cause::Seccomp,
        libc::EACCES | libc::EPERM => diagnose_denial(attr, scope, machine),
        libc::ENOSYS => Cause::NoPerfEvents,
        libc::EMFILE | libc::ENFILE => Cause::OpenFiles,
        libc::ESRCH => Cause::TargetGone,
        libc::EBUSY => Cause::Busy,
        libc::ENOSPC if is_breakpoint => Cause::NoBreakpointLeft,
        libc::EINVAL if attr.freq() != 0 && attr.sample_period > machine.max_rate => {
            Cause::RateLimit { wanted: attr.sample_period, limit: machine.max_rate }
        }
        libc::EINVAL if reads_in_samples && attr.inherit() != 0 => Cause::LeaderSampling,
        libc::EINVAL | libc::EOPNOTSUPP if is_breakpoint => Cause::BadBreakpoint,
        _ if is_hardware && !machine.has_pmu => Cause::NoPmu,
        libc::EOPNOTSUPP if is_sampled && attr.precise_ip() == 0 => Cause::CannotSample,
        libc::EINVAL if is_sampled && attr.type_ >= abi::PERF_TYPE_MAX => Cause::CannotSample,
        libc::ENOENT | libc::ENXIO | libc::ENODEV | libc::EOPNOTSUPP => Cause::UnsupportedByProcessor,
        libc::EINVAL if is_hardware => Cause::UnsupportedByProcessor,
        _ => Cause::Other(error.to_string()),
    }
}

fn diagnose_denial(attr: &perf_event_attr, scope: Scope, machine: &Machine) -> Cause {
    let level = machine.paranoid;
    let (needs, forbids) = match scope {
        Scope::AllTasks | Scope::Cgroup(_) => (0, "watching whole CPUs"),
        _ if attr.exclude_kernel() == 0 => (1, "measuring the kernel"),
        _ => (2, "all profiling by ordinary users"),
    };
    let is_exempt = machine.is_admin || machine.has_perfmon && level <= 2;
    match scope {
        _ if level > needs && !is_exempt => Cause::Paranoid { level, needs, forbids },
        Scope::Task(tid) if !is_exempt && !procfs::may_inspect(tid) => Cause::TaskNotPermitted(tid.0),
        _ if machine.has_seccomp => Cause::Seccomp,
        _ => Cause::SecurityPolicy,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: Machine = Machine {
        paranoid: 2,
        max_rate: 500,
        has_pmu: true,
        is_admin: false,
        has_perfmon: false,
        has_seccomp: false,
    };

    fn cause_of(event: &str, scope: Scope, errno: i32, machine: Machine) -> Cause {
        let mut attr = Catalog::under("/nonexistent".as_ref()).parse(event).unwrap()[0].members[0].attr();
        attr.set_freq(1);
        attr.sample_period = if event.starts_with("cpu-clock") { 999 } else { 100 };
        diagnose(&attr, scope, &io::Error::from_raw_os_error(errno), &machine)
    }

    #[test]
    fn each_refusal_names_its_cause_and_what_to_type() {
        use Scope::{AllTasks, ThisThread};
        use libc::*;
        #[rustfmt::skip]
        let cases = [
            ("cycles", ThisThread, ENOENT, Machine { has_pmu: false, ..USER }, "no PMU", "-e cpu-clock"),
            ("cache-misses", ThisThread, ENOENT, USER, "does not have", "--list"),
            ("cycles:k", ThisThread, EACCES, USER, "paranoid is 2", "paranoid=1"),
            ("cycles:u", AllTasks, EACCES, USER, "whole CPUs", "paranoid=0"),
            ("cycles:u", ThisThread, EACCES, Machine { paranoid: 3, ..USER }, "paranoid is 3", "paranoid=2"),
            ("cycles:u", ThisThread, EACCES, Machine { paranoid: 4, has_perfmon: true, ..USER }, "is 4", "paranoid=2"),
            ("cycles:u", ThisThread, EPERM, Machine { has_seccomp: true, ..USER }, "seccomp", "--cap-add PERFMON"),
            ("cycles", ThisThread, EACCES, Machine { is_admin: true, ..USER }, "security module", "dmesg"),
            ("cpu-clock", ThisThread, EINVAL, USER, "max_sample_rate, which is 500", "-F 500"),
            ("cycles", ThisThread, EOPNOTSUPP, USER, "not sample", "pstat"),
            ("cycles", ThisThread, EMFILE, USER, "open files", "ulimit -Hn"),
            ("mem:0x1001:w", ThisThread, EINVAL, USER, "cannot watch", "multiple"),
        ];
        for (event, scope, errno, machine, reason, remedy) in cases {
            let cause = cause_of(event, scope, errno, machine);
            assert!(cause.reason().contains(reason), "{event}: {cause}");
            assert!(cause.remedy().unwrap().contains(remedy), "{event}: {cause}");
        }
    }
}
