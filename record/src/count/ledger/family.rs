//! A family's total, less what is known of its members.

use super::Ledger;
use crate::count::Raw;
use crate::count::counter_set::CounterSet;

pub struct Family {
    /// One set for each CPU: the kernel gives an inherited counter a ring only if it is bound to one.
    pub counters: Vec<CounterSet>,
    pub head: u64,
    /// By event, the counts of the members that are no longer in the ledger.
    pub departed: Vec<Raw>,
    /// Whether a member has exited without a report, so that its first moments are in the remainder.
    pub has_unclaimed: bool,
}

impl Ledger {
    /// Before counting starts. They may have been born before there were counters to inherit, and never report.
    pub fn forget_the_exited(&mut self) {
        self.members.values_mut().filter(|member| member.has_exited).for_each(|member| member.unreported = 0);
        self.forget_the_departed();
    }

    pub(super) fn forget_the_departed(&mut self) {
        let Self { families, by_tid, processes, .. } = self;
        self.members.retain(|serial, member| {
            let is_settled = member.has_exited && member.is_reported();
            let Some(family) = member
                .family
                .map(|index| &mut families[index])
                .filter(|family| is_settled && family.head != *serial)
            else {
                return true;
            };
            family.departed.iter_mut().zip(&member.known).for_each(|(sum, known)| *sum = *sum + *known);
            if by_tid.get(&member.thread.tid) == Some(serial) {
                by_tid.remove(&member.thread.tid);
            }
            if member.process == *serial
                && processes.get(&member.thread.pid).is_some_and(|(first, _)| first == serial)
            {
                processes.remove(&member.thread.pid);
            }
            false
        });
    }

    /// Hands out what each family counted beyond what is known of its members. Returns the part that
    /// could be any of several threads'.
    pub(super) fn settle_families(&mut self) -> Option<Vec<Raw>> {
        let total = |family: &Family| {
            let by_cpu = family.counters.iter().map(|set| set.read(&self.events));
            let add = |sums: Vec<Raw>, raws: Vec<Option<Raw>>| {
                sums.iter().zip(raws).map(|(sum, raw)| *sum + raw.unwrap_or_default()).collect()
            };
            by_cpu.fold(vec![Raw::default(); self.events.len()], add)
        };
        let is_head = |serial| self.families.iter().any(|family| family.head == serial);
        self.has_lost_threads |= self
            .members
            .iter()
            .any(|(&serial, member)| member.has_exited && member.is_unknown() && !is_head(serial));
        let mut rests: Vec<_> = self.families.iter().map(|family| (total(family), Vec::new())).collect();
        for (&serial, member) in &self.members {
            let Some(index) = member.family else { continue };
            let (rest, candidates) = &mut rests[index];
            rest.iter_mut().zip(&member.known).for_each(|(rest, known)| *rest = rest.since(*known));
            let is_head = self.families[index].head == serial;
            if if is_head { member.own_counters.is_none() } else { !member.is_reported() } {
                candidates.push(serial);
            }
        }
        let mut unattributed = None;
        for (family, (rest, candidates)) in self.families.iter().zip(rests) {
            let owner = if candidates.len() > 1 || family.has_unclaimed || self.has_lost_threads {
                None
            } else {
                self.members.get_mut(candidates.first().unwrap_or(&family.head))
            };
            let has_own_counters = !self.has_reports
                || candidates.is_empty()
                || owner.as_ref().is_some_and(|owner| owner.own_counters.is_some());
            let sums = owner.map_or_else(
                || unattributed.get_or_insert_with(|| vec![Raw::default(); rest.len()]),
                |owner| &mut owner.known,
            );
            for ((sum, rest), departed) in sums.iter_mut().zip(&rest).zip(&family.departed) {
                let rest = rest.since(*departed);
                // Two multiplexed counters ran at different times, so their difference means nothing.
                if !has_own_counters || rest.is_exact() && sum.is_exact() {
                    *sum = *sum + rest;
                }
            }
        }
        unattributed
    }
}
