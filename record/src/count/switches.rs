//! Context switches and migrations, counted from the kernel's switch records.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use foldhash::HashMap;
use precord_format::Tid;

use super::{CountedEvent, Method, RawCount};
use crate::event::Usage;
use crate::kernel::{Body, Record, Switch};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SwitchCounts {
    pub switches: u64,
    /// How many of the `switches` were preemptions.
    pub involuntary: u64,
    pub migrations: u64,
}

impl AddAssign for SwitchCounts {
    fn add_assign(&mut self, other: Self) {
        self.switches += other.switches;
        self.involuntary += other.involuntary;
        self.migrations += other.migrations;
    }
}

impl SwitchCounts {
    /// Fills in the events that are counted from records.
    pub fn fill_in_counts(self, counts: &mut [Option<RawCount>], events: &[CountedEvent]) {
        let time = counts.iter().flatten().map(|count| count.enabled).max().unwrap_or(0);
        let exact = |value| RawCount::exact(value, time);
        for (count, event) in counts.iter_mut().zip(events) {
            match event.method {
                Method::SwitchRecords => {
                    *count = Some(exact(match event.spec.usage {
                        Some(Usage::VoluntarySwitches) => self.switches - self.involuntary,
                        Some(Usage::InvoluntarySwitches) => self.involuntary,
                        _ => self.switches,
                    }));
                }
                Method::MigrationRecords => *count = Some(exact(self.migrations)),
                Method::Counter | Method::Accounts | Method::Simulation | Method::Unsupported(_) => {}
            }
        }
    }
}

#[derive(Default)]
pub struct SwitchCounter {
    last_cpu: HashMap<Tid, u32>,
    by_cpu: BTreeMap<u32, SwitchCounts>,
}

impl SwitchCounter {
    /// For the record of a switch, returns what it adds to its thread's counts.
    pub fn handle(&mut self, record: &Record) -> Option<SwitchCounts> {
        match record.body {
            Body::Switch(switch) => {
                let cpu = record.cpu.unwrap_or(0);
                let has_moved = self.last_cpu.insert(record.thread.tid, cpu).is_some_and(|last| last != cpu);
                let added = SwitchCounts {
                    switches: (switch != Switch::In).into(),
                    involuntary: (switch == Switch::Preempted).into(),
                    migrations: has_moved.into(),
                };
                *self.by_cpu.entry(cpu).or_default() += added;
                Some(added)
            }
            Body::Fork { .. } | Body::Exit => {
                self.last_cpu.remove(&record.thread.tid);
                None
            }
            _ => None,
        }
    }

    /// What each CPU has counted since the last call.
    pub fn take_by_cpu(&mut self) -> BTreeMap<u32, SwitchCounts> {
        std::mem::take(&mut self.by_cpu)
    }
}

#[cfg(test)]
mod tests {
    use precord_format::Timestamp;

    use super::*;
    use crate::kernel::Thread;

    #[test]
    fn leaving_a_cpu_is_a_switch_and_coming_back_on_another_is_a_migration() {
        let mut counter = SwitchCounter::default();
        for (cpu, body) in [
            (0, Body::Switch(Switch::Waits)),
            (1, Body::Switch(Switch::In)),
            (1, Body::Switch(Switch::Preempted)),
            (1, Body::Switch(Switch::In)),
            (1, Body::Exit),
            // Another thread with the same tid has not migrated.
            (0, Body::Switch(Switch::In)),
        ] {
            counter.handle(&Record {
                cpu: Some(cpu),
                ..Record::synthetic(Timestamp(0), Thread::default(), body)
            });
        }
        let by_cpu = counter.take_by_cpu();
        assert_eq!(by_cpu[&0], SwitchCounts { switches: 1, involuntary: 0, migrations: 0 });
        assert_eq!(by_cpu[&1], SwitchCounts { switches: 1, involuntary: 1, migrations: 1 });
        assert!(counter.take_by_cpu().is_empty());
    }
}
