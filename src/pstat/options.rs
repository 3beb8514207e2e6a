//! pstat's command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use precord_record::count::Breakdown;
use precord_record::event::{Catalog, Group, Usage};
use precord_record::secrets::mask_command;
use precord_report::metric::{ELAPSED, Formula};
use precord_report::text::quote_for_shell;

use super::schema::is_same_event;
use super::topdown::Topdown;
use crate::cli::simulation::SimulationOptions;
use crate::cli::target::{TargetOptions, parse_events};
use crate::cli::{quantity, usage_error};

const ABOUT: &str = "Counts events, such as cycles and page faults, and works out what they mean.

Examples:
  pstat ./app                       the usual counters, with IPC and miss rates
  pstat --per-thread ./app          which thread uses the most
  pstat --topdown ./app             what holds the processor back
  pstat -I 1s --wide --usage -p 12  CPU time, switches, memory and I/O, as vmstat prints them
  pstat -I 1s --format csv -o counts.csv ./app
  pstat --metric 'mpki=1000*cache-misses/instructions' ./app";

const DEFAULT_EVENTS: &str = "context-switches,cpu-migrations,page-faults,cycles,stalled-cycles-frontend,\
                              stalled-cycles-backend,instructions,branches,branch-misses";
const DEFAULT_SIMULATED_EVENTS: &str = "instructions,cache-references,cache-misses";
/// What each further `-d` adds to a simulation.
const SIMULATED_DETAILS: [&str; 2] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses",
];
/// The options that conflict with `--simulate`.
const NOT_SIMULATED: [&str; 7] =
    ["interval", "transaction", "topdown", "usage", "per_cpu", "per_core", "per_socket"];
/// What each further `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

#[derive(clap::Parser, Debug)]
#[command(name = "pstat", version, about = ABOUT, max_term_width = 100, args_override_self = true)]
#[command(mut_arg("simulate", |simulate| simulate.conflicts_with_all(NOT_SIMULATED)))]
pub struct Options {
    /// Events in perf's syntax [default: perf stat's]
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,

    /// Add cache events; -dd and -ddd add more
    #[arg(short, long, action = clap::ArgAction::Count)]
    detailed: u8,

    /// Count hardware memory transactions (Intel TSX)
    #[arg(short = 'T', long)]
    transaction: bool,

    /// Divide the processor's capacity into frontend bound, backend bound, bad speculation and retiring
    #[arg(long)]
    topdown: bool,

    /// Count user and system time, voluntary and involuntary switches, resident memory and disk I/O
    #[arg(long)]
    usage: bool,

    /// A metric of your own; its events are added. A hyphen before a letter is part of a name, so write
    /// minus with spaces around it
    #[arg(long = "metric", value_name = "NAME=FORMULA")]
    pub formulas: Vec<Formula>,

    /// List the events, whether each works here, and what it counts. Words after it narrow the list
    #[arg(long)]
    pub list: bool,

    /// Print the counts of each interval (a bare number is milliseconds)
    #[arg(short = 'I', long = "interval-print", value_name = "MS", value_parser = interval, help_heading = "Time")]
    pub interval: Option<Duration>,

    /// Stop after this many intervals
    #[arg(long, value_name = "N", value_parser = quantity::count, requires = "interval", help_heading = "Time")]
    pub interval_count: Option<u64>,

    /// After the intervals, print the totals too
    #[arg(long, requires = "interval", help_heading = "Time")]
    pub summary: bool,

    /// Run the command N times, and give the mean and its standard error
    #[arg(short, long, value_name = "N", value_parser = quantity::count, conflicts_with = "interval", help_heading = "Time")]
    pub repeat: Option<u64>,

    #[command(flatten)]
    breakdown: BreakdownOptions,

    #[command(flatten)]
    pub output: OutputOptions,

    #[command(flatten)]
    pub simulation: SimulationOptions,

    #[command(flatten)]
    pub target: TargetOptions,
}

#[derive(clap::Args, Debug)]
#[group(multiple = false)]
#[command(next_help_heading = "Breakdown")]
struct BreakdownOptions {
    /// By thread, busiest first, including short-lived threads
    #[arg(long)]
    per_thread: bool,

    /// By process
    #[arg(long)]
    per_process: bool,

    /// By CPU
    #[arg(short = 'A', long = "no-aggr", alias = "per-cpu")]
    per_cpu: bool,

    /// By core
    #[arg(long)]
    per_core: bool,

    /// By socket
    #[arg(long)]
    per_socket: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    /// With a header, fixed columns and quoting
    Csv,
    /// The same as -j
    Json,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// perf stat's fields, separated by SEP
    #[arg(short = 'x', long = "field-separator", value_name = "SEP", value_parser = separator, conflicts_with_all = ["json", "format"])]
    pub separator: Option<String>,

    /// perf stat's JSON: one object a line
    #[arg(short, long = "json-output", alias = "json", conflicts_with = "format")]
    pub json: bool,

    /// The output format [default: table]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,

    /// One row for each interval or thread, and a column for each event and metric
    #[arg(long)]
    pub wide: bool,

    /// As --wide, with the metrics alone
    #[arg(long)]
    pub metric_only: bool,

