//! The subcommands. Each asks the query for its view, and writes the answer.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use precord_report::Error;
use precord_report::profile::Profile;
use precord_report::query::Query;
use precord_report::render::flamegraph::Picture;
use precord_report::render::sheets::annotate::Annotator;
use precord_report::render::sheets::{self, Layout};
use precord_report::render::{self, Document, Sheet, timeline_svg};
use precord_report::view::Answer;

use super::options::{DiffOptions, Files, Format, FunctionOptions, Options, PackOptions};
use super::waiting::with_progress;
use super::{input, page};
use crate::cli::destination::write_to;
use crate::cli::progress::NamingBar;

#[derive(clap::Subcommand, Debug)]
pub enum View {
    /// What a recording holds, and for each binary where its function names came from
    Info(Files),
    /// Threads side by side: lifetime, shares, blocked time and top functions
    Threads {
        #[command(flatten)]
        files: Files,
        /// Merge threads whose names differ only in their numbers, and show how unevenly they share the work
        #[arg(long, alias = "by-name")]
        merge: bool,
    },
    /// The tree of processes: their commands, times and exit statuses, and the chain of processes that set the total
    /// time
    Processes(Files),
    /// Each thread's activity over time, to find a range for --time
    Timeline {
        #[command(flatten)]
        files: Files,
        /// Draw it as a picture
        #[arg(long, value_name = "OUT.svg")]
        svg: Option<PathBuf>,
    },
    /// Who calls a function, and what it calls
    Callers(FunctionOptions),
    /// A function's source lines, with their shares
    Annotate {
        #[command(flatten)]
        function: FunctionOptions,
        /// Show its instructions
        #[arg(long)]
        asm: bool,
    },
    /// What changed between recordings, and whether it is more than noise
    Diff(DiffOptions),
    /// Copy a recording to -o, adding the function names found in this machine's binaries
    Pack(PackOptions),
    /// Explore a recording interactively in the terminal
    Tui(Files),
}

impl View {
    /// The recordings that are named after the subcommand.
    fn files(&self) -> &[PathBuf] {
        match self {
            Self::Info(files)
            | Self::Processes(files)
            | Self::Threads { files, .. }
            | Self::Timeline { files, .. }
            | Self::Tui(files) => &files.files,
            Self::Callers(function) | Self::Annotate { function, .. } => &function.files.files,
            Self::Diff(own) => &own.files,
            Self::Pack(own) => &own.files.files,
        }
    }
}

struct Request<'a> {
    options: &'a Options,
    profile: &'a Profile,
    query: Query,
}

/// Runs every view except `diff`, `pack` and `tui`, which load their recordings themselves.
pub fn run(options: &Options) -> Result<()> {
    let files = options.view.as_ref().map_or(&[][..], View::files);
    let profile = input::load(options, &input::paths(options, files)?)?;
    let request = Request { options, profile: &profile, query: options.query_for(&profile)? };

    if let Some(View::Timeline { svg, .. }) = &options.view {
        // Here `--format svg` means the timeline's own picture.
        if let Some(path) = &options.output.flamegraph {
            request.flame_graph(path)?;
        }
        let output = options.output.output.as_deref().unwrap_or(Path::new("-"));
        let as_format = (options.format() == Format::Svg).then_some(output);
        return match svg.as_deref().or(as_format) {
            Some(path) => request.timeline_picture(path),
            None => request.timeline(),
        };
    }
    if let Some(path) = options.picture_path() {
        request.flame_graph(path)?;
    }
    if !options.wants_text() {
        return Ok(());
    }
    match &options.view {
        Some(View::Info(_)) => request.info(),
        Some(View::Threads { merge, .. }) => request.threads(*merge),
        Some(View::Processes(_)) => request.processes(),
        Some(View::Callers(function)) => request.callers(&function.name),
        Some(View::Annotate { function, asm }) => request.annotate(&function.name, *asm),
        _ => request.without_subcommand(),
    }
}

