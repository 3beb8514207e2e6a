//! Saves a flame graph of the threads and time range that the user has picked.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use regex::Regex;

use crate::query::{Corrections, Split, Transforms};
use crate::render::flamegraph::Picture;
use crate::text::quote_for_shell;
use crate::view::explorer::Explorer;

/// Writes the flame graph to the first unused `flame-N.svg`, and returns the command that would draw the same graph.
pub fn save_flame_graph(explorer: &Explorer, focus: Option<&str>) -> io::Result<String> {
    let mut query = explorer.picked_query();
    // The returned command omits the options for pictures, such as `--reverse`. Reset them, so that the command
    // reproduces this graph.
    query.transforms = Transforms {
        split: Split::default(),
        is_reversed: false,
        exports_command_arguments: false,
        ..query.transforms
    };
    // On a command line, `--mine` implies `--my-code`, so the corrections are dropped while `--my-code` is off.
    if !query.transforms.my_code {
        query.transforms.corrections = Corrections::default();
    }
    if let Some(name) = focus
        && let Ok(exactly) = Regex::new(&format!("^{}$", regex::escape(name)))
    {
        query.filter.focus = Some(exactly);
    }
    let answer = query.flame_graph(explorer.profile()).map_err(io::Error::other)?;
    let picture = Picture::new(&answer).map_err(io::Error::other)?;

    let mut paths = (1..).map(|number| PathBuf::from(format!("flame-{number}.svg")));
    let path = paths.find(|path| path.symlink_metadata().is_err()).unwrap_or_default();
    let mut file = BufWriter::new(File::create_new(&path)?);
    picture.write(&mut file)?;
    file.flush()?;

    let recordings = explorer.profile().recordings.iter();
    let mut words: Vec<_> =
        recordings.map(|recording| quote_for_shell(&recording.name).into_owned()).collect();
    words.extend(query.filter.events.iter().map(|event| format!("--event {}", quote_for_shell(event))));
    words.extend(answer.selection.as_options());
    Ok(format!("preport {} --flamegraph {}", words.join(" "), path.display()))
}
