//! Each pane's view as a list.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::fast::FixedState;

use super::model::Model;
use crate::render::sheets::annotate::Annotator;
use crate::render::sheets::timeline::sparkline;
use crate::render::table::cell;
use crate::render::{Audience, Fit, Line};
use crate::view::annotate::Annotation;
use crate::view::calls::{Fork, Neighbours};
use crate::view::{Value, Weight};

#[derive(Clone, Debug, Default)]
pub struct Item {
    /// In percent of what is picked.
    pub own: Option<f64>,
    pub total: Option<f64>,
    pub amount: Option<u64>,
    /// A binary, a thread or a line number.
    pub side: Arc<str>,
    pub indent: String,
    pub text: Arc<str>,
    pub is_heading: bool,
    pub target: Target,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Target {
    #[default]
    Nothing,
    Function,
    /// The function at a path in a tree, and whether what is below it is shown.
    Branch {
        path: u64,
        is_open: bool,
    },
    Thread(u32),
}

impl Item {
    fn heading(text: &str) -> Self {
        Self { text: text.into(), is_heading: true, ..Self::default() }
    }

    fn function(name: &Arc<str>, own: Option<Weight>, total: Weight, whole: Weight) -> Self {
        let own = own.filter(|own| own.samples > 0).map(|own| own.percent_of(whole));
        Self {
            own,
            total: Some(total.percent_of(whole)),
            amount: Some(total.period),
            text: name.clone(),
            target: Target::Function,
            ..Self::default()
        }
    }

