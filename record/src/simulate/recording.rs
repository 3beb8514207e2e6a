//! Writes a simulation's dumps as a recording. Each sample is what one instruction counted under one stack.

use std::path::Path;

use foldhash::{HashMap, HashSet};
use precord_format::{
    CallGraph, Event, EventId, EventKind, EventTotal, Exit, FrameKind, Pid, Rate, Remark, StackEnd, Tid,
    Timestamp, Totals, UnwindMethod,
};

use super::binaries::{Binaries, Placement};
use super::dump::{Context, Dump};
use super::folder::Exec;
use super::stacks::{Route, Router, divide};
use super::{Consumer, Error, Options};
use crate::kernel::Thread;
use crate::live::machine;
use crate::recorder::{ChunkWriter, FinishedFrame, Leaf, Recorder, Settings, StackInput};
use crate::sys::system;
use crate::unwind::RuntimeFrame;

pub struct SimulatedRecording {
    recorder: Recorder,
    binaries: Binaries,
    /// See `Options::callers`. With 0, no stacks are recorded.
    callers: u32,
    /// The processes that have had dumps since their last exec.
    processes: HashMap<Pid, Process>,
    /// By event.
    totals: Vec<u64>,
    /// A made-up clock, since callgrind gives no times. It only orders each sample after the exec that named its
    /// thread.
    time: Timestamp,
}

#[derive(Default)]
struct Process {
    threads: HashSet<Tid>,
    /// The `Placement::base` of each binary that the recorder has been told of.
    mapped: HashSet<u64>,
}

impl SimulatedRecording {
    pub fn new(options: &Options, command: &[Vec<u8>], writer: ChunkWriter) -> Result<Self, Error> {
        let mut run = machine::describe(command);
        machine::set_start_time(&mut run);
        if options.callers > 0 {
            run.call_graph = CallGraph::Simulated;
            run.properties.push(("callers".into(), options.callers.to_string()));
        }
        let mut events = Vec::new();
        for event in &options.events {
            events.push(Event {
                generic_name: Some(event.generic_name.into()),
                kernel: false,
                simulated_caches: Some(options.caches),
                ..Event::new(&event.name, EventKind::Counter, Rate::Measured)
            });
        }
        let (time, totals, binaries) = (run.start, vec![0; events.len()], Binaries::new());
        let settings = Settings::new(run, events);
        let recorder = Recorder::new(settings, Box::new(binaries.clone()), writer.compressing_lightly())?;
        Ok(Self { recorder, binaries, callers: options.callers, processes: HashMap::default(), totals, time })
    }

    /// Returns whether all function names were embedded. Symbolizing stops early if `give_up` returns true.
    /// `doubts` are warnings about the counts, which are stored in the recording.
    pub fn finish(
        mut self,
        doubts: Vec<String>,
        exit: Option<Exit>,
        give_up: impl FnMut() -> bool,
    ) -> Result<bool, Error> {
        for text in doubts {
            self.recorder.remark(Remark { is_doubt: true, text });
        }
        let events =
            self.totals.iter().map(|&value| Some(EventTotal { value, ..EventTotal::default() })).collect();
        let end = system::now().max(self.time);
        let (writer, last) = self.recorder.finish(Totals { end, events, cpu_time: None, exit })?;
        Ok(writer.finish(Some(last), give_up)?)
    }

    /// Tells the recorder of the thread and of the dump's binaries, if they are new. Returns each binary's place.
    fn register_thread_and_binaries(
        &mut self,
        exec: Exec,
        thread: Thread,
        name: &[u8],
        dump: &Dump,
    ) -> Vec<Placement> {
        /// The recorder rounds times to this.
        const MICROSECOND: u64 = 1000;
        self.time.0 += MICROSECOND;
        self.recorder.advance_to(self.time);
        let main = Thread::main_of(thread.pid);
        let process = self.processes.entry(thread.pid).or_default();
        if process.threads.insert(main.tid) {
            self.recorder.rename(main, name.into(), true, self.time);
        }
        if process.threads.insert(thread.tid) {
            self.recorder.fork(thread, main, self.time);
        }
        let places: Vec<_> = dump.objects.iter().map(|path| self.binaries.place(exec, path)).collect();
        for place in places.iter().filter(|place| process.mapped.insert(place.base)) {
            for map in &place.maps {
                self.recorder.map(main, map, self.time);
            }
        }
        places
    }

