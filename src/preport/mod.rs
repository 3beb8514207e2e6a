//! `preport`: answers questions about recordings.
//!
//! The `options`, with the `filters` among them, make a query, and `input` loads the files. `views` lists the
//! subcommands, and has a function for each that asks the query and lays out its answer. `emit` writes that in the
//! format that an option or `endings` chooses, and `page` writes the HTML page.
//! `diff`, `pack` and `live` read their files in their own ways. `waiting` shows progress during downloads.
//! `perf_habits` accepts perf's subcommands and options.

mod diff;
mod emit;
mod endings;
mod filters;
mod input;
mod live;
mod options;
mod pack;
mod page;
mod perf_habits;
mod views;
mod waiting;

use std::process::ExitCode;

use anyhow::Result;

use self::views::View;
use crate::cli;

pub use self::options::Options;

pub fn main() -> ExitCode {
    cli::run(<Options as clap::Parser>::try_parse_from(perf_habits::command_line()), |options| {
        report(&options)
    })
}

/// Returns the exit status.
pub fn report(options: &Options) -> Result<u8> {
    if let (None, Some(path)) = (options.output.format, &options.output.output)
        && !matches!(options.view, Some(View::Pack(_)))
    {
        endings::refuse_foreign(path)?;
    }
    page::check_options(options)?;
    match &options.view {
        Some(View::Diff(own)) => return diff::run(options, own),
        Some(View::Tui(files)) => live::tui(options, &files.files)?,
        _ if options.input.follow => live::follow(options)?,
        Some(View::Pack(own)) => pack::run(options, own)?,
        _ => views::run(options)?,
    }
    Ok(0)
}