impl Request<'_> {
    fn without_subcommand(&self) -> Result<()> {
        let Self { options, profile, query } = self;
        match options.format() {
            Format::Folded => {
                self.export(query.folded_stacks(profile)?, |out, answer| render::folded::write(out, answer))
            }
            Format::Script => self
                .export(query.samples(profile)?, |out, answer| render::script::write(out, &answer.selection)),
            Format::Html => page::of_profile(options, profile, query),
            Format::Firefox => self.export(query.samples_by_thread(profile)?, render::firefox::write),
            Format::Pprof if options.is_to_stdout() && io::stdout().is_terminal() => {
                bail!("pprof's format is not text; name a file with -o, or redirect it")
            }
            Format::Pprof => self.export(query.stacks_by_thread(profile)?, render::pprof::write),
            Format::Table | Format::Csv | Format::Json | Format::Svg => match &options.table.call_graph {
                Some(tree) if !tree.is_off => self.call_tree(tree.is_reversed),
                _ => self.table(),
            },
        }
    }

    /// Writes the answer in a format that has no place for notes. The notes go to standard error.
    fn export<V>(
        &self,
        answer: Answer<V>,
        write: impl FnOnce(&mut dyn Write, &Answer<V>) -> io::Result<()>,
    ) -> Result<()> {
        self.options.print_notes(&answer.notes);
        self.options.write(|out| write(out, &answer))
    }

    /// The heading and the notes, with no sheet yet.
    fn document<V>(&self, answer: &Answer<V>) -> Document {
        let mut document = sheets::document(answer);
        if self.options.table.header {
            let facts = render::info::facts(&answer.info());
            document.heading.splice(1..1, facts.iter().map(|fact| format!("{:10}{}", fact.title, fact.text)));
        }
        document
    }

    /// A sheet under the usual heading, laid out for the room that the heading leaves.
    fn emit<V>(&self, answer: &Answer<V>, lay_out: impl FnOnce(&Answer<V>, Layout) -> Sheet) -> Result<()> {
        let mut document = self.document(answer);
        document.sheet = lay_out(answer, self.options.layout_under(&document));
        self.options.emit(&document)
    }

    fn table(&self) -> Result<()> {
        let answer = self.query.tables(self.profile)?;
        let table = &self.options.table;
        // Scripts rely on one row for each event. So without `--group`, only the text table puts events side by side.
        let may_join = self.options.format() == Format::Table && !table.no_group && !table.shows_samples;
        if table.group || may_join && answer.suits_side_by_side() {
            self.emit(&answer, sheets::side_by_side::sheet)
        } else {
            self.emit(&answer, |answer, layout| sheets::table::sheet(&answer.view, &answer.tally, layout))
        }
    }

    fn threads(&self, is_merged: bool) -> Result<()> {
        self.emit(&self.query.threads(self.profile, is_merged)?, sheets::threads::sheet)
    }

    fn processes(&self) -> Result<()> {
        self.emit(&self.query.processes(self.profile)?, sheets::processes::sheet)
    }

    fn callers(&self, function: &str) -> Result<()> {
        self.emit(&self.query.neighbours(self.profile, function)?, sheets::calls::neighbours)
    }

    fn call_tree(&self, is_reversed: bool) -> Result<()> {
        let answer = self.query.call_tree(self.profile, is_reversed)?;
        let mut document = self.document(&answer);
        let layout = self.options.layout_under(&document);
        let pruned = sheets::calls::prune(&answer, layout)?;
        document.sheet = sheets::calls::tree(&answer, &pruned, layout);
        if self.options.format() != Format::Table {
            document.notes.extend(pruned.notes());
        }
        self.options.emit(&document)
    }

    fn annotate(&self, function: &str, shows_instructions: bool) -> Result<()> {
        let answer = self.query.annotation(self.profile, function)?;
        let finder = input::code_finder(self.options)?;
        let whole = self.options.layout(0).whole(&answer.tally, answer.measure());
        let mut annotator = Annotator::new(self.profile, &answer.view, &finder, whole);
        let lay_out =
            || if shows_instructions { annotator.assembly_sheet() } else { annotator.source_sheet() };
        let mut document = self.document(&answer);
        document.sheet = with_progress(self.options, &finder.search, &NamingBar::new(), lay_out);
        document.heading.push(sheets::annotate::heading(&answer.view, whole));
        document.notes.extend(annotator.notes);
        self.options.emit(&document)
    }

    fn timeline(&self) -> Result<()> {
        /// The number of time steps where there is no terminal width to fit: in a pipe, in CSV and in JSON.
        const DEFAULT_STEPS: usize = 100;
        const FEWEST_STEPS: usize = 10;
        if self.options.format() != Format::Table {
            return self
                .emit(&self.query.timeline(self.profile, DEFAULT_STEPS)?, sheets::timeline::for_programs);
        }
        let steps = match self.options.style().columns {
            Some(columns) => columns.saturating_sub(sheets::timeline::LABEL_WIDTH).max(FEWEST_STEPS),
            None => DEFAULT_STEPS,
        };
        self.emit(&self.query.timeline(self.profile, steps)?, sheets::timeline::for_people)
    }

    fn timeline_picture(&self, path: &Path) -> Result<()> {
        const DEFAULT_MAX_THREADS: usize = 100;
        let answer = self.query.timeline_picture(self.profile, timeline_svg::STEPS)?;
        let most_threads = match self.options.table.top {
            None => DEFAULT_MAX_THREADS,
            Some(0) => usize::MAX,
            Some(top) => top,
        };
        write_to(Some(path), |out| timeline_svg::write(out, &answer, most_threads))?;
        self.options.announce_picture(path);
        Ok(())
    }

    fn info(&self) -> Result<()> {
        let options = self.options;
        let answer = self.query.info(self.profile)?;
        let Answer { view: info, notes, .. } = &answer;
        match options.format() {
            Format::Table => options.write(|out| render::info::write_text(out, info, notes, options.style())),
            Format::Json => options.write(|out| render::info::write_json(out, info, notes)),
            _ => options.emit(&Document { sheet: render::info::sheet(info), ..sheets::document(&answer) }),
        }
    }

    fn flame_graph(&self, path: &Path) -> Result<()> {
        let result = self.query.flame_graph(self.profile);
        if let Ok(Answer { notes, .. }) | Err(Error::NothingToDraw { notes }) = &result {
            self.options.print_notes(notes);
        }
        let answer = result?;
        let picture = Picture::new(&answer)?;
        write_to(Some(path), |out| picture.write(out))?;
        self.options.announce_picture(path);
        Ok(())
    }
}
