//! Lays out each view as columns and lines, with one file for each view. `heading` builds the lines above them.

pub mod annotate;
pub mod calls;
pub mod diff;
pub mod gate;
mod heading;
pub mod processes;
pub mod side_by_side;
pub mod table;
pub mod threads;
pub mod timeline;

pub use heading::{Caption, caption, command_of, document, my_code_line, rate_of, shown_command, title};

use crate::query::{Measure, Tally, Weight};
use crate::text::units;

/// Which rows to show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// The user's `--top`: at most this many rows in each section, in every format.
    pub top: Option<usize>,
    /// Rows with a smaller share than this are left out.
    pub percent_limit: f64,
    /// The user has set `percent_limit`, even if to 0, or has asked for all rows.
    pub is_limit_chosen: bool,
    /// How many lines of the terminal are free for rows. `None` if the output is not a terminal, or the user has set a
    /// limit.
    pub room: Option<usize>,
    /// Adds the column with the number of samples.
    pub shows_samples: bool,
    /// Leaves out the Total column.
    pub hides_totals: bool,
    /// Leaves out the rows that have no samples of their own.
    pub hides_rows_without_own_cost: bool,
    /// Percentages are of what the filters kept, and not of the whole event.
    pub is_relative: bool,
}

impl Layout {
    /// How many rows to show, given their shares in descending order.
    pub fn rows_shown(&self, shares: impl Iterator<Item = f64>) -> usize {
        shares
            .take(self.top.or(self.room).unwrap_or(usize::MAX))
            .take_while(|share| *share >= self.percent_limit)
            .count()
    }

    /// The weight that counts as 100%.
    pub fn whole(&self, tally: &Tally, measure: &Measure) -> Weight {
        let mut whole = if self.is_relative { tally.kept(measure) } else { tally.unfiltered_weight(measure) };
        whole += tally.unsampled_weight(measure);
        whole
    }
}

/// The heading of a column of periods.
fn amount_title(measure: &Measure) -> &'static str {
    units::amount_title(measure.unit)
}
