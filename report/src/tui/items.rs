//! Builds the rows that each pane of the terminal UI shows.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::fast::FixedState;

use crate::code::CodeFinder;
use crate::query::{Key, Value, Weight};
use crate::render::sheets::annotate::Annotator;
use crate::render::sheets::timeline::sparkline;
use crate::render::table::cell;
use crate::render::{Audience, Line};
use crate::text::Fit;
use crate::view::explorer::Explorer;
use crate::view::stacks::Stacks;
use crate::view::unfolding::CallPath;

#[derive(Clone, Debug, Default)]
pub struct Item {
    /// `own` and `total` are percentages of the weight in the threads and the time range that the user selected.
    pub own: Option<f64>,
    pub total: Option<f64>,
    /// The value in the Time or Events column.
    pub amount: Option<u64>,
    /// The column before `text`: a binary, a thread, a line number or an address.
    pub context: Arc<str>,
    pub indent: String,
    pub text: Arc<str>,
    pub emphasis: Emphasis,
    pub target: Target,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Emphasis {
    #[default]
    None,
    Bold,
    /// Bold, and across all columns.
    Note,
    /// As `Note`, but cut at its start if it is too long.
    NoteKeepingEnd,
}

/// What Enter acts on.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Target {
    #[default]
    Nothing,
    Function,
    /// A function in a tree: the hash of the calls that lead to it, and whether its children are shown.
    Branch {
        path_hash: u64,
        is_open: bool,
    },
    /// A thread, by its tid.
    Thread(u32),
}

