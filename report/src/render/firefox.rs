//! The Firefox Profiler's processed format, version 49, with all names resolved. The profiler upgrades
//! older versions as it loads them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use precord_format::{ModuleKind, Sample, StackId, TaskId, Unit};
use serde_json::{Value as Json, json};

use super::json::harmless;
use super::sheets::command_of;
use crate::profile::{AddressId, BinaryId, Profile, TextId, Texts, Thread};
use crate::view::stacks::missing_part;
use crate::view::{Measure, Selection, State};

const CATEGORIES: [(&str, &str); 4] =
    [("Other", "grey"), ("User", "yellow"), ("Kernel", "orange"), ("JIT", "green")];

/// Rows that are each stored once, and known by their index.
struct Rows<T> {
    all: Vec<T>,
    ids: HashMap<T, usize>,
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self { all: Vec::new(), ids: HashMap::default() }
    }
}

impl<T: Copy + Eq + std::hash::Hash> Rows<T> {
    fn id(&mut self, row: T) -> usize {
        *self.ids.entry(row).or_insert_with(|| {
            self.all.push(row);
            self.all.len() - 1
        })
    }

    fn column<V: Into<Json>>(&self, value: impl Fn(&T) -> V) -> Json {
        self.all.iter().map(value).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    function: usize,
    category: usize,
    address: Option<u64>,
    inline_depth: usize,
    line: u32,
}

/// In this format each thread has tables of its own.
#[derive(Default)]
struct Track {
    strings: Texts,
    /// (binary, name).
    resources: Rows<(BinaryId, u32)>,
    /// (name, resource, source file).
    functions: Rows<(u32, Option<usize>, Option<u32>)>,
    frames: Rows<Frame>,
    /// (prefix, frame).
    stacks: Rows<(Option<usize>, usize)>,
    known: HashMap<StackId, Option<usize>>,
    /// (time, stack, period, whether on a CPU).
    samples: Vec<(u64, Option<usize>, u64, bool)>,
}

impl Track {
    fn remark(&mut self, text: &str) -> usize {
        let function = self.functions.id((self.strings.intern(text).0, None, None));
        let frame = self.frames.id(Frame { function, category: 0, address: None, inline_depth: 0, line: 0 });
        self.stacks.id((None, frame))
    }

    fn extend(
        &mut self,
        selection: &Selection,
        mut stack: Option<usize>,
        address: AddressId,
    ) -> Option<usize> {
        let (profile, binary) = (selection.profile, selection.profile[address].binary);
        let resource = self.resources.id((binary, self.strings.intern(&profile[profile[binary].name]).0));
        let category = match profile[binary].module.kind {
            kind if kind.is_kernel() => 2,
            ModuleKind::Jit => 3,
            _ => 1,
        };
        for (inline_depth, at) in selection.locations(address).enumerate() {
            let mut string = |text: TextId| self.strings.intern(&profile[text]).0;
            let function = self.functions.id((
                string(profile.function_at(at).name),
                Some(resource),
                profile[at].file.map(string),
            ));
            let address = Some(profile[address].offset.0).filter(|offset| *offset <= i32::MAX as u64);
            let frame =
                self.frames.id(Frame { function, category, address, inline_depth, line: profile[at].line });
            stack = Some(self.stacks.id((stack, frame)));
        }
        stack
    }

    fn add(&mut self, selection: &Selection, sample: &Sample) {
        let profile = selection.profile;
        let (mut outer, mut path) = (sample.stack, Vec::new());
        let mut stack = loop {
            match (self.known.get(&outer), profile.node(outer)) {
                (Some(stack), _) => break *stack,
                (None, Some(node)) => path.push((std::mem::replace(&mut outer, node.parent), node.address)),
                (None, None) => break missing_part(profile, sample.stack).map(|text| self.remark(text)),
            }
        };
        for (id, address) in path.into_iter().rev() {
            stack = self.extend(selection, stack, address);
            self.known.insert(id, stack);
        }
        self.samples.push((sample.time.0, stack, sample.period, State::of(sample) == State::Running));
    }

