//! `preport info`, as text and as JSON.

use std::io::{self, Write};

use precord_format::{CallGraph, Event, EventKind, Exit, Field, NameSource, Rate, StackEnd, Unit};
use serde_json::{Value as Json, json};

use super::sheets::{command_of, rate_of};
use super::table::{Ink, Style, write_notes};
use super::{Column, Line, Sheet, json};
use crate::note::{Note, with_remedy};
use crate::profile::{Binary, Recording};
use crate::query::Value;
use crate::text::units::{amount, bytes, count, percent};
use crate::text::{escape_for_terminal, snake_case, truncate_keeping_end, wrap};
use crate::view::info::{BinaryInfo, Info, Problem};

fn source_of(binary: &Binary) -> &'static str {
    match binary.source {
        Some(NameSource::Dwarf) => "DWARF",
        Some(NameSource::SymbolTable) => ".symtab",
        Some(NameSource::DynamicSymbols) => ".dynsym",
        Some(NameSource::KernelSymbols) => "kallsyms",
        Some(NameSource::PerfMap) => "perf map",
        Some(NameSource::JitDump) => "jitdump",
        Some(NameSource::Interpreter) => "the interpreter",
        Some(NameSource::Other) => "unknown",
        Some(NameSource::Nothing) | None => "none",
    }
}

fn start_of(recording: &Recording) -> Option<String> {
    let start = recording.run.as_ref().map(|run| run.start_unix).filter(|start| *start != 0)?;
    Some(jiff::Timestamp::from_second((start / 1_000_000_000) as i64).ok()?.to_string())
}

fn describe_event(event: &Event) -> String {
    let mut parts = vec![format!("{}{}", event.name, rate_of(event.rate, event.unit))];
    match (event.user, event.kernel) {
        (true, false) => parts.push("user space only".into()),
        (false, true) => parts.push("kernel only".into()),
        _ => {}
    }
    if let Some(caches) = event.simulated_caches {
        parts.push(format!("simulated with caches {caches}"));
    }
    if event.precision > 0 {
        parts.push(format!("precision {}", event.precision));
    }
    if event.has(Field::DataAddress) {
        parts.push("with data addresses".into());
    }
    if let Some(fallback) = &event.fallback {
        // `fallback` is "NAME: REASON". Only the name is shown here.
        parts.push(format!("instead of {}", fallback.split(':').next().unwrap_or_default()));
    }
    parts.join(", ")
}

/// One line of the summary at the top of `preport info`.
pub struct Fact {
    /// Empty if this line continues the previous fact.
    pub title: &'static str,
    pub text: String,
}

fn fact(title: &'static str, text: String) -> Fact {
    Fact { title, text }
}

fn nanoseconds(value: u64) -> String {
    amount(value, Unit::Nanoseconds)
}

/// `duration`, in nanoseconds, is shown if the recording does not state its own.
fn recording_facts(recording: &Recording, duration: u64) -> Vec<Fact> {
    let state = if recording.is_finished { "finished" } else { "unfinished" };
    let size = format!("{} ({} of it names)", bytes(recording.bytes), bytes(recording.bytes_of_names));
    let mut facts = vec![fact("File", format!("{}, {size}, {state}", recording.name))];
    let Some(run) = &recording.run else { return facts };
    let exit = match recording.totals.as_ref().and_then(|totals| totals.exit) {
        Some(Exit::Code(code)) => format!(" (exit status {code})"),
        Some(Exit::Signal(signal)) => format!(" (ended by signal {signal})"),
        None => String::new(),
    };
    facts.push(fact("Target", format!("{}{exit}", command_of(recording))));
    facts.push(fact(
        "Machine",
        format!("{}, Linux {}, {}, {} CPUs", run.host, run.kernel, run.arch.name(), run.cpus),
    ));
    let when = start_of(recording).map(|start| format!("{start}, ")).unwrap_or_default();
    let how = if recording.is_simulated() {
        "under valgrind".into()
    } else {
        format!("for {}", nanoseconds(recording.duration().unwrap_or(duration)))
    };
    facts.push(fact("Recorded", format!("{when}{how}, by {}", run.recorder)));
    if let Some(cpu) = recording.cpu_time() {
        let since = if recording.is_trimmed { ", with the time before what was kept" } else { "" };
        let text = format!("{} user, {} kernel{since}", nanoseconds(cpu.user_ns), nanoseconds(cpu.kernel_ns));
        facts.push(fact("CPU time", text));
    }
    let stacks = match run.call_graph {
        CallGraph::Dwarf => format!("unwound from copies of up to {} bytes", count(run.stack_bytes.into())),
        CallGraph::FramePointer => "by frame pointers".into(),
        CallGraph::Simulated => "from the simulator's record of calls".into(),
        CallGraph::None | CallGraph::Other => "not recorded".into(),
    };
    facts.push(fact("Stacks", stacks));
    for remark in recording.remarks.iter().filter(|remark| !remark.is_doubt) {
        facts.push(fact("", remark.text.clone()));
    }
    for (name, value) in &run.properties {
        facts.push(fact("", format!("{name}: {value}")));
    }
    facts
}