    pub fn fit(&self) -> Fit {
        if matches!(self.target, Target::Function | Target::Branch { .. }) {
            Fit::Function
        } else {
            Fit::KeepStart
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortBy {
    Own,
    Total,
    Binary,
    Name,
}

/// `search` is in lower case.
pub fn matches(text: &str, search: &str) -> bool {
    !search.is_empty() && text.to_lowercase().contains(search)
}

fn whole(model: &Model) -> Weight {
    model.measure().map(|measure| model.tally().kept(&measure)).unwrap_or_default()
}

pub fn functions(model: &Model, sort: SortBy, search: &str) -> Vec<Item> {
    let whole = whole(model);
    let text = |value: &Value| if let Value::Text(text) = value { text.clone() } else { "".into() };
    let rows = model.table().into_iter().flat_map(|table| table.rows());
    let items = rows.map(|row| Item {
        side: text(&row.values[0]),
        amount: Some(if sort == SortBy::Total { row.total } else { row.own }.period),
        ..Item::function(&text(&row.values[1]), Some(row.own), row.total, whole)
    });
    let mut items: Vec<_> = items
        .filter(|item| search.is_empty() || matches(&item.text, search) || matches(&item.side, search))
        .collect();
    match sort {
        SortBy::Own => {}
        SortBy::Total => items.sort_by_key(|item| std::cmp::Reverse(item.amount)),
        SortBy::Binary => items.sort_by(|a, b| a.side.cmp(&b.side)),
        SortBy::Name => items.sort_by(|a, b| a.text.cmp(&b.text)),
    }
    items
}

pub fn neighbours(model: &Model, name: &Arc<str>) -> Vec<Item> {
    let Some(stacks) = model.stacks() else { return Vec::new() };
    let (found, whole) = (Neighbours::of_names(stacks, vec![name.clone()]), whole(model));
    let side = |title: &str, all: &[(Arc<str>, Weight)]| {
        let rows = all
            .iter()
            .map(|(name, weight)| Item { indent: "  ".into(), ..Item::function(name, None, *weight, whole) });
        (!all.is_empty()).then(|| Item::heading(title)).into_iter().chain(rows).collect()
    };
    let itself = Item { is_heading: true, ..Item::function(name, Some(found.own), found.total, whole) };
    [vec![itself], side("is called by", &found.callers), side("calls", &found.callees)].concat()
}

/// `toggled` holds the paths that the user has opened or closed.
pub fn tree(model: &Model, is_bottom_up: bool, toggled: &HashSet<u64>, search: &str) -> Vec<Item> {
    /// Going down, a branch with this share is open from the start.
    const HOT_PERCENT: f64 = 20.0;
    let Some(stacks) = model.stacks() else { return Vec::new() };
    let whole = whole(model);
    let is_found: Vec<_> = stacks.labels.all.iter().map(|label| matches(&label.name, search)).collect();
    let mut leads_to_match = vec![false; stacks.tree.branches.len()];
    for (index, branch) in
        stacks.tree.branches.iter().enumerate().skip(1).rev().filter(|_| !search.is_empty() && !is_bottom_up)
    {
        leads_to_match[branch.parent] |= leads_to_match[index] || is_found[branch.label as usize];
    }

    let mut items = Vec::new();
    let mut pending: Vec<_> =
        Fork::roots(stacks, is_bottom_up).into_iter().rev().map(|fork| (fork, 0, 0, true)).collect();
    while let Some((fork, parent, forks, has_siblings)) = pending.pop() {
        let label = &stacks.labels.all[fork.label as usize];
        let path = FixedState::default().hash_one((parent, &label.name));
        let is_hot = !is_bottom_up && fork.total.percent_of(whole) >= HOT_PERCENT
            || fork.branches().any(|branch| leads_to_match[branch]);
        let (is_open, has_more) = (is_hot != toggled.contains(&path), fork.has_next(stacks));
        let marker = if !has_more {
            "  "
        } else if is_open {
            "▾ "
        } else {
            "▸ "
        };
        let target = Target::Branch { path, is_open: is_open && has_more };
        items.push(Item {
            indent: " ".repeat(forks) + marker,
            target,
            ..Item::function(&label.name, Some(fork.own), fork.total, whole)
        });
        let next = if is_open { fork.next(stacks) } else { Vec::new() };
        // A straight chain stays in one column, so that deep stacks fit.
        let forks = forks + if next.len() > 1 || has_siblings { 2 } else { 0 };
        let are_several = next.len() > 1;
        pending.extend(next.into_iter().rev().map(|fork| (fork, path, forks, are_several)));
    }
    items
}

pub fn source(model: &Model, name: &str, shows_instructions: bool) -> Vec<Item> {
    let Some(selection) = model.selection() else { return Vec::new() };
    let annotation = match Annotation::of(&selection, model.tally(), &selection.measures[0], name) {
        Ok(annotation) => annotation,
        Err(error) => return vec![Item::heading(&error.to_string())],
    };
    let mut annotator = Annotator::new(&model.profile, &annotation, &model.finder, whole(model));
    let sheet = if shows_instructions { annotator.assembly_sheet() } else { annotator.source_sheet() };
    let shown = sheet.shown_to(Audience::People);
    let lines = sheet.lines.iter().map(|line| match line {
        Line::Heading(text) => Item::heading(text),
        Line::Remark(text) => Item { text: text[..].into(), ..Item::default() },
        Line::Row(row) => {
            let [own, total] =
                [0, 1].map(
                    |column| if let Value::Percent(share) = row[shown[column]] { Some(share) } else { None },
                );
            Item {
                own,
                total,
                side: cell(&row[shown[2]]).into(),
                text: cell(&row[shown[3]]).into(),
                ..Item::default()
            }
        }
    });
    let notes = annotator.notes.iter().map(|note| Item::heading(&format!("! {note}")));
    notes.chain(lines).collect()
}

pub fn threads(model: &mut Model, columns: usize) -> Vec<Item> {
    let Some(timeline) = model.timeline(columns) else { return Vec::new() };
    let all: Weight = timeline.all.iter().copied().sum();
    let row = |weight: Weight, line: String| Item {
        total: Some(weight.percent_of(all)),
        text: line.into(),
        ..Item::default()
    };
    let first =
        Item { side: "    all threads".into(), ..row(all, sparkline(0, &timeline.all, timeline.peak())) };
    let lanes: Vec<_> = timeline
        .lanes
        .iter()
        .map(|lane| (lane.thread, row(lane.total, sparkline(lane.first, &lane.cells, timeline.full))))
        .collect();
    let lanes = lanes.into_iter().map(|(task, item)| {
        let thread = &model.profile[task];
        let mark = if model.picks().tids.contains(&thread.tid.0) { 'x' } else { ' ' };
        Item {
            side: format!("[{mark}] {} {}", thread.tid.0 as i32, model.profile[thread.last_name()]).into(),
            target: Target::Thread(thread.tid.0),
            ..item
        }
    });
    [first].into_iter().chain(lanes).collect()
}
