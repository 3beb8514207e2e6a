//! A root's *remainder* is what its inherited counters hold, minus the counts already attributed to individual threads.

use super::strategy::{Claimant, Claims};
use super::thread::is_unmeasured;
use super::{Counters, PerThreadCounts, RootId};
use crate::count::RawCount;
use crate::kernel::Serial;

pub struct Root {
    pub serial: Serial,
    /// By event, the counts of its descendants that have finished and been dropped.
    pub of_forgotten_threads: Vec<RawCount>,
}

struct Remainder {
    counts: Vec<RawCount>,
    claims: Claims,
}

impl Remainder {
    fn subtract(&mut self, known: &[RawCount]) {
        for (count, known) in self.counts.iter_mut().zip(known) {
            *count = count.since(*known);
        }
    }
}

impl<C: Counters> PerThreadCounts<C> {
    /// Adds each remainder to the counts of its owner. Returns the sum of the remainders that have no owner.
    pub(super) fn give_out_remainders(&mut self) -> Option<Vec<RawCount>> {
        // A descendant that has exited unmeasured should have sent an exit report. So that report was lost.
        self.has_lost_records |= self
            .threads
            .iter()
            .any(|node| node.has_exited() && !node.state.is_root && is_unmeasured(node, &self.counters));

        let mut unattributed = None;
        for remainder in self.remainders() {
            let assignment = self.strategy.assign_remainder(&remainder.claims);
            let sums = match assignment.owner.and_then(|serial| self.threads.get_mut(serial)) {
                Some(owner) => &mut owner.state.known,
                None => unattributed.get_or_insert_with(|| vec![RawCount::default(); self.events.len()]),
            };
            for (sum, count) in sums.iter_mut().zip(remainder.counts) {
                // Two multiplexed counters ran at different times, so their difference means nothing.
                if !assignment.is_difference || count.is_exact() && sum.is_exact() {
                    *sum = *sum + count;
                }
            }
        }
        unattributed
    }

    /// By `RootId`.
    fn remainders(&self) -> Vec<Remainder> {
        let mut remainders = Vec::new();
        for (index, root) in self.roots.iter().enumerate() {
            let claims = Claims {
                root: RootId(index),
                root_serial: root.serial,
                claimants: Vec::new(),
                has_lost_records: self.has_lost_records,
            };
            let mut remainder = Remainder { counts: self.counters.read_inherited(RootId(index)), claims };
            remainder.subtract(&root.of_forgotten_threads);
            remainders.push(remainder);
        }
        for node in self.threads.iter() {
            let Some(root) = node.state.root else { continue };
            let remainder = &mut remainders[root.0];
            remainder.subtract(&node.state.known);
            let has_own_counters = self.counters.has_own(node.serial);
            // A root's own counters have run from the start. A descendant's were opened some time after its birth.
            let is_fully_known = node.state.is_final || node.state.is_root && has_own_counters;
            if !is_fully_known {
                remainder.claims.claimants.push(Claimant { serial: node.serial, has_own_counters });
            }
        }
        remainders
    }
}
