//! `--fail-above`: whether a total or a row has grown by more than a percentage of the old total.
//! Growth counts only if its whole confidence interval is above that limit.

use precord_format::Unit;

use super::{Diff, Total};
use crate::query::Value;

/// What has grown: a total, given by its name, or a row, given by the values of its keys.
pub enum Subject<'a> {
    Total(&'a str),
    Row(&'a [Value]),
}

/// A growth that is over the limit.
pub struct Excess<'a> {
    pub subject: Subject<'a>,
    pub unit: Unit,
    /// The lower end of the growth's confidence interval, in `unit`.
    pub growth: f64,
    /// The largest growth that passes, in `unit`.
    pub allowed: f64,
}

pub struct Verdict<'a> {
    pub limit_percent: f64,
    /// The totals that were checked in addition to the rows.
    pub totals: Vec<&'a Total>,
    /// Totals come before rows. `--fail-above` passes if this is empty.
    pub excesses: Vec<Excess<'a>>,
}

impl<'a> Verdict<'a> {
    pub fn new(diff: &'a Diff, limit_percent: f64) -> Self {
        let allowed = |total: &Total| total.difference.old * limit_percent / 100.0;
        let mut totals = Vec::new();
        // A normalized diff compares only each row's share of the total, so the totals are not checked.
        if !diff.is_normalized {
            totals.push(&diff.total);
            totals.extend(&diff.cpu_time);
        }
        let of_totals = totals.iter().map(|total| Excess {
            subject: Subject::Total(&total.name),
            unit: total.unit,
            growth: total.difference.low,
            allowed: allowed(total),
        });
        // Skip functions that only one side has: they may just have been renamed.
        // Any cost that they really add shows in the total.
        let of_rows = diff.rows.iter().filter(|row| row.is_on_both_sides).map(|row| Excess {
            subject: Subject::Row(&row.values),
            unit: diff.total.unit,
            growth: row.difference.low,
            allowed: allowed(&diff.total),
        });
        let excesses = of_totals.chain(of_rows).filter(|excess| excess.growth > excess.allowed).collect();
        Self { limit_percent, totals, excesses }
    }
}