impl Item {
    fn of_text(text: &str, emphasis: Emphasis) -> Self {
        Self { text: text.into(), emphasis, ..Self::default() }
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

    pub fn is_function(&self) -> bool {
        matches!(self.target, Target::Function | Target::Branch { .. })
    }

    pub fn matches(&self, search: &str) -> bool {
        matches(&self.text, search) || matches(&self.context, search)
    }

    pub fn fit(&self) -> Fit {
        if self.is_function() { Fit::Function } else { Fit::KeepStart }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortBy {
    Own,
    Total,
    Binary,
    Name,
}

impl SortBy {
    pub fn next(self) -> Self {
        match self {
            Self::Own => Self::Total,
            Self::Total => Self::Binary,
            Self::Binary => Self::Name,
            Self::Name => Self::Own,
        }
    }
}

/// `search` is in lower case.
pub fn matches(text: &str, search: &str) -> bool {
    !search.is_empty() && text.to_lowercase().contains(search)
}

/// The user's own functions are bold.
fn emphasis_of(explorer: &Explorer, function: &str) -> Emphasis {
    if explorer.own_names().has(function) { Emphasis::Bold } else { Emphasis::None }
}

pub fn functions(explorer: &Explorer, sort: SortBy, search: &str) -> Vec<Item> {
    let Some(table) = explorer.table() else { return Vec::new() };
    let whole = explorer.weight();
    let mut items = Vec::new();
    for row in table.rows() {
        let text = |key: &Key| {
            if let Some(Value::Text(text)) = table.value(row, key) { text.clone() } else { "".into() }
        };
        let cost = if sort == SortBy::Total { row.total } else { row.own };
        let item = Item {
            context: text(&Key::DSO),
            emphasis: emphasis_of(explorer, &text(&Key::SYM)),
            amount: Some(cost.period),
            ..Item::function(&text(&Key::SYM), Some(row.own), row.total, whole)
        };
        if search.is_empty() || item.matches(search) {
            items.push(item);
        }
    }
    match sort {
        SortBy::Own => {}
        SortBy::Total => items.sort_by_key(|item| std::cmp::Reverse(item.amount)),
        SortBy::Binary => items.sort_by(|a, b| a.context.cmp(&b.context)),
        SortBy::Name => items.sort_by(|a, b| a.text.cmp(&b.text)),
    }
    items
}

pub fn neighbours(explorer: &Explorer, name: &Arc<str>) -> Vec<Item> {
    let Some(found) = explorer.neighbours(name) else { return Vec::new() };
    let whole = explorer.weight();
    let mut items =
        vec![Item { emphasis: Emphasis::Bold, ..Item::function(name, Some(found.own), found.total, whole) }];
    for (title, functions) in [("is called by", &found.callers), ("calls", &found.callees)] {
        if !functions.is_empty() {
            items.push(Item::of_text(title, Emphasis::Bold));
        }
        for (name, weight) in functions {
            items.push(Item { indent: "  ".into(), ..Item::function(name, None, *weight, whole) });
        }
    }
    items
}

/// For each branch, whether the name of any of its descendants matches `search`.
pub fn leads_to_match(stacks: &Stacks, search: &str) -> Vec<bool> {
    let mut leads = vec![false; stacks.tree.branches.len()];
    if !search.is_empty() {
        let is_found: Vec<_> = stacks.labels.all.iter().map(|label| matches(&label.name, search)).collect();
        for (index, branch) in stacks.tree.branches.iter().enumerate().skip(1).rev() {
            leads[branch.parent] |= leads[index] || is_found[branch.label as usize];
        }
    }
    leads
}

/// A row of a tree that is still to be listed.
struct Pending {
    calls: CallPath,
    parent_hash: u64,
    indent: usize,
    has_siblings: bool,
}

/// `toggled` holds the hashes of the paths that the user has opened or closed.
pub fn tree(explorer: &Explorer, is_bottom_up: bool, toggled: &HashSet<u64>, search: &str) -> Vec<Item> {
    /// In the top-down tree, a branch with at least this share is open by default.
    const HOT_PERCENT: f64 = 20.0;
    let stacks = if is_bottom_up { explorer.stacks() } else { explorer.top_down_stacks() };
    let Some(stacks) = stacks else { return Vec::new() };
    let whole = explorer.weight();
    let leads_to_match = leads_to_match(stacks, if is_bottom_up { "" } else { search });

    let mut items = Vec::new();
    let root = |calls| Pending { calls, parent_hash: 0, indent: 0, has_siblings: true };
    let mut pending: Vec<_> = CallPath::roots(stacks, is_bottom_up).into_iter().rev().map(root).collect();
    while let Some(Pending { calls, parent_hash, indent, has_siblings }) = pending.pop() {
        let name = &stacks.labels.all[calls.label as usize].name;
        let path_hash = FixedState::default().hash_one((parent_hash, name));
        let is_hot = !is_bottom_up && calls.total.percent_of(whole) >= HOT_PERCENT;
        let starts_open = is_hot || calls.branches().any(|branch| leads_to_match[branch]);
        let has_children = calls.has_children(stacks);
        let is_open = has_children && starts_open != toggled.contains(&path_hash);
        let marker = if is_open {
            "▾ "
        } else if has_children {
            "▸ "
        } else {
            "  "
        };
        items.push(Item {
            indent: " ".repeat(indent) + marker,
            emphasis: emphasis_of(explorer, name),
            target: Target::Branch { path_hash, is_open },
            ..Item::function(name, Some(calls.own), calls.total, whole)
        });
        if is_open {
            let children = calls.children(stacks);
            let are_several = children.len() > 1;
            // A row without siblings is not indented further, so that deep stacks fit.
            let indent = if are_several || has_siblings { indent + 2 } else { indent };
            for calls in children.into_iter().rev() {
                pending.push(Pending { calls, parent_hash: path_hash, indent, has_siblings: are_several });
            }
        }
    }
    items
}

pub fn source(explorer: &Explorer, finder: &CodeFinder, name: &str, shows_instructions: bool) -> Vec<Item> {
    let annotation = match explorer.annotation(name) {
        Some(Ok(annotation)) => annotation,
        Some(Err(error)) => return vec![Item::of_text(&error.to_string(), Emphasis::NoteKeepingEnd)],
        None => return Vec::new(),
    };
    let mut annotator = Annotator::new(explorer.profile(), &annotation, finder, explorer.weight());
    let sheet = if shows_instructions { annotator.assembly_sheet() } else { annotator.source_sheet() };
    let [own, total, context, text] = sheet.shown_to(Audience::People)[..] else { return Vec::new() };
    let share = |value: &Value| if let Value::Percent(share) = value { Some(*share) } else { None };
    let mut items: Vec<_> =
        annotator.notes.iter().map(|note| Item::of_text(&format!("! {note}"), Emphasis::Note)).collect();
    items.extend(sheet.lines.iter().map(|line| match line {
        Line::Heading(path) => Item::of_text(path, Emphasis::NoteKeepingEnd),
        Line::Remark(remark) => Item::of_text(remark, Emphasis::None),
        Line::Row(row) => Item {
            own: share(&row[own]),
            total: share(&row[total]),
            context: cell(&row[context]).into(),
            text: cell(&row[text]).into(),
            ..Item::default()
        },
    }));
    items
}

pub fn threads(explorer: &mut Explorer, columns: usize) -> Vec<Item> {
    let has_time = explorer.profile().has_time();
    let Some(timeline) = explorer.timeline(columns) else { return Vec::new() };
    let all: Weight = timeline.all.iter().copied().sum();
    let row = |weight: Weight, line: String| Item {
        total: Some(weight.percent_of(all)),
        text: if has_time { line.into() } else { "".into() },
        ..Item::default()
    };
    let first =
        Item { context: "    all threads".into(), ..row(all, sparkline(0, &timeline.all, timeline.peak())) };
    let lanes: Vec<_> = timeline
        .lanes
        .iter()
        .map(|lane| (lane.thread, row(lane.total, sparkline(lane.first, &lane.cells, timeline.full))))
        .collect();
    let lanes = lanes.into_iter().map(|(task, item)| {
        let thread = &explorer.profile()[task];
        let mark = if explorer.picks().tids.contains(&thread.tid.0) { 'x' } else { ' ' };
        Item {
            context: format!("[{mark}] {} {}", thread.tid.0 as i32, explorer.profile()[thread.last_name()])
                .into(),
            target: Target::Thread(thread.tid.0),
            ..item
        }
    });
    [first].into_iter().chain(lanes).collect()
}
