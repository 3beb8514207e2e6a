//! The Firefox Profiler's processed format, version 49, with all names resolved. The Firefox Profiler upgrades older
//! versions as it loads them.
//!
//! The samples are gathered by thread. Each thread's `tables` are then built, written and dropped in turn.

mod tables;

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use precord_format::{Rate, StackId, TaskId, Unit};
use serde_json::{Value as Json, json};

use self::tables::{CATEGORIES, Tables};
use super::json::escape_json_for_terminal;
use super::sheets::shown_command;
use crate::profile::Thread;
use crate::query::{Measure, Selection, State};
use crate::view::Answer;

struct Sample {
    time: u64,
    period: u64,
    stack: StackId,
    is_running: bool,
}

/// A column's name, and the function that gives its value in a row.
type Column<'a, Row> = (&'a str, &'a dyn Fn(&Row) -> Json);

fn write_columns<Row>(out: &mut dyn Write, rows: &[Row], columns: &[Column<Row>]) -> io::Result<()> {
    write!(out, "\"length\":{}", rows.len())?;
    for (name, value) in columns {
        write!(out, ",\"{name}\":[")?;
        for (index, row) in rows.iter().enumerate() {
            if index > 0 {
                out.write_all(b",")?;
            }
            serde_json::to_writer(&mut *out, &value(row))?;
        }
        write!(out, "]")?;
    }
    Ok(())
}

