//! Answers as bytes, one file for each output format.
//!
//! `sheets` lays a view out as a `sheet`, which `table`, `csv` and `json` write, so that the three agree; `info` also
//! has a text and a JSON of its own, and `disassembly` is for annotations. `folded` and `flamegraph` write stacks,
//! `timeline_svg` a timeline, and `pprof`, `firefox` and `script` are for other tools.

pub mod csv;
mod disassembly;
pub mod firefox;
pub mod flamegraph;
pub mod folded;
pub mod info;
pub mod json;
pub mod pprof;
pub mod script;
mod sheet;
pub mod sheets;
pub mod table;
pub mod timeline_svg;

pub use sheet::{Audience, Column, Document, Line, Sheet};
