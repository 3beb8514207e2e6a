//! `preport diff`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use precord_report::render::flamegraph::{Caption, FlameGraph};
use precord_report::render::sheets::{self, describe_filter, gate};
use precord_report::view::diff::{self, Diff, DiffStacks, Sides, Total, Totals, Verdict};
use precord_report::view::trust::Note;
use precord_report::view::{Filter, Measure, Selection, size};
use serde_json::json;

use super::options::{DiffOptions, Options};
use super::{input, select, views};
use crate::cli::destination::write_to;
use crate::cli::{is_closed_pipe, usage};

const SLOWER: u8 = 3;
const NORMALIZED: &str = "rows are scaled to the old total, so they compare shares";

/// `a.data,b.data` is two files, unless a file has that name.
fn listed(paths: &[PathBuf]) -> Vec<PathBuf> {
    let split = |path: &PathBuf| match path.to_str().filter(|_| !path.exists()) {
        Some(list) => list.split(',').map(|name| name.trim().into()).collect(),
        None => vec![path.clone()],
    };
    paths.iter().flat_map(split).collect()
}

/// The verdict is wanted even if the answer is not.
fn unless_unread(error: anyhow::Error) -> Result<()> {
    if is_closed_pipe(&error) { Ok(()) } else { Err(error) }
}

struct Files {
    old: Vec<PathBuf>,
    new: Vec<PathBuf>,
}

impl Files {
    fn new(options: &Options, own: &DiffOptions) -> Result<Self> {
        let named = input::named(options, &own.files);
        if own.vs.is_empty() && (1..named.len()).contains(&options.input.input.len()) {
            return Err(usage("which is the old recording? Name both with -i, or neither"));
        }
        match (&named[..], &own.vs[..]) {
            ([], []) => Ok(Self { old: vec!["precord.data.old".into()], new: vec!["precord.data".into()] }),
            ([_, _], []) => Ok(Self { old: listed(&named[..1]), new: listed(&named[1..]) }),
            ([_, ..], [_, ..]) => Ok(Self { old: listed(&named), new: listed(&own.vs) }),
            _ => Err(usage(
                "name two recordings, or several a side as in `preport diff old1 old2 --vs new1 new2`",
            )),
        }
    }

    fn title(&self) -> String {
        let names = |paths: &[PathBuf]| match paths {
            [only] => only.display().to_string(),
            all => format!("{} recordings", all.len()),
        };
        format!("{} → {}", names(&self.old), names(&self.new))
    }

    fn note(&self) -> Option<Note> {
        match self.old.len() + self.new.len() {
            2 => Some(Note::new(
                "single_runs",
                None,
                "With one recording a side, the intervals cover sampling noise but not run-to-run noise",
                "for that, name several: OLD1 OLD2 OLD3 --vs NEW1 NEW2 NEW3",
            )),
            ..6 => Some(Note::new(
                "few_runs",
                None,
                "So few recordings say little of the spread between runs, so even a large change may not be sure",
                "name three or more a side",
            )),
            _ => None,
        }
    }
}

