//! `pstat`: counts events on a target.
//!
//! - The `options` name the events, and `schema` says which metrics those allow. `topdown` adds some of both.
//! - Each `run` of the command gives rows of counts, which `measurement` turns into figures and metrics.
//!   With `--simulate`, the rows come from `simulate`.
//! - `printer` writes them as a `table`, as `csv_json`, or `wide`, with `notes` on their accuracy.

mod csv_json;
mod measurement;
mod notes;
mod options;
mod printer;
mod run;
mod schema;
mod simulate;
mod table;
mod topdown;
mod wide;

use std::process::ExitCode;

use anyhow::Result;
use precord_record::Signals;
use precord_record::event::Catalog;

pub use self::options::Options;
use self::run::Runner;
use crate::cli::{self, usage_error};

pub fn main() -> ExitCode {
    if let Some(status) = precord_record::simulate::run_if_started_as_helper() {
        return status;
    }
    let words = std::env::args_os().collect();
    cli::run(cli::target::parse_with_space_separated_ids(words, |options: &Options| &options.target), count)
}

/// Returns the exit status of the first run that failed, or 0.
fn count(options: Options) -> Result<u8> {
    if options.list {
        return cli::event_list::print(&options.target.command);
    }
    options.target.check("pstat ./app")?;
    if options.repeat.is_some() && options.target.command.is_empty() && options.target.duration.is_none() {
        return Err(usage_error("-r needs a command or a --duration to repeat"));
    }
    let catalog = Catalog::of_this_machine();
    if options.simulation.simulate {
        return simulate::count(&options, &catalog, &Signals::take_over()?);
    }
    let topdown = options.topdown(&catalog)?;
    let groups = [options.groups(&catalog)?, topdown.groups.clone()].concat();
    let signals = Signals::take_over()?;
    let mut runner = Runner::new(&options, catalog, groups, topdown, &signals)?;
    let repeat = options.repeat.unwrap_or(1);
    let mut status = 0;
    for number in 1..=repeat {
        let outcome = runner.run(number == repeat)?;
        if status == 0 {
            status = outcome.status;
        }
        if outcome.was_last {
            break;
        }
    }
    Ok(status)
}
