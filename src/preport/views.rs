//! Each view, from a selection to its output.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result, bail};
use precord_record::count::metrics::{CLOCK, METRICS};
use precord_report::render::flamegraph::{Caption, FlameGraph, thinnest};
use precord_report::render::sheets::annotate::Annotator;
use precord_report::render::sheets::{self, Layout, describe_filter};
use precord_report::render::units::{percent, seconds};
use precord_report::render::{self, Document, Line, Sheet, timeline_svg};
use precord_report::view::annotate::Annotation;
use precord_report::view::calls::Neighbours;
use precord_report::view::info::Info;
use precord_report::view::side_by_side::{Ratio, join};
use precord_report::view::stacks::{Shape, Split, Stacks};
use precord_report::view::table::{Table, complete_keys};
use precord_report::view::timeline::{self, Timeline, round_interval};
use precord_report::view::{Key, Measure, Selection, Tally, size, threads, trust};

use super::input;
use super::options::{Format, Options};
use super::waiting::with_progress;
use crate::cli::destination::write_to;
use crate::cli::progress::NamingBar;

const MERGED: Shape = Shape { split: Split::Merged, tells_inlined_apart: false };

/// Filters that leave nothing are an error, so that an empty answer is never taken for a real one.
pub fn tally(selection: &Selection, keys: &[Key]) -> Result<Tally> {
    let tally = Tally::of(selection, keys)?;
    if selection.is_narrowed() && tally.entries.is_empty() {
        let hint = if selection.filter.time.is_some() {
            format!("; the samples are in 0..{}", seconds(tally.end.next_multiple_of(1_000_000)))
        } else {
            String::new()
        };
        bail!("no sample is left by {}{hint}", describe_filter(&selection.filter).join(" "));
    }
    Ok(tally)
}

/// For the views that show one event: the first that has samples, unless --event has chosen.
pub fn first_measure(selection: &mut Selection) -> Result<Measure> {
    if selection.measures.len() > 1 && selection.filter.events.is_empty() {
        let first = Tally::of(selection, &[])?.first_sampled(&selection.measures);
        selection.measures.swap(0, first);
    }
    selection.measures.truncate(1);
    selection.measures.first().cloned().context("the recording ends before its first event")
}

/// A sheet under the usual heading, laid out for the room that the heading leaves.
fn document(
    options: &Options,
    selection: &Selection,
    tally: &Tally,
    sheet: impl FnOnce(Layout) -> Sheet,
) -> Document {
    let mut document = sheets::document(selection, tally, Sheet::default());
    if options.table.header {
        let facts = render::info::facts(&Info::new(selection, tally));
        document.heading.splice(1..1, facts.into_iter().map(|(title, text)| format!("{title:10}{text}")));
    }
    document.sheet = sheet(options.layout(options.lines_of(&document)));
    document
}

fn emit(
    options: &Options,
    selection: &Selection,
    tally: &Tally,
    sheet: impl FnOnce(Layout) -> Sheet,
) -> Result<()> {
    options.emit(&document(options, selection, tally, sheet))
}

/// Those of pstat's metrics that are one of these events over another.
fn ratios(selection: &Selection) -> Vec<Ratio> {
    let events: Vec<_> =
        selection.measures.iter().map(|measure| &selection.profile[measure.events[0]]).collect();
    let find = |role: &str| {
        events.iter().position(|event| {
            event
                .generic_name
                .as_ref()
                .is_some_and(|own| if own.ends_with("-clock") { CLOCK } else { own } == role)
        })
    };
    let ratio = |metric: &precord_record::count::metrics::Metric| {
        let over @ (above, below) = (find(metric.beside)?, find(metric.denominator()?)?);
        let reach = |index: usize| (events[index].user, events[index].kernel, &events[index].core_type);
        let is_alike = reach(above) == reach(below);
        is_alike.then(|| Ratio {
            name: metric.name.into(),
            over,
            scale: if metric.is_percent { 100.0 } else { 1.0 },
        })
    };
    METRICS.iter().filter_map(ratio).collect()
}

