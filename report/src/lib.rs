//! From a recording to answers.
//!
//! In the order that data passes through them:
//!
//! - `profile` loads recordings into one model with integer ids.
//! - `symbols` names addresses: for the recorder, and for whatever a recording left unnamed.
//! - `view` filters and adds up samples. Its names are as recorded, and not yet safe to show.
//! - `render` turns a view into one output format, and `tui` shows the views in a terminal.

#![recursion_limit = "256"]

mod parallel;
pub mod profile;
pub mod render;
pub mod symbols;
mod sys;
pub mod tui;
pub mod view;
