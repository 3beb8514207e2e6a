//! What views show of the heap besides bytes: numbers of allocations, and sampling errors.

use foldhash::HashMap;

use super::diff::Squares;
use super::table::{Table, Tables};
use crate::Error;
use crate::query::{HeapSums, Selection, Tally};

/// A sample can stand for a fraction of an allocation more than one. `AllocationCounts` keeps so many parts of each.
const PARTS_PER_ALLOCATION: f64 = 1024.0;

/// A copy of a tally in which each entry's `period` holds its number of allocations, in parts.
pub struct AllocationCounts(Tally);

impl AllocationCounts {
    /// `tally` must have been made from `selection`. This reads the samples again.
    pub fn of(selection: &Selection, tally: &Tally) -> Result<Self, Error> {
        let counts = tally.sum_by_entry(selection, |sample, _| HeapSums::of(sample).allocations)?;
        let mut tally = tally.clone();
        for (entry, count) in tally.entries.iter_mut().zip(counts) {
            entry.weight.period = (count * PARTS_PER_ALLOCATION).round() as u64;
        }
        Ok(Self(tally))
    }

    /// By entry of the tally.
    pub fn rounded(&self) -> impl Iterator<Item = u64> {
        self.0.entries.iter().map(|entry| (entry.weight.period as f64 / PARTS_PER_ALLOCATION).round() as u64)
    }
}

/// A row's `HeapSums`, for its own cost and for its total.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowOfHeap {
    pub own: HeapSums,
    pub total: HeapSums,
}

impl Tables {
    /// Fills in `Row::heap` in the tables of the heap's events.
    pub(super) fn add_heap_sums(&mut self, selection: &Selection, tally: &Tally) -> Result<(), Error> {
        if !self.by_measure.iter().any(|table| table.measure.kind.is_heap()) {
            return Ok(());
        }
        self.has_heap_sums = true;
        let (counts, squares) = (AllocationCounts::of(selection, tally)?, Squares::of(selection, tally)?);
        for table in self.by_measure.iter_mut().filter(|table| table.measure.kind.is_heap()) {
            let table_of = |tally| Table::new(selection, tally, &table.measure, &self.keys, self.order);
            let mut by_identity = HashMap::<_, RowOfHeap>::default();
            for row in table_of(&counts.0).rows() {
                let sums = by_identity.entry(row.identity.clone()).or_default();
                sums.own.allocations = row.own.period as f64 / PARTS_PER_ALLOCATION;
                sums.total.allocations = row.total.period as f64 / PARTS_PER_ALLOCATION;
            }
            for row in table_of(&squares.tally).rows() {
                let sums = by_identity.entry(row.identity.clone()).or_default();
                sums.own.variance = squares.variance(row.own);
                sums.total.variance = squares.variance(row.total);
            }
            for row in table.sections.iter_mut().flat_map(|section| &mut section.rows) {
                row.heap = by_identity.get(&row.identity).copied();
            }
        }
        Ok(())
    }
}
