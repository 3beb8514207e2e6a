//! Puts the records of all CPUs in order of time.

use precord_format::Timestamp;

use super::Record;

pub trait Timed {
    fn time(&self) -> Timestamp;
}

impl Timed for Record {
    fn time(&self) -> Timestamp {
        self.time
    }
}

/// Holds records back until no older one can still arrive.
///
/// A round is one pass over all rings. A record that is still being written during one round is read in the next. So at
/// the end of a round, all records up to the newest time of the previous round can be released.
pub struct Sorter<T = Record> {
    waiting: Vec<T>,
    /// Records up to this time can be released. It is the newest timestamp seen in the rounds that have ended.
    horizon: Timestamp,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self { waiting: Vec::new(), horizon: Timestamp(0) }
    }
}

impl<T: Timed> Sorter<T> {
    pub fn push(&mut self, record: T) {
        self.waiting.push(record);
    }

    pub fn end_round(&mut self) -> impl Iterator<Item = T> {
        // The sort is stable, and fast on runs that are sorted already.
        self.waiting.sort_by_key(T::time);
        let ready = self.waiting.partition_point(|record| record.time() <= self.horizon);
        self.horizon = self.waiting.last().map_or(self.horizon, |newest| newest.time().max(self.horizon));
        self.waiting.drain(..ready)
    }

    /// Like `end_round`, but also releases the records from before `time`, at which this round began. Any record that
    /// those depend on, such as a sample's mapping, had been written by then.
    pub fn end_round_begun_at(&mut self, time: Timestamp) -> impl Iterator<Item = T> {
        /// The kernel stamps records with a fast clock accessor, whose value can differ slightly from
        /// `clock_gettime`'s.
        const SKEW_NS: u64 = 100_000;
        self.horizon = self.horizon.max(Timestamp(time.0.saturating_sub(SKEW_NS)));
        self.end_round()
    }

    pub fn finish(&mut self) -> impl Iterator<Item = T> {
        self.horizon = Timestamp(u64::MAX);
        self.end_round()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::{Body, Thread};

    fn round(sorter: &mut Sorter, times: &[u64]) -> Vec<u64> {
        for &time in times {
            sorter.push(Record::synthetic(Timestamp(time), Thread::default(), Body::Exit));
        }
        sorter.end_round().map(|record| record.time.0).collect()
    }

    #[test]
    fn a_record_that_arrives_a_round_late_still_comes_in_order() {
        let mut sorter = Sorter::default();
        assert_eq!(round(&mut sorter, &[10, 30, 20]), []);
        assert_eq!(round(&mut sorter, &[25, 50, 40]), [10, 20, 25, 30]);
        assert_eq!(round(&mut sorter, &[]), [40, 50]);
        assert_eq!(round(&mut sorter, &[70, 60]), []);
        assert_eq!(sorter.finish().map(|record| record.time.0).collect::<Vec<_>>(), [60, 70]);
    }
}