    /// Adds the samples of one of the dump's contexts, for one event. `code` has a row for each context.
    fn add_context(
        &mut self,
        thread: Thread,
        dump: &Dump,
        code: &[Code],
        router: &mut Router,
        context: usize,
        event: usize,
    ) -> Result<(), Error> {
        let costs = own_costs(dump, &dump.contexts[context], event, code[context]);
        let amount = costs.iter().map(|cost| cost.amount).sum();
        if amount == 0 {
            return Ok(());
        }
        let routes = if self.callers == 0 {
            vec![Route { calls: Vec::new(), end: StackEnd::NotRecorded, amount }]
        } else {
            router.routes_to(context, event, amount)
        };
        let by_route = divide_among(&routes, costs, router.smallest_piece(event));
        for (route, mut leaves) in routes.iter().zip(by_route).filter(|(_, leaves)| !leaves.is_empty()) {
            let calls = route.calls.iter().filter(|call| !code[call.context].is_stub);
            let mut addresses = calls.map(|call| code[call.context].address_of(call.address));
            if code[context].is_stub
                && let Some(address) = addresses.next()
            {
                leaves = vec![Leaf { address, amount: leaves.iter().map(|leaf| leaf.amount).sum() }];
            }
            let mut frames = Vec::with_capacity(route.calls.len());
            frames.extend(addresses.map(frame));
            let callers = StackInput::Finished { frames: &frames, end: route.end };
            self.recorder.observe_leaves(thread, self.time, EventId(event as u32), &callers, &leaves);
            self.recorder.write_if_due()?;
        }
        Ok(())
    }
}

/// Where a context's code is.
#[derive(Clone, Copy)]
struct Code {
    /// See `Placement::base`.
    base: u64,
    /// Whether it is one of the linker's stubs, whose costs are charged to the call instruction.
    is_stub: bool,
}

impl Code {
    /// Callgrind itself charges a stub in `.plt` to the call instruction. But it reports code in `.plt.got`,
    /// `.plt.sec`, `.init` and `.fini` as outside all binaries. So a short context outside all binaries is taken for a
    /// stub.
    fn of(context: &Context, places: &[Placement]) -> Self {
        const MOST_STUB_INSTRUCTIONS: usize = 8;
        let place = &places[context.object];
        let is_stub = place.is_outside_binaries() && context.costs.len() <= MOST_STUB_INSTRUCTIONS;
        Self { base: place.base, is_stub }
    }

    /// Turns an address of callgrind's into one of the recorder's.
    fn address_of(self, address: u64) -> u64 {
        self.base.wrapping_add(address)
    }
}

/// Each instruction's count of the event, without the functions that it calls. Callgrind lists an instruction once for
/// each basic block that it is in.
fn own_costs(dump: &Dump, context: &Context, event: usize, code: Code) -> Vec<Leaf> {
    let mut costs = Vec::with_capacity(context.costs.len());
    for cost in &context.costs {
        let amount = dump.count(*cost, event);
        if amount > 0 {
            costs.push(Leaf { address: code.address_of(cost.address), amount });
        }
    }
    costs.sort_by_key(|cost| cost.address);
    costs.dedup_by(|later, earlier| {
        let is_same = later.address == earlier.address;
        if is_same {
            earlier.amount += later.amount;
        }
        is_same
    });
    costs
}

/// For each route, its part of each of a context's costs.
fn divide_among(routes: &[Route], costs: Vec<Leaf>, smallest_piece: u64) -> Vec<Vec<Leaf>> {
    if routes.len() == 1 {
        return vec![costs];
    }
    let mut shares: Vec<_> = routes.iter().map(|route| route.amount).collect();
    let mut by_route = vec![Vec::new(); routes.len()];
    let mut pieces = Vec::new();
    for cost in costs {
        divide(cost.amount, &mut shares, smallest_piece, &mut pieces);
        for piece in &pieces {
            by_route[piece.index].push(Leaf { amount: piece.amount, ..cost });
        }
    }
    by_route
}

fn frame(address: u64) -> FinishedFrame<'static> {
    FinishedFrame::Native(RuntimeFrame { address, kind: FrameKind::Exact, method: UnwindMethod::Given })
}

impl Consumer for SimulatedRecording {
    fn note_binary(&mut self, exec: Exec, path: &Path) {
        self.binaries.hold(exec, path);
    }

    fn add_dump(&mut self, exec: Exec, thread: Thread, name: &[u8], dump: &Dump) -> Result<(), Error> {
        let places = self.register_thread_and_binaries(exec, thread, name, dump);
        for (event, total) in dump.totals.iter().enumerate() {
            self.totals[event] = self.totals[event].saturating_add(*total);
        }
        let code: Vec<_> = dump.contexts.iter().map(|context| Code::of(context, &places)).collect();
        let mut router = Router::new(dump, self.callers);
        // A context's events go together, so that they share their stacks within one segment.
        for context in 0..dump.contexts.len() {
            for event in 0..dump.totals.len() {
                self.add_context(thread, dump, &code, &mut router, context, event)?;
            }
        }
        Ok(())
    }

    fn end_process(&mut self, pid: Pid, has_exited: bool) {
        for tid in self.processes.remove(&pid).unwrap_or_default().threads {
            if has_exited || tid.0 != pid.0 {
                self.recorder.exit(Thread { pid, tid }, self.time);
            }
        }
    }
}
