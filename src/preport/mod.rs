//! `preport`: answers questions about recordings.
//!
//! `input` loads the files and `filters` narrows them. `views` has a function for each answer, which `emit` writes
//! in the format that an option or `endings` chooses.
//! `diff`, `pack` and `live` read their files in their own ways. `waiting` shows progress during downloads.

mod diff;
mod emit;
mod endings;
mod filters;
mod input;
mod live;
mod options;
mod pack;
mod views;
mod waiting;

use std::process::ExitCode;

use anyhow::Result;
use precord_report::profile::Profile;
use precord_report::view::Selection;
use precord_report::view::timeline::round_interval;

pub use self::options::Options;
use self::options::{Format, View};
use crate::cli;

pub fn main() -> ExitCode {
    cli::run(<Options as clap::Parser>::try_parse(), |options| report(&options))
}

pub fn report(options: &Options) -> Result<u8> {
    if let (None, Some(path)) = (options.output.format, &options.output.output)
        && !matches!(options.view, Some(View::Pack(_)))
    {
        endings::refuse_foreign(path)?;
    }
    let files = match &options.view {
        Some(View::Tui(files)) => return live::tui(options, &files.files).map(|()| 0),
        Some(View::Diff(own)) => return diff::run(options, own),
        _ if options.input.follow => return live::follow(options, &[]).map(|()| 0),
        Some(View::Pack(own)) => return pack::run(options, own).map(|()| 0),
        Some(View::Info(files) | View::Threads { files, .. } | View::Timeline { files, .. }) => {
            &files.files[..]
        }
        Some(View::Callers(function) | View::Annotate { function, .. }) => &function.files.files,
        None => &[],
    };
    let profile = input::load(options, &input::paths(options, files)?)?;
    let selection = select(options, &profile)?;
    let is_timeline = matches!(options.view, Some(View::Timeline { .. }));
    if let Some(path) = if is_timeline { options.output.flamegraph.as_deref() } else { options.picture() } {
        views::flamegraph(options, select(options, &profile)?, path)?;
    }
    let call_tree = options.table.call_graph.as_ref().filter(|tree| !tree.is_off);
    match (&options.view, options.format(), call_tree) {
        (Some(View::Timeline { svg, .. }), ..) => views::timeline(options, selection, svg.as_deref()),
        _ if !options.wants_text() => Ok(()),
        (Some(View::Info(_)), ..) => views::info(options, &selection),
        (Some(View::Threads { merge, .. }), ..) => views::threads(options, &selection, *merge),
        (Some(View::Callers(function)), ..) => views::callers(options, selection, &function.name),
        (Some(View::Annotate { function, asm }), ..) => {
            views::annotate(options, selection, &function.name, *asm)
        }
        (_, Format::Folded, _) => views::folded(options, selection),
        (_, Format::Script, _) => views::script(options, selection),
        (_, Format::Pprof, _) => views::pprof(options, selection),
        (_, Format::Firefox, _) => views::firefox(options, selection),
        (_, _, Some(tree)) => views::call_tree(options, selection, tree.is_reversed),
        _ => views::table(options, &selection),
    }
    .map(|()| 0)
}

fn select<'a>(options: &Options, profile: &'a Profile) -> Result<Selection<'a>> {
    let mut selection = Selection::new(profile, options.filter.filter(&|name| profile.knows(name))?)?;
    let round = profile.duration().map(|duration| round_interval(duration, 20));
    selection.interval = options
        .table
        .interval
        .map(|interval| interval.as_nanos() as u64)
        .or(round)
        .unwrap_or(selection.interval);
    Ok(selection)
}
