//! A ring that the events on one CPU share.

use std::io;

use super::{EventRing, OpenError};
use crate::event::{Refusal, dummy_attr};
use crate::sys::event_fd::{EventFd, Scope};

/// Each kind has its own ring where memory allows, so that a flood of one kind of record causes no loss of the other
/// kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingKind {
    Samples,
    /// Births, exits, names and mappings.
    Tasks,
    /// The times of context switches.
    Switches,
    /// Samples of the stacks at which threads block.
    SwitchStacks,
}

pub struct CpuRing {
    pub cpu: u32,
    pub kind: RingKind,
    pub ring: EventRing,
}

impl CpuRing {
    /// The ring wakes its reader each time that `wakeup_bytes` have been written.
    pub fn open(cpu: u32, kind: RingKind, bytes: usize, wakeup_bytes: usize) -> Result<Self, OpenError> {
        let mut attr = dummy_attr();
        attr.set_disabled(1);
        attr.set_watermark(1);
        attr.wakeup_events = wakeup_bytes as u32;
        // The event that owns the ring is opened on our own thread. An event on the target would report POLLHUP once
        // its thread exited, and could no longer be polled.
        let owner = EventFd::open(&attr, Scope::ThisThread, Some(cpu), None)
            .map_err(|error| OpenError::Refused(Refusal::of("a ring", &attr, Scope::ThisThread, &error)))?;
        Ok(Self { cpu, kind, ring: EventRing::map(owner.into(), bytes)? })
    }

    /// Redirects the records of an event on this CPU into this ring.
    pub fn collect_from(&self, event: &EventFd) -> io::Result<()> {
        event.send_records_to(&self.ring.owner)
    }
}

/// `rings` are sorted by CPU. A kind without a ring of its own shares that CPU's first ring.
pub fn find_ring(rings: &[CpuRing], cpu: u32, kind: RingKind) -> Option<&CpuRing> {
    let from_cpu = &rings[rings.partition_point(|ring| ring.cpu < cpu)..];
    from_cpu.iter().take_while(|ring| ring.cpu == cpu).find(|ring| ring.kind == kind).or(from_cpu.first())
}
