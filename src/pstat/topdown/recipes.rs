//! The events and formulas of the first level of top-down analysis, for each design of core.

use super::Category::{self, BackendBound, BadSpeculation, FrontendBound, Retiring, SmtContention};

pub struct Recipe {
    /// Each event's name in the formulas, and its terms for the PMU.
    pub events: Vec<(&'static str, String)>,
    /// The formula of each category's fraction of the slots.
    pub fractions: Vec<(Category, String)>,
}

/// Events that the PMU lists in sysfs under these names.
fn listed(names: &[&'static str]) -> Vec<(&'static str, String)> {
    names.iter().map(|name| (*name, name.to_string())).collect()
}

/// Events that are given by their codes, as (name, terms).
fn coded(events: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    events.iter().map(|(name, terms)| (*name, terms.to_string())).collect()
}

/// Intel's events that each count the slots of one category.
const INTEL_CATEGORIES: [&str; 4] =
    ["topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound"];

fn share_of_intel_categories(event: &str) -> String {
    format!("{event} / ({})", INTEL_CATEGORIES.join(" + "))
}

/// For an Intel core that counts each category, where we know of no corrections to those counts.
pub fn intel_uncorrected(has_slots: bool) -> Recipe {
    let leader = if has_slots { listed(&["slots"]) } else { Vec::new() };
    Recipe {
        events: [leader, listed(&INTEL_CATEGORIES)].concat(),
        fractions: vec![
            (FrontendBound, share_of_intel_categories("topdown-fe-bound")),
            (BackendBound, share_of_intel_categories("topdown-be-bound")),
            (BadSpeculation, share_of_intel_categories("topdown-bad-spec")),
            (Retiring, share_of_intel_categories("topdown-retiring")),
        ],
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IntelCore {
    /// Also Tiger Lake and Rocket Lake.
    IceLake,
    /// The large cores from Alder Lake and Sapphire Rapids to Meteor Lake and Granite Rapids.
    GoldenCove,
}

/// For Intel's large cores that have the `slots` counter. They count dropped operations as frontend bound, and Ice Lake
/// counts too few backend slots after each pipeline flush.
pub fn intel_with_slots(core: IntelCore) -> Recipe {
    let mut events = intel_uncorrected(true).events;
    let frontend =
        format!("{} - int_misc.uop_dropping / slots", share_of_intel_categories("topdown-fe-bound"));
    let mut backend = share_of_intel_categories("topdown-be-bound");
    let retiring = share_of_intel_categories("topdown-retiring");
    if core == IntelCore::IceLake {
        events.extend(coded(&[
            ("int_misc.uop_dropping", "event=0x0d,umask=0x10"),
            ("int_misc.clears_count", "event=0x0d,umask=0x01,cmask=1,edge"),
        ]));
        backend += " + 5 * int_misc.clears_count / slots";
    } else {
        events.extend(coded(&[("int_misc.uop_dropping", "event=0xad,umask=0x10")]));
    }
    let rest = format!("max(1 - ({frontend} + {backend} + {retiring}), 0)");
    Recipe {
        events,
        fractions: vec![
            (FrontendBound, frontend),
            (BackendBound, backend),
            (BadSpeculation, rest),
            (Retiring, retiring),
        ],
    }
}

/// The small cores of Alder Lake and Raptor Lake.
pub fn gracemont() -> Recipe {
    let slots = "(5 * cpu_clk_unhalted.core)";
    Recipe {
        events: coded(&[
            ("cpu_clk_unhalted.core", "event=0x3c"),
            ("topdown-fe-bound", "event=0x71"),
            ("topdown-be-bound", "event=0x74"),
            ("topdown-retiring", "event=0xc2"),
        ]),
        fractions: vec![
            (FrontendBound, format!("topdown-fe-bound / {slots}")),
            (BackendBound, format!("topdown-be-bound / {slots}")),
            (
                BadSpeculation,
                format!("1 - (topdown-fe-bound + topdown-be-bound + topdown-retiring) / {slots}"),
            ),
            (Retiring, format!("topdown-retiring / {slots}")),
        ],
    }
}

/// The small cores of Meteor Lake, and Sierra Forest. The events are given by code, because on Meteor Lake sysfs lists
/// another design's code for `topdown-retiring`.
pub fn crestmont() -> Recipe {
    let slots = "(6 * cpu_clk_unhalted.core)";
    Recipe {
        events: coded(&[
            ("cpu_clk_unhalted.core", "event=0x3c"),
            ("topdown-fe-bound", "event=0x71"),
            ("topdown-be-bound", "event=0x74"),
            ("topdown-bad-spec", "event=0x73"),
            ("topdown-retiring", "event=0x72"),
        ]),
        fractions: vec![
            (FrontendBound, format!("topdown-fe-bound / {slots}")),
            (BackendBound, format!("topdown-be-bound / {slots}")),
            (BadSpeculation, format!("topdown-bad-spec / {slots}")),
            (Retiring, format!("topdown-retiring / {slots}")),
        ],
    }
}

/// How two hardware threads share a core's slots, on an Intel core that has no `slots` counter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Smt {
    /// Whole cores are counted, and each has one thread.
    Off,
    /// Both threads of each core are counted.
    WholeCores,
    /// One thread is counted. `may_count_sibling` says whether it has a sibling that we may count too.
    OneThread { may_count_sibling: bool },
}

/// From Sandy Bridge to Cascade Lake.
pub fn intel_without_slots(is_skylake: bool, smt: Smt) -> Recipe {
    let recovering = if is_skylake { "event=0x0d,umask=0x01" } else { "event=0x0d,umask=0x03,cmask=1" };
    let mut events = coded(&[
        ("idq_uops_not_delivered.core", "event=0x9c,umask=0x01"),
        ("uops_issued.any", "event=0x0e,umask=0x01"),
        ("uops_retired.retire_slots", "event=0xc2,umask=0x02"),
    ]);
    let recovery_cycles = if matches!(smt, Smt::WholeCores | Smt::OneThread { may_count_sibling: true }) {
        events.push(("int_misc.recovery_cycles_any", format!("{recovering},any")));
        "int_misc.recovery_cycles_any / 2"
    } else {
        events.push(("int_misc.recovery_cycles", recovering.into()));
        "int_misc.recovery_cycles"
    };
    let cycles = if smt == Smt::WholeCores {
        events.extend(coded(&[("cpu_clk_unhalted.thread_any", "event=0x3c,any")]));
        "cpu_clk_unhalted.thread_any / 2"
    } else if smt == Smt::Off {
        events.extend(coded(&[("cpu_clk_unhalted.thread", "event=0x3c")]));
        "cpu_clk_unhalted.thread"
    } else {
        events.extend(coded(&[
            ("cpu_clk_unhalted.thread", "event=0x3c"),
            ("cpu_clk_unhalted.one_thread_active", "event=0x3c,umask=0x02"),
            ("cpu_clk_unhalted.ref_xclk", "event=0x3c,umask=0x01"),
        ]));
        // A thread has all of the core's cycles while it runs alone, and half of them otherwise.
        "cpu_clk_unhalted.thread / 2 * (1 + cpu_clk_unhalted.one_thread_active / cpu_clk_unhalted.ref_xclk)"
    };
    let slots = format!("(4 * {cycles})");
    let frontend = format!("idq_uops_not_delivered.core / {slots}");
    let bad_speculation =
        format!("(uops_issued.any - uops_retired.retire_slots + 4 * {recovery_cycles}) / {slots}");
    let retiring = format!("uops_retired.retire_slots / {slots}");
    let rest = format!("1 - ({frontend} + {bad_speculation} + {retiring})");
    Recipe {
        events,
        fractions: vec![
            (FrontendBound, frontend),
            (BackendBound, rest),
            (BadSpeculation, bad_speculation),
            (Retiring, retiring),
        ],
    }
}

pub fn zen(slots_per_cycle: u32, has_smt: bool) -> Recipe {
    const FRONTEND: &str = "de_no_dispatch_per_slot.no_ops_from_frontend";
    const BACKEND: &str = "de_no_dispatch_per_slot.backend_stalls";
    let slots = format!("({slots_per_cycle} * ls_not_halted_cyc)");
    let mut fractions = vec![
        (FrontendBound, format!("{FRONTEND} / {slots}")),
        (BackendBound, format!("{BACKEND} / {slots}")),
        (BadSpeculation, format!("(de_src_op_disp.all - ex_ret_ops) / {slots}")),
        (Retiring, format!("ex_ret_ops / {slots}")),
    ];
    if has_smt {
        // SMT contention has an event of its own, but a sixth event would not fit the counters while the NMI watchdog
        // holds one. So it is computed as the slots that are left over.
        fractions.push((
            SmtContention,
            format!("max(1 - ({FRONTEND} + {BACKEND} + de_src_op_disp.all) / {slots}, 0)"),
        ));
    }
    let events = coded(&[
        ("ls_not_halted_cyc", "event=0x76"),
        (FRONTEND, "event=0x1a0,umask=0x01"),
        (BACKEND, "event=0x1a0,umask=0x1e"),
        ("de_src_op_disp.all", "event=0xaa,umask=0x07"),
        ("ex_ret_ops", "event=0xc1"),
    ]);
    Recipe { events, fractions }
}

/// What differs between Arm's cores.
#[derive(Clone, Copy, Default)]
pub struct ArmCore {
    pub slots_per_cycle: u32,
    /// For each mispredicted branch, the cycles that are counted as frontend stalls but are bad speculation.
    pub frontend_cycles_per_miss: u32,
    /// The same for backend stalls.
    pub backend_cycles_per_miss: u32,
    /// The first revisions of Neoverse N2 count one frontend stall too many in each cycle.
    pub overcounts_stalls: bool,
}

pub fn arm(core: ArmCore) -> Recipe {
    let slots = format!("({} * cpu_cycles)", core.slots_per_cycle);
    let excess = if core.overcounts_stalls { " - cpu_cycles" } else { "" };
    let not_stalled = format!("(1 - (stall_slot{excess}) / {slots})");
    let mut events = listed(&[
        "cpu_cycles",
        "stall_slot_frontend",
        "stall_slot_backend",
        "stall_slot",
        "op_spec",
        "op_retired",
    ]);
    let mut frontend = format!("(stall_slot_frontend{excess}) / {slots}");
    let mut backend = format!("stall_slot_backend / {slots}");
    let mut bad_speculation = format!("(1 - op_retired / op_spec) * {not_stalled}");
    let cycles_per_miss = core.frontend_cycles_per_miss + core.backend_cycles_per_miss;
    if cycles_per_miss > 0 {
        events.extend(listed(&["br_mis_pred"]));
        frontend += &format!(" - {} * br_mis_pred / cpu_cycles", core.frontend_cycles_per_miss);
        backend += &format!(" - {} * br_mis_pred / cpu_cycles", core.backend_cycles_per_miss);
        bad_speculation += &format!(" + {cycles_per_miss} * br_mis_pred / cpu_cycles");
    }
    Recipe {
        events,
        fractions: vec![
            (FrontendBound, frontend),
            (BackendBound, backend),
            (BadSpeculation, bad_speculation),
            (Retiring, format!("op_retired / op_spec * {not_stalled}")),
        ],
    }
}
