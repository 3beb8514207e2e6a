//! The rings of every CPU, as large as is useful and allowed.

use precord_format::CallGraph;

use super::attrs::Attrs;
use super::{Error, Options};
use crate::rings::{CpuRing, OpenError, RingKind};
use crate::sys::system::page_size;

/// The ring sizes for one CPU. A *side ring* is any ring but the one for samples.
pub struct RingSizes {
    /// In bytes. The ring of samples comes first.
    rings: Vec<(RingKind, usize)>,
    /// The least size in bytes at which the ring of samples can hold two samples.
    smallest_sample_ring: usize,
}

/// Every user may lock this many bytes for each CPU, whatever `ulimit -l` says.
const ALLOWANCE_BYTES: usize = 512 << 10;
const SMALLEST_SIDE_RING: usize = 64 << 10;

impl RingSizes {
    pub fn wanted(options: &Options, attrs: &Attrs, cpus: usize) -> Result<Self, Error> {
        /// How long the drain thread may be kept off the CPU without a loss.
        const SLACK_SECONDS: f64 = 0.06;
        // A sample without its stack copy is taken to be 1 KiB. No record is larger than 64 KiB.
        let sample_bytes = if options.call_graph == CallGraph::Dwarf {
            (options.stack_bytes as usize + 1024).min(1 << 16)
        } else {
            1024
        };
        let smallest = (2 * sample_bytes).next_power_of_two().max(page_size());
        // 512 MiB are divided among the CPUs, and none gets more than 32 MiB.
        let ceiling = ((512 << 20) / cpus.next_power_of_two()).clamp(ALLOWANCE_BYTES, 32 << 20);
        let useful = (attrs.samples_per_second_per_cpu() * SLACK_SECONDS * sample_bytes as f64)
            .min(ceiling as f64) as usize;
        let sample_ring_bytes =
            options.ring_bytes.unwrap_or(useful.max(ALLOWANCE_BYTES)).next_power_of_two().max(page_size());
        if sample_ring_bytes < smallest {
            return Err(Error::RingTooSmall {
                kib: sample_ring_bytes >> 10,
                needed_pages: smallest / page_size(),
            });
        }
        let side_rings = [
            (RingKind::Tasks, 256 << 10),
            (RingKind::Switches, 2 << 20),
            (RingKind::SwitchStacks, ceiling.min(16 << 20)),
        ];
        let mut rings = vec![(RingKind::Samples, sample_ring_bytes)];
        for (kind, bytes) in side_rings {
            if attrs.members().any(|member| member.ring == kind) {
                rings.push((kind, bytes));
            }
        }
        Ok(Self { rings, smallest_sample_ring: smallest })
    }

    /// Halves the largest ring that is above its floor. If there is none, drops the last side ring. If there is none
    /// of those either, halves the ring of samples, down to `smallest_sample_ring`. Returns false if nothing is left to
    /// shrink.
    fn shrink(&mut self) -> bool {
        let floor = |kind| match kind {
            RingKind::Samples | RingKind::SwitchStacks => ALLOWANCE_BYTES,
            RingKind::Tasks | RingKind::Switches => SMALLEST_SIDE_RING.max(page_size()),
        };
        let above_floor = self.rings.iter_mut().filter(|(kind, bytes)| *bytes > floor(*kind));
        if let Some((_, bytes)) = above_floor.max_by_key(|(_, bytes)| *bytes) {
            *bytes /= 2;
        } else if self.rings.len() > 1 {
            self.rings.pop();
        } else if self.rings[0].1 > self.smallest_sample_ring {
            self.rings[0].1 /= 2;
        } else {
            return false;
        }
        true
    }

    /// The rings of these CPUs, shrunk until the limit on locked memory allows them all.
    pub fn open(mut self, cpus: &[u32]) -> Result<Vec<CpuRing>, Error> {
        loop {
            match self.try_open(cpus) {
                Ok(rings) => return Ok(rings),
                Err(OpenError::Refused(refusal)) => return Err(refusal.into()),
                Err(OpenError::Io(error)) => return Err(error.into()),
                Err(OpenError::LockedMemory) => {
                    if !self.shrink() {
                        return Err(Error::LockedMemory { kib: self.smallest_sample_ring >> 10 });
                    }
                }
            }
        }
    }

    fn try_open(&self, cpus: &[u32]) -> Result<Vec<CpuRing>, OpenError> {
        let mut rings = Vec::new();
        for &cpu in cpus {
            for &(kind, bytes) in &self.rings {
                // Wake the drain thread while most of the ring is still free. A lower threshold would slow the program,
                // because each wake-up interrupts the program.
                let wakeup_bytes = if bytes > ALLOWANCE_BYTES { bytes / 6 } else { bytes / 4 };
                rings.push(CpuRing::open(cpu, kind, bytes, wakeup_bytes)?);
            }
        }
        Ok(rings)
    }
}
