//! perf's records as a source of observations, whether they come from rings or from a perf.data.
//!
//! The `plan` says what each attr was opened for. The `decoder` tells the recorder what each record means.

mod decoder;
mod plan;
#[cfg(test)]
mod tests;

pub use decoder::Decoder;
pub use plan::{AttrPurpose, Plan};
