//! `preport`: answers questions about recordings.

mod emit;
mod filters;
mod input;
mod options;
mod views;

use std::process::ExitCode;

use anyhow::Result;
use precord_report::profile::Profile;
use precord_report::view::Selection;

pub use self::options::Options;
use self::options::{Format, View};
use crate::cli;

pub fn main() -> ExitCode {
    cli::run(|options| report(&options))
}

fn report(options: &Options) -> Result<u8> {
    let files = match &options.view {
        Some(View::Info(files)) => &files.files[..],
        None => &[],
    };
    let profile = input::load(options, &input::paths(options, files)?)?;
    let mut selection = select(options, &profile)?;
    match &options.view {
        Some(View::Info(_)) => views::info(options, &selection)?,
        None => {
            if let Some(path) = &options.output.flamegraph {
                views::flamegraph(options, &mut select(options, &profile)?, path)?;
            }
            match options.format() {
                _ if options.output.flamegraph.is_some()
                    && options.output.format.is_none()
                    && options.output.output.is_none() => {}
                Format::Folded => views::folded(options, &mut selection)?,
                _ => views::table(options, &selection)?,
            }
        }
    }
    Ok(0)
}

fn select<'a>(options: &Options, profile: &'a Profile) -> Result<Selection<'a>> {
    let is_known = |name: &str| {
        profile.texts.find(name).is_some() || profile.events.iter().any(|event| event.name == name)
    };
    Ok(Selection::new(profile, options.filter.filter(&is_known)?)?)
}
