//! Each view, from a selection to its output.

use std::path::Path;

use anyhow::{Result, bail};
use precord_report::render::sheets::{self, describe_filter};
use precord_report::render::units::seconds;
use precord_report::render::{self, Sheet};
use precord_report::view::info::Info;
use precord_report::view::stacks::{self, Shape, Stacks};
use precord_report::view::table::{Order, Table, complete_keys};
use precord_report::view::{Key, Selection, Tally, trust};

use super::options::{Format, Options, Split};
use crate::cli::destination::write_to;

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

pub fn table(options: &Options, selection: &Selection) -> Result<()> {
    let keys = complete_keys(selection, &options.table.keys())?;
    let tally = tally(selection, &keys)?;
    let order = if options.table.children { Order::Total } else { Order::Own };
    let tables: Vec<_> = selection
        .measures
        .iter()
        .map(|measure| Table::new(selection, &tally, measure, &keys, order))
        .collect();
    let mut document = sheets::document(selection, &tally, Sheet::default());
    if options.table.header {
        let facts = render::info::facts(&Info::new(selection, &tally));
        document.heading.splice(1..1, facts.into_iter().map(|(title, text)| format!("{title:10}{text}")));
    }
    document.sheet =
        sheets::table::sheet(&tables, &keys, &tally, order, options.layout(options.lines_of(&document)));
    options.emit(&document)
}

pub fn info(options: &Options, selection: &Selection) -> Result<()> {
    let tally = tally(selection, &[])?;
    let (info, notes) = (Info::new(selection, &tally), trust::notes(selection, &tally));
    match options.format() {
        Format::Table => options.write(|out| render::info::write_text(out, &info, &notes, options.style())),
        Format::Json => options.write(|out| render::info::write_json(out, &info, &notes)),
        _ => options.emit(&sheets::document(selection, &tally, render::info::sheet(&info))),
    }
}

/// The stacks of the first event. `None` if the recording ends before it names any.
pub fn stacks(
    options: &Options,
    selection: &mut Selection,
    tells_inlined_apart: bool,
) -> Result<Option<(Tally, Stacks)>> {
    selection.measures.truncate(1);
    let split = match options.output.split {
        Split::Comm => stacks::Split::Comm,
        Split::Tid => stacks::Split::Thread,
        Split::None => stacks::Split::Merged,
    };
    let shape = Shape { split, tells_inlined_apart };
    let tally = tally(selection, &shape.keys())?;
    options.tell(&trust::notes(selection, &tally));
    let stacks = selection.measures.first().map(|measure| Stacks::new(selection, &tally, measure, shape));
    Ok(stacks.map(|stacks| (tally, if options.output.reverse { stacks.reversed() } else { stacks })))
}

pub fn folded(options: &Options, selection: &mut Selection) -> Result<()> {
    let stacks = stacks(options, selection, false)?;
    options.write(|out| stacks.map_or(Ok(()), |(_, stacks)| render::folded::write(out, &stacks)))
}

pub fn flamegraph(options: &Options, selection: &mut Selection, path: &Path) -> Result<()> {
    let Some((tally, stacks)) =
        stacks(options, selection, true)?.filter(|(_, stacks)| stacks.tree.branches[0].total.period > 0)
    else {
        bail!("there are no samples to draw");
    };
    let caption = render::flamegraph::Caption {
        is_inverted: options.output.reverse,
        ..sheets::caption(selection, &tally)
    };
    write_to(Some(path), |out| render::flamegraph::write(out, &stacks, &selection.measures[0], &caption))?;
    if !options.output.quiet && path != Path::new("-") {
        say!("preport: wrote {}; open it in a browser", path.display());
    }
    Ok(())
}
