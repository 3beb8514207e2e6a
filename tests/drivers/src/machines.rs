//! Each machine's counters, and the generic events that its driver knows.

/// Each variant names the code in Linux that it follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    /// `intel_skl_pebs_event_constraints`
    Skylake,
    /// `glc_get_event_constraints` and `tnt_get_event_constraints`
    AlderLake,
    /// `amd_pmu_hw_config`
    Zen,
    /// `armpmu_event_init`
    Arm,
}

pub struct CoreType {
    pub pmu: &'static str,
    /// The PMU's `type` in sysfs.
    pub kind: u32,
    /// The only CPU of this type, on a machine with several types of core. `None` if all CPUs are of this type.
    pub cpu: Option<u32>,
    pub general_counters: u32,
    /// For each fixed counter, the one event that it can count.
    pub fixed_counters: &'static [&'static str],
    /// The supported generic events besides `EVENTS_OF_ALL`, separated by spaces. Opening any other gives ENOENT.
    pub events: &'static str,
    /// The unsupported generic events that give EINVAL instead of ENOENT.
    pub invalid_events: &'static str,
    /// The files in the PMU's `events` folder in sysfs: (name, contents).
    pub named_events: &'static [(&'static str, &'static str)],
}

pub struct Machine {
    pub name: &'static str,
    pub modalias: &'static str,
    pub driver: Driver,
    /// Whether a generic event can name its PMU in the upper half of its config.
    pub takes_extended_type: bool,
    /// The watchdog holds a counter for `cycles` on each CPU.
    pub has_nmi_watchdog: bool,
    pub core_types: &'static [CoreType],
}

/// The generic events that every modelled PMU supports.
pub const EVENTS_OF_ALL: &str = "cycles instructions cache-references cache-misses branches branch-misses \
    L1-dcache-loads L1-icache-load-misses dTLB-loads dTLB-load-misses iTLB-load-misses branch-loads branch-load-misses";

const INTEL_MODALIAS: &str = "cpu:type:x86,ven0000fam0006mod0000:feature:";
const INTEL_FIXED_COUNTERS: &[&str] = &["instructions", "cycles", "ref-cycles"];
const INTEL_MEMORY_EVENTS: &[(&str, &str)] =
    &[("mem-loads", "event=0xcd,umask=0x1,ldlat=3"), ("mem-stores", "event=0xd0,umask=0x82")];

const NEOVERSE: CoreType = CoreType {
    pmu: "armv8_pmuv3_0",
    kind: 8,
    cpu: None,
    general_counters: 6,
    fixed_counters: &["cycles"],
    events: "bus-cycles stalled-cycles-frontend stalled-cycles-backend L1-dcache-load-misses L1-icache-loads \
        iTLB-loads LLC-loads LLC-load-misses",
    invalid_events: "",
    named_events: &[("cpu_cycles", "event=0x0011"), ("inst_retired", "event=0x0008")],
};

pub const MACHINES: [Machine; 5] = [
    Machine {
        name: "skylake",
        modalias: INTEL_MODALIAS,
        driver: Driver::Skylake,
        takes_extended_type: false,
        has_nmi_watchdog: true,
        core_types: &[CoreType {
            pmu: "cpu",
            kind: 4,
            cpu: None,
            general_counters: 4,
            fixed_counters: INTEL_FIXED_COUNTERS,
            events: "bus-cycles ref-cycles L1-dcache-load-misses L1-dcache-stores LLC-loads LLC-load-misses LLC-stores \
                LLC-store-misses dTLB-stores dTLB-store-misses iTLB-loads node-loads node-load-misses node-stores \
                node-store-misses",
            invalid_events: "",
            named_events: INTEL_MEMORY_EVENTS,
        }],
    },
    Machine {
        name: "alder-lake",
        modalias: INTEL_MODALIAS,
        driver: Driver::AlderLake,
        takes_extended_type: true,
        has_nmi_watchdog: true,
        core_types: &[
            CoreType {
                pmu: "cpu_core",
                kind: 4,
                cpu: Some(0),
                general_counters: 8,
                fixed_counters: INTEL_FIXED_COUNTERS,
                events: "bus-cycles ref-cycles L1-dcache-load-misses L1-dcache-stores LLC-loads LLC-load-misses \
                    LLC-stores LLC-store-misses dTLB-stores dTLB-store-misses node-loads node-load-misses",
                invalid_events: "iTLB-loads",
                named_events: INTEL_MEMORY_EVENTS,
            },
            CoreType {
                pmu: "cpu_atom",
                kind: 10,
                cpu: Some(1),
                general_counters: 6,
                fixed_counters: INTEL_FIXED_COUNTERS,
                events: "bus-cycles ref-cycles L1-dcache-stores L1-icache-loads LLC-loads LLC-load-misses LLC-stores \
                    LLC-store-misses dTLB-stores dTLB-store-misses",
                invalid_events: "iTLB-loads",
                named_events: &[
                    ("mem-loads", "event=0xd0,umask=0x5,ldlat=3"),
                    ("mem-stores", "event=0xd0,umask=0x6"),
                ],
            },
        ],
    },
    Machine {
        name: "zen4",
        modalias: "cpu:type:x86,ven0002fam0019mod0011:feature:",
        driver: Driver::Zen,
        takes_extended_type: false,
        has_nmi_watchdog: true,
        core_types: &[CoreType {
            pmu: "cpu",
            kind: 4,
            cpu: None,
            general_counters: 6,
            fixed_counters: &[],
            events: "stalled-cycles-frontend ref-cycles L1-dcache-load-misses L1-dcache-prefetches L1-icache-loads \
                iTLB-loads",
            invalid_events: "node-stores node-store-misses node-prefetches node-prefetch-misses",
            named_events: &[],
        }],
    },
    Machine {
        name: "neoverse",
        modalias: "cpu:type:aarch64:feature:",
        driver: Driver::Arm,
        takes_extended_type: true,
        has_nmi_watchdog: false,
        core_types: &[NEOVERSE],
    },
    Machine {
        name: "mixed-arm-6.1",
        modalias: "cpu:type:aarch64:feature:",
        driver: Driver::Arm,
        takes_extended_type: false,
        has_nmi_watchdog: false,
        core_types: &[
            CoreType { pmu: "armv8_cortex_a55", cpu: Some(0), ..NEOVERSE },
            CoreType { pmu: "armv8_cortex_a76", kind: 9, cpu: Some(1), ..NEOVERSE },
        ],
    },
];
