//! Views as bytes, one file for each output.
//!
//! `sheets` lays a view out as a `sheet`, which `table`, `csv` and `json` write, so that the three agree; `info` also
//! has a text and a JSON of its own, and `disassembly` is for annotations. `folded` and `flamegraph` write stacks,
//! `timeline_svg` a timeline, and `pprof`, `firefox` and `script` are for other tools. All of them take users' text
//! through `text`, numbers through `units`, and names that are too long through `shorten`.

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
mod shorten;
pub mod table;
pub mod text;
pub mod timeline_svg;
pub mod units;

pub use sheet::{Audience, Column, Document, Fit, Line, Sheet};
pub use shorten::{bare_name, shorten};