pub fn table(options: &Options, selection: &Selection) -> Result<()> {
    let (keys, measures, order) =
        (complete_keys(selection, &options.table.keys())?, &selection.measures, options.order());
    let tally = tally(selection, &keys)?;
    // Time without samples cannot be placed in time.
    let tally = if keys.contains(&Key::TIME) { tally } else { tally.with_unsampled(selection) };
    let tables: Vec<_> =
        measures.iter().map(|measure| Table::new(selection, &tally, measure, &keys, order)).collect();
    let has_plain_rows = keys[0] != Key::TIME
        && tables.iter().all(|table| table.heading_keys == 0)
        && !options.table.shows_samples;
    // Scripts rely on one row for each event. Blocked time has its own functions, and is better read apart.
    let is_natural = options.format() == Format::Table
        && measures.len() > 1
        && !measures.iter().any(|measure| measure.has_off_cpu)
        && has_plain_rows;
    emit(options, selection, &tally, |layout| {
        match options.table.group || is_natural && !options.table.no_group {
            true => {
                let ratios = ratios(selection);
                sheets::side_by_side::sheet(
                    &join(&tables, &ratios, order),
                    &keys,
                    measures,
                    &ratios,
                    &tally,
                    layout,
                )
            }
            false => sheets::table::sheet(&tables, &keys, &tally, order, layout),
        }
    })
}

pub fn threads(options: &Options, selection: &Selection, merges: bool) -> Result<()> {
    let tally = tally(selection, &threads::KEYS)?;
    emit(options, selection, &tally, |layout| {
        sheets::threads::sheet(selection, &tally, &threads::rows(selection, &tally, merges), merges, layout)
    })
}

pub fn callers(options: &Options, mut selection: Selection, name: &str) -> Result<()> {
    let measure = first_measure(&mut selection)?;
    let tally = tally(&selection, &MERGED.keys())?;
    let neighbours =
        Neighbours::of(selection.profile, &Stacks::new(&selection, &tally, &measure, MERGED), name)?;
    emit(options, &selection, &tally, |layout| {
        sheets::calls::neighbours(&neighbours, &measure, layout.whole(&tally, &measure), layout)
    })
}

pub fn call_tree(options: &Options, mut selection: Selection, is_reversed: bool) -> Result<()> {
    let (measure, shape) =
        (first_measure(&mut selection)?, if is_reversed { MERGED } else { options.shape(false) });
    let tally = tally(&selection, &shape.keys())?;
    size::check_copies(&selection, &tally, &measure)?;
    let stacks = Stacks::new(&selection, &tally, &measure, shape);
    let mut document = document(options, &selection, &tally, |_| Sheet::default());
    let layout = options.layout(options.lines_of(&document));
    document.sheet =
        sheets::calls::tree(&stacks, &measure, layout.whole(&tally, &measure), is_reversed, layout)?;
    // Only a table shows remarks.
    for line in document.sheet.lines.iter().filter(|_| options.format() != Format::Table) {
        if let Line::Remark(remark) = line {
            document.notes.push(trust::Note::new("pruned", None, remark.replace("… ", "In this tree, "), ""));
        }
    }
    options.emit(&document)
}

pub fn annotate(
    options: &Options,
    mut selection: Selection,
    name: &str,
    shows_instructions: bool,
) -> Result<()> {
    let measure = first_measure(&mut selection)?;
    let tally = tally(&selection, &[])?;
    let (annotation, finder) =
        (Annotation::of(&selection, &tally, &measure, name)?, input::code_finder(options)?);
    let whole = options.layout(0).whole(&tally, &measure);
    let mut annotator = Annotator::new(selection.profile, &annotation, &finder, whole);
    let lay_out = || if shows_instructions { annotator.assembly_sheet() } else { annotator.source_sheet() };
    let sheet = with_progress(options, &finder.search, &NamingBar::new(), lay_out);
    let mut document = document(options, &selection, &tally, |_| sheet);
    let [own, total] =
        [annotation.cost.own, annotation.cost.total].map(|weight| percent(weight.percent_of(whole)));
    let others = if annotation.names.len() > 1 {
        format!(" and {} more of that name", annotation.names.len() - 1)
    } else {
        String::new()
    };
    document
        .heading
        .push(format!("{}{others}: {own} self, {total} total", render::shorten(&annotation.names[0], 100)));
    document.notes.extend(annotator.notes);
    options.emit(&document)
}

