use std::path::PathBuf;

use precord_report::view::Key;

use super::filters::FilterOptions;
use crate::cli::quantity;

const ABOUT: &str = "Shows where the time went in a recording made by precord.

Examples:
  preport                           the busiest functions in precord.data
  preport --sort tid,sym            the same, thread by thread
  preport --children                by total, with everything that each function called
  preport --flamegraph flame.svg    a flame graph, for a browser
  preport info                      what was recorded, and what is missing";

#[derive(clap::Parser, Debug)]
#[command(name = "preport", version, about = ABOUT, max_term_width = 100, args_override_self = true)]
#[command(subcommand_precedence_over_arg = true, disable_help_subcommand = true)]
pub struct Options {
    #[command(subcommand)]
    pub view: Option<View>,

    #[command(flatten)]
    pub files: Files,

    #[command(flatten)]
    pub table: TableOptions,

    #[command(flatten)]
    pub output: OutputOptions,

    #[command(flatten)]
    pub filter: FilterOptions,

    #[command(flatten)]
    pub input: InputOptions,
}

#[derive(clap::Subcommand, Debug)]
pub enum View {
    /// What a recording holds, and for each binary where its names came from
    Info(Files),
}

#[derive(clap::Args, Debug, Default)]
pub struct Files {
    /// Recordings, or - for standard input. Several are merged [default: precord.data]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Table")]
pub struct TableOptions {
    /// What tells rows apart: tid, pid, comm, dso, sym, cpu, srcline, srcfile, time, addr, page, cacheline,
    /// state, host, file [default: comm,dso,sym]
    #[arg(short, long, value_name = "KEYS", value_parser = keys, global = true)]
    sort: Vec<Keys>,

    /// Order by total, which counts all that a function called, and not by self
    #[arg(long, overrides_with = "no_children")]
    pub children: bool,

    /// Leave out the totals, and the functions that only call others
    #[arg(long)]
    pub no_children: bool,

    /// Show at most N rows; 0 shows all [default: a screenful on a terminal, otherwise all]
    #[arg(long, value_name = "N", global = true)]
    pub top: Option<usize>,

    /// Leave out rows below this share
    #[arg(long, value_name = "PERCENT", value_parser = quantity::percentage, global = true)]
    pub percent_limit: Option<f64>,

    /// Show the number of samples too
    #[arg(short = 'n', long = "show-nr-samples", global = true)]
    pub shows_samples: bool,

    /// Whether percentages are of the whole event, or of what the filters keep
    #[arg(long, value_enum, default_value_t, ignore_case = true, global = true, value_name = "OF")]
    pub percentage: Percentage,

    /// Open with the machine, the command and the events
    #[arg(long)]
    pub header: bool,

    /// As in perf: the table is always plain text
    #[arg(long = "stdio", hide = true, global = true)]
    _stdio: bool,
}

#[derive(Clone, Debug)]
struct Keys(Vec<Key>);

fn keys(text: &str) -> Result<Keys, String> {
    let keys: Vec<_> =
        text.split([',', ' ']).filter(|key| !key.is_empty()).map(str::parse).collect::<Result<_, _>>()?;
    if keys.is_empty() { Err("it names no key".into()) } else { Ok(Keys(keys)) }
}

impl TableOptions {
    pub fn keys(&self) -> Vec<Key> {
        self.sort.iter().flat_map(|keys| &keys.0).copied().collect()
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Percentage {
    #[default]
    Absolute,
    Relative,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    Json,
    Folded,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// [default: table]
    #[arg(long, value_enum, ignore_case = true, global = true)]
    pub format: Option<Format>,

    /// Write to this file and not to standard output
    #[arg(short, long, value_name = "FILE", global = true)]
    pub output: Option<PathBuf>,

    /// Draw a flame graph of the first event
    #[arg(long, value_name = "OUT.svg", global = true)]
    pub flamegraph: Option<PathBuf>,

    /// What the flame graph's stacks stand on: their thread's name, each thread, or nothing
    #[arg(long, value_enum, default_value_t, ignore_case = true, value_name = "BY", global = true)]
    pub split: Split,

    /// Turn the flame graph round: the innermost functions first, then their callers
    #[arg(long, global = true)]
    pub reverse: bool,

    /// Keep notes and progress off standard error
    #[arg(short, long, global = true)]
    pub quiet: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Split {
    #[default]
    Comm,
    #[value(alias = "thread")]
    Tid,
    #[value(alias = "merged")]
    None,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Input")]
pub struct InputOptions {
    /// A recording, as FILE
    #[arg(short, long, value_name = "FILE", global = true)]
    pub input: Vec<PathBuf>,

    /// A directory with unstripped binaries or debug files, under any names
    #[arg(long, value_name = "DIR", global = true)]
    pub debug_dir: Vec<PathBuf>,

    /// A copy of the recorded machine's root, to look for binaries in
    #[arg(long, value_name = "DIR", global = true)]
    pub symfs: Option<PathBuf>,
}
