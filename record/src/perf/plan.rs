//! What the records of each attr (a `perf_event_attr`) are for.

use std::time::Duration;

use foldhash::HashMap;
use precord_format::{Event, EventId, Run};

use crate::recorder::{BlockedTime, Settings, Share};

/// What one attr was opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttrPurpose {
    Samples(EventId),
    /// The stacks with which threads leave the CPU.
    SwitchStacks,
    /// Mappings, names, starts, exits and switches.
    Tasks,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub run: Run,
    pub events: Vec<Event>,
    /// Indexed by `SourceId`.
    pub sources: Vec<AttrPurpose>,
    /// For counts that are read in samples: the event of each of the kernel's ids.
    pub events_by_id: HashMap<u64, EventId>,
    /// Whether those counts are each thread's own, and not those of a CPU.
    pub reads_per_thread: bool,
    /// Duplicate samples must be filtered out. A thread that starts during an attach can both inherit an event and have
    /// one opened on it, and is then sampled twice.
    pub may_sample_twice: bool,
    pub off_cpu: Option<EventId>,
    pub names_at_each_flush: bool,
    pub keep_last: Option<Duration>,
    pub share: Share,
}

impl Plan {
    pub fn recorder_settings(&self) -> Settings {
        let has_stacks = self.sources.contains(&AttrPurpose::SwitchStacks);
        Settings {
            run: self.run.clone(),
            events: self.events.clone(),
            blocked_time: self.off_cpu.map(|event| BlockedTime { event, has_stacks }),
            names_at_each_flush: self.names_at_each_flush,
            keep_last: self.keep_last,
            share: self.share,
        }
    }
}