    /// Write to this file, or - for standard output [default: standard error]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Append to the file of -o instead of overwriting it
    #[arg(long, requires = "output")]
    pub append: bool,
}

fn interval(text: &str) -> Result<Duration, String> {
    let millisecond = Duration::from_millis(1);
    let time = quantity::time(text, millisecond)?;
    if time < millisecond {
        return Err("an interval must be at least 1 ms; for a second, type -I 1000 or -I 1s".into());
    }
    Ok(time)
}

fn separator(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("it is empty".into()) } else { Ok(text.replace("\\t", "\t")) }
}

impl Options {
    pub fn breakdown(&self) -> Breakdown {
        let BreakdownOptions { per_thread, per_process, per_cpu, per_core, per_socket } = self.breakdown;
        let choices = [
            (per_thread, Breakdown::Thread),
            (per_process, Breakdown::Process),
            (per_cpu, Breakdown::Cpu),
            (per_core, Breakdown::Core),
            (per_socket, Breakdown::Socket),
        ];
        choices
            .into_iter()
            .find(|(is_chosen, _)| *is_chosen)
            .map_or(Breakdown::Whole, |(_, breakdown)| breakdown)
    }

    /// The command, quoted for a shell and with its secrets masked.
    pub fn command_line(&self) -> String {
        let command: Vec<_> =
            self.target.command.iter().map(|word| word.as_encoded_bytes().to_vec()).collect();
        let quoted = |word: &Vec<u8>| quote_for_shell(&String::from_utf8_lossy(word)).into_owned();
        mask_command(&command).iter().map(quoted).collect::<Vec<_>>().join(" ")
    }

    /// Whether the counts of the whole run are printed at its end.
    pub fn has_totals(&self) -> bool {
        self.interval.is_none() || self.summary
    }

    /// Whether the output is a table for people, and not a format for programs.
    pub fn is_for_people(&self) -> bool {
        let output = &self.output;
        output.separator.is_none()
            && !output.json
            && output.format.is_none_or(|format| format == Format::Table)
    }

    /// Empty without `--topdown`.
    pub fn topdown(&self, catalog: &Catalog) -> Result<Topdown> {
        if !self.topdown {
            return Ok(Topdown::default());
        }
        Topdown::for_this_machine(catalog, self.target.is_whole_machine() && !self.breakdown().is_by_task())
    }

    /// The events that the user named, then those that other options imply, except for `--topdown`.
    pub fn groups(&self, catalog: &Catalog) -> Result<Vec<Group>> {
        let clock = if self.target.is_cpus_or_cgroup() && !self.breakdown().is_by_task() {
            "cpu-clock"
        } else {
            "task-clock"
        };
        let mut groups = parse_events(&self.events, catalog)?;
        let mut names = Vec::new();
        if self.transaction {
            names.extend([clock, "instructions", "cycles"]);
            names.extend(transaction_events(catalog)?);
        } else if groups.is_empty() && self.formulas.is_empty() && self.simulation.simulate {
            names.push(DEFAULT_SIMULATED_EVENTS);
        } else if groups.is_empty() && self.formulas.is_empty() {
            names.push(clock);
            if !self.topdown && !self.usage {
                names.push(DEFAULT_EVENTS);
            }
        }
        if self.usage {
            names.extend(Usage::ALL.into_iter().filter(|usage| *usage != Usage::Elapsed).map(Usage::name));
        }
        let details = if self.simulation.simulate { &SIMULATED_DETAILS[..] } else { &DETAILS };
        names.extend(details.iter().take(self.detailed.into()));
        let mut implied = parse_events(&names, catalog)?;
        implied.extend(self.events_of_formulas(&groups, catalog)?);
        for group in implied {
            let mut known = groups.iter().flat_map(|group| &group.members);
            if !known.any(|known| is_same_event(known, &group.members[0])) {
                groups.push(group);
            }
        }
        if groups.is_empty() { parse_events(&[clock], catalog) } else { Ok(groups) }
    }

    /// The events that the formulas use, and that are not among the `named` already.
    fn events_of_formulas(&self, named: &[Group], catalog: &Catalog) -> Result<Vec<Group>> {
        let is_named =
            |name: &str| named.iter().flat_map(|group| &group.members).any(|spec| spec.name == name);
        let mut groups = Vec::new();
        for formula in &self.formulas {
            for name in formula.events().filter(|name| *name != ELAPSED && !is_named(name)) {
                let hint = if name.contains('-') { " (for minus, put spaces around the -)" } else { "" };
                let explain = |error| usage_error(format!("in the metric {}: {error}{hint}", formula.name));
                groups.extend(catalog.parse(name).map_err(explain)?);
            }
        }
        Ok(groups)
    }
}

fn transaction_events(catalog: &Catalog) -> Result<Vec<&'static str>> {
    let mut events = vec!["cycles-t", "cycles-ct", "tx-start", "el-start"];
    events.retain(|name| catalog.parse(name).is_ok());
    if events.is_empty() {
        anyhow::bail!("-T needs the events cycles-t and tx-start, which this processor does not have");
    }
    Ok(events)
}
