//! The events that callgrind can simulate, each as a sum of callgrind's own counters.

use super::Error;
use crate::event::{EventSpec, name_of};

pub const DEFAULT_EVENTS: &str = "instructions,cache-misses";

/// Each row is a generic event, and the counters that add up to it.
///
/// In a counter's name, `I` is an instruction fetch and `D` a data access. `1m` is a miss in the level 1 cache, and
/// `Lm` a miss in the last-level cache. `r` is a read and `w` a write. `Bc` is a conditional branch and `Bi` an
/// indirect one; an `m` after those is a misprediction.
const EVENTS: [(&str, &[&str]); 15] = [
    ("instructions", &["Ir"]),
    ("cache-references", &["I1mr", "D1mr", "D1mw"]),
    ("cache-misses", &["ILmr", "DLmr", "DLmw"]),
    ("branches", &["Bc", "Bi"]),
    ("branch-misses", &["Bcm", "Bim"]),
    ("L1-dcache-loads", &["Dr"]),
    ("L1-dcache-load-misses", &["D1mr"]),
    ("L1-dcache-stores", &["Dw"]),
    ("L1-dcache-store-misses", &["D1mw"]),
    ("L1-icache-loads", &["Ir"]),
    ("L1-icache-load-misses", &["I1mr"]),
    ("LLC-loads", &["D1mr"]),
    ("LLC-load-misses", &["DLmr"]),
    ("LLC-stores", &["D1mw"]),
    ("LLC-store-misses", &["DLmw"]),
];

pub(super) fn names() -> Vec<&'static str> {
    EVENTS.iter().map(|(name, _)| *name).collect()
}

#[derive(Clone, Debug)]
pub struct SimulatedEvent {
    /// As the user wrote it.
    pub name: String,
    pub generic_name: &'static str,
    pub(super) counters: &'static [&'static str],
}

impl SimulatedEvent {
    pub fn of(spec: &EventSpec) -> Result<Self, Error> {
        let name = spec.name.clone();
        let generic = name_of(spec.encoding().kind, spec.encoding().config[0]);
        let Some(&(generic_name, counters)) =
            EVENTS.iter().find(|(known, _)| Some(*known) == generic.as_deref())
        else {
            return Err(Error::Event { name });
        };
        if spec.modifiers.names_privilege_levels() && !spec.modifiers.user {
            return Err(Error::Kernel { name });
        }
        Ok(Self { name, generic_name, counters })
    }

    pub(super) fn needs_branch_predictor(&self) -> bool {
        self.counters[0].starts_with('B')
    }

    pub(super) fn needs_caches(&self) -> bool {
        self.counters != ["Ir"] && !self.needs_branch_predictor()
    }
}
