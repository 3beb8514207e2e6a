//! preport's command line, and the query that it stands for.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use precord_report::profile::Profile;
use precord_report::query::{self, Key, Order, Query, Transforms};
use precord_report::symbols::Search;

use super::filters::FilterOptions;
use super::perf_habits::{PerfOptions, is_cost_column};
use super::views::View;
use crate::cli::quantity;

const ABOUT: &str = "Shows where the time went in a recording made by precord or perf.

Examples:
  preport                           the busiest functions in precord.data
  preport --my-code                 your functions, each with the libraries that it called
  preport --sort tid,sym            the busiest functions, thread by thread
  preport --children                sort by total cost, which includes what each function called
  preport --open                    explore it in a browser; -o report.html keeps the page to share
  preport --flamegraph flame.svg    a flame graph, for a browser
  preport callers parse             who calls a function, and what it calls
  preport annotate parse            its source lines
  preport processes                 who started whom, and what a build waited for
  preport -e in-use --at peak       what held the most memory, after precord --heap
  preport diff old.data new.data    what got slower
  preport tui                       explore it in the terminal
  preport info                      what was recorded, and what is missing";

#[derive(clap::Parser)]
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

    #[command(flatten)]
    _perf: PerfOptions,
}

#[derive(clap::Args, Debug)]
pub struct FunctionOptions {
    /// The function's name. Scopes, template arguments and parameters may be left out
    #[arg(value_name = "SYM")]
    pub name: String,

    #[command(flatten)]
    pub files: Files,
}

#[derive(clap::Args, Debug)]
pub struct DiffOptions {
    /// The old and the new recording or, with --vs, all the old recordings [default: precord.data.old precord.data]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// The new recordings, when there are several old or several new ones
    #[arg(long, value_name = "NEW", num_args = 1..)]
    pub vs: Vec<PathBuf>,

    /// Compare shares of each side's total instead of absolute costs
    #[arg(long)]
    pub normalize: bool,

    /// Exit with 3 if the total, or a function that both sides have, grew by more than this share of the old total,
    /// even allowing for noise
    #[arg(long, value_name = "PERCENT", value_parser = quantity::percentage)]
    pub fail_above: Option<f64>,
}

#[derive(clap::Args, Debug)]
pub struct PackOptions {
    #[command(flatten)]
    pub files: Files,

    /// Also embed the source lines and machine code of the sampled functions, for annotate
    #[arg(long)]
    pub with_code: bool,
}

#[derive(clap::Args, Debug, Default)]
pub struct Files {
    /// Recordings, precord's or perf's, or - for standard input. Several are merged [default: precord.data, or else
    /// perf.data]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Table")]
pub struct TableOptions {
    #[arg(short, long, value_name = "KEYS", value_parser = keys, help = help_for_sort(), global = true)]
    sort: Vec<Keys>,

    /// Sort by total cost, which includes everything that a function called, instead of by self cost
    #[arg(long, overrides_with = "no_children", global = true)]
    pub children: bool,

    /// Leave out the Total column, and the functions with no self cost
    #[arg(long, global = true)]
    pub no_children: bool,

    /// Show a call tree: `caller` goes down from the roots, `callee` up from the busiest functions
    #[arg(short = 'g', long, value_name = "ORDER", value_parser = call_graph, num_args = 0..=1, default_missing_value = "caller")]
    pub call_graph: Option<CallTree>,

    /// Put several events side by side, with their ratios. Without this, only the text table does so
    #[arg(long, overrides_with = "no_group")]
    pub group: bool,

    /// Give each event a table of its own
    #[arg(long)]
    pub no_group: bool,

    /// The length of each time step, for timeline, --sort time and --follow
    #[arg(long, value_name = "TIME", value_parser = quantity::duration, global = true)]
    pub interval: Option<Duration>,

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

