//! `precord --simulate`.

use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use precord_format::CallGraph;
use precord_record::event::{Catalog, Refusal};
use precord_record::recorder::ChunkWriter;
use precord_record::simulate::{self, DEFAULT_CALLERS, DEFAULT_EVENTS, SimulatedRecording, Simulation};
use precord_record::{Signals, live};

use super::{Options, command_streams, commit, namer, prepare_output, print_summary};
use crate::cli::progress::NamingBar;
use crate::cli::simulation;
use crate::cli::target::parse_events;
use crate::cli::watch::Watch;

pub fn record(options: &Options, signals: &Signals) -> Result<u8> {
    let backend_options = for_simulator(options)?;
    let mut output = prepare_output(options)?;
    let mut simulation = Simulation::prepare(backend_options.clone())?;
    let command = &options.target.command;
    let (target, child) = simulation::fork(&simulation, command, signals, &command_streams(&output)?)?;

    let bar = NamingBar::new();
    let writer = ChunkWriter::new(output.sink()?, (!options.no_symbols).then(|| namer(&bar, true)))?;
    let words: Vec<_> = command.iter().map(|word| word.as_bytes().to_vec()).collect();
    let mut recording = SimulatedRecording::new(&backend_options, &words, writer)?;
    let mut watch = Watch::new(signals, &target, Some(child.release()?), None);
    let doubts = simulation::supervise(
        &mut simulation,
        &mut recording,
        &mut watch,
        (!options.quiet).then_some("precord"),
    )
    .and_then(|()| Ok(simulation.finish(&mut recording)?));

    let finished = doubts.and_then(|doubts| {
        // Only now is it certain that there is something to replace an earlier recording with.
        let name = commit(options, &mut output);
        let exit = watch.ended()?.map(|ended| ended.exit);
        let finish = || recording.finish(doubts, exit, watch.new_stop_request_check());
        let has_names = if options.quiet { finish() } else { bar.show_during(finish) }?;
        print_summary(options, &output, &name, has_names);
        simulation.failure.take().map_or(Ok(()), |failure| Err(anyhow::anyhow!(failure)))
    });
    if let Err(error) = &finished {
        say!("precord: {error}");
    }
    let status = watch.finish(|text| options.tell(&text))?;
    Ok(status.max(finished.is_err().into()))
}

fn for_simulator(options: &Options) -> Result<simulate::Options> {
    let names = if options.events.is_empty() { &[DEFAULT_EVENTS.into()][..] } else { &options.events };
    let groups = parse_events(names, &Catalog::of_this_machine())?;
    let has_stacks = options.call_graph.0 != CallGraph::None;
    Ok(simulate::Options {
        callers: if has_stacks { options.callers.unwrap_or(DEFAULT_CALLERS) } else { 0 },
        has_addresses: true,
        ..options.simulation.for_events(groups.iter().flat_map(|group| &group.members))?
    })
}

/// If an event was refused that could be simulated, adds the `--simulate` command line to the error.
pub fn offer_simulation(
    error: live::Error,
    options: &Options,
    backend_options: &live::Options,
) -> anyhow::Error {
    let live::Error::Refused(refusal) = &error else { return error.into() };
    let events: Vec<_> = backend_options.groups.iter().flat_map(|group| group.members.clone()).collect();
    let output = options.output.as_ref().map(|path| path.to_string_lossy());
    let output = output.as_ref().map_or(Vec::new(), |path| vec!["-o", path]);
    match simulation::command_to_type("precord", &output, &events, &options.target.command) {
        Some(line) if simulation::would_help(refusal) && options.target.is_command_the_target() => {
            let Refusal { event, cause } = refusal;
            let remedy = cause.remedy().map(|remedy| format!("{remedy}; or ")).unwrap_or_default();
            anyhow::anyhow!("cannot open {event}: {}; {remedy}to simulate it, type: {line}", cause.reason())
        }
        _ => error.into(),
    }
}
