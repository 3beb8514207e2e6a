//! Which recipe suits a type of core.

use precord_record::count::try_counting;
use precord_record::event::{Catalog, CorePmu, Processor};

use super::recipes::{self, ArmCore, IntelCore, Recipe, Smt};

/// The recipe for one type of core, or the reason why there is none.
pub fn recipe_for(
    pmu: &CorePmu,
    catalog: &Catalog,
    watches_whole_cores: bool,
) -> Result<Recipe, &'static str> {
    match catalog.processor() {
        Processor::Intel | Processor::OlderIntel => intel(pmu, catalog, watches_whole_cores),
        Processor::Amd => amd(catalog),
        Processor::Arm => arm(pmu),
        Processor::Other => Err("it knows only processors by Intel, AMD and Arm"),
    }
}

fn intel(pmu: &CorePmu, catalog: &Catalog, watches_whole_cores: bool) -> Result<Recipe, &'static str> {
    let has_categories = pmu.has_event("topdown-fe-bound");
    let has_slots = pmu.has_event("slots");
    Ok(match &pmu.design[..] {
        "sandybridge" | "ivybridge" | "haswell" | "broadwell" | "skylake" => {
            let smt = match (watches_whole_cores, catalog.is_smt_active()) {
                (true, false) => Smt::Off,
                (true, true) => Smt::WholeCores,
                (false, has_smt) => {
                    Smt::OneThread { may_count_sibling: has_smt && may_count_sibling(catalog) }
                }
            };
            recipes::intel_without_slots(pmu.design == "skylake", smt)
        }
        _ if !has_categories => {
            return Err(
                "the kernel lists no topdown events for this processor, as is usual in a virtual machine",
            );
        }
        "icelake" if has_slots => recipes::intel_with_slots(IntelCore::IceLake),
        "sapphire_rapids" | "granite_rapids" | "alderlake_hybrid" | "meteorlake_hybrid" if has_slots => {
            recipes::intel_with_slots(IntelCore::GoldenCove)
        }
        "gracemont" | "alderlake_hybrid" => recipes::gracemont(),
        "crestmont" | "meteorlake_hybrid" => recipes::crestmont(),
        _ => recipes::intel_uncorrected(has_slots),
    })
}

/// An event with `any` also counts the core's other thread, so the kernel refuses it to ordinary users.
fn may_count_sibling(catalog: &Catalog) -> bool {
    catalog.parse("cpu/event=0x3c,any/").is_ok_and(|groups| try_counting(&groups[0].members[0]).is_ok())
}

fn amd(catalog: &Catalog) -> Result<Recipe, &'static str> {
    const BEFORE_ZEN_4: &str = "AMD's processors have its events only from Zen 4 on";
    let slots_per_cycle = match catalog.family_and_model().ok_or(BEFORE_ZEN_4)? {
        // Zen 3 and Zen 4 share a family.
        (..0x19, _) | (0x19, 0x00..=0x0f | 0x20..=0x2f | 0x40..=0x5f) => return Err(BEFORE_ZEN_4),
        (0x19, _) => 6,
        (0x1a, _) => 8,
        _ => return Err("this processor is too new for us to know how many slots it has"),
    };
    Ok(recipes::zen(slots_per_cycle, catalog.is_smt_active()))
}

fn arm(pmu: &CorePmu) -> Result<Recipe, &'static str> {
    /// The maker and part numbers in an Arm core's identity register, without its revision.
    const DESIGN_BITS: u64 = 0xff00_fff0;
    const NEOVERSE_V1: u64 = 0x4100_d400;
    const NEOVERSE_N2: u64 = 0x4100_d490;
    const NEOVERSE_V2: u64 = 0x4100_d4f0;
    /// Revision r0p3 of Neoverse N2, the first that does not overcount stalls.
    const FIRST_FIXED_N2: u64 = 0x410f_d493;
    /// Microsoft's build of an early Neoverse N2.
    const COBALT_100: u64 = 0x6d00_d490;

    if !["stall_slot", "op_spec"].iter().all(|event| pmu.has_event(event)) {
        return Err("this core does not count stalled slots; Neoverse does from V1 and N2 on");
    }
    let identity = pmu.arm_identity.unwrap_or(0);
    let v2 = ArmCore {
        slots_per_cycle: 8,
        frontend_cycles_per_miss: 1,
        backend_cycles_per_miss: 3,
        ..ArmCore::default()
    };
    let mut core = match identity & DESIGN_BITS {
        NEOVERSE_V1 => ArmCore { slots_per_cycle: 8, frontend_cycles_per_miss: 4, ..ArmCore::default() },
        NEOVERSE_V2 => v2,
        NEOVERSE_N2 => ArmCore { slots_per_cycle: 5, overcounts_stalls: identity < FIRST_FIXED_N2, ..v2 },
        COBALT_100 => ArmCore { slots_per_cycle: 5, overcounts_stalls: true, ..v2 },
        _ => ArmCore::default(),
    };
    // Prefer the kernel's number of slots. A virtual machine may hide it, and then the design's number is used.
    core.slots_per_cycle = pmu.slots_per_cycle.unwrap_or(core.slots_per_cycle);
    if core.slots_per_cycle == 0 {
        return Err("the kernel does not say how many slots this core has in a cycle");
    }
    Ok(recipes::arm(core))
}
