//! `--fail-above`: whether anything has surely grown by more than a share of the old total.

use precord_format::Unit;

use super::{Diff, Total};
use crate::query::Value;

pub enum Subject<'a> {
    Total(&'a str),
    Row(&'a [Value]),
}

pub struct Excess<'a> {
    pub subject: Subject<'a>,
    pub unit: Unit,
    /// The lower end of the growth's interval.
    pub growth: f64,
    pub allowed: f64,
}

pub struct Verdict<'a> {
    pub limit_percent: f64,
    /// The totals that were judged, beside the rows.
    pub totals: Vec<&'a Total>,
    /// Totals first. The gate passes if there are none.
    pub excesses: Vec<Excess<'a>>,
}

impl<'a> Verdict<'a> {
    pub fn new(diff: &'a Diff, limit_percent: f64) -> Self {
        let allowed = |total: &Total| total.difference.old * limit_percent / 100.0;
        let mut totals = Vec::new();
        // To compare shares is to say that the totals do not matter.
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
        // A function that only one side has may be another's new name. What it really adds is in the total.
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
