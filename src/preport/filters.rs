//! The options that choose samples and frames.

use std::ops::Range;
use std::time::Duration;

use precord_report::query::{Corrections, Filter, Moment, Transforms};
use regex::Regex;

use crate::cli::quantity::{self, Ids};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Filters")]
pub struct FilterOptions {
    /// Only these events; `wall` is cpu-clock and off-cpu together
    #[arg(short, long, value_name = "NAMES", global = true)]
    event: Vec<String>,

    /// Only these threads
    #[arg(long, value_name = "TIDS", value_parser = quantity::ids, global = true)]
    tid: Vec<Ids>,

    /// Only these processes
    #[arg(long, value_name = "PIDS", value_parser = quantity::ids, global = true)]
    pid: Vec<Ids>,

    /// Only threads with these names, or patterns such as 'worker-*'
    #[arg(short, long, alias = "comms", value_name = "NAMES", global = true)]
    comm: Vec<String>,

    /// Only samples taken in these binaries
    #[arg(short, long, alias = "dsos", value_name = "NAMES", global = true)]
    dso: Vec<String>,

    /// Only samples taken in these functions
    #[arg(short = 'S', long, alias = "symbol", alias = "sym", value_name = "NAMES", global = true)]
    symbols: Vec<String>,

    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = quantity::cpus, global = true)]
    cpu: Vec<Ids>,

    /// Only this time range, in seconds from the start: 1.5..2, 500ms.. or ..3
    #[arg(long, value_name = "START..END", value_parser = time_range, global = true)]
    time: Option<Range<u64>>,

    /// For a heap profile, when the blocks of in-use were in use: end, peak, or seconds from the start [default: end]
    #[arg(long, value_name = "WHEN", value_parser = moment, global = true)]
    at: Option<Moment>,

    /// Only stacks with a function that matches
    #[arg(long, value_name = "REGEX", value_parser = regex, global = true)]
    focus: Vec<Regex>,

    /// Leave out stacks with a function that matches
    #[arg(long, value_name = "REGEX", value_parser = regex, global = true)]
    ignore: Vec<Regex>,

    /// Remove the functions that match from stacks; their cost goes to their callers
    #[arg(long, value_name = "REGEX", value_parser = regex, global = true)]
    hide: Vec<Regex>,

    /// Remove the functions that do not match from stacks; their cost goes to their callers
    #[arg(long, value_name = "REGEX", value_parser = regex, global = true)]
    show: Vec<Regex>,

    /// Leave out the waits of threads that have nothing to do, as in a pool or an event loop
    #[arg(long, global = true)]
    no_idle: bool,

    /// Attribute the cost of libraries and runtimes to the function of yours that called them
    #[arg(long, global = true)]
    my_code: bool,

    /// --my-code, with the functions, source files and binaries that match taken as yours too
    #[arg(long, value_name = "REGEX", value_parser = regex, global = true)]
    mine: Vec<Regex>,

    /// --my-code, with the functions, source files and binaries that match taken as libraries
    #[arg(long, value_name = "REGEX", value_parser = regex, global = true)]
    not_mine: Vec<Regex>,

    /// Attribute the cost of inlined functions to the function that they were inlined into
    #[arg(long, global = true)]
    no_inline: bool,

    /// Show the Python interpreter's own C functions between the Python functions
    #[arg(long, global = true)]
    native: bool,

    /// Show inlined functions, which is the default
    #[arg(long = "inline", overrides_with = "no_inline", hide = true, global = true)]
    _inline: bool,
}

fn regex(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| {
        let cause =
            error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        format!(
            "it is not a regular expression ({cause}); for the text itself, type '{}'",
            regex::escape(text)
        )
    })
}