pub fn run(options: &Options, own: &DiffOptions) -> Result<u8> {
    if options.output.reverse || options.input.follow {
        return Err(usage("diff has no --reverse or --follow"));
    }
    let files = Files::new(options, own)?;
    let profile = input::load(options, &[&files.old[..], &files.new].concat())?;
    let mut selection = select(options, &profile)?;
    if own.fail_above.is_some() && selection.filter.events.len() > 1 {
        return Err(usage("--fail-above judges one event; run it once for each"));
    }
    let totals = Totals::new(&selection, files.old.len())?;
    let measure = &choose_measure(&mut selection, &totals)?;
    let kernel_note = totals.check_events(measure)?;

    let keys = diff::keys(&options.table.keys())?;
    let tally = views::tally(&selection, &keys)?;
    let sides = Sides::new(&selection, &totals, measure, own.normalize)?;
    let diff = Diff::new(&selection, &tally, measure, &keys, &sides, options.order())?;
    let verdict = own.fail_above.map(|limit| Verdict::new(&diff, limit));

    if let Some(path) = options.picture() {
        options.prepare_to_share(&mut selection);
        draw(options, &selection, &sides, &diff, files.title(), path).or_else(unless_unread)?;
    }
    if options.wants_text() {
        let others = other_totals(&selection, &totals, measure)?;
        let shown: Vec<_> = [&diff.total].into_iter().chain(&diff.cpu_time).chain(&others).collect();
        let mut document = sheets::document(&selection, &tally, Default::default());
        document.heading = vec![files.title()];
        document.heading.extend(totals.elapsed().map(gate::elapsed_line));
        document.heading.extend(shown.iter().map(|total| gate::total_line(total)));
        document.heading.extend(rows_line(&selection, &diff, shown.len()));
        let elapsed =
            totals.elapsed().map(|mean| json!({ "old_ns": mean.old as u64, "new_ns": mean.new as u64 }));
        document.facts.insert("elapsed".into(), json!(elapsed));
        document.facts.insert("totals".into(), shown.into_iter().map(gate::total_json).collect());
        if let Some(verdict) = &verdict {
            document.facts.insert("gate".into(), gate::verdict_json(verdict, &measure.name));
        }
        document.notes.extend(kernel_note.into_iter().chain(files.note()));
        document.sheet =
            sheets::diff::sheet(&diff, measure, options.layout(options.lines_of(&document) + 12));
        options.emit(&document).or_else(unless_unread)?;
    }
    let Some(verdict) = verdict else { return Ok(0) };
    let line = gate::verdict_line(&verdict, &measure.name);
    if verdict.excesses.is_empty() {
        options.say(line);
        Ok(0)
    } else {
        say!("preport: {line}");
        Ok(SLOWER)
    }
}

/// That of --event, or else the first that can be compared.
fn choose_measure(selection: &mut Selection, totals: &Totals) -> Result<Measure> {
    if selection.filter.events.is_empty()
        && let Some(first) = selection.measures.iter().find(|measure| totals.can_compare(measure))
    {
        selection.measures = vec![first.clone()];
    }
    views::first_measure(selection)
}

fn other_totals(selection: &Selection, totals: &Totals, judged: &Measure) -> Result<Vec<Total>> {
    let all = Selection::new(selection.profile, Filter::default())?.measures;
    let others = all.iter().filter(|measure| *measure != judged && totals.can_compare(measure));
    Ok(others.map(|measure| totals.of(measure)).collect())
}

/// What the rows are of, unless that is plain.
fn rows_line(selection: &Selection, diff: &Diff, totals_shown: usize) -> Option<String> {
    let mut parts = Vec::new();
    if totals_shown > 1 {
        parts.push(format!("the rows are of {}", diff.total.name));
    }
    if diff.is_normalized {
        parts.push(NORMALIZED.into());
    }
    let filters = describe_filter(&selection.filter);
    if !filters.is_empty() {
        parts.push(format!("with {}", filters.join(" ")));
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}

fn draw(
    options: &Options,
    selection: &Selection,
    sides: &Sides,
    diff: &Diff,
    title: String,
    path: &Path,
) -> Result<()> {
    let (measure, shape) = (&selection.measures[0], options.shape(false));
    let tally = views::tally(selection, &DiffStacks::keys(shape))?;
    size::check_copies(selection, &tally, measure)?;
    let DiffStacks { stacks, differences } = DiffStacks::new(selection, &tally, measure, shape, sides)?;
    let total = if diff.is_normalized { NORMALIZED.into() } else { gate::total_line(&diff.total) };
    let subtitle =
        format!("Red grew, blue shrank, grey is within noise; a width is the larger side's; {total}");
    let caption = Caption { title, subtitle, is_inverted: false };
    let paint = |branch: usize| sheets::diff::paint(&differences[branch], measure);
    let graph = FlameGraph::new(&stacks)?;
    write_to(Some(path), |out| graph.write_painted(out, paint, measure, &caption))?;
    options.tell_of_picture(path);
    Ok(())
}
