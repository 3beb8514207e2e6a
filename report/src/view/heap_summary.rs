//! The heap's part of the closing summary: how much was allocated, and which functions held it.

use precord_format::EventKind;

use super::table::Table;
use crate::Error;
use crate::profile::Profile;
use crate::query::{Filter, Key, Moment, Order, Query, Value};

#[derive(Clone, Copy)]
pub struct Estimate {
    pub bytes: u64,
    /// See `HeapSums::error`.
    pub error: u64,
    pub allocations: u64,
}

pub struct Holder {
    pub function: Value,
    pub bytes: u64,
}

/// What was in use at one moment.
pub struct InUse {
    pub moment: Moment,
    /// The moment in words.
    pub when: String,
    pub total: Estimate,
    pub holders: Vec<Holder>,
}

pub struct HeapSummary {
    pub allocated: Estimate,
    /// The peak, if it is well above the end. Then the end.
    pub moments: Vec<InUse>,
    /// The holders are the user's functions, as with `--my-code`.
    pub is_my_code: bool,
}

impl Query {
    /// `None` if the heap was not recorded. Most memory is allocated by containers such as `Vec`, whose names say little.
    /// So the holders are the user's own functions, if that changes which comes first.
    pub fn heap_summary(&self, profile: &Profile, max_holders: usize) -> Result<Option<HeapSummary>, Error> {
        if !profile.has_heap() {
            return Ok(None);
        }
        let plain = self.heap_summary_as_queried(profile, max_holders)?;
        if self.transforms.my_code || self.select(profile)?.ownership().has_no_own_code() {
            return Ok(plain);
        }
        let mut with_my_code = self.clone();
        with_my_code.transforms.my_code = true;
        let mine = with_my_code.heap_summary_as_queried(profile, max_holders)?;
        let first_holder = |summary: &Option<HeapSummary>| {
            Some(summary.as_ref()?.moments.first()?.holders.first()?.function.clone())
        };
        Ok(if first_holder(&mine) == first_holder(&plain) { plain } else { mine })
    }

    fn heap_summary_as_queried(
        &self,
        profile: &Profile,
        max_holders: usize,
    ) -> Result<Option<HeapSummary>, Error> {
        let Some((allocated, end)) = self.allocated_and_in_use(profile, Moment::End, max_holders)? else {
            return Ok(None);
        };
        let peak = self.allocated_and_in_use(profile, Moment::Peak, max_holders)?.map(|(_, peak)| peak);
        let peak = peak.filter(|peak| peak.total.bytes > end.total.bytes + end.total.bytes / 10);
        Ok(Some(HeapSummary {
            allocated,
            moments: peak.into_iter().chain([end]).collect(),
            is_my_code: self.transforms.my_code,
        }))
    }

    /// `None` if one of the two events is missing.
    fn allocated_and_in_use(
        &self,
        profile: &Profile,
        moment: Moment,
        max_holders: usize,
    ) -> Result<Option<(Estimate, InUse)>, Error> {
        /// Functions that hold less than this are not listed.
        const LEAST_PERCENT: f64 = 1.0;
        let selection =
            Self { filter: Filter { at: moment, ..self.filter.clone() }, ..self.clone() }.select(profile)?;
        let of_kind = |kind| selection.measures.iter().find(|measure| measure.kind == kind);
        let Some((allocated, in_use)) = of_kind(EventKind::Allocated).zip(of_kind(EventKind::InUse)) else {
            return Ok(None);
        };
        let tally = selection.tally(&[])?;
        let estimate = |measure| {
            let sums = tally.unfiltered_heap_sums(measure);
            let bytes = tally.unfiltered_weight(measure).period;
            Estimate { bytes, error: sums.error(), allocations: sums.allocations.round() as u64 }
        };
        let table = Table::new(&selection, &tally, in_use, &[Key::SYM], Order::OwnAlone);
        let whole = tally.unfiltered_weight(in_use);
        let rows = table.rows().filter(|row| row.own.percent_of(whole) >= LEAST_PERCENT).take(max_holders);
        let holders =
            rows.map(|row| Holder { function: row.values[0].clone(), bytes: row.own.period }).collect();
        let in_use = InUse { moment, when: selection.describe_moment(), total: estimate(in_use), holders };
        Ok(Some((estimate(allocated), in_use)))
    }
}