pub fn facts(info: &Info) -> Vec<Fact> {
    let recordings = info.profile.recordings.iter();
    let mut facts: Vec<_> =
        recordings.flat_map(|recording| recording_facts(recording, info.duration)).collect();
    for entry in &info.events {
        let event = entry.event;
        let mut text = format!("{}: ", describe_event(event));
        if event.kind != EventKind::BlockedTime && !event.is_simulated() {
            text += &format!("{} samples, for ", count(entry.samples));
        }
        text += &amount(entry.period, event.unit);
        if let Some(counted) = entry.counted {
            text += &format!(" of {} counted", amount(counted, event.unit));
        }
        facts.push(fact("Event", text));
    }
    let complete = info.complete_stacks();
    let share = percent(100.0 * complete as f64 / info.samples.max(1) as f64);
    let mut text = format!(
        "{}, {} lost, {} with complete stacks ({share})",
        count(info.samples),
        count(info.lost_samples),
        count(complete)
    );
    if info.unconfirmed_stacks > 0 {
        text += &format!(", {} with unconfirmed callers", count(info.unconfirmed_stacks));
    }
    facts.push(fact("Samples", text));
    if let Some(stacks) = &info.interpreted {
        let share = |samples: u64| percent(100.0 * samples as f64 / info.samples.max(1) as f64);
        let text = format!(
            "{} of samples have Python frames that they confirm, {} a Python stack from another moment alone, and {} \
             one joined through [unconfirmed callers]",
            share(stacks.confirmed),
            share(stacks.sampled_alone),
            share(stacks.marked)
        );
        facts.push(fact("Python", text));
    }
    facts.push(fact("Threads", count(info.profile.thread_ids().count() as u64)));
    facts
}

fn write_facts(out: &mut dyn Write, info: &Info, style: Style) -> io::Result<()> {
    const TITLE_WIDTH: usize = 10;
    for Fact { title, text } in facts(info) {
        for (index, line) in
            wrap(&escape_for_terminal(&text), style.room().saturating_sub(TITLE_WIDTH)).iter().enumerate()
        {
            writeln!(
                out,
                "{}{line}",
                style.paint(Ink::Bold, &format!("{:TITLE_WIDTH$}", if index == 0 { title } else { "" }))
            )?;
        }
    }
    Ok(())
}

pub fn write_text(out: &mut dyn Write, info: &Info, notes: &[Note], style: Style) -> io::Result<()> {
    const INDENT: usize = 9;
    write_facts(out, info, style)?;
    if !notes.is_empty() {
        writeln!(out)?;
        write_notes(out, notes, style)?;
    }
    let share = |samples: u64| percent(100.0 * samples as f64 / info.samples.max(1) as f64);
    let room = style.room().saturating_sub(INDENT);
    if !info.binaries.is_empty() {
        writeln!(out, "\n{}", style.paint(Ink::Bold, "Samples  Binary"))?;
    }
    for entry in &info.binaries {
        let binary = entry.binary;
        writeln!(
            out,
            "{:>7}  {}",
            share(entry.samples),
            truncate_keeping_end(&escape_for_terminal(&String::from_utf8_lossy(&binary.module.path)), room)
        )?;
        let id = binary.module.build_id.as_ref().map_or("no build id".into(), |id| format!("build id {id}"));
        let origin = if binary.origin.is_empty() { String::new() } else { format!(" in {}", binary.origin) };
        let mut details = vec![(Ink::Faint, format!("{id}, names: {}{origin}", source_of(binary)))];
        details.extend(entry.problems.iter().map(|problem| {
            let what = problem.kind.predicate();
            let text = format!("{} of samples {what}: {}", share(problem.samples), problem.cause);
            (Ink::Warning, with_remedy(&text, &problem.remedy))
        }));
        for (ink, text) in details {
            for line in wrap(&escape_for_terminal(&text), room) {
                writeln!(out, "{:INDENT$}{}", "", style.paint(ink, &truncate_keeping_end(&line, room)))?;
            }
        }
    }
    Ok(())
}

