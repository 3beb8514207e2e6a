//! Writes the HTML page, and opens it in a browser.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use precord_format::{Chunk, Excerpt};
use precord_report::Error;
use precord_report::profile::{BinaryId, Profile};
use precord_report::query::Query;
use precord_report::render;

use super::input;
use super::options::{Format, Options};
use super::views::View;
use super::waiting::with_progress;
use crate::cli::destination::write_to;
use crate::cli::progress::NamingBar;
use crate::cli::usage_error;

/// Where `--open` writes the page if there is no `-o`. A browser in a sandbox could not read a temporary file.
const DEFAULT_PAGE: &str = "preport.html";

/// Refuses `--open` and `--with-code` unless an HTML page is written.
pub fn check_options(options: &Options) -> Result<()> {
    let is_page = options.format() == Format::Html && !options.input.follow;
    if options.output.open && !(is_page && matches!(options.view, None | Some(View::Diff(_)))) {
        return Err(usage_error(
            "--open is for the HTML page, as in `preport --open` or `preport diff --open`",
        ));
    }
    if options.output.open && options.output.output.as_deref() == Some(Path::new("-")) {
        return Err(usage_error("--open needs a file; name one with -o, or leave -o out"));
    }
    if options.output.with_code && !(is_page && options.view.is_none()) {
        return Err(usage_error("--with-code goes with `-o report.html` or --open, or else after `pack`"));
    }
    Ok(())
}

pub fn of_profile(options: &Options, profile: &Profile, query: &Query) -> Result<()> {
    let mut excerpts = profile.excerpts.clone();
    if options.output.with_code && excerpts.is_empty() {
        excerpts = local_excerpts(options, profile)?;
    }
    let result = query.page(profile, &excerpts);
    if let Err(Error::NothingToDraw { notes }) = &result {
        options.print_notes(notes);
    }
    let page = result?;
    let has_markers = profile.recordings.iter().any(|recording| !recording.markers.is_empty());
    if has_markers && page.markers.shown.is_empty() && !page.selection.has_sample_filter() {
        options.say(
            "no marker is within the recording; their times must be nanoseconds of CLOCK_MONOTONIC".into(),
        );
    }
    deliver(options, |out| render::page::write(out, &page, &excerpts))
}

/// The source lines that `pack --with-code` would store.
fn local_excerpts(options: &Options, profile: &Profile) -> Result<Vec<Excerpt>> {
    let finder = input::code_finder(options)?;
    let mut excerpts = Vec::new();
    for (binary, id) in profile.binaries.iter().zip(0..) {
        let find = || finder.chunks(profile, BinaryId(id), binary.home.1);
        for chunk in with_progress(options, &finder.search, &NamingBar::new(), find).unwrap_or_default() {
            if let Chunk::Excerpt(excerpt) = chunk {
                excerpts.push(excerpt);
            }
        }
    }
    if let Some(advice) = finder.advice_on_scripts(profile) {
        options.say(advice.into());
    } else if excerpts.is_empty() {
        options.say("found no source file of the sampled code; build with -g, or pass --source-dir".into());
    }
    Ok(excerpts)
}

/// Writes a page to where the options say, and opens it if they ask for that.
pub fn deliver(options: &Options, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let default = Path::new(if options.output.open { DEFAULT_PAGE } else { "-" });
    let path = options.output.output.as_deref().unwrap_or(default);
    write_to(Some(path), write)?;
    if !options.output.open {
        options.announce_picture(path);
        return Ok(());
    }
    open_in_browser(path).with_context(|| {
        format!("wrote {}, but cannot open it; open it yourself, on any machine", path.display())
    })?;
    options.say(format!("wrote {}, and opened it", path.display()));
    Ok(())
}

fn open_in_browser(path: &Path) -> Result<()> {
    /// xdg-open may run until the browser is closed. If it has not failed after this long, it is left running.
    const TIME_TO_FAIL: Duration = Duration::from_secs(1);
    let mut opener = Command::new("xdg-open")
        .arg(std::path::absolute(path)?)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot run xdg-open")?;
    let start = Instant::now();
    while start.elapsed() < TIME_TO_FAIL {
        match opener.try_wait()? {
            Some(status) if status.success() => break,
            Some(_) => bail!("xdg-open could not start a browser"),
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    Ok(())
}
