//! Several events in one table, with the metrics that can be computed from them.

use std::collections::BTreeMap;

use precord_format::{Event, EventKind};

use super::Answer;
use super::table::Tables;
use crate::metric::{CLOCK, Formula, METRICS};
use crate::query::{Key, Selection, Value, Weight};

/// With fewer samples of each event, a ratio's standard error is over 25%.
const MIN_SAMPLES: u64 = 30;

pub struct SideBySide {
    /// The names of the metrics, such as IPC, that can be computed from the measures.
    pub ratio_names: Vec<&'static str>,
    /// Ordered by the first measure, then the second, and so on.
    pub rows: Vec<JoinedRow>,
}

pub struct JoinedRow {
    pub values: Vec<Value>,
    /// One for each measure.
    pub weights: Vec<Weight>,
    /// One for each of `ratio_names`. `None` where there are too few samples.
    pub ratios: Vec<Option<f64>>,
}

/// A metric whose events are all among the measures.
struct Ratio {
    name: &'static str,
    formula: &'static Formula,
    /// Each name in the formula, with the index of its measure.
    inputs: Vec<(&'static str, usize)>,
}

impl Ratio {
    /// `weights` has one weight for each measure.
    fn evaluate(&self, weights: &[Weight]) -> Option<f64> {
        self.formula.evaluate(&|name| {
            let &(_, measure) = self.inputs.iter().find(|(input, _)| *input == name)?;
            (weights[measure].samples >= MIN_SAMPLES).then_some(weights[measure].period as f64)
        })
    }
}

fn name_in_formulas(event: &Event) -> Option<&str> {
    if event.kind == EventKind::CpuTime { Some(CLOCK) } else { event.generic_name.as_deref() }
}

/// A ratio needs events that cover the same modes and the same type of core. For example, instructions:u divided by
/// cycles:k would mean nothing.
fn have_same_scope(a: &Event, b: &Event) -> bool {
    a.user == b.user && a.kernel == b.kernel && a.core_type == b.core_type
}

fn ratios(selection: &Selection) -> Vec<Ratio> {
    let events: Vec<_> = selection.measures.iter().map(|measure| &selection.profile[measure.event]).collect();
    let input = |name| Some((name, events.iter().position(|event| name_in_formulas(event) == Some(name))?));
    let mut ratios = Vec::new();
    for metric in METRICS.iter() {
        // Skip metrics with alternative formulas: different rows could end up using different ones.
        let [formula] = &metric.formulas[..] else { continue };
        let Some(inputs) = formula.events().map(input).collect::<Option<Vec<_>>>() else { continue };
        if inputs.array_windows().all(|[(_, a), (_, b)]| have_same_scope(events[*a], events[*b])) {
            ratios.push(Ratio { name: metric.name, formula, inputs });
        }
    }
    ratios
}

impl Answer<'_, Tables> {
    /// Whether one joined table reads better than one for each event.
    pub fn suits_side_by_side(&self) -> bool {
        let Tables { keys, by_measure, .. } = &self.view;
        // Blocked time is spent in other functions than the other events, so it gets a separate table. So does the heap, whose
        // rows need their bytes.
        by_measure.len() > 1
            && keys.first() != Some(&Key::TIME)
            && by_measure.iter().all(|table| table.heading_keys == 0 && !table.measure.has_blocked_time())
            && by_measure.iter().all(|table| !table.measure.kind.is_heap())
    }

    pub fn side_by_side(&self) -> SideBySide {
        let Tables { order, by_measure, .. } = &self.view;
        let mut joined = BTreeMap::new();
        for (index, table) in by_measure.iter().enumerate() {
            for row in table.rows() {
                let new = || JoinedRow {
                    values: row.values.clone(),
                    weights: vec![Weight::default(); by_measure.len()],
                    ratios: Vec::new(),
                };
                joined.entry(&row.identity).or_insert_with(new).weights[index] = row.cost(*order);
            }
        }
        let mut rows: Vec<_> = joined.into_values().collect();
        rows.retain(|row| row.weights.iter().any(|weight| *weight != Weight::default()));
        rows.sort_by(|a, b| b.weights.cmp(&a.weights));
        let ratios = ratios(&self.selection);
        for row in &mut rows {
            row.ratios = ratios.iter().map(|ratio| ratio.evaluate(&row.weights)).collect();
        }
        SideBySide { ratio_names: ratios.iter().map(|ratio| ratio.name).collect(), rows }
    }
}
