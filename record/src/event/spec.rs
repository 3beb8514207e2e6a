//! An event as the user named it, before the kernel has been asked.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use precord_format::{Rate, Unit};

use super::{Modifiers, Precision, Usage};

/// The attr fields that select an event on one PMU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    /// The attr's `type`.
    pub kind: u32,
    /// `config` to `config3`. A breakpoint keeps its address and length in the second and third.
    pub config: [u64; 4],
    /// The attr's `bp_type`: whether a breakpoint fires on reads, writes or execution.
    pub breakpoint_access: u32,
    /// The CPUs that can count it, if not all can.
    pub cpus: Option<Vec<u32>>,
    /// The name of its PMU, if those CPUs are one type of core.
    pub core_type: Option<String>,
    /// The vendor's table says that the event cannot take precise samples.
    pub lacks_precision: bool,
}

impl Encoding {
    pub fn new(kind: u32, config: u64) -> Self {
        Self { kind, config: [config, 0, 0, 0], ..Self::default() }
    }

    pub fn works_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    pub fn apply_to(&self, attr: &mut perf_event_attr) {
        attr.type_ = self.kind;
        attr.config = self.config[0];
        attr.config1 = self.config[1];
        attr.config2 = self.config[2];
        attr.config3 = self.config[3];
        attr.bp_type = self.breakpoint_access;
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventSpec {
    /// As the user wrote it.
    pub name: String,
    /// One for each type of core. Never empty.
    pub encodings: Vec<Encoding>,
    pub modifiers: Modifiers,
    /// From a `period=` or `freq=` term.
    pub rate: Option<Rate>,
    /// What a count is multiplied by, and the unit of the result, where sysfs says so.
    pub scale: Option<(f64, String)>,
    /// The PMU watches a part of the machine, such as a memory controller, and knows nothing of tasks.
    pub is_uncore: bool,
    /// Set for an event that has no perf counter, such as `user_time`. The encoding is then that of the dummy event.
    pub usage: Option<Usage>,
}

impl EventSpec {
    pub fn encoding(&self) -> &Encoding {
        &self.encodings[0]
    }

    /// The event and its modifiers, with nothing about sampling or counting.
    pub fn attr(&self) -> perf_event_attr {
        let mut attr = perf_event_attr::default();
        self.encoding().apply_to(&mut attr);
        self.modifiers.apply_to(&mut attr);
        if self.modifiers.precision == Some(Precision::Best) && !self.is_hardware() {
            // Software events accept any precision, and it means nothing.
            attr.set_precise_ip(0);
        }
        attr
    }

    /// Whether it counts on the processor's own counters.
    pub fn is_hardware(&self) -> bool {
        let Encoding { kind, cpus, .. } = self.encoding();
        [abi::PERF_TYPE_HARDWARE, abi::PERF_TYPE_HW_CACHE, abi::PERF_TYPE_RAW].contains(kind)
            || cpus.is_some() && !self.is_uncore
    }

    /// Whether it is a software event with one of these `PERF_COUNT_SW_*` numbers.
    pub fn is_software(&self, configs: &[u32]) -> bool {
        let Encoding { kind, config, .. } = self.encoding();
        *kind == abi::PERF_TYPE_SOFTWARE && configs.iter().any(|one| u64::from(*one) == config[0])
    }

    pub fn unit(&self) -> Unit {
        let is_clock = self.is_software(&[abi::PERF_COUNT_SW_CPU_CLOCK, abi::PERF_COUNT_SW_TASK_CLOCK]);
        if is_clock { Unit::Nanoseconds } else { Unit::Events }
    }

    /// With the kernel excluded, such an event opens and then counts nothing.
    pub fn happens_only_in_kernel(&self) -> bool {
        use abi::{
            PERF_COUNT_SW_CGROUP_SWITCHES, PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS,
        };
        self.is_software(&[
            PERF_COUNT_SW_CONTEXT_SWITCHES,
            PERF_COUNT_SW_CPU_MIGRATIONS,
            PERF_COUNT_SW_CGROUP_SWITCHES,
        ]) || self.encoding().kind == abi::PERF_TYPE_TRACEPOINT && !self.name.starts_with("syscalls:")
    }

    /// Intel's events for loads and stores count nothing unless they are precise.
    pub fn needs_precision(&self) -> bool {
        let is_memory_event =
            |word: &str| ["mem-loads", "mem-stores"].iter().any(|name| name.eq_ignore_ascii_case(word));
        self.is_hardware()
            && (self.name.split(['/', ',', ':']).any(is_memory_event)
                || self.name.to_lowercase().contains("load_latency"))
    }

    /// Whether it is one of Intel's `topdown-` events that are fractions of `slots`, and count only in a group that
    /// `slots` leads.
    pub fn needs_slots_leader(&self) -> bool {
        // These events have the codes 0x8000, 0x8100 and so on, up to 0x8700.
        let has_topdown_code = |encoding: &Encoding| encoding.config[0] & !0x0700 == 0x8000;
        self.is_hardware() && self.name.contains("topdown") && self.encodings.iter().any(has_topdown_code)
    }

    /// Returns `name` with `u` added to the modifiers as perf does when the kernel had to be left out.
    pub fn name_with_user_modifier(&self, name: &str) -> String {
        let ends_with_modifiers = name.ends_with('/') || self.modifiers.are_in_event_name;
        format!("{name}{}u", if ends_with_modifiers { "" } else { ":" })
    }
}

/// Events that are on the counters together or not at all. Most groups have one member.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// The first is the leader.
    pub members: Vec<EventSpec>,
}

impl Group {
    /// Whether only the leader is sampled, and the others are read at each of its samples.
    pub fn is_leader_sampled(&self) -> bool {
        self.members[0].modifiers.read_in_samples
    }
}
