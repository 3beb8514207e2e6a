//! Several events in one table, with the ratios between them.

use std::collections::BTreeMap;

use super::table::{Order, Table};
use super::{Value, Weight};

/// With fewer samples of either event, a ratio is uncertain by more than a quarter.
const FEWEST_SAMPLES: u64 = 30;

/// `scale` times one measure over another, by their indices.
pub struct Ratio {
    pub name: String,
    pub over: (usize, usize),
    pub scale: f64,
}

pub struct JoinedRow {
    pub values: Vec<Value>,
    /// By measure.
    pub weights: Vec<Weight>,
    pub ratios: Vec<Option<f64>>,
}

/// Ordered by the first measure, then the second, and so on.
pub fn join(tables: &[Table], ratios: &[Ratio], order: Order) -> Vec<JoinedRow> {
    let mut joined = BTreeMap::new();
    for (index, table) in tables.iter().enumerate() {
        for row in table.rows() {
            let new = || JoinedRow {
                values: row.values.clone(),
                weights: vec![Weight::default(); tables.len()],
                ratios: Vec::new(),
            };
            joined.entry(&row.identity).or_insert_with(new).weights[index] =
                if order == Order::Total { row.total } else { row.own };
        }
    }
    let mut rows: Vec<_> = joined
        .into_values()
        .filter(|row| row.weights.iter().any(|weight| *weight != Weight::default()))
        .collect();
    for row in &mut rows {
        let ratio = |ratio: &Ratio| {
            let (above, below) = (row.weights[ratio.over.0], row.weights[ratio.over.1]);
            (above.samples.min(below.samples) >= FEWEST_SAMPLES && below.period > 0)
                .then(|| ratio.scale * above.period as f64 / below.period as f64)
        };
        row.ratios = ratios.iter().map(ratio).collect();
    }
    rows.sort_by(|a, b| b.weights.cmp(&a.weights));
    rows
}
