//! The programs: their options, and the glue between recording and reporting. This is not an API.

#[macro_use]
mod cli;

pub mod cargo_precord;
pub mod precord;
pub mod preport;
pub mod pstat;
