//! `pstat --simulate`.

use std::time::Duration;

use anyhow::{Result, bail};
use precord_record::Signals;
use precord_record::count::{CountedEvent, Counting, Method};
use precord_record::event::{Catalog, Cause};
use precord_record::simulate::{Counts, SimulatedEvent, Simulation};
use precord_report::note::ON_SIMULATION;

use super::Options;
use super::measurement::Run;
use super::printer::Printer;
use super::schema::Schema;
use crate::cli::simulation;
use crate::cli::watch::Watch;

/// A remark with the command line that simulates the events that this machine lacks.
pub fn offer_simulation(options: &Options, counting: &Counting) -> Option<String> {
    let lacking = counting.events.iter().filter(|event| event.method == Method::Unsupported(Cause::NoPmu));
    let specs: Vec<_> =
        lacking.map(|event| event.spec.clone()).filter(|spec| SimulatedEvent::of(spec).is_ok()).collect();
    if specs.is_empty() || !options.target.is_command_the_target() {
        return None;
    }
    // The command is left out, because the counts are often saved, and it may hold a secret.
    let line = simulation::command_to_type("pstat", &[], &specs, &["COMMAND".into()])?;
    Some(format!("Without hardware counters, you can type: {line}"))
}

/// Returns the exit status of the first run that failed, or 0.
pub fn count(options: &Options, catalog: &Catalog, signals: &Signals) -> Result<u8> {
    let specs: Vec<_> = options.groups(catalog)?.into_iter().flat_map(|group| group.members).collect();
    let simulation_options = options.simulation.for_events(specs.iter())?;
    let mut printer = Printer::new(options)?;
    let mut runs = Vec::new();
    let mut remarks = vec![format!("{ON_SIMULATION}. The caches are {}", simulation_options.caches)];
    let mut status = 0;
    for _ in 0..options.repeat.unwrap_or(1) {
        let mut simulation = Simulation::prepare(simulation_options.clone())?;
        let (target, child) =
            simulation::fork(&simulation, &options.target.command, signals, &Default::default())?;
        let mut watch = Watch::new(signals, &target, Some(child.release()?), None);
        let mut counts = Counts::new(options.breakdown());
        let doubts = simulation::supervise(&mut simulation, &mut counts, &mut watch, Some("pstat"))
            .and_then(|()| Ok(simulation.finish(&mut counts)?));
        let is_interrupted = watch.interruption.is_some();
        let run_status = watch.finish(|text| say!("pstat: {text}"))?;
        if status == 0 {
            status = run_status;
        }
        // A run that was cut short would spoil the mean of whole ones.
        if !is_interrupted || runs.is_empty() {
            remarks.extend(doubts?);
            runs.push(Run { rows: counts.into_rows(), elapsed: Duration::ZERO, cpu_time: None });
        }
        if let Some(failure) = simulation.failure.take() {
            bail!(failure);
        }
        if is_interrupted {
            break;
        }
    }

    let events: Vec<_> = specs.iter().map(CountedEvent::simulated).collect();
    let mut schema = Schema::new(&events, &options.formulas, catalog);
    schema.is_for_people = options.is_for_people();
    let title = format!("{} (simulated)", options.command_line());
    printer.print(&schema, &schema.measure(&runs, None), &title, &remarks)?;
    Ok(status)
}
