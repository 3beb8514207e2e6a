//! Answers to a query, as numbers that are not laid out yet.
//!
//! Each view adds a method to `Query`. The method selects and tallies the samples, and checks the limits in `size`.
//! It returns an `Answer`, which includes the notes (warnings about the data's quality) from `trust`.
//!
//! - Rows: `table` (and `side_by_side` for several events), `threads`, `processes`, `timeline`, `annotate`, `info` (with
//!   `interpreted`) and `summary` (with `heap_summary`).
//! - Stacks, merged in a `tree`: `stacks` (with `reversed` and `library_runs`), `neighbours`, `call_tree` and
//!   `unfolding`.
//! - `exports` is for the formats that list samples, and `diff` (with `statistics`) compares recordings.
//! - `heap` adds numbers of allocations and sampling errors, and `memory` the live heap over time.
//! - `page` is the data from which the HTML page's script adds up samples.
//! - Two views keep state between calls: `intervals` for `--follow`, and `explorer` for the terminal UI.

pub mod annotate;
pub mod call_tree;
pub mod diff;
pub mod explorer;
mod exports;
pub mod heap;
pub mod heap_summary;
pub mod info;
pub mod interpreted;
pub mod intervals;
pub mod library_runs;
pub mod memory;
pub mod neighbours;
pub mod page;
pub mod processes;
mod reversed;
pub mod side_by_side;
pub(crate) mod size;
pub mod stacks;
pub mod statistics;
pub mod summary;
pub mod table;
pub mod threads;
pub mod timeline;
mod tree;
pub mod unfolding;

use crate::note::Note;
use crate::query::{Measure, Selection, Tally};
use crate::trust;

pub use tree::Tree;

/// A view, with the samples that it was made from and the warnings about their quality.
pub struct Answer<'a, View> {
    pub selection: Selection<'a>,
    pub tally: Tally,
    pub notes: Vec<Note>,
    pub view: View,
}

impl<'a, View> Answer<'a, View> {
    fn new(selection: Selection<'a>, tally: Tally, view: View) -> Self {
        Self { notes: trust::notes(&selection, &tally), selection, tally, view }
    }

    /// The measure of a single-measure view. Other views may have no measure, and then this panics.
    pub fn measure(&self) -> &Measure {
        &self.selection.measures[0]
    }
}