/// For CSV: one row for each binary.
pub fn sheet(info: &Info) -> Sheet {
    let columns =
        ["path", "samples", "build_id", "names", "names_from", "problems"].map(Column::for_programs).into();
    let row = |entry: &BinaryInfo| {
        let binary = entry.binary;
        let problems: Vec<_> =
            entry.problems.iter().map(|problem| with_remedy(&problem.cause, &problem.remedy)).collect();
        Line::Row(vec![
            String::from_utf8_lossy(&binary.module.path).into_owned().into(),
            Value::Count(entry.samples),
            binary.module.build_id.as_ref().map(ToString::to_string).into(),
            source_of(binary).into(),
            binary.origin[..].into(),
            problems.join(" ").into(),
        ])
    };
    Sheet { columns, lines: info.binaries.iter().map(row).collect() }
}

fn recording_as_json(recording: &Recording) -> Json {
    let (run, totals) = (recording.run.as_ref(), recording.totals.as_ref());
    let words = |run: &precord_format::Run| {
        run.command.iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect::<Vec<_>>()
    };
    let mut losses = std::collections::BTreeMap::<String, u64>::new();
    for loss in &recording.losses {
        let sum = losses.entry(snake_case(loss.kind)).or_default();
        *sum = sum.saturating_add(loss.count);
    }
    json!({
        "file": recording.name,
        "bytes": recording.bytes,
        "bytes_of_names": recording.bytes_of_names,
        "damaged_bytes": recording.damaged_bytes,
        "segments": recording.segments,
        "finished": recording.is_finished,
        "recorder": run.map(|run| &run.recorder),
        "command": run.map(words),
        "target": run.map(|run| &run.target),
        "host": run.map(|run| &run.host),
        "kernel": run.map(|run| &run.kernel),
        "arch": run.map(|run| run.arch.name()),
        "cpus": run.map(|run| run.cpus),
        "start": start_of(recording),
        "call_graph": run.map(|run| snake_case(run.call_graph)),
        "exit_status": totals.and_then(|totals| totals.exit).map(Exit::status),
        "user_ns": recording.cpu_time().map(|cpu| cpu.user_ns),
        "kernel_ns": recording.cpu_time().map(|cpu| cpu.kernel_ns),
        "losses": losses,
        "remarks": recording.remarks.iter().map(|remark| &remark.text[..]).collect::<Json>(),
        "properties": run.map(|run| run.properties.iter().map(|(name, value)| (name.clone(), json!(value))).collect::<Json>()),
    })
}

pub fn write_json(out: &mut dyn Write, info: &Info, notes: &[Note]) -> io::Result<()> {
    let events = info.events.iter().map(|entry| {
        let event = entry.event;
        json!({
            "name": event.name,
            "unit": snake_case(event.unit),
            "samples": entry.samples,
            "period": entry.period,
            "count": entry.counted,
            "running_percent": 100.0 * entry.share_on_counter.unwrap_or(1.0),
            "frequency": if let Rate::Frequency(frequency) = event.rate { Some(frequency) } else { None },
            "fixed_period": if let Rate::Period(period) = event.rate { Some(period) } else { None },
            "precision": event.precision,
            "user": event.user,
            "kernel": event.kernel,
            "instead_of": event.fallback,
            "simulated_caches": event.simulated_caches.map(|caches| caches.to_string()),
        })
    });
    let binaries = info.binaries.iter().map(|entry| {
        let as_json = |problem: &Problem| {
            json!({
                "kind": snake_case(problem.kind),
                "samples": problem.samples,
                "cause": problem.cause,
                "remedy": problem.remedy,
            })
        };
        json!({
            "path": String::from_utf8_lossy(&entry.binary.module.path),
            "build_id": entry.binary.module.build_id.as_ref().map(ToString::to_string),
            "samples": entry.samples,
            "names": source_of(entry.binary),
            "names_from": entry.binary.origin,
            "problems": entry.problems.iter().map(as_json).collect::<Json>(),
        })
    });
    let cut = info
        .ends
        .iter()
        .filter(|(end, _)| **end != StackEnd::Root)
        .map(|(end, samples)| (snake_case(end), json!(samples)));
    let recordings = &info.profile.recordings;
    let all = json!({
        "samples": info.samples,
        "lost_samples": info.lost_samples,
        "complete_stacks": info.complete_stacks(),
        "unconfirmed_stacks": info.unconfirmed_stacks,
        "interpreted_stacks": info.interpreted.as_ref().map(|stacks| {
            json!({ "confirmed": stacks.confirmed, "sampled_alone": stacks.sampled_alone, "marked": stacks.marked })
        }),
        "finished": recordings.iter().all(|recording| recording.is_finished),
        "duration_ns": info.duration,
        "threads": info.profile.thread_ids().count(),
        "cut_stacks": cut.collect::<Json>(),
        "events": events.collect::<Json>(),
        "recordings": recordings.iter().map(recording_as_json).collect::<Json>(),
        "binaries": binaries.collect::<Json>(),
        "notes": json::notes(notes),
    });
    writeln!(out, "{}", json::escape_json_for_terminal(&format!("{all:#}")))
}
