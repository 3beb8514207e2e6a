//! `preport tui`, and `--follow` with or without it.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use precord_record::{Signal, Signals};
use precord_report::Error;
use precord_report::profile::{Feed, Input, LiveInput};
use precord_report::query::Value;
use precord_report::render::sheets::{self, Layout};
use precord_report::render::table::{write_notes, write_sheet};
use precord_report::render::{Column, Line, Sheet, csv};
use precord_report::symbols::Symbolizer;
use precord_report::text::units::seconds;
use precord_report::tui::{self, App};
use precord_report::view::Answer;
use precord_report::view::explorer::Explorer;
use precord_report::view::intervals::{Interval, Intervals};

use super::input;
use super::options::{Format, Options};
use crate::cli::{destination, terminal, usage_error};

fn open(options: &Options, paths: &[PathBuf]) -> Result<LiveInput> {
    let [path] = paths else { return Err(usage_error("--follow takes one recording")) };
    let name = path.to_string_lossy().into_owned();
    match input::open(options, path)? {
        Input::File(mut first) => {
            // `LiveInput` needs a second handle with its own file offset, so the path is opened again. A converted
            // perf.data gets none, because its temporary file has no path.
            let inode = |file: &File| file.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
            let second = File::open(path).ok().filter(|second| inode(second) == inode(&first));
            first.rewind()?;
            Ok(LiveInput { name, stream: Box::new(first), file: second })
        }
        Input::Stream(stream) => Ok(LiveInput { name, stream, file: None }),
    }
}

pub fn tui(options: &Options, files: &[PathBuf]) -> Result<()> {
    if !terminal::is_capable(io::stdout()) {
        bail!(
            "tui needs a terminal; for plain text, type `preport`, or `preport --follow` for a growing recording"
        );
    }
    let paths = input::paths(options, files)?;
    let is_pipe = matches!(&paths[..], [path] if path.as_os_str() == "-" || path.metadata().is_ok_and(|kind| !kind.is_file()));
    // Signals are taken over after loading, so that Ctrl-C can still end a slow load. The takeover must come before
    // `Feed::open` starts its thread, which inherits the signal mask.
    let (signals, explorer) = if options.input.follow || is_pipe {
        let live = open(options, &paths)?;
        let signals = Signals::take_over()?;
        let feed = Feed::open(live, Symbolizer::new(input::search(options)?));
        (signals, Explorer::of_feed(feed, options.query(&|_| false)?))
    } else {
        let profile = input::load(options, &paths)?;
        let query = options.query_for(&profile)?;
        (Signals::take_over()?, Explorer::of_profile(profile, query)?)
    };
    let mut app = App::new(explorer, input::code_finder(options)?, terminal::wants_colour());
    let is_told_to_stop = || matches!(signals.take_pending(), Some(Signal::Stop { .. }));
    let result = tui::run(&mut app, &is_told_to_stop);
    for command in &app.saved {
        say!("{command}");
    }
    Ok(result?)
}

/// Prints the top rows of each interval, once it is over.
pub fn follow(options: &Options) -> Result<()> {
    /// If no data arrives for this long, the target is taken to be idle, and the open interval is printed.
    const SILENCE: Duration = Duration::from_secs(2);
    if !matches!(options.format(), Format::Table | Format::Csv)
        || options.view.is_some()
        || options.picture_path().is_some()
    {
        return Err(usage_error("--follow prints a table or CSV, or goes with tui"));
    }
    let live = open(options, &input::paths(options, &[])?)?;
    let mut feed = Feed::open(live, Symbolizer::new(input::search(options)?));
    let out: Box<dyn Write> = match &options.output.output {
        Some(path) if !options.is_to_stdout() => Box::new(destination::open(path, false)?),
        _ => Box::new(io::stdout()),
    };
    let mut printer = Printer { options, out, is_first: true };
    let mut intervals = Intervals::default();
    let mut last_growth = Instant::now();
    while !feed.has_ended() {
        let has_grown = feed.poll(Duration::from_millis(100)).context("cannot read the recording")?;
        if has_grown {
            last_growth = Instant::now();
        }
        let is_silent = last_growth.elapsed() > SILENCE && intervals.has_open_interval();
        if !has_grown && !is_silent {
            continue;
        }
        let query = options.query_for(feed.profile())?;
        let closes_all = feed.has_ended() || is_silent;
        if let Err(error) =
            intervals.advance(&query, feed.profile(), closes_all, |answer| printer.print(answer))
        {
            let may_appear_later =
                matches!(error.downcast_ref(), Some(Error::NotFound(_))) && !feed.has_ended();
            if !may_appear_later {
                return Err(error);
            }
        }
    }
    Ok(())
}

struct Printer<'a> {
    options: &'a Options,
    out: Box<dyn Write>,
    is_first: bool,
}

impl Printer<'_> {
    fn print(&mut self, answer: &Answer<Interval>) -> Result<()> {
        const DEFAULT_ROWS: usize = 10;
        let mut layout = Layout {
            room: None,
            is_relative: true,
            hides_rows_without_own_cost: true,
            ..self.options.layout(0)
        };
        if self.options.table.top.is_none() {
            layout.top = Some(DEFAULT_ROWS);
        }
        let sheet = sheets::table::sheet(&answer.view.tables, &answer.tally, layout);
        // One write for each interval, so that a reader never sees half of one.
        let mut text = Vec::new();
        if self.options.format() == Format::Csv {
            self.options.print_notes(&answer.notes);
            csv::write(&mut text, &with_time_column(sheet, answer.view.time.start), self.is_first)?;
        } else {
            writeln!(text, "\n{}", heading(answer))?;
            write_notes(&mut text, &answer.notes, self.options.style())?;
            write_sheet(&mut text, &sheet, self.options.style())?;
        }
        self.is_first = false;
        self.out.write_all(&text)?;
        Ok(self.out.flush()?)
    }
}

fn with_time_column(mut sheet: Sheet, time: u64) -> Sheet {
    sheet.columns.insert(0, Column::for_programs("time"));
    for line in &mut sheet.lines {
        if let Line::Row(row) = line {
            row.insert(0, Value::Time(time));
        }
    }
    sheet
}

fn heading(answer: &Answer<Interval>) -> String {
    let time = format!("{}..{} s", seconds(answer.view.time.start), seconds(answer.view.time.end));
    let sampled = answer.selection.measures.iter().filter(|measure| !measure.has_blocked_time());
    match sampled.map(|measure| answer.tally.kept(measure).samples).reduce(u64::saturating_add) {
        Some(samples) => format!("{time}: {samples} samples"),
        None => time,
    }
}
