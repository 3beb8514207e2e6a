//! The figures of the summary that is printed when recording ends.

use precord_format::{EventKind, StackEnd, WaitReason};

use super::Answer;
use super::table::{Row, Table};
use crate::Error;
use crate::profile::Profile;
use crate::query::{Key, Measure, Order, Query, Selection, Tally, Value};
use crate::trust::lost_samples;

pub struct Summary {
    /// Excludes samples of blocked time, which are not taken at a rate, and those of `in-use`, which are repeats.
    pub samples: u64,
    pub lost_samples: u64,
    /// For the first measure that has samples: the percentage of them that were unwound to the root.
    pub complete_stacks_percent: Option<f64>,
    /// The functions with the highest own cost in that measure, with their shares in percent.
    pub functions: Vec<(Value, f64)>,
    /// `None` without `--off-cpu`.
    pub blocked: Option<BlockedTime>,
}

/// In nanoseconds, summed over the threads.
pub struct BlockedTime {
    pub waiting: u64,
    /// The part of `waiting` in which the threads had nothing to do.
    pub idle: u64,
    pub preempted: u64,
    /// The top rows of the table of waits. Each row's values are the function and the reason.
    pub waits: Vec<Row>,
}

impl Query {
    /// `None` if the recording has no event.
    pub fn summary<'a>(
        &self,
        profile: &'a Profile,
        max_functions: usize,
    ) -> Result<Option<Answer<'a, Summary>>, Error> {
        let selection = self.select(profile)?;
        let tally = selection.tally(&[])?.with_unsampled(&selection);
        // The heap has a summary of its own.
        let measures: Vec<_> =
            selection.measures.iter().filter(|measure| !measure.kind.is_heap()).cloned().collect();
        let Some(first) = measures.get(tally.index_of_first_sampled(&measures)) else {
            return Ok(None);
        };
        let sampled = selection
            .measures
            .iter()
            .filter(|measure| !measure.has_blocked_time() && measure.kind != EventKind::InUse);
        let summary = Summary {
            samples: sampled.map(|measure| tally.unfiltered_weight(measure).samples).sum(),
            lost_samples: lost_samples(profile),
            complete_stacks_percent: complete_stacks_percent(profile, &tally, first),
            blocked: blocked_time(&selection, max_functions)?,
            functions: busiest_functions(&selection, &tally, first, max_functions),
        };
        Ok(Some(Answer::new(selection, tally, summary)))
    }
}

fn blocked_time(selection: &Selection, max_waits: usize) -> Result<Option<BlockedTime>, Error> {
    let Some(measure) = selection.measures.iter().find(|measure| measure.has_blocked_time()) else {
        return Ok(None);
    };
    let keys = [Key::SYM, Key::REASON];
    let table = Table::new(selection, &selection.tally(&keys)?, measure, &keys, Order::OwnAlone);
    let mut blocked = BlockedTime { waiting: 0, idle: 0, preempted: 0, waits: Vec::new() };
    for row in table.rows() {
        if row.identity.last() == Some(&(WaitReason::Preempted as u64)) {
            blocked.preempted += row.own.period;
            continue;
        }
        blocked.waiting += row.own.period;
        blocked.idle += row.idle;
        if blocked.waits.len() < max_waits {
            blocked.waits.push(row.clone());
        }
    }
    Ok(Some(blocked))
}

fn complete_stacks_percent(profile: &Profile, tally: &Tally, measure: &Measure) -> Option<f64> {
    let all = tally.unfiltered_weight(measure).samples;
    if all == 0 || measure.has_blocked_time() {
        return None;
    }
    let complete = tally.entries_of(measure).filter(|entry| profile.end_of(entry.stack) == StackEnd::Root);
    Some(100.0 * complete.map(|entry| entry.weight.samples).sum::<u64>() as f64 / all as f64)
}

fn busiest_functions(
    selection: &Selection,
    tally: &Tally,
    measure: &Measure,
    max_functions: usize,
) -> Vec<(Value, f64)> {
    if max_functions == 0 {
        return Vec::new();
    }
    let mut whole = tally.unfiltered_weight(measure);
    whole += tally.unsampled_weight(measure);
    let table = Table::new(selection, tally, measure, &[Key::SYM], Order::OwnAlone);
    let rows = table.rows().filter(|row| row.own.period > 0).take(max_functions);
    rows.filter_map(|row| Some((table.value(row, &Key::SYM)?.clone(), row.own.percent_of(whole)))).collect()
}
