//! One run of the command, or one period of watching a target.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::Result;
use precord_record::count::{Counting, Method, RawCount, Row, RowKey};
use precord_record::event::{Catalog, Group, Usage};
use precord_record::target::Target;
use precord_record::{Ended, HeldChild, Signal, Signals};

use super::Options;
use super::measurement::{Run, add_counts};
use super::printer::Printer;
use super::schema::Schema;
use super::simulate::offer_simulation;
use super::topdown::Topdown;
use crate::cli;
use crate::cli::watch::Watch;

/// How often a running target is checked for having exited.
const TICK: Duration = Duration::from_millis(50);

pub struct Runner<'a> {
    options: &'a Options,
    catalog: Catalog,
    groups: Vec<Group>,
    topdown: Topdown,
    signals: &'a Signals,
    printer: Printer<'a>,
    runs: Vec<Run>,
}

pub struct Outcome {
    /// The command's exit status.
    pub status: u8,
    /// No further run should follow: the results have been printed, or the output pipe is closed.
    pub was_last: bool,
}

/// A run that has started.
struct Started<'a> {
    counting: Counting,
    schema: Schema,
    /// What is counted, for the heading.
    title: String,
    watch: Watch<'a>,
    /// When counting began.
    time: Instant,
    /// The sums of the intervals so far.
    totals: BTreeMap<RowKey, Row>,
    /// From `time` to the end of the latest interval.
    elapsed: Duration,
}

impl<'a> Runner<'a> {
    pub fn new(
        options: &'a Options,
        catalog: Catalog,
        groups: Vec<Group>,
        topdown: Topdown,
        signals: &'a Signals,
    ) -> Result<Self> {
        Ok(Self {
            options,
            catalog,
            groups,
            topdown,
            signals,
            printer: Printer::new(options)?,
            runs: Vec::new(),
        })
    }

    /// Performs one run. The last run, or an interrupted one, prints the results of all the runs so far.
    pub fn run(&mut self, is_last: bool) -> Result<Outcome> {
        let (target, child) = self.options.target.prepare(self.signals, &Default::default())?;
        let mut run = self.start(&target, child)?;
        // A failure to print is kept for later, because the command must still be waited for.
        let mut print_result = Ok(());
        for number in 1.. {
            let due = self.options.interval.map(|interval| run.time + next_multiple(run.elapsed, interval));
            let is_over = run.wait(due)? || self.options.interval_count == Some(number);
            let interval = self.read_interval(&mut run, is_over)?;
            if self.options.interval.is_some() {
                let measurement = run.schema.measure(&[interval], Some(run.elapsed));
                print_result =
                    self.printer.print(&run.schema, &measurement, &run.title, &run.counting.remarks);
            }
            if is_over || print_result.is_err() {
                break;
            }
        }

        let ended = run.ended()?;
        if let Some(peak) = run.counting.peak_resident_bytes() {
            for row in run.totals.values_mut() {
                set_usage(
                    row,
                    &run.schema,
                    Usage::ResidentMemory,
                    RawCount::exact(peak, run.elapsed.as_nanos() as u64),
                );
            }
        }
        let is_interrupted = run.watch.interruption.is_some();
        // A run that was cut short would spoil the mean of whole ones.
        if !is_interrupted || self.runs.is_empty() {
            let cpu_time = ended.map(|ended| ended.cpu_time);
            self.runs.push(Run { rows: run.totals.into_values().collect(), elapsed: run.elapsed, cpu_time });
        }
        let was_last = is_last || is_interrupted;
        if was_last && self.options.has_totals() && print_result.is_ok() {
            let measurement = run.schema.measure(&self.runs, None);
            print_result = self.printer.print(&run.schema, &measurement, &run.title, &run.counting.remarks);
        }
        let status = run.watch.finish(|text| {
            if io::stderr().is_terminal() {
                say!("pstat: {text}")
            }
        })?;
        match print_result {
            Ok(()) => Ok(Outcome { status, was_last }),
            Err(error) if cli::is_closed_pipe(&error) => Ok(Outcome { status, was_last: true }),
            Err(error) => Err(error),
        }
    }

