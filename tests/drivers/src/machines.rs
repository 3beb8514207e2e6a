//! Each machine's counters, and the generic events that its driver knows.

/// Each variant names the code in Linux that it follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    /// `intel_skl_pebs_event_constraints`
    Skylake,
    /// `glc_get_event_constraints` and `tnt_get_event_constraints`
    AlderLake,
    /// `icl_get_event_constraints`
    IceLake,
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
    /// Whether it has the counter `slots`, with the top-down events that are fractions of it.
    pub has_slots: bool,
    /// (event name, occurrences per nanosecond). Events that are not listed happen once per nanosecond.
    pub rates: &'static [(&'static str, f64)],
}

pub struct Machine {
    pub name: &'static str,
    /// The contents of /sys/devices/system/cpu/modalias, which identifies the processor.
    pub modalias: &'static str,
    pub driver: Driver,
    /// Whether a generic event can name its PMU in the upper half of its config.
    pub takes_extended_type: bool,
    /// The watchdog holds a counter for `cycles` on each CPU.
    pub has_nmi_watchdog: bool,
    pub has_smt: bool,
    pub core_types: &'static [CoreType],
}

/// The generic events that every modelled PMU supports.
pub const EVENTS_OF_ALL: &str = "cycles instructions cache-references cache-misses branches branch-misses \
    L1-dcache-loads L1-icache-load-misses dTLB-loads dTLB-load-misses iTLB-load-misses branch-loads branch-load-misses";

const INTEL_MODALIAS: &str = "cpu:type:x86,ven0000fam0006mod0000:feature:";
const INTEL_FIXED_COUNTERS: &[&str] = &["instructions", "cycles", "ref-cycles"];
const INTEL_MEMORY_EVENTS: &[(&str, &str)] =
    &[("mem-loads", "event=0xcd,umask=0x1,ldlat=3"), ("mem-stores", "event=0xd0,umask=0x82")];

const SLOTS_RATES: &[(&str, f64)] = &[
    ("r400", 5.0),
    ("r8000", 1.5),
    ("r8100", 0.5),
    ("r8200", 1.0),
    ("r8300", 2.0),
    ("r100d", 0.1),
    ("r10ad", 0.1),
    ("r104010d", 0.03),
];

/// A Neoverse V2.
const NEOVERSE: CoreType = CoreType {
    pmu: "armv8_pmuv3_0",
    kind: 8,
    cpu: None,
    general_counters: 6,
    fixed_counters: &["cycles"],
    events: "bus-cycles stalled-cycles-frontend stalled-cycles-backend L1-dcache-load-misses L1-icache-loads \
        iTLB-loads LLC-loads LLC-load-misses",
    invalid_events: "",
    named_events: &[
        ("cpu_cycles", "event=0x0011"),
        ("inst_retired", "event=0x0008"),
        ("br_mis_pred", "event=0x0010"),
        ("op_retired", "event=0x003a"),
        ("op_spec", "event=0x003b"),
        ("stall_slot_backend", "event=0x003d"),
        ("stall_slot_frontend", "event=0x003e"),
        ("stall_slot", "event=0x003f"),
    ],
    has_slots: false,
    rates: &[("r10", 0.01), ("r3a", 3.0), ("r3b", 4.0), ("r3d", 3.0), ("r3e", 1.0), ("r3f", 4.0)],
};

pub const MACHINES: [Machine; 6] = [
    Machine {
        name: "skylake",
        modalias: INTEL_MODALIAS,
        driver: Driver::Skylake,
        takes_extended_type: false,
        has_nmi_watchdog: true,
        has_smt: true,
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
            has_slots: false,
            rates: &[
                ("r19c", 0.6),
                ("r10e", 1.2),
                ("r2c2", 0.9),
                ("r10d", 0.015),
                ("r20010d", 0.03),
                ("r23c", 0.5),
                ("r20003c", 1.5),
            ],
        }],
    },
    Machine {
        name: "ice-lake",
        modalias: INTEL_MODALIAS,
        driver: Driver::IceLake,
        takes_extended_type: false,
        has_nmi_watchdog: true,
        has_smt: true,
        core_types: &[CoreType {
            pmu: "cpu",
            kind: 4,
            cpu: None,
            general_counters: 8,
            fixed_counters: INTEL_FIXED_COUNTERS,
            events: "bus-cycles ref-cycles",
            invalid_events: "",
            named_events: INTEL_MEMORY_EVENTS,
            has_slots: true,
            rates: SLOTS_RATES,
        }],
    },
    Machine {
        name: "alder-lake",
        modalias: INTEL_MODALIAS,
        driver: Driver::AlderLake,
        takes_extended_type: true,
        has_nmi_watchdog: true,
        has_smt: true,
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
                has_slots: true,
                rates: SLOTS_RATES,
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
                    ("topdown-fe-bound", "event=0x71,umask=0x0"),
                    ("topdown-be-bound", "event=0x74,umask=0x0"),
                    ("topdown-bad-spec", "event=0x73,umask=0x0"),
                    ("topdown-retiring", "event=0xc2,umask=0x0"),
                ],
                has_slots: false,
                rates: &[("r71", 0.5), ("r74", 3.0), ("rc2", 1.25)],
            },
        ],
    },
    Machine {
        name: "zen4",
        modalias: "cpu:type:x86,ven0002fam0019mod0011:feature:",
        driver: Driver::Zen,
        takes_extended_type: false,
        has_nmi_watchdog: true,
        has_smt: true,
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
            has_slots: false,
            rates: &[("r1000001a0", 0.6), ("r100001ea0", 2.4), ("r7aa", 2.1), ("rc1", 1.8)],
        }],
    },
    Machine {
        name: "neoverse",
        modalias: "cpu:type:aarch64:feature:",
        driver: Driver::Arm,
        takes_extended_type: true,
        has_nmi_watchdog: false,
        has_smt: false,
        core_types: &[NEOVERSE],
    },
    Machine {
        name: "mixed-arm-6.1",
        modalias: "cpu:type:aarch64:feature:",
        driver: Driver::Arm,
        takes_extended_type: false,
        has_nmi_watchdog: false,
        has_smt: false,
        core_types: &[
            CoreType { pmu: "armv8_cortex_a55", cpu: Some(0), named_events: &[], ..NEOVERSE },
            CoreType { pmu: "armv8_cortex_a76", kind: 9, cpu: Some(1), named_events: &[], ..NEOVERSE },
        ],
    },
];
