//! Analyses recordings and renders reports on them.
//!
//! The modules, in the order that data passes through them:
//!
//! - `symbols` names addresses: for the recorder, and for whatever a recording left unnamed.
//! - `profile` loads recordings into one model with integer ids.
//! - `query` describes what the user asked for. It selects samples, and adds them up by stack and sort key.
//! - `trust` checks how reliable those sums are, and writes a `note` for each problem, such as lost samples.
//! - `view` answers a query with numbers. Names in a view are as recorded, with control characters not yet sanitized.
//! - `render` writes an answer in one output format, and `tui` shows answers in a terminal.
//!
//! They draw on `metric` for ratios between events, `code` for source text and machine code, `text` for formatting
//! text, `v8` for JavaScript's names, and `parallel` for threads. All unsafe code is in `sys`.

#![recursion_limit = "256"]

pub mod code;
mod error;
pub mod metric;
pub mod note;
mod parallel;
pub mod profile;
pub mod query;
pub mod render;
pub mod symbols;
mod sys;
pub mod text;
mod trust;
pub mod tui;
mod v8;
pub mod view;

pub use error::{Error, NotFound};
