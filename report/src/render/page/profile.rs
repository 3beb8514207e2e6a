//! The data in the page of a profile.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use precord_format::{EventKind, Excerpt, TaskId};
use serde_json::{Value as Json, json};

use super::{base, file_arguments, forms, function, heading, html, object, text, tree};
use crate::profile::{Profile, TextId};
use crate::render::sheets;
use crate::render::sheets::processes::exit_text;
use crate::text::lowercase_words;
use crate::view::Answer;
use crate::view::memory::Memory;
use crate::view::page::{Form, Page, PageFunction, PageStacks, Series, SeriesKey, SourceLine};
use crate::view::processes::ProcessRow;
use crate::view::stacks::Kind;

/// `excerpts` are those that the page was made with.
pub fn write(out: &mut dyn Write, page: &Page, excerpts: &[Excerpt]) -> io::Result<()> {
    let Page { query, selection, span, .. } = page;
    let files = SourceFiles::of(page);
    let mut data = base(&sheets::title(selection), query, &selection.measures, page.first_measure);
    data["kind"] = json!("profile");
    data["forms"] = forms(query, page.forms.iter().map(|own| form(selection.profile, own, &files)));
    let span = json!({ "start": span.start, "end": span.end, "interval": selection.interval });
    data["span"] = selection.profile.has_time().then_some(span).into();
    data["threads"] = page.threads.iter().map(|id| thread(page, *id)).collect();
    data["processes"] = processes(page);
    data["series"] = page.series.iter().map(|own| series(page, own)).collect();
    data["markers"] = markers(page);
    let memory = |Memory { steps, heap, resident }: &Memory| json!({ "start": steps.start, "interval": steps.interval, "heap": heap, "resident": resident });
    data["memory"] = page.memory.as_ref().map(memory).into();
    data["sources"] = files.sources(selection.profile, excerpts);
    html::write(out, &data)
}

/// The files that the page's stacks have lines of, each with one of those lines.
struct SourceFiles(Vec<SourceLine>);

impl SourceFiles {
    fn of(page: &Page) -> Self {
        let labels = page.forms.iter().flat_map(|form| &form.stacks.labels);
        let mut lines: Vec<_> = labels.filter_map(|label| label.line).collect();
        lines.sort_unstable_by_key(|line| line.file);
        lines.dedup_by_key(|line| line.file);
        Self(lines)
    }

    fn index_of(&self, file: TextId) -> usize {
        self.0.partition_point(|line| line.file < file)
    }

    fn sources(&self, profile: &Profile, excerpts: &[Excerpt]) -> Json {
        let source = |line: &SourceLine| {
            let path = &*profile[line.file];
            let own = || excerpts.iter().filter(|excerpt| excerpt.path == path);
            let lines: BTreeMap<_, _> = own().flat_map(|excerpt| excerpt.lines.iter().cloned()).collect();
            let built = profile[line.binary].module.modified;
            let is_stale = own().any(|excerpt| built.is_some() && excerpt.modified > built);
            let lines = lines
                .iter()
                .map(|(number, line)| json!({ "number": number, "text": text(&line.replace('\t', "    ")) }));
            json!({ "path": text(path), "isStale": is_stale, "lines": lines.collect::<Json>() })
        };
        self.0.iter().map(source).collect()
    }
}

fn page_function(profile: &Profile, own: &PageFunction) -> Json {
    let kind = match own.kind {
        Kind::Remark => "remark",
        _ if own.is_mine => "mine",
        Kind::Kernel => "kernel",
        Kind::Jit => "jit",
        _ => "library",
    };
    let binary = own.binary.map_or("", |binary| &profile[profile[binary].name]);
    function(&own.name, kind, binary, own.file.map_or("", |file| &profile[file]))
}

/// A column as each number's difference from the one before it. A column that rises slowly then compresses well.
fn differences(numbers: impl Iterator<Item = u64>) -> Json {
    let mut before = 0;
    numbers.map(|number| number.wrapping_sub(std::mem::replace(&mut before, number)) as i64).collect()
}

/// A column without the zeros at its end.
fn mostly_zero(numbers: impl Iterator<Item = i64>) -> Json {
    let mut numbers: Vec<_> = numbers.collect();
    numbers.truncate(numbers.iter().rposition(|number| *number != 0).map_or(0, |last| last + 1));
    numbers.into()
}

