//! The rings of every CPU, as large as is useful and allowed.

use std::io;

use precord_format::CallGraph;

use super::attrs::Attrs;
use super::{Error, Options};
use crate::event::{Refusal, dummy_attr};
use crate::sys::event_fd::{EventFd, Scope};
use crate::sys::ring::Ring;
use crate::sys::system::page_size;

/// Each kind has its own ring where memory allows, so that a flood of one loses none of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingKind {
    Samples,
    Tasks,
    Switches,
    SwitchStacks,
}

pub struct CpuRing {
    pub cpu: u32,
    pub kind: RingKind,
    /// An event of our own. One on the target would hang up when its thread exits, and wake us no more.
    pub owner: EventFd,
    pub ring: Ring,
}

/// The sizes for one CPU. The first is that of the samples.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    rings: Vec<(RingKind, usize)>,
    /// Below this, the ring of samples cannot hold two.
    smallest: usize,
}

/// Every user may lock this much for each CPU, whatever `ulimit -l` says.
const ALLOWANCE: usize = 512 << 10;
const SMALLEST_SIDE_RING: usize = 64 << 10;

impl Sizes {
    pub fn wanted(options: &Options, attrs: &Attrs, cpus: usize) -> Result<Self, Error> {
        /// How long the drain thread may be kept off the CPU without a loss.
        const SLACK_SECONDS: f64 = 0.06;
        let record = if options.call_graph == CallGraph::Dwarf {
            (options.stack_bytes as usize + 1024).min(1 << 16)
        } else {
            1024
        };
        let smallest = (2 * record).next_power_of_two().max(page_size());
        let ceiling = ((512 << 20) / cpus.next_power_of_two()).clamp(ALLOWANCE, 32 << 20);
        let useful = (attrs.samples_a_second() * SLACK_SECONDS * record as f64).min(ceiling as f64) as usize;
        let samples =
            options.ring_bytes.unwrap_or(useful.max(ALLOWANCE)).next_power_of_two().max(page_size());
        if samples < smallest {
            return Err(Error::RingTooSmall { kib: samples >> 10, needed_pages: smallest / page_size() });
        }
        let others = [
            (RingKind::Tasks, 256 << 10),
            (RingKind::Switches, 2 << 20),
            (RingKind::SwitchStacks, ceiling.min(16 << 20)),
        ];
        let is_used = |(kind, _): &(RingKind, usize)| attrs.groups.iter().any(|group| group[0].ring == *kind);
        Ok(Self {
            rings: [(RingKind::Samples, samples)]
                .into_iter()
                .chain(others.into_iter().filter(is_used))
                .collect(),
            smallest,
        })
    }

    /// Gives up what is least missed. False if nothing is left to give.
    fn shrink(&mut self) -> bool {
        let floor = |kind| match kind {
            RingKind::Samples | RingKind::SwitchStacks => ALLOWANCE,
            RingKind::Tasks | RingKind::Switches => SMALLEST_SIDE_RING.max(page_size()),
        };
        let roomy = self.rings.iter_mut().filter(|(kind, bytes)| *bytes > floor(*kind));
        if let Some((_, bytes)) = roomy.max_by_key(|(_, bytes)| *bytes) {
            *bytes /= 2;
        } else if self.rings.len() > 1 {
            self.rings.pop();
        } else if self.rings[0].1 > self.smallest {
            self.rings[0].1 /= 2;
        } else {
            return false;
        }
        true
    }
}

pub fn allocate(cpus: &[u32], mut sizes: Sizes) -> Result<Vec<CpuRing>, Error> {
    loop {
        let all = cpus
            .iter()
            .flat_map(|&cpu| sizes.rings.iter().map(move |&(kind, bytes)| map_one(cpu, kind, bytes)));
        match all.collect() {
            // EPERM is the limit on locked memory.
            Err(Error::Io(error))
                if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::OutOfMemory) =>
            {
                if !sizes.shrink() {
                    return Err(Error::LockedMemory { kib: sizes.smallest >> 10 });
                }
            }
            result => return result,
        }
    }
}

fn map_one(cpu: u32, kind: RingKind, bytes: usize) -> Result<CpuRing, Error> {
    let mut attr = dummy_attr();
    attr.set_disabled(1);
    attr.set_watermark(1);
    // Early enough to leave most of the ring as slack. Each wake-up costs the program an interrupt.
    attr.wakeup_events = (bytes / if bytes > ALLOWANCE { 6 } else { 4 }) as u32;
    let refused = |error| Refusal::of("a ring", &attr, Scope::ThisThread, &error);
    let owner = EventFd::open(&attr, Scope::ThisThread, Some(cpu), None).map_err(refused)?;
    Ok(CpuRing { cpu, kind, ring: Ring::map(&owner, bytes)?, owner })
}

/// A kind without a ring of its own shares that of the samples.
pub fn find(rings: &[CpuRing], cpu: u32, kind: RingKind) -> Option<&CpuRing> {
    let of_cpu = &rings[rings.partition_point(|ring| ring.cpu < cpu)..];
    of_cpu.iter().take_while(|ring| ring.cpu == cpu).find(|ring| ring.kind == kind).or(of_cpu.first())
}
