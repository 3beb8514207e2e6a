//! The HTML page: one file that needs no server and no network.
//!
//! `profile` and `diff` write the page's data as JSON, and this file has the parts that they share. `html` packs the
//! data with the page's code, which is in report/page. There, data.d.ts describes each field.

mod diff;
mod html;
mod profile;

use serde_json::{Value as Json, json};

use super::Document;
use crate::profile::Recording;
use crate::query::{Measure, Order, Query, Selection, as_options};
use crate::text::{escape_for_terminal, quote_for_shell, short_name, snake_case};
use crate::view::Tree;
use crate::view::library_runs::LIBRARY_RUN;
use crate::view::stacks::TRUNCATED;

pub use diff::write_diff;
pub use profile::write;

/// Text from a program or a file. Its control characters are spelled out, as in every other format.
fn text(text: &str) -> Json {
    json!(escape_for_terminal(text))
}

/// What the page of a profile and the page of a diff both have.
fn base(title: &str, query: &Query, measures: &[Measure], first_measure: usize) -> Json {
    let event = |measure: &Measure| {
        let is_only_event = measures.len() == 1 && query.filter.events.is_empty();
        let option =
            if is_only_event { String::new() } else { format!("--event {}", quote_for_shell(&measure.name)) };
        json!({
            "name": text(&measure.name),
            "unit": snake_case(measure.unit),
            "option": text(&option),
            "isSampled": measure.is_sampled(),
            "hasBlockedTime": measure.has_blocked_time(),
        })
    };
    json!({
        "title": text(title),
        "events": measures.iter().map(event).collect::<Json>(),
        "opensWith": {
            "event": text(&measures[first_measure].name),
            "myCode": query.transforms.my_code,
            "isReversed": query.transforms.is_reversed,
            "isByTotal": query.order == Order::Total,
        },
    })
}

/// `forms` has the query's own form, and then perhaps the other.
fn forms(query: &Query, forms: impl Iterator<Item = Json>) -> Json {
    let names = if query.transforms.my_code { ["myCode", "allCode"] } else { ["allCode", "myCode"] };
    names.into_iter().zip(forms.chain([Json::Null])).collect()
}

/// The recordings' names, as a command would have them.
fn file_arguments(recordings: &[Recording]) -> Vec<String> {
    recordings.iter().map(|recording| quote_for_shell(&recording.name).into_owned()).collect()
}

/// `command` is the start of the command that prints the same numbers. The selection's options are added to it.
fn heading(document: &Document, selection: &Selection, mut command: Vec<String>) -> Json {
    let mut transforms = selection.transforms.clone();
    if !transforms.my_code {
        // On the command line, a correction turns `--my-code` on.
        transforms.corrections = Default::default();
    }
    command.extend(as_options(&selection.filter, &transforms));
    let notes =
        document.notes.iter().map(|note| json!({ "brief": note.brief(), "text": text(&note.to_string()) }));
    json!({
        // The first line is the title.
        "lines": document.heading[1..].iter().map(|line| text(line)).collect::<Json>(),
        "notes": notes.collect::<Json>(),
        "command": command.iter().map(|words| text(words)).collect::<Json>(),
    })
}

/// `kind` is not used for a remark that the page treats specially.
fn function(name: &str, kind: &str, binary: &str, file: &str) -> Json {
    let kind = match name {
        TRUNCATED => "truncated",
        LIBRARY_RUN => "library-run",
        _ => kind,
    };
    let label = short_name(name);
    json!({ "name": text(name), "label": text(&label), "kind": kind, "binary": text(binary), "file": text(file) })
}

/// `function_of` turns a label into an index into the functions.
fn tree(tree: &Tree, function_of: impl Fn(u32) -> u32) -> Json {
    // Most branches directly follow their parents, so the distances compress better than the parents' indexes would.
    let distances = tree.branches.iter().enumerate().map(|(index, branch)| index - branch.parent);
    object([
        ("parentDistance", distances.collect()),
        ("func", tree.branches.iter().map(|branch| function_of(branch.label)).collect()),
    ])
}

/// An object that takes over its values. `json!` would copy them, and some have millions of numbers.
fn object<const FIELDS: usize>(fields: [(&str, Json); FIELDS]) -> Json {
    fields.into_iter().collect()
}
