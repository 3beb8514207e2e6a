//! `preport diff`.

use std::path::PathBuf;

use anyhow::Result;
use precord_report::render::flamegraph::{self, Caption};
use precord_report::render::sheets;
use precord_report::render::table::cell;
use precord_report::render::units::amount;
use precord_report::view::diff::{self, Diff, Sides};
use precord_report::view::table::Table;
use precord_report::view::trust::Note;
use precord_report::view::{Key, Measure, Selection};

use super::options::{DiffOptions, Options};
use super::{input, select, views};
use crate::cli::destination::write_to;
use crate::cli::{is_closed_pipe, usage};

const SLOWER: u8 = 3;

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

pub fn run(options: &Options, own: &DiffOptions) -> Result<u8> {
    if options.output.reverse || options.input.follow {
        return Err(usage("diff has no --reverse or --follow"));
    }
    let named = input::named(options, &own.files);
    if own.vs.is_empty() && (1..named.len()).contains(&options.input.input.len()) {
        return Err(usage("which is the old recording? Name both with -i, or neither"));
    }
    let (old, new) = match (&named[..], &own.vs[..]) {
        ([], []) => (vec!["precord.data.old".into()], vec!["precord.data".into()]),
        ([_, _], []) => (listed(&named[..1]), listed(&named[1..])),
        ([_, ..], [_, ..]) => (listed(&named), listed(&own.vs)),
        _ => {
            return Err(usage(
                "name two recordings, or several a side as in `preport diff old1 old2 --vs new1 new2`",
            ));
        }
    };
    let profile = input::load(options, &[&old[..], &new].concat())?;
    let mut selection = select(options, &profile)?;
    let measure = &views::first_measure(&mut selection)?;
    let mut notes = diff::check_events(&selection, measure)?;
    if old.len() + new.len() == 2 {
        let text = "With one recording a side, the intervals cover sampling noise but not run-to-run noise";
        notes.push(Note::new(
            "single_runs",
            None,
            text,
            "for that, name several: OLD1 OLD2 OLD3 --vs NEW1 NEW2 NEW3",
        ));
    } else if old.len() + new.len() < 6 {
        let text =
            "So few recordings say little of the spread between runs, so even a large change may not be sure";
        notes.push(Note::new("few_runs", None, text, "name three or more a side"));
    }

    let keys = diff::keys(&options.table.keys())?;
    let tally = diff::as_if_sampled(&selection, views::tally(&selection, &keys)?);
    let sides = Sides::new(&selection, &tally, measure, 0, old.len(), own.normalize)?;
    let diff =
        Diff::new(&Table::new(&selection, &tally, measure, &keys, options.order()), sides, options.order());
    let names = |paths: &[PathBuf]| {
        if let [only] = paths { only.display().to_string() } else { format!("{} recordings", paths.len()) }
    };
    let title = format!("{} → {}", names(&old), names(&new));
    let summary = summary(&diff.sides, measure, own.normalize);

    if let Some(path) = options.picture() {
        draw(
            options,
            &selection,
            &diff.sides,
            Caption { title: title.clone(), subtitle: summary.clone(), is_inverted: false },
            path,
        )
        .or_else(unless_unread)?;
    }
    if options.wants_text() {
        let mut document = sheets::document(&selection, &tally, Default::default());
        document.heading.splice(..2, [title, summary]);
        document.notes.extend(notes);
        document.sheet =
            sheets::diff::sheet(&diff, measure, options.layout(options.lines_of(&document) + 12));
        options.emit(&document).or_else(unless_unread)?;
    }
    let Some((limit, row)) = own.fail_above.and_then(|limit| Some((limit, diff.grown_by(limit).next()?)))
    else {
        return Ok(0);
    };
    let name: Vec<_> = row.values.iter().map(cell).collect();
    say!("preport: {} grew by more than {limit}% of the old total", name.join(" "));
    Ok(SLOWER)
}

fn summary(sides: &Sides, measure: &Measure, is_normalized: bool) -> String {
    let (old, new) = sides.means();
    let change = if old > 0.0 { format!(" ({:+.1}%)", 100.0 * (new / old - 1.0)) } else { String::new() };
    let scaled =
        if is_normalized { "; rows are scaled to the old total, so they compare shares" } else { "" };
    format!(
        "{}: {} → {}{change}{scaled}",
        measure.name,
        amount(old as u64, measure.unit),
        amount(new as u64, measure.unit)
    )
}

fn draw(
    options: &Options,
    selection: &Selection,
    sides: &Sides,
    mut caption: Caption,
    path: &std::path::Path,
) -> Result<()> {
    let (measure, shape) = (&selection.measures[0], options.shape(false));
    let tally =
        diff::as_if_sampled(selection, views::tally(selection, &[shape.keys(), vec![Key::FILE]].concat())?);
    let (stacks, differences) = diff::stacks(selection, &tally, measure, shape, sides);
    caption.subtitle += "; red grew, blue shrank, grey is within noise; a width is the larger side's";
    let paint = |branch: usize| sheets::diff::paint(&differences[branch], measure);
    write_to(Some(path), |out| flamegraph::write_coloured(out, &stacks, paint, measure, &caption))?;
    options.tell_of_picture(path);
    Ok(())
}
