//! `preport tui`, and `--follow` with or without it.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use precord_record::{Signal, Signals};
use precord_report::profile::{Feed, Input, Profile};
use precord_report::render::sheets::{self, Layout};
use precord_report::render::table::{write_notes, write_sheet};
use precord_report::render::units::seconds;
use precord_report::render::{Column, Line, csv};
use precord_report::symbols::Symbolizer;
use precord_report::tui::{self, App, Model};
use precord_report::view::table::{Table, complete_keys};
use precord_report::view::{Key, Selection, Tally, Value, trust};

use super::options::{Format, Options};
use super::{input, select};
use crate::cli::{destination, terminal, usage};

/// Returns what starts the reading, on a thread of its own.
fn open(options: &Options, paths: &[PathBuf]) -> Result<impl FnOnce(&mut Profile) -> Feed + use<>> {
    let [path] = paths else { return Err(usage("--follow takes one recording")) };
    let (source, again): (Box<dyn Read + Send>, _) = match input::open(options, path)? {
        Input::File(mut file) => {
            // The two handles must not share a position. A converted perf.data has no name to open again.
            let inode = |file: &File| file.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
            let again = File::open(path).ok().filter(|again| inode(again) == inode(&file));
            (Box::new(file.rewind().map(|()| file)?), again)
        }
        Input::Stream(stream) => (stream, None),
    };
    let (name, symbolizer) = (path.to_string_lossy().into_owned(), Symbolizer::new(input::search(options)?));
    Ok(move |profile: &mut Profile| Feed::open(profile, &name, source, again, symbolizer))
}

pub fn tui(options: &Options, files: &[PathBuf]) -> Result<()> {
    if !terminal::is_capable(io::stdout()) {
        bail!(
            "tui needs a terminal; for plain text, type `preport`, or `preport --follow` for a growing recording"
        );
    }
    let paths = input::paths(options, files)?;
    let is_pipe = matches!(&paths[..], [path] if path.as_os_str() == "-" || path.metadata().is_ok_and(|kind| !kind.is_file()));
    let start = (options.input.follow || is_pipe).then(|| open(options, &paths)).transpose()?;
    let mut profile = if start.is_some() { Profile::default() } else { input::load(options, &paths)? };
    // After the slow part, which Ctrl-C should end, and before the thread that reads.
    let signals = Signals::take_over()?;
    let feed = start.map(|start| start(&mut profile));
    let filter = options.filter.filter(&|name| profile.knows(name))?;
    let mut app =
        App::new(Model::new(profile, filter, input::code_finder(options)?, feed)?, terminal::wants_colour());
    let is_told_to_stop = || matches!(signals.pending(), Some(Signal::Stop { .. }));
    let result = tui::run(&mut app, &is_told_to_stop);
    app.saved.iter().for_each(|command| say!("{command}"));
    Ok(result?)
}

