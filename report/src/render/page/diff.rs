//! The data in the page of a diff.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::{base, file_arguments, forms, function, heading, html, object, tree};
use crate::query::{Order, Query};
use crate::render::sheets;
use crate::render::table::cell;
use crate::view::diff::DiffStacks;
use crate::view::page::{Comparison, DiffPage};
use crate::view::stacks::{Kind, Labels};
use crate::view::statistics::Difference;

/// `verdict` is the line that says whether `--fail-above` has failed.
pub fn write_diff(out: &mut dyn Write, page: &DiffPage, verdict: Option<&str>) -> io::Result<()> {
    let DiffPage { query, forms: all } = page;
    let measures: Vec<_> = all[0].iter().map(|own| own.answer.measure().clone()).collect();
    let mut data = base(&sheets::diff::title(&all[0][0].answer), query, &measures, 0);
    data["kind"] = json!("diff");
    let form =
        |by_event: &Vec<Comparison>| by_event.iter().map(|own| comparison(query, own, verdict)).collect();
    data["forms"] = forms(query, all.iter().map(form));
    html::write(out, &data)
}

fn command(query: &Query, Comparison { answer, .. }: &Comparison) -> Vec<String> {
    let mut files = file_arguments(&answer.selection.profile.recordings);
    if files.len() > 2 {
        files.insert(answer.view.old_recording_count(), "--vs".into());
    }
    let mut command = [vec!["preport diff".to_owned()], files].concat();
    if answer.view.is_normalized {
        command.push("--normalize".into());
    }
    if query.order == Order::Total {
        command.push("--children".into());
    }
    command
}

fn comparison(query: &Query, comparison: &Comparison, verdict: Option<&str>) -> Json {
    let Comparison { answer, stacks, folded } = comparison;
    let mut document = sheets::diff::document(answer, None);
    document.heading.extend(verdict.map(String::from));

    let mut names = Labels::default();
    let unfolded = graph(stacks, &mut names);
    let folded = folded.as_ref().map(|folded| graph(folded, &mut names));
    let mut rows = Vec::new();
    for row in &answer.view.rows {
        let Difference { old, new, low, high } = row.difference;
        let func = names.id(cell(&row.values[0]), Kind::Native);
        rows.push(json!({ "func": func, "old": old, "new": new, "low": low, "high": high }));
    }
    object([
        ("heading", heading(&document, &answer.selection, command(query, comparison))),
        ("oldTotal", answer.view.total.difference.old.into()),
        ("functions", names.all.iter().map(|label| function(&label.name, "compared", "", "")).collect()),
        ("rows", rows.into()),
        ("unfolded", unfolded),
        ("folded", folded.into()),
    ])
}

/// Adds the functions of the stacks to `names`.
fn graph(DiffStacks { stacks, differences }: &DiffStacks, names: &mut Labels) -> Json {
    let functions: Vec<_> =
        stacks.labels.all.iter().map(|label| names.id(label.name.clone(), label.kind)).collect();
    let column = |value: fn(&Difference) -> f64| differences.iter().map(|own| value(own) as i64).collect();
    object([
        ("tree", tree(&stacks.tree, |label| functions.get(label as usize).copied().unwrap_or(0))),
        ("own", stacks.tree.branches.iter().map(|branch| branch.own.period).collect()),
        ("old", column(|own| own.old.round())),
        ("new", column(|own| own.new.round())),
        // The bounds are rounded outward, so that a change within noise stays so.
        ("low", column(|own| own.low.floor())),
        ("high", column(|own| own.high.ceil())),
    ])
}