    /// Start the report with a description of the machine, the command and the events
    #[arg(long)]
    pub header: bool,
}

#[derive(Clone, Debug)]
struct Keys(Vec<Key>);

fn help_for_sort() -> String {
    let names: Vec<_> = Key::ALL.iter().map(|key| key.name).collect();
    format!("What tells rows apart: {} [default: comm,dso,sym]", names.join(", "))
}

fn keys(text: &str) -> anyhow::Result<Keys> {
    let words: Vec<_> = text.split([',', ' ']).filter(|word| !word.is_empty()).collect();
    anyhow::ensure!(!words.is_empty(), "it names no key");
    Ok(Keys(
        words.into_iter().filter(|word| !is_cost_column(word)).map(str::parse).collect::<Result<_, _>>()?,
    ))
}

#[derive(Clone, Debug, Default)]
pub struct CallTree {
    /// `-g none`.
    pub is_off: bool,
    /// `-g callee`.
    pub is_reversed: bool,
    pub percent_limit: Option<f64>,
    /// A recording that clap took for the value of `-g`, as in `preport -g app.data`.
    pub file: Option<PathBuf>,
}

/// Parses the value of `-g` in perf's syntax, such as `graph,0.5,callee`.
fn call_graph(text: &str) -> Result<CallTree, String> {
    let mut tree = CallTree::default();
    for word in text.split(',').map(|word| word.trim().to_lowercase()) {
        match &word[..] {
            "caller" | "graph" | "function" | "percent" => {}
            "callee" => tree.is_reversed = true,
            "none" => tree.is_off = true,
            _ if std::path::Path::new(text).is_file() => {
                return Ok(CallTree { file: Some(text.into()), ..CallTree::default() });
            }
            _ => {
                tree.percent_limit =
                    Some(quantity::percentage(&word).map_err(|_| "it must be caller or callee")?)
            }
        }
    }
    Ok(tree)
}

impl Options {
    /// `is_known` says whether a whole option value, including any commas, is a name in the profile.
    pub(super) fn query(&self, is_known: &dyn Fn(&str) -> bool) -> anyhow::Result<Query> {
        let split = match self.output.split {
            Split::Comm => query::Split::Comm,
            Split::Tid => query::Split::Thread,
            Split::None => query::Split::Merged,
        };
        Ok(Query {
            filter: self.filter.filter(is_known)?,
            transforms: Transforms {
                split,
                is_reversed: self.output.reverse,
                exports_command_arguments: self.output.with_args,
                ..self.filter.transforms()?
            },
            keys: self.table.sort.iter().flat_map(|keys| &keys.0).copied().collect(),
            order: if self.table.children { Order::Total } else { Order::Own },
            interval: self.table.interval.map(|interval| interval.as_nanos() as u64),
        })
    }

    pub(super) fn query_for(&self, profile: &Profile) -> anyhow::Result<Query> {
        self.query(&|name| profile.contains_name(name))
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
    /// One line for each distinct stack
    Folded,
    /// The flame graph, or the picture of the timeline
    Svg,
    /// One page to explore in a browser, which needs no server
    Html,
    /// The text of perf script
    Script,
    /// Gzipped, for go tool pprof, Pyroscope and Parca
    Pprof,
    /// For profiler.firefox.com
    Firefox,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// The output format [default: from the file extension of -o, or else table]
    #[arg(long, value_enum, ignore_case = true, global = true)]
    pub format: Option<Format>,

    /// Write to this file and not to standard output
    #[arg(short, long, value_name = "FILE", global = true)]
    pub output: Option<PathBuf>,

    /// Write the HTML page, to -o or else to preport.html, and open it in a browser
    #[arg(long, global = true)]
    pub open: bool,

    /// Put the sampled source lines in the HTML page
    #[arg(long)]
    pub with_code: bool,

    /// Draw a flame graph of the first event
    #[arg(long, value_name = "OUT.svg", global = true)]
    pub flamegraph: Option<PathBuf>,

    /// How to group the flame graph's stacks at its base: by thread name, by thread, or not at all
    #[arg(long, value_enum, default_value_t, ignore_case = true, value_name = "BY", global = true)]
    pub split: Split,

    /// Reverse the flame graph: the innermost functions first, then their callers
    #[arg(long, global = true)]
    pub reverse: bool,

    /// Put the command's arguments and process titles in pictures and exports, which otherwise name only the program
    #[arg(long, global = true)]
    pub with_args: bool,

    /// Print no notes or progress on standard error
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

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputOptions {
    /// A recording to read; the same as the FILE argument
    #[arg(short, long, value_name = "FILE", global = true)]
    pub input: Vec<PathBuf>,

    /// Keep reading a recording that is still being written
    #[arg(short, long, global = true)]
    pub follow: bool,

    /// A directory with unstripped binaries or debug files, under any names
    #[arg(long, value_name = "DIR", global = true)]
    pub debug_dir: Vec<PathBuf>,

    /// A copy of the recorded machine's root, to look for binaries in
    #[arg(long, value_name = "DIR", global = true)]
    pub symfs: Option<PathBuf>,

    /// A directory to look for source files in
    #[arg(long, value_name = "DIR", global = true)]
    pub source_dir: Vec<PathBuf>,

    /// Shared by the whole run, so that a debuginfod server that hangs is waited for only once.
    #[arg(skip)]
    pub search: OnceLock<Arc<Search>>,
}