/// The top rows of each interval, once it is over.
pub fn follow(options: &Options, files: &[PathBuf]) -> Result<()> {
    /// If nothing comes for this long, the target is idle and its last interval is over too.
    const SILENCE: Duration = Duration::from_secs(2);
    if !matches!(options.format(), Format::Table | Format::Csv)
        || options.view.is_some()
        || options.picture().is_some()
    {
        return Err(usage("--follow prints a table or CSV, or goes with tui"));
    }
    let mut profile = Profile::default();
    let mut feed = open(options, &input::paths(options, files)?)?(&mut profile);
    let out: Box<dyn Write> = match options.output.output.as_deref().filter(|_| !options.is_to_stdout()) {
        Some(path) => Box::new(destination::open(path, false)?),
        None => Box::new(io::stdout()),
    };
    let mut printer = Printer { options, out, has_header: true, told: Vec::new() };
    let (mut open, mut blocks, mut heard) = (Tally::default(), 0, Instant::now());
    while !feed.has_ended() {
        let has_grown =
            feed.poll(&mut profile, Duration::from_millis(100)).context("cannot read the recording")?;
        heard = if has_grown { Instant::now() } else { heard };
        let is_silent = heard.elapsed() > SILENCE && !open.entries.is_empty();
        if !has_grown && !is_silent {
            continue;
        }
        let mut selection = match select(options, &profile) {
            Ok(selection) => selection,
            // What the filters name may be still to come.
            Err(error) if feed.has_ended() => return Err(error),
            Err(_) => continue,
        };
        selection.interval = options.table.interval.unwrap_or(Duration::from_secs(1)).as_nanos() as u64;
        selection.blocks.start = std::mem::replace(&mut blocks, selection.blocks.end);
        let mut keys = complete_keys(&selection, &options.table.keys())?;
        keys.retain(|key| *key != Key::TIME);
        open = Tally::merged(vec![open, Tally::of(&selection, &[&[Key::TIME], &keys[..]].concat())?]);
        // Several unwinding threads write their own segments, each up to a second behind the others.
        let lag =
            if profile.recordings.iter().any(|recording| recording.segments > 1) { 1_000_000_000 } else { 0 };
        let whole = open.end.saturating_sub(lag);
        let over = if feed.has_ended() || is_silent { u64::MAX } else { whole - whole % selection.interval };
        let mut starts: Vec<_> =
            open.groups.iter().map(|group| group[0]).filter(|start| *start < over).collect();
        starts.dedup();
        for start in starts {
            printer.print(
                &selection,
                &open.regrouped(|group| (group[0] == start).then(|| group[1..].to_vec())),
                &keys,
                start,
            )?;
        }
        open = open.regrouped(|group| (group[0] >= over).then(|| group.to_vec()));
    }
    Ok(())
}

struct Printer<'a> {
    options: &'a Options,
    out: Box<dyn Write>,
    has_header: bool,
    /// The kinds of note that have been shown.
    told: Vec<&'static str>,
}

impl Printer<'_> {
    fn print(&mut self, selection: &Selection, tally: &Tally, keys: &[Key], start: u64) -> Result<()> {
        const TOP: usize = 10;
        let (options, order) = (self.options, self.options.order());
        let tables: Vec<_> = selection
            .measures
            .iter()
            .map(|measure| Table::new(selection, tally, measure, keys, order))
            .collect();
        let top = options.table.top.map_or(Some(TOP), |top| Some(top).filter(|top| *top > 0));
        let layout = Layout { top, room: None, is_relative: true, hides_callers: true, ..options.layout(0) };
        let mut sheet = sheets::table::sheet(&tables, keys, tally, order, layout);
        let mut notes = trust::notes(selection, tally);
        notes.retain(|note| note.kind != "few_samples" && !self.told.contains(&note.kind));
        self.told.extend(notes.iter().map(|note| note.kind));

        let mut text = Vec::new();
        if options.format() == Format::Csv {
            options.tell(&notes);
            sheet.columns.insert(0, Column::for_programs("time"));
            sheet.lines.iter_mut().for_each(|line| {
                if let Line::Row(row) = line {
                    row.insert(0, Value::Time(start))
                }
            });
            csv::write(&mut text, &sheet, std::mem::take(&mut self.has_header))?;
        } else {
            let sampled = selection.measures.iter().filter(|measure| !measure.has_off_cpu);
            let samples = sampled.map(|measure| tally.kept(measure).samples).reduce(u64::saturating_add);
            let samples = samples.map_or(String::new(), |samples| format!(": {samples} samples"));
            writeln!(
                text,
                "\n{}..{} s{samples}",
                seconds(start),
                seconds(start.saturating_add(selection.interval))
            )?;
            write_notes(&mut text, &notes, options.style())?;
            write_sheet(&mut text, &sheet, options.style())?;
        }
        Ok(self.out.write_all(&text).and_then(|()| self.out.flush())?)
    }
}