    fn start<'t>(&self, target: &'t Target, child: Option<HeldChild>) -> Result<Started<'t>>
    where
        'a: 't,
    {
        let options = self.options;
        let is_read_while_running =
            options.interval.is_some() || options.target.duration.is_some() || !target.is_launched();
        let mut counting = Counting::open(&self.groups, target, options.breakdown(), is_read_while_running)?;
        counting.remarks.extend(offer_simulation(options, &counting));
        counting.remarks.extend(self.topdown.remarks.clone());
        let mut schema = Schema::new(&counting.events, &options.formulas, &self.catalog);
        schema.add_topdown(&self.topdown);
        schema.is_for_people = options.is_for_people();
        let title = if target.is_launched() { options.command_line() } else { target.describe() };
        let time = counting.start()?;
        let child = child.map(HeldChild::release).transpose()?;
        let watch = Watch::new(self.signals, target, child, options.target.duration);
        Ok(Started { counting, schema, title, watch, time, totals: BTreeMap::new(), elapsed: Duration::ZERO })
    }

    /// Without `-I`, the whole run is one interval.
    fn read_interval(&self, run: &mut Started, is_last: bool) -> Result<Run> {
        let now = run.time.elapsed();
        let elapsed = now - run.elapsed;
        let ended = run.ended()?;
        let mut rows = run.counting.read(is_last, ended)?;
        if !run.watch.target.is_watched_per_task() {
            // Drop the rows of threads and processes that counted nothing, as most on a machine do. A row without a
            // name is not a task's, and is kept.
            rows.retain(|row| {
                row.name.is_empty() || row.counts.iter().flatten().any(|count| count.value > 0)
            });
        }
        let nanoseconds = elapsed.as_nanos() as u64;
        for row in &mut rows {
            set_usage(row, &run.schema, Usage::Elapsed, RawCount::exact(nanoseconds, nanoseconds));
        }
        if self.options.has_totals() {
            for row in &rows {
                add_to_totals(&mut run.totals, row);
            }
        }
        run.elapsed = now;
        Ok(Run { rows, elapsed, cpu_time: None })
    }
}

/// Intervals end at multiples of their length, so that lateness does not add up.
fn next_multiple(elapsed: Duration, interval: Duration) -> Duration {
    let intervals = elapsed.as_nanos() / interval.as_nanos() + 1;
    Duration::from_nanos((intervals * interval.as_nanos()) as u64)
}

impl Started<'_> {
    /// How the command ended, if it has, and if it is the target.
    fn ended(&mut self) -> io::Result<Option<Ended>> {
        if self.watch.target.is_launched() { self.watch.ended() } else { Ok(None) }
    }

    /// Returns true if the run is over, and false if an interval is due.
    fn wait(&mut self, due: Option<Instant>) -> Result<bool> {
        while !self.watch.is_over()? {
            self.counting.refresh();
            let left = due.map_or(TICK, |due| due.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                return Ok(false);
            }
            match self.watch.wait_for_signal(left.min(TICK))? {
                Some(Signal::Suspend) => self.watch.signals.suspend(),
                Some(signal) => self.watch.note(signal),
                None => {}
            }
        }
        Ok(true)
    }
}

fn set_usage(row: &mut Row, schema: &Schema, usage: Usage, value: RawCount) {
    for (count, event) in row.counts.iter_mut().zip(&schema.events) {
        if event.spec.usage == Some(usage) && event.method == Method::Accounts {
            *count = Some(value);
        }
    }
}

fn add_to_totals(totals: &mut BTreeMap<RowKey, Row>, row: &Row) {
    if let Some(total) = totals.get_mut(&row.key) {
        total.name.clone_from(&row.name);
        add_counts(&mut total.counts, row);
    } else {
        totals.insert(row.key, row.clone());
    }
}
