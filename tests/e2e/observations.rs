//! A source other than perf gives the recorder stacks that are already unwound, and reports work on the result.

use std::fs::File;

use precord_format::{
    Arch, CallGraph, Event, EventId, EventKind, Fields, FrameKind, Module, NameProblem, Pid, Rate, Run,
    StackEnd, Tid, Timestamp, Totals, UnwindMethod,
};
use precord_record::kernel::{Map, Thread};
use precord_record::recorder::{
    ChunkWriter, FinishedFrame, Function, Line, Located, Locator, Observation, Recorder, Settings,
    StackInput, Value,
};
use precord_record::unwind::RuntimeFrame;

use crate::sandbox::Sandbox;

/// A locator that finds no binary, perf map or jitdump.
struct NoFiles;

impl Locator for NoFiles {
    fn locate(&mut self, _: Thread, _: &Map, _: Timestamp, module: Module) -> Located {
        Located::unavailable(module, NameProblem::Missing)
    }
}

fn recorder(file: File) -> Recorder {
    let run = Run {
        recorder: String::new(),
        command: vec![b"job".into()],
        target: String::new(),
        host: String::new(),
        kernel: String::new(),
        boot_id: String::new(),
        arch: Arch::X86_64,
        cpus: 1,
        page_size: 4096,
        start: Timestamp(0),
        start_unix: 0,
        call_graph: CallGraph::Dwarf,
        stack_bytes: 0,
        properties: Vec::new(),
    };
    let events = vec![Event::new("steps", EventKind::Counter, Rate::Measured)];
    let settings = Settings::new(run, events);
    Recorder::new(settings, Box::new(NoFiles), ChunkWriter::new(Box::new(file), None).unwrap()).unwrap()
}

#[test]
fn interpreted_frames_are_reported_with_their_functions_and_lines() {
    use FinishedFrame::{Interpreted, Native};
    let sandbox = Sandbox::new();
    let mut recorder = recorder(File::create(sandbox.path("precord.data")).unwrap());
    let thread = Thread { pid: Pid(7), tid: Tid(7) };
    recorder.rename(thread, b"job".into(), true, Timestamp(0));

    let line = |name: &str, number| Line { function: Function::new(name.into(), "job.py".into()), number };
    let (main, first, second) = (line("main", 3), line("parse", 10), line("parse", 11));
    let native = RuntimeFrame { address: 1, kind: FrameKind::Exact, method: UnwindMethod::Given };
    for (amount, innermost) in [(50, Interpreted(&first)), (30, Interpreted(&second)), (20, Native(native))] {
        recorder.observe(&Observation {
            thread,
            time: Timestamp(1000),
            cpu: None,
            values: &[Value { event: EventId(0), amount }],
            fields: Fields::default(),
            stack: StackInput::Finished { frames: &[innermost, Interpreted(&main)], end: StackEnd::Root },
        });
    }
    let totals = Totals { end: Timestamp(2000), events: Vec::new(), cpu_time: None, exit: None };
    let (writer, last) = recorder.finish(totals).unwrap();
    writer.finish(Some(last), || false).unwrap();

    let folded = sandbox.ok("preport -q --format folded");
    assert!(folded.contains(";main;parse 80\n") && folded.contains(";main;[unknown]+0x1 20\n"), "{folded}");
    let rows = sandbox.csv("--sort srcline");
    let lines: Vec<_> = rows.iter().take(2).map(|row| (&row["srcline"][..], row.number("period"))).collect();
    assert_eq!(lines, [("job.py:10", 50.0), ("job.py:11", 30.0)]);
}
