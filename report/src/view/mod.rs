//! Answers, before they are laid out.
//!
//! A `selection` is a profile with its filters, whose names `lookup` finds. `tally` adds up its samples by stack and
//! by the `keys` that they have, and `tree` merges those stacks by function. Each view is then a small function of a
//! tally or a tree: `table`, `side_by_side`, `stacks`, `calls`, `threads`, `timeline`, `annotate`, `diff` (with
//! `statistics`), `info`, and `trust`, which comes with all of them. The last two take causes and remedies from `explain`,
//! and `trust` asks `coverage` what has no samples, and `counters` what was scaled or lost.
//! `frame_notes` has its notes on stacks, names and lines, and `origin` tells `explain` whose code a binary is.
//! `size` limits what a view may build, and `sharing` what an export says of a command.

pub mod annotate;
pub mod calls;
mod counters;
mod coverage;
pub mod diff;
mod explain;
mod frame_notes;
pub mod info;
mod keys;
mod lookup;
mod origin;
mod reversed;
mod selection;
mod sharing;
pub mod side_by_side;
pub mod size;
pub mod stacks;
pub mod statistics;
pub mod table;
mod tally;
pub mod threads;
pub mod timeline;
mod tree;
pub mod trust;
mod value;

pub use keys::{Key, State};
pub use lookup::OFF_CPU;
pub use selection::{Filter, Measure, Selection};
pub use tally::{Tally, Weight};
pub use tree::Tree;
pub use value::Value;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The question makes no sense for this recording.
    #[error("{0}")]
    Unanswerable(String),
    #[error("cannot read the samples: {0}")]
    Read(#[from] precord_format::Error),
}
