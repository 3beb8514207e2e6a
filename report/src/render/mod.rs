//! Writes answers in each output format, with one module for each format.
//!
//! `sheets` lays a view out as a `Sheet` of columns and rows. `table`, `csv` and `json` all write that sheet, so the
//! three formats agree. `info` has its own text and JSON formats. `disassembly` decodes instructions for `annotate`.
//! `folded` and `flamegraph` write stacks, and `timeline_svg` draws a timeline. `pprof`, `firefox` and `script` export
//! to other tools. `page` writes the HTML page.

pub mod csv;
mod disassembly;
pub mod firefox;
pub mod flamegraph;
pub mod folded;
pub mod info;
pub mod json;
pub mod page;
pub mod pprof;
pub mod script;
mod sheet;
pub mod sheets;
pub mod table;
pub mod timeline_svg;

pub use sheet::{Audience, Column, Document, Line, Sheet};