pub fn timeline(options: &Options, mut selection: Selection, svg: Option<&Path>) -> Result<()> {
    /// For a pipe, and for CSV and JSON.
    const USUAL_STEPS: usize = 100;
    const MOST_LANES_DRAWN: usize = 100;
    let picture = svg.or(options.picture().filter(|_| options.format() == Format::Svg));
    if picture.is_some() {
        options.prepare_to_share(&mut selection);
    }
    let measure = first_measure(&mut selection)?;
    let (profile, tally) = (selection.profile, tally(&selection, &[])?);
    let span = timeline::span(&selection, tally.end);
    let in_steps = |steps| {
        let chosen = options.table.interval.map(|interval| interval.as_nanos() as u64);
        Timeline::new(
            &selection,
            &measure,
            span.clone(),
            chosen.unwrap_or(round_interval(span.end - span.start, steps)),
        )
    };
    if let Some(path) = picture {
        let (timeline, caption) = (in_steps(timeline_svg::STEPS)?, sheets::caption(&selection, &tally));
        let lanes = options.table.top.map_or(MOST_LANES_DRAWN, |top| if top == 0 { usize::MAX } else { top });
        write_to(Some(path), |out| {
            timeline_svg::write(out, &selection, &timeline, lanes, &measure, &caption)
        })?;
        options.tell_of_picture(path);
        return Ok(());
    }
    let is_for_people = options.format() == Format::Table;
    let columns = options.style().columns.filter(|_| is_for_people);
    let timeline = in_steps(
        columns.map_or(USUAL_STEPS, |columns| columns.saturating_sub(sheets::timeline::LABEL_WIDTH).max(10)),
    )?;
    emit(options, &selection, &tally, |layout| match is_for_people {
        true => {
            let layout = Layout { room: layout.room.map(|room| room.saturating_sub(3)), ..layout };
            sheets::timeline::for_people(profile, &timeline, &measure, layout.whole(&tally, &measure), layout)
        }
        false => sheets::timeline::for_programs(
            profile,
            &timeline,
            &measure,
            layout.whole(&tally, &measure),
            layout,
        ),
    })
}

pub fn info(options: &Options, selection: &Selection) -> Result<()> {
    let tally = tally(selection, &[])?;
    let (info, notes) = (Info::new(selection, &tally), trust::all_notes(selection, &tally));
    match options.format() {
        Format::Table => options.write(|out| render::info::write_text(out, &info, &notes, options.style())),
        Format::Json => options.write(|out| render::info::write_json(out, &info, &notes)),
        _ => options
            .emit(&Document { notes, ..sheets::document(selection, &tally, render::info::sheet(&info)) }),
    }
}

/// The stacks of the first event, for a format that has no place for notes.
fn stacks(
    options: &Options,
    selection: &mut Selection,
    tells_inlined_apart: bool,
) -> Result<(Tally, Stacks)> {
    options.prepare_to_share(selection);
    let (measure, shape) = (first_measure(selection)?, options.shape(tells_inlined_apart));
    let tally = tally(selection, &shape.keys())?;
    size::check_copies(selection, &tally, &measure)?;
    options.tell(&trust::notes(selection, &tally));
    let stacks = Stacks::new(selection, &tally, &measure, shape);
    Ok((tally, stacks))
}

pub fn folded(options: &Options, mut selection: Selection) -> Result<()> {
    let (_, stacks) = stacks(options, &mut selection, false)?;
    let stacks = if options.output.reverse { stacks.reversed(0)? } else { stacks };
    options.write(|out| render::folded::write(out, &stacks))
}

pub fn pprof(options: &Options, mut selection: Selection) -> Result<()> {
    if options.is_to_stdout() && std::io::stdout().is_terminal() {
        bail!("pprof's format is not text; name a file with -o, or redirect it");
    }
    options.prepare_to_share(&mut selection);
    let tally = tally(&selection, &render::pprof::KEYS)?;
    let notes = trust::notes(&selection, &tally);
    options.tell(&notes);
    options.write(|out| render::pprof::write(out, &selection, &tally, &notes))
}

pub fn firefox(options: &Options, mut selection: Selection) -> Result<()> {
    options.prepare_to_share(&mut selection);
    let measure = first_measure(&mut selection)?;
    let tally = tally(&selection, &render::firefox::KEYS)?;
    render::firefox::check_size(&selection, &tally, &measure)?;
    options.tell(&trust::notes(&selection, &tally));
    options.write(|out| render::firefox::write(out, &selection, &measure))
}

pub fn script(options: &Options, mut selection: Selection) -> Result<()> {
    options.prepare_to_share(&mut selection);
    options.tell(&trust::notes(&selection, &tally(&selection, &[])?));
    options.write(|out| render::script::write(out, &selection))
}

pub fn flamegraph(options: &Options, mut selection: Selection, path: &Path) -> Result<()> {
    let (tally, stacks) = stacks(options, &mut selection, true)?;
    if stacks.tree.branches[0].total.period == 0 {
        bail!("there are no samples to draw");
    }
    let mut stacks = if options.output.reverse { stacks.reversed(thinnest(&stacks))? } else { stacks };
    let tally = tally.with_unsampled(&selection);
    stacks.add_unsampled(&tally, &selection.measures[0]);
    let caption = Caption { is_inverted: options.output.reverse, ..sheets::caption(&selection, &tally) };
    let graph = FlameGraph::new(&stacks)?;
    write_to(Some(path), |out| graph.write(out, &selection.measures[0], &caption))?;
    options.tell_of_picture(path);
    Ok(())
}
