//! Queries: which of a profile's samples to use, and how to group and add them up.
//!
//! A `Query` is a plain value. Its `filter` says which samples count, and its `keys` say how they are grouped into
//! rows. Applying a query to a profile gives a `selection`. The other modules:
//!
//! - `measure` resolves event names, and `lookup` resolves other names.
//! - `wakers` implements the two keys that say who ended a wait.
//! - `heap` derives the samples of `in-use`.
//! - `frames` gives the stacks as they are shown, and `interpreted` folds an interpreter's frames out of them.
//! - `ownership` decides which code is the user's, and `my_code` cuts stacks down to that code.
//! - `sharing` hides what an export must not reveal.
//! - A `tally` adds up the `weight` of the selected samples by stack and `group`.
//! - `unsampled` estimates the CPU time that has no samples.
//! - A `value` is one cell of an answer.
//!
//! Each file in `view` adds to `Query` the method that answers it with that view.

mod filter;
mod frames;
mod group;
mod heap;
mod interpreted;
pub(crate) mod keys;
pub(crate) mod lookup;
mod measure;
mod my_code;
mod ownership;
mod selection;
mod sharing;
mod tally;
pub(crate) mod unsampled;
mod value;
mod wakers;
mod weight;

use crate::Error;
use crate::profile::Profile;

pub use filter::{Filter, Split, Transforms, as_options};
pub use frames::{Frame, ShownNode, ShownStack};
pub use group::Group;
pub use heap::{HeapSums, Moment};
pub use keys::{Key, NO_STACK, State, UnknownKey};
pub use measure::Measure;
pub use ownership::{Corrections, Ownership};
pub use selection::Selection;
pub use tally::{Entry, Tally};
pub use value::Value;
pub use weight::Weight;

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub filter: Filter,
    pub transforms: Transforms,
    /// The keys that group samples into rows. If there are none, each view uses its own default.
    pub keys: Vec<Key>,
    pub order: Order,
    /// The step of the `time` key and of timelines, in nanoseconds. If `None`, `round_interval` chooses it.
    pub interval: Option<u64>,
}

/// Which cost a table's rows are sorted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// The cost of the samples taken in the function itself, which reports call "self".
    #[default]
    Own,
    /// The cost of the function and of all that it called.
    Total,
    /// Like `Own`, but the callers in each stack are not visited, which is faster. Totals then equal the own costs.
    OwnAlone,
}

impl Query {
    pub fn select<'a>(&self, profile: &'a Profile) -> Result<Selection<'a>, Error> {
        Selection::new(profile, self)
    }

    /// Like `select`, but hides command arguments and process titles unless `exports_command_arguments` is set.
    /// It is for pictures and exports, which are often given to other people.
    pub(crate) fn select_for_sharing<'a>(&self, profile: &'a Profile) -> Result<Selection<'a>, Error> {
        let mut selection = self.select(profile)?;
        selection.prepare_to_share();
        Ok(selection)
    }
}

/// The shortest interval that covers `duration` in at most `steps` steps. It is 1, 2, 2.5 or 5 times a power of ten,
/// and at least 1 ms.
pub fn round_interval(duration: u64, steps: usize) -> u64 {
    let mut round = (5..17).flat_map(|power| [10, 20, 25, 50].map(|digits| digits * 10u64.pow(power)));
    round.find(|interval| duration.div_ceil(*interval) <= steps.max(1) as u64).unwrap_or(u64::MAX / 2)
}
