//! What the records of each attr (a `perf_event_attr`) are for.

use foldhash::HashMap;
use precord_format::EventId;

use crate::kernel::WakeupLayout;
use crate::recorder::Settings;

/// What one attr was opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttrPurpose {
    Samples(EventId),
    /// The stacks with which threads leave the CPU.
    SwitchStacks,
    /// The stacks with which threads are woken: by the target's threads, or by anything on the machine.
    Wakeups {
        layout: WakeupLayout,
        is_machine_wide: bool,
    },
    /// Mappings, names, starts, exits and switches.
    Tasks,
}

impl AttrPurpose {
    /// Whether the attr is opened once on each CPU, whatever the target is.
    pub fn is_machine_wide(self) -> bool {
        matches!(self, Self::Wakeups { is_machine_wide: true, .. })
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// For the recorder that the records go to.
    pub settings: Settings,
    /// Indexed by `SourceId`.
    pub sources: Vec<AttrPurpose>,
    /// For counts that are read in samples: the event of each of the kernel's ids.
    pub events_by_id: HashMap<u64, EventId>,
    /// Whether those counts are each thread's own, and not those of a CPU.
    pub counts_are_per_thread: bool,
    /// Duplicate samples must be filtered out. A thread that starts during an attach can both inherit an event and have
    /// one opened on it, and is then sampled twice.
    pub may_sample_twice: bool,
}