fn moment(text: &str) -> Result<Moment, String> {
    match &text.trim().to_lowercase()[..] {
        "end" => Ok(Moment::End),
        "peak" => Ok(Moment::Peak),
        word if word.starts_with(char::is_alphabetic) => {
            Err("it must be end, peak, or a time such as 1.5".into())
        }
        time => Ok(Moment::Time(quantity::time(time, Duration::from_secs(1))?.as_nanos() as u64)),
    }
}

fn time_range(text: &str) -> Result<Range<u64>, String> {
    let (start, end) = text
        .split_once("..")
        .or_else(|| text.split_once('-'))
        .ok_or("it must be START..END, as in 1.5..2")?;
    let bound = |text: &str, if_omitted| match text.trim() {
        "" => Ok(if_omitted),
        text => quantity::time(text, Duration::from_secs(1)).map(|time| time.as_nanos() as u64),
    };
    // A bare start is in seconds. If the end has another unit, as in `100..200ms`, the start is ambiguous.
    let unit = end.trim().trim_start_matches(|digit: char| !digit.is_alphabetic());
    if start.trim().parse().is_ok_and(|bare: f64| bare != 0.0)
        && bound(&format!("1{unit}"), 0) != bound("1", 0)
    {
        return Err(format!("{0} could be {0}s or {0}{unit}; give it a unit", start.trim()));
    }
    let range = bound(start, 0)?..bound(end, u64::MAX)?;
    if range.is_empty() { Err("it ends before it starts".into()) } else { Ok(range) }
}

/// Splits each value into names, at commas outside brackets. A value that `is_known` accepts whole is not split. In
/// event names, commas between slashes do not split either, as in `cpu/event=1,umask=2/`.
fn names(values: &[String], is_known: &dyn Fn(&str) -> bool, are_events: bool) -> Vec<String> {
    let mut names = Vec::new();
    for value in values {
        if is_known(value) {
            names.push(value.clone());
            continue;
        }
        let mut depth = 0;
        let mut is_in_terms = false;
        let is_separator = |character| {
            match character {
                '<' | '(' | '[' => depth += 1,
                '>' | ')' | ']' => depth -= 1,
                '/' if are_events => is_in_terms = !is_in_terms,
                _ => {}
            }
            character == ',' && depth <= 0 && !is_in_terms
        };
        names.extend(
            value.split(is_separator).map(str::trim).filter(|name| !name.is_empty()).map(String::from),
        );
    }
    names
}

fn any_of(regexes: &[Regex]) -> anyhow::Result<Option<Regex>> {
    Ok(match regexes {
        [] | [_] => regexes.first().cloned(),
        _ => Some(Regex::new(
            &regexes.iter().map(|regex| format!("(?:{regex})")).collect::<Vec<_>>().join("|"),
        )?),
    })
}

impl FilterOptions {
    /// `is_known` says whether a whole option value, including any commas, is a name in the profile.
    pub fn filter(&self, is_known: &dyn Fn(&str) -> bool) -> anyhow::Result<Filter> {
        Ok(Filter {
            events: names(&self.event, is_known, true),
            tids: quantity::joined(&self.tid),
            pids: quantity::joined(&self.pid),
            comms: names(&self.comm, is_known, false),
            cpus: quantity::joined(&self.cpu),
            time: self.time.clone(),
            at: self.at.unwrap_or_default(),
            no_idle: self.no_idle,
            dsos: names(&self.dso, is_known, false),
            symbols: names(&self.symbols, is_known, false),
            focus: any_of(&self.focus)?,
            ignore: any_of(&self.ignore)?,
        })
    }

    pub fn transforms(&self) -> anyhow::Result<Transforms> {
        Ok(Transforms {
            hide: any_of(&self.hide)?,
            show: any_of(&self.show)?,
            my_code: self.my_code || !self.mine.is_empty() || !self.not_mine.is_empty(),
            corrections: Corrections { mine: any_of(&self.mine)?, not_mine: any_of(&self.not_mine)? },
            no_inline: self.no_inline,
            native: self.native,
            ..Transforms::default()
        })
    }
}
