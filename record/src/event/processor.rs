//! What depends on the processor's maker, and cannot be learnt by opening an event.

use std::fs;
use std::path::Path;

use super::{Encoding, name_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    /// From Sandy Bridge to Cascade Lake, and the Atoms of that time: only some events can be precise.
    OlderIntel,
    /// Any Intel processor that is not in `OLDER_INTEL`.
    Intel,
    Amd,
    Arm,
    Other,
}

/// What happens after the driver has accepted a request for precise samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreciseSampling {
    Works,
    /// Samples arrive, but are no more precise than without the request.
    Ignored,
    /// The event opens, and then gives almost no samples.
    GivesNoSamples,
}

/// The `caps/pmu_name` of each PMU whose driver accepts precision on any event, even on one that cannot be precise.
const OLDER_INTEL: [&str; 9] = [
    "sandybridge",
    "ivybridge",
    "haswell",
    "broadwell",
    "skylake",
    "silvermont",
    "knights-landing",
    "goldmont",
    "bonnell",
];

/// On Intel, the generic events that count retired loads or stores. Only those have a data address.
const MEMORY_ACCESSES: [&str; 4] = ["L1-dcache-loads", "L1-dcache-stores", "dTLB-loads", "dTLB-stores"];
/// The other generic events that are counted when an instruction retires, and so can be precise on older Intel.
const RETIREMENTS: [&str; 6] =
    ["cycles", "instructions", "branches", "branch-misses", "branch-loads", "branch-load-misses"];

impl Processor {
    pub(super) fn under(sysfs: &Path) -> Self {
        let read = |file| fs::read_to_string(sysfs.join(file)).unwrap_or_default();
        let identity = read("devices/system/cpu/modalias");
        let is = |kind: &str| identity.starts_with(&format!("cpu:type:{kind}"));
        if is("x86,ven0000") {
            let pmu = read("bus/event_source/devices/cpu/caps/pmu_name");
            if OLDER_INTEL.contains(&pmu.trim()) { Self::OlderIntel } else { Self::Intel }
        } else if is("x86,ven0002") || is("x86,ven0009") {
            // These are the kernel's vendor numbers: 0 is Intel, 2 is AMD, and 9 is Hygon, which uses AMD's driver.
            Self::Amd
        } else if is("aarch64") {
            Self::Arm
        } else {
            Self::Other
        }
    }

    /// What a generic event counts here, for those that differ between makers.
    pub fn meaning_of(self, event: &str) -> Option<&'static str> {
        let (references, misses) = match self {
            Self::Intel | Self::OlderIntel => (
                "on Intel, requests that reached the last-level cache",
                "on Intel, misses in the last-level cache",
            ),
            Self::Amd => (
                "on AMD, requests that reached the level 2 cache",
                "on AMD, misses in the level 2 cache; the level 3 cache may still serve them",
            ),
            Self::Arm => (
                "on Arm, accesses to the level 1 data cache",
                "on Arm, refills of the level 1 data cache; a larger cache may still serve them",
            ),
            Self::Other => return None,
        };
        match event {
            "cache-references" => Some(references),
            "cache-misses" => Some(misses),
            _ => None,
        }
    }

    /// What would happen if this event asked for precision. On x86, a raw code is trusted to support it.
    pub fn precise_sampling(self, event: &Encoding) -> PreciseSampling {
        let is_of_retirement = |name: &str| MEMORY_ACCESSES.contains(&name) || RETIREMENTS.contains(&name);
        match (self, name_of(event.kind, event.config[0])) {
            (Self::Arm, _) => PreciseSampling::Ignored,
            (Self::OlderIntel, Some(name)) if !is_of_retirement(&name) => PreciseSampling::GivesNoSamples,
            (Self::OlderIntel, None) if event.lacks_precision => PreciseSampling::GivesNoSamples,
            _ => PreciseSampling::Works,
        }
    }

    /// Whether a precise sample of the event can tell which memory was touched.
    pub fn may_give_data_address(self, event: &Encoding) -> bool {
        match (self, name_of(event.kind, event.config[0])) {
            (Self::Arm, _) => false,
            (Self::Intel | Self::OlderIntel, Some(name)) => MEMORY_ACCESSES.contains(&&name[..]),
            _ => true,
        }
    }
}
