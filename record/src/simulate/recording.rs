//! Writes a simulation's dumps as a recording. Each sample is what one instruction counted under one stack.

use std::path::Path;

use foldhash::{HashMap, HashSet};
use precord_format::{
    CallGraph, Event, EventId, EventKind, EventTotal, Exit, Fields, FrameKind, Pid, Rate, Remark, StackEnd,
    Tid, Timestamp, Totals, UnwindMethod,
};

use super::binaries::{Binaries, Placement};
use super::dump::{Context, Dump};
use super::folder::Exec;
use super::stacks::{Instruction, Route, Router, divide};
use super::{Consumer, Error, Options};
use crate::kernel::Thread;
use crate::live::machine;
use crate::recorder::{ChunkWriter, FinishedFrame, Observation, Recorder, Settings, StackInput, Value};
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
        let recorder = Recorder::new(settings, Box::new(binaries.clone()), writer)?;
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
        let main = Thread { tid: Tid(thread.pid.0), ..thread };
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

    fn add_event(
        &mut self,
        thread: Thread,
        dump: &Dump,
        places: &[Placement],
        event: usize,
    ) -> Result<(), Error> {
        let mut router = Router::new(dump, event, self.callers);
        for (index, context) in dump.contexts.iter().enumerate() {
            let costs = own_costs(dump, context, event);
            let amount = costs.iter().map(|cost| cost.amount).sum();
            if amount == 0 {
                continue;
            }
            let routes = if self.callers == 0 {
                vec![Route { calls: Vec::new(), end: StackEnd::NotRecorded, amount }]
            } else {
                router.routes_to(index, amount)
            };
            let mut shares: Vec<_> = routes.iter().map(|route| route.amount).collect();
            let mut by_route = vec![Vec::new(); routes.len()];
            for cost in costs {
                for piece in divide(cost.amount, &mut shares, router.smallest_piece) {
                    by_route[piece.index].push(OwnCost { amount: piece.amount, ..cost });
                }
            }
            for (route, costs) in routes.iter().zip(by_route) {
                let leaf = |address| frame(dump, places, Instruction { context: index, address });
                let mut frames = vec![leaf(0)];
                let calls = route.calls.iter().filter(|call| !is_stub(dump, places, call.context));
                frames.extend(calls.map(|call| frame(dump, places, *call)));
                let skipped_stub_frames = usize::from(is_stub(dump, places, index) && frames.len() > 1);
                for OwnCost { address, amount } in costs {
                    frames[0] = leaf(address);
                    let frames = &frames[skipped_stub_frames..];
                    self.recorder.observe(&Observation {
                        thread,
                        time: self.time,
                        cpu: None,
                        values: &[Value { event: EventId(event as u32), amount }],
                        fields: Fields::default(),
                        stack: StackInput::Finished { frames, end: route.end },
                    });
                    self.recorder.write_if_due()?;
                }
            }
        }
        Ok(())
    }
}

/// One instruction's count of one event, without the functions that it calls.
#[derive(Clone, Copy)]
struct OwnCost {
    address: u64,
    amount: u64,
}

/// One for each instruction that counted the event. Callgrind lists an instruction once for each basic block that it is
/// in.
fn own_costs(dump: &Dump, context: &Context, event: usize) -> Vec<OwnCost> {
    let all =
        context.costs.iter().map(|cost| OwnCost { address: cost.address, amount: dump.count(*cost, event) });
    let mut costs: Vec<_> = all.filter(|cost| cost.amount > 0).collect();
    costs.sort_by_key(|cost| cost.address);
    let merged = |same: &[OwnCost]| OwnCost { amount: same.iter().map(|cost| cost.amount).sum(), ..same[0] };
    costs.chunk_by(|a, b| a.address == b.address).map(merged).collect()
}

/// Whether the context is one of the linker's stubs. Callgrind charges a stub in `.plt` to the call instruction.
/// But it reports code in `.plt.got`, `.plt.sec`, `.init` and `.fini` as outside all binaries. So a short context
/// outside all binaries is taken for a stub, and we charge it to the call instruction too.
fn is_stub(dump: &Dump, places: &[Placement], context: usize) -> bool {
    const MOST_INSTRUCTIONS: usize = 8;
    let context = &dump.contexts[context];
    places[context.object].is_outside_binaries() && context.costs.len() <= MOST_INSTRUCTIONS
}

fn frame(dump: &Dump, places: &[Placement], instruction: Instruction) -> FinishedFrame<'static> {
    let address = places[dump.contexts[instruction.context].object].base.wrapping_add(instruction.address);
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
            self.add_event(thread, dump, &places, event)?;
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