fn form(profile: &Profile, form: &Form, files: &SourceFiles) -> Json {
    let stacks = &form.stacks;
    let mut lines = Vec::new();
    let mut line_ids = HashMap::default();
    let mut line_id = |line: SourceLine| {
        *line_ids.entry((line.file, line.number)).or_insert_with(|| {
            lines.push(json!({ "source": files.index_of(line.file), "number": line.number }));
            lines.len()
        })
    };
    let line_of_label: Vec<_> =
        stacks.labels.iter().map(|label| label.line.map_or(0, &mut line_id)).collect();
    let line_of_branch =
        stacks.tree.branches.iter().map(|branch| line_of_label[branch.label as usize] as i64);
    let folds = stacks.callers_of_folds.iter().enumerate();
    let distance = |from: u32, to: u32| i64::from(to) - i64::from(from);
    object([
        ("functions", stacks.functions.iter().map(|own| page_function(profile, own)).collect()),
        ("tree", tree(&stacks.tree, |label| stacks.labels[label as usize].function)),
        ("foldDistance", mostly_zero(folds.map(|(index, caller)| (index - caller.unwrap_or(index)) as i64))),
        ("line", mostly_zero(line_of_branch)),
        ("lines", lines.into()),
        ("drawn", differences(form.ends.iter().map(|ends| ends.drawn.into()))),
        ("counted", mostly_zero(form.ends.iter().map(|ends| distance(ends.drawn, ends.counted)))),
        ("charged", mostly_zero(form.ends.iter().map(|ends| distance(ends.counted, ends.charged)))),
        ("byEvent", form.by_measure.iter().map(|answer| of_measure(answer, stacks)).collect()),
    ])
}

fn of_measure(answer: &Answer<()>, stacks: &PageStacks) -> Json {
    let Answer { selection, tally, .. } = answer;
    let mut command = vec!["preport".to_owned()];
    command.extend(file_arguments(&selection.profile.recordings));
    command.push("--sort dso,sym".into());
    if selection.has_sample_filter() {
        command.push("--percentage relative".into());
    }
    let unsampled = tally
        .unsampled_of(answer.measure())
        .map(|(name, weight)| json!({ "node": stacks.unsampled[name], "period": weight.period }));
    json!({
        "heading": heading(&sheets::document(answer), selection, command),
        "unsampled": unsampled.collect::<Json>(),
    })
}

fn thread(page: &Page, id: TaskId) -> Json {
    let thread = &page.selection.profile[id];
    json!({
        "name": text(page.selection.thread_name(thread.last_name())),
        "tid": thread.tid.0,
        "start": thread.start,
        "end": thread.exit.unwrap_or(page.span.end),
    })
}

fn thread_index(page: &Page, id: TaskId) -> usize {
    page.threads.partition_point(|other| *other < id)
}

fn processes(page: &Page) -> Json {
    let Page { selection, .. } = page;
    let profile = selection.profile;
    let mut threads_by_main_thread = HashMap::<_, Vec<usize>>::default();
    for (index, id) in page.threads.iter().enumerate() {
        threads_by_main_thread.entry(profile.process_of(*id).thread).or_default().push(index);
    }
    let process = |row: &ProcessRow| {
        let main_thread = &profile[row.process.thread];
        json!({
            "name": text(selection.thread_name(main_thread.last_name())),
            "label": text(&selection.process_label(&row.process)),
            "pid": main_thread.pid.0,
            "depth": row.depth,
            "start": row.process.start,
            "end": row.end,
            "exit": exit_text(row),
            "criticalTime": row.critical,
            "threads": threads_by_main_thread.remove(&row.process.thread).unwrap_or_default(),
        })
    };
    page.processes.rows.iter().map(process).collect()
}

fn series(page: &Page, series: &Series) -> Json {
    let Series { key: SeriesKey { event, thread, reason, is_idle }, entries } = series;
    let measures = page.selection.measures.iter().enumerate();
    object([
        (
            "events",
            measures.filter(|(_, measure)| measure.includes(*event)).map(|(index, _)| index).collect(),
        ),
        ("thread", thread_index(page, *thread).into()),
        ("isBlocked", (page.selection.profile[*event].kind == EventKind::BlockedTime).into()),
        ("reason", reason.map(|reason| lowercase_words(reason, '-')).into()),
        ("isIdle", (*is_idle).into()),
        ("step", differences(entries.iter().map(|entry| entry.step))),
        ("stack", differences(entries.iter().map(|entry| entry.stack.into()))),
        ("samples", entries.iter().map(|entry| entry.weight.samples).collect()),
        ("period", entries.iter().map(|entry| entry.weight.period).collect()),
    ])
}

fn markers(page: &Page) -> Json {
    let shown = &page.markers.shown;
    let mut names: Vec<_> = shown.iter().map(|marker| &marker.name).collect();
    names.sort_unstable();
    names.dedup();
    object([
        ("names", names.iter().map(|name| text(name)).collect()),
        ("name", shown.iter().map(|marker| names.partition_point(|name| **name < marker.name)).collect()),
        ("thread", shown.iter().map(|marker| thread_index(page, marker.thread)).collect()),
        ("start", shown.iter().map(|marker| marker.start).collect()),
        ("duration", shown.iter().map(|marker| marker.duration).collect()),
        ("leftOut", page.markers.left_out.into()),
    ])
}
