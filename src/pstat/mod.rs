//! `pstat`: counts events on a target.
//!
//! `schema` says which metrics the events allow, and `measurement` turns rows of counts into figures and metrics.
//! `printer` hands those to `human`, `machine` or `wide`.

mod human;
mod machine;
mod measurement;
mod options;
mod printer;
mod schema;
mod wide;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use precord_record::count::{Counting, Row};
use precord_record::event::{Catalog, Group};
use precord_record::target::Who;
use precord_record::{HeldChild, Signal, Signals};
use precord_report::render::text::shell_word;

use self::measurement::{Run, add_counts};
pub use self::options::Options;
use self::printer::Printer;
use self::schema::Schema;
use crate::cli::target::Watch;
use crate::cli::{self, usage};

/// How often a running target is checked for having exited.
const TICK: Duration = Duration::from_millis(50);

pub fn main() -> ExitCode {
    cli::run(cli::target::parse_with_loose_ids(|options: &Options| &options.target), |options| {
        if options.list {
            return cli::event_list::print();
        }
        options.target.check("pstat ./app")?;
        if options.repeat.is_some() && options.target.command.is_empty() && options.target.duration.is_none()
        {
            return Err(usage("-r needs a command or a --duration to repeat"));
        }
        let catalog = Catalog::of_this_machine();
        let groups = options.groups(&catalog)?;
        let signals = Signals::take_over()?;
        let mut counter = Counter {
            options: &options,
            catalog,
            groups,
            signals: &signals,
            printer: Printer::new(&options)?,
            runs: Vec::new(),
        };
        let (repeat, mut worst) = (options.repeat.unwrap_or(1), 0);
        for number in 1..=repeat {
            let (status, is_last) = counter.run(number == repeat)?;
            worst = if worst == 0 { status } else { worst };
            if is_last {
                break;
            }
        }
        Ok(worst)
    })
}

struct Counter<'a> {
    options: &'a Options,
    catalog: Catalog,
    groups: Vec<Group>,
    signals: &'a Signals,
    printer: Printer<'a>,
    runs: Vec<Run>,
}

impl Counter<'_> {
    /// Returns the command's status, and whether the results have been printed.
    fn run(&mut self, is_last: bool) -> Result<(u8, bool)> {
        let options = self.options;
        let (target, child) = options.target.prepare(self.signals, &Default::default())?;
        let is_launched = matches!(target.who, Who::Command(_));
        let is_live = options.interval.is_some() || options.target.duration.is_some() || !is_launched;
        let mut counting = Counting::open(&self.groups, &target, options.breakdown(), is_live)?;
        let schema = Schema::new(&counting.events, &options.formulas, &self.catalog);
        let command: Vec<_> =
            options.target.command.iter().map(|word| word.as_encoded_bytes().to_vec()).collect();
        let command = precord_record::secrets::mask_command(&command);
        let words: Vec<_> =
            command.iter().map(|word| shell_word(&String::from_utf8_lossy(word)).into_owned()).collect();
        let name = if is_launched { words.join(" ") } else { target.describe() };

        let started = counting.start()?;
        let mut watch = Watch::new(
            self.signals,
            &target,
            child.map(HeldChild::release).transpose()?,
            options.target.duration,
        );
        let mut totals = BTreeMap::new();
        let (mut last, mut intervals) = (Duration::ZERO, 0);
        let printed = loop {
            // On a grid from the start, so that lateness does not add up.
            let due = options.interval.map(|interval| {
                started
                    + Duration::from_nanos(
                        ((last.as_nanos() / interval.as_nanos() + 1) * interval.as_nanos()) as u64,
                    )
            });
            let is_over = wait(&mut watch, due)?;
            intervals += 1;
            let is_over = is_over || options.interval_count == Some(intervals);
            let now = started.elapsed();
            let mut rows = counting.read(is_over)?;
            // Most of a machine's threads do nothing at all.
            rows.retain(|row| {
                target.is_of_tasks()
                    || row.name.is_empty()
                    || row.counts.iter().flatten().any(|raw| raw.value > 0)
            });
            if options.interval.is_none() || options.summary {
                rows.iter().for_each(|row| add_to(&mut totals, row));
            }
            let interval = Run { rows, elapsed: now - std::mem::replace(&mut last, now), cpu_time: None };
            let printed = options.interval.map_or(Ok(()), |_| {
                self.printer.print(&schema, &schema.measure(&[interval], Some(now)), &name, &counting.remarks)
            });
            if is_over || printed.is_err() {
                break printed;
            }
        };

        let ended =
            watch.child.as_mut().filter(|_| is_launched).map(|child| child.ended()).transpose()?.flatten();
        let is_interrupted = watch.interruption.is_some();
        // A run that was cut short would spoil the mean of whole ones.
        if !is_interrupted || self.runs.is_empty() {
            self.runs.push(Run {
                rows: totals.into_values().collect(),
                elapsed: last,
                cpu_time: ended.map(|ended| ended.cpu_time),
            });
        }
        let is_last = is_last || is_interrupted;
        let has_totals = is_last && (options.interval.is_none() || options.summary);
        let printed = printed.and_then(|()| {
            if has_totals {
                self.printer.print(&schema, &schema.measure(&self.runs, None), &name, &counting.remarks)
            } else {
                Ok(())
            }
        });
        let is_watched = std::io::IsTerminal::is_terminal(&std::io::stderr());
        let status = watch.finish(|text| {
            if is_watched {
                say!("pstat: {text}")
            }
        })?;
        match printed {
            Err(error) if cli::is_closed_pipe(&error) => Ok((status, true)),
            printed => printed.map(|()| (status, is_last)),
        }
    }
}

/// Returns whether it is over, as opposed to an interval being due.
fn wait(watch: &mut Watch, due: Option<Instant>) -> Result<bool> {
    while !watch.is_over()? {
        let left = due.map_or(TICK, |due| due.saturating_duration_since(Instant::now()));
        if left.is_zero() {
            return Ok(false);
        }
        match watch.signals.wait(watch.patience(left.min(TICK)))? {
            Some(Signal::Suspend) => watch.signals.suspend(),
            Some(signal) => watch.note(signal),
            None => {}
        }
    }
    Ok(true)
}

fn add_to(totals: &mut BTreeMap<precord_record::count::RowKey, Row>, row: &Row) {
    let add = |total: &mut Row| {
        total.name.clone_from(&row.name);
        add_counts(&mut total.counts, row);
    };
    totals.entry(row.key).and_modify(add).or_insert_with(|| row.clone());
}