    fn into_json(mut self, profile: &Profile, (task, main): (TaskId, &Thread), measure: &Measure) -> Json {
        self.samples.sort_by_key(|(time, ..)| *time);
        let Self { strings, resources, functions, frames, stacks, samples, .. } = &self;
        let (thread, is_time) = (&profile[task], measure.unit == Unit::Nanoseconds);
        let weight = |period: u64| if is_time { json!(milliseconds(period)) } else { json!(period) };
        let or_none = |index: Option<usize>| index.map_or(-1, |index| index as i64);
        json!({
            "name": *profile[thread.last_name()], "processName": *profile[main.last_name()], "processType": "default",
            "isMainThread": thread.tid.0 == thread.pid.0,
            // Ids are reused, and the profiler needs them unique.
            "pid": (thread.pid.0 as i32).to_string(), "tid": format!("{}.{}", thread.tid.0 as i32, task.0),
            "processStartupTime": milliseconds(main.start), "processShutdownTime": null,
            "registerTime": milliseconds(thread.start), "unregisterTime": thread.exit.map(milliseconds), "pausedRanges": [],
            "stringArray": (0..strings.count() as u32).map(|id| json!(**strings.get(TextId(id)))).collect::<Json>(),
            "samples": {
                "length": samples.len(), "weightType": if is_time { "tracing-ms" } else { "samples" },
                "time": samples.iter().map(|sample| milliseconds(sample.0)).collect::<Json>(),
                "stack": samples.iter().map(|sample| json!(sample.1)).collect::<Json>(),
                "weight": samples.iter().map(|sample| weight(sample.2)).collect::<Json>(),
                "threadCPUDelta": samples.iter().map(|sample| if is_time && sample.3 { sample.2 / 1000 } else { u64::from(sample.3) }).collect::<Json>(),
            },
            "stackTable": {
                "length": stacks.all.len(), "prefix": stacks.column(|stack| json!(stack.0)), "frame": stacks.column(|stack| stack.1),
                "category": stacks.column(|stack| frames.all[stack.1].category), "subcategory": stacks.column(|_| 0),
            },
            "frameTable": {
                "length": frames.all.len(), "func": frames.column(|frame| frame.function), "category": frames.column(|frame| frame.category),
                "address": frames.column(|frame| frame.address.map_or(-1, |address| address as i64)), "inlineDepth": frames.column(|frame| frame.inline_depth),
                "line": frames.column(|frame| json!(Some(frame.line).filter(|line| *line > 0))), "subcategory": frames.column(|_| 0),
                "column": frames.column(|_| ()), "nativeSymbol": frames.column(|_| ()), "innerWindowID": frames.column(|_| ()), "implementation": frames.column(|_| ()),
            },
            "funcTable": {
                "length": functions.all.len(), "name": functions.column(|function| function.0), "resource": functions.column(|function| or_none(function.1)),
                "fileName": functions.column(|function| json!(function.2)), "isJS": functions.column(|_| false), "relevantForJS": functions.column(|_| false),
                "lineNumber": functions.column(|_| ()), "columnNumber": functions.column(|_| ()),
            },
            "resourceTable": {
                "length": resources.all.len(), "lib": resources.column(|resource| resource.0.0), "name": resources.column(|resource| resource.1),
                "host": resources.column(|_| ()), "type": resources.column(|_| 1),
            },
            "nativeSymbols": { "length": 0, "address": [], "functionSize": [], "libIndex": [], "name": [] },
            "markers": { "length": 0, "category": [], "data": [], "endTime": [], "name": [], "phase": [], "startTime": [] },
        })
    }
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// The selection must have only this measure.
pub fn write(out: &mut dyn Write, selection: &Selection, measure: &Measure) -> io::Result<()> {
    let profile = selection.profile;
    let mut tracks = BTreeMap::<TaskId, Track>::new();
    selection.each_in_order(|sample| {
        tracks.entry(sample.task).or_default().add(selection, sample);
        Ok(())
    })?;
    let first = profile.recordings.first();
    let run = first.and_then(|recording| recording.run.as_ref());
    let meta = json!({
        "version": 24, "preprocessedProfileVersion": 49, "processType": 0, "stackwalk": 1, "symbolicated": true, "debug": false,
        "product": format!("{}: {}", first.map(command_of).unwrap_or_default(), measure.name),
        "oscpu": run.map(|run| format!("Linux {} {}", run.kernel, run.arch.name())).unwrap_or_default(),
        "startTime": milliseconds(run.map_or(0, |run| run.start_unix)),
        "interval": if let precord_format::Rate::Frequency(hz @ 1..) = measure.rate { 1000.0 / hz as f64 } else { 1.0 },
        "categories": CATEGORIES.map(|(name, color)| json!({ "name": name, "color": color, "subcategories": ["Other"] })),
        "sampleUnits": { "time": "ms", "eventDelay": "ms", "threadCPUDelta": if measure.unit == Unit::Nanoseconds { "µs" } else { "variable CPU cycles" } },
        "markerSchema": [], "usesOnlyOneStackType": true, "doesNotUseFrameImplementation": true, "sourceCodeIsNotOnSearchfox": true,
    });
    let libraries = profile.binaries.iter().map(|binary| {
        let (name, path) = (&*profile[binary.name], String::from_utf8_lossy(&binary.module.path));
        let id = binary.module.build_id.as_ref().map(ToString::to_string);
        json!({ "name": name, "debugName": name, "path": path, "debugPath": path, "arch": null, "breakpadId": "", "codeId": id })
    });
    write!(
        out,
        "{{\"meta\":{},\"libs\":{},\"threads\":[",
        harmless(&meta.to_string()),
        harmless(&libraries.collect::<Json>().to_string())
    )?;
    let mut mains = HashMap::<_, Vec<&Thread>>::default();
    for main in profile.threads.iter().filter(|thread| thread.tid.0 == thread.pid.0) {
        mains.entry((main.recording, main.pid)).or_default().push(main);
    }
    for (number, (task, track)) in tracks.into_iter().enumerate() {
        let thread = &profile[task];
        // A reused pid has several.
        let mains = mains.get(&(thread.recording, thread.pid)).map_or(&[][..], Vec::as_slice);
        let main = mains.iter().rfind(|main| main.start <= thread.start).or(mains.first()).unwrap_or(&thread);
        write!(
            out,
            "{}{}",
            if number > 0 { "," } else { "" },
            harmless(&track.into_json(profile, (task, main), measure).to_string())
        )?;
    }
    writeln!(out, "]}}")
}
