//! Adds up a simulation's dumps into pstat's rows.

use std::collections::BTreeMap;

use foldhash::HashMap;
use precord_format::{Pid, Tid};

use super::dump::Dump;
use super::folder::Exec;
use super::{Consumer, Error};
use crate::count::{Breakdown, RawCount, Row, RowKey};
use crate::kernel::{Serial, Thread};

pub struct Counts {
    breakdown: Breakdown,
    rows: BTreeMap<RowKey, Row>,
    /// For each process that has not exited, the serial of each of its threads.
    serials: HashMap<Pid, HashMap<Tid, Serial>>,
    threads_seen: u64,
}

impl Counts {
    pub fn new(breakdown: Breakdown) -> Self {
        Self { breakdown, rows: BTreeMap::new(), serials: HashMap::default(), threads_seen: 0 }
    }

    pub fn into_rows(self) -> Vec<Row> {
        self.rows.into_values().collect()
    }

    fn serial_of(&mut self, pid: Pid, tid: Tid) -> Serial {
        *self.serials.entry(pid).or_default().entry(tid).or_insert_with(|| {
            self.threads_seen += 1;
            Serial(self.threads_seen)
        })
    }
}

impl Consumer for Counts {
    fn add_dump(
        &mut self,
        _: Exec,
        Thread { pid, tid }: Thread,
        name: &[u8],
        dump: &Dump,
    ) -> Result<(), Error> {
        let key = match self.breakdown {
            Breakdown::Thread => RowKey::Thread { serial: self.serial_of(pid, tid), tid },
            Breakdown::Process => RowKey::Process { serial: self.serial_of(pid, Tid(pid.0)), pid },
            _ => RowKey::Whole,
        };
        let counts = vec![Some(RawCount::default()); dump.totals.len()];
        let row = self.rows.entry(key).or_insert(Row { key, name: String::new(), cpus: 0, counts });
        if key != RowKey::Whole {
            row.name = String::from_utf8_lossy(name).into();
        }
        for (count, total) in row.counts.iter_mut().flatten().zip(&dump.totals) {
            count.value = count.value.saturating_add(*total);
        }
        Ok(())
    }

    fn end_process(&mut self, pid: Pid, has_exited: bool) {
        if has_exited {
            self.serials.remove(&pid);
        }
    }
}
