//! From a recording to answers.
//!
//! In the order that data passes through them:
//!
//! - `symbols` names addresses: for the recorder, and for whatever a recording left unnamed.
//! - `profile` loads recordings into one model with integer ids.
//! - `query` is the question, as a plain value. It selects samples, and adds them up by stack and key.
//! - `trust` finds each `note` that a reader needs before believing those sums.
//! - `view` answers a query with numbers. Its names are as recorded, and not yet safe to show.
//! - `render` writes an answer in one output format, and `tui` shows answers in a terminal.
//!
//! They draw on `metric` for ratios between events, `code` for source text and machine code, `text` for what people
//! read, `v8` for JavaScript's names, and `parallel` for threads. All unsafe code is in `sys`.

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