/// Writes a table as a member of a JSON object, with a comma after it. The columns must hold no recorded text, because
/// they do not pass through `escape_json_for_terminal`.
fn write_table<Row>(
    out: &mut dyn Write,
    name: &str,
    rows: &[Row],
    columns: &[Column<Row>],
) -> io::Result<()> {
    write!(out, "\"{name}\":{{")?;
    write_columns(out, rows, columns)?;
    write!(out, "}},")
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// `answer` must come from `Query::samples_by_thread`.
pub fn write(out: &mut dyn Write, answer: &Answer<()>) -> io::Result<()> {
    let (selection, measure) = (&answer.selection, answer.measure());
    let profile = selection.profile;
    let mut tracks = BTreeMap::<TaskId, Vec<Sample>>::new();
    selection.for_each_kept_sample(|sample| {
        let is_running = State::of(sample) == State::Running;
        let kept = Sample { time: sample.time.0, period: sample.period, stack: sample.stack, is_running };
        tracks.entry(sample.task).or_default().push(kept);
        Ok(())
    })?;
    write!(out, "{{\"meta\":{},\"libs\":[", escape_json_for_terminal(&meta(selection, measure).to_string()))?;
    for (number, binary) in profile.binaries.iter().enumerate() {
        let (name, path) = (&*profile[binary.name], String::from_utf8_lossy(&binary.module.path));
        let id = binary.module.build_id.as_ref().map(ToString::to_string);
        let library = json!({
            "name": name, "debugName": name, "path": path, "debugPath": path, "arch": null, "breakpadId": "", "codeId": id,
        });
        write!(
            out,
            "{}{}",
            if number > 0 { "," } else { "" },
            escape_json_for_terminal(&library.to_string())
        )?;
    }
    write!(out, "],\"threads\":[")?;
    let mut main_threads = HashMap::<_, Vec<&Thread>>::default();
    for main in profile.threads.iter().filter(|thread| thread.tid.0 == thread.pid.0) {
        main_threads.entry((main.recording, main.pid)).or_default().push(main);
    }
    let mut tables = Tables::new(selection);
    for (number, (task, mut samples)) in tracks.into_iter().enumerate() {
        let thread = &profile[task];
        // A reused pid has several main threads. Take the last one that started no later than this thread.
        let main_threads = main_threads.get(&(thread.recording, thread.pid)).map_or(&[][..], Vec::as_slice);
        let main = main_threads
            .iter()
            .rfind(|main| main.start <= thread.start)
            .or(main_threads.first())
            .unwrap_or(&thread);
        write!(out, "{}{{", if number > 0 { "," } else { "" })?;
        samples.sort_by_key(|sample| sample.time);
        tables.clear();
        for sample in &samples {
            tables.add(sample.stack);
        }
        write_samples(out, &samples, &tables, measure)?;
        tables.write(out)?;
        // The thread's other members and its closing brace. `[1..]` drops the opening brace, which is already written.
        write!(out, "{}", &escape_json_for_terminal(&about_thread(selection, task, main).to_string())[1..])?;
    }
    writeln!(out, "]}}")
}

fn meta(selection: &Selection, measure: &Measure) -> Json {
    let first = selection.profile.recordings.first();
    let run = first.and_then(|recording| recording.run.as_ref());
    let command = first.map(|recording| shown_command(selection, recording)).unwrap_or_default();
    let cpu_unit = if measure.unit == Unit::Nanoseconds { "µs" } else { "variable CPU cycles" };
    json!({
        "version": 24, "preprocessedProfileVersion": 49, "processType": 0, "stackwalk": 1, "symbolicated": true, "debug": false,
        "product": format!("{command}: {}", measure.title()),
        "oscpu": run.map(|run| format!("Linux {} {}", run.kernel, run.arch.name())).unwrap_or_default(),
        "startTime": milliseconds(run.map_or(0, |run| run.start_unix)),
        "interval": if let Rate::Frequency(hz @ 1..) = measure.rate { 1000.0 / hz as f64 } else { 1.0 },
        "categories": CATEGORIES.map(|(name, color)| json!({ "name": name, "color": color, "subcategories": ["Other"] })),
        "sampleUnits": { "time": "ms", "eventDelay": "ms", "threadCPUDelta": cpu_unit },
        "markerSchema": [], "usesOnlyOneStackType": true, "doesNotUseFrameImplementation": true, "sourceCodeIsNotOnSearchfox": true,
    })
}

/// The members of a thread's JSON object, other than its samples and tables. `main` is its process's main thread.
fn about_thread(selection: &Selection, task: TaskId, main: &Thread) -> Json {
    let thread = &selection.profile[task];
    let name = selection.thread_name(thread.last_name());
    let process_name = selection.thread_name(main.last_name());
    json!({
        "name": name, "processName": process_name, "processType": "default", "isMainThread": thread.tid.0 == thread.pid.0,
        // Ids are reused, and the profiler needs them unique.
        "pid": (thread.pid.0 as i32).to_string(), "tid": format!("{}.{}", thread.tid.0 as i32, task.0),
        "processStartupTime": milliseconds(main.start), "processShutdownTime": null,
        "registerTime": milliseconds(thread.start), "unregisterTime": thread.exit.map(milliseconds), "pausedRanges": [],
        "nativeSymbols": { "length": 0, "address": [], "functionSize": [], "libIndex": [], "name": [] },
        "markers": { "length": 0, "category": [], "data": [], "endTime": [], "name": [], "phase": [], "startTime": [] },
    })
}

fn write_samples(
    out: &mut dyn Write,
    samples: &[Sample],
    tables: &Tables,
    measure: &Measure,
) -> io::Result<()> {
    let is_time = measure.unit == Unit::Nanoseconds;
    let weight =
        |sample: &Sample| if is_time { json!(milliseconds(sample.period)) } else { json!(sample.period) };
    let cpu_use = |sample: &Sample| {
        json!(if is_time && sample.is_running { sample.period / 1000 } else { u64::from(sample.is_running) })
    };
    let weight_type = match measure.unit {
        Unit::Nanoseconds => "tracing-ms",
        Unit::Bytes => "bytes",
        Unit::Events | Unit::Other => "samples",
    };
    write!(out, "\"samples\":{{\"weightType\":\"{weight_type}\",")?;
    write_columns(
        out,
        samples,
        &[
            ("time", &|sample| json!(milliseconds(sample.time))),
            ("stack", &|sample| json!(tables.row_of(sample.stack))),
            ("weight", &weight),
            ("threadCPUDelta", &cpu_use),
        ],
    )?;
    write!(out, "}},")
}
