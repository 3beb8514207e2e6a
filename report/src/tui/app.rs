//! The state of the panes, and the actions that keys and clicks lead to.

use std::sync::Arc;

use foldhash::HashSet;
use ratatui::crossterm::event::{Event, KeyEventKind};

use super::draw::Geometry;
use super::flame::Flame;
use super::items::{self, Item, SortBy, Target};
use super::save::save_flame_graph;
use crate::Error;
use crate::code::CodeFinder;
use crate::view::Tree;
use crate::view::explorer::{Explorer, Picks};
use crate::view::library_runs::LIBRARY_RUN;
use crate::view::stacks::Stacks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pane {
    Functions,
    Callers,
    TopDown,
    BottomUp,
    Flame,
    Threads,
    Source,
}

pub(super) const PANES: [(Pane, &str); 7] = [
    (Pane::Functions, "Functions"),
    (Pane::Callers, "Callers"),
    (Pane::TopDown, "Top-down"),
    (Pane::BottomUp, "Bottom-up"),
    (Pane::Flame, "Flame"),
    (Pane::Threads, "Threads"),
    (Pane::Source, "Source"),
];

/// Where the user is in a list.
#[derive(Clone, Copy, Default)]
pub(super) struct ListPosition {
    pub cursor: usize,
    /// The first row on the screen.
    pub scroll: usize,
}

/// A pane that Esc leads back to, and the function that it was showing.
struct Visited {
    pane: Pane,
    function: Option<Arc<str>>,
}

pub struct App {
    pub(super) explorer: Explorer,
    finder: CodeFinder,
    pub(super) pane: Pane,
    history: Vec<Visited>,
    /// Indexed by `Pane`.
    positions: [ListPosition; PANES.len()],
    /// The current pane's rows. `None` after anything that they depend on has changed.
    items: Option<Vec<Item>>,
    /// The function that the Callers and Source panes show.
    pub(super) function: Option<Arc<str>>,
    pub(super) sort: SortBy,
    /// The hashes of the call paths that the user has toggled from their default state, open or closed.
    toggled_top_down: HashSet<u64>,
    toggled_bottom_up: HashSet<u64>,
    pub(super) flame: Flame,
    pub(super) shows_instructions: bool,
    /// The search text, in lower case.
    pub(super) search: String,
    /// Key presses go into `search`.
    pub(super) is_typing: bool,
    /// In the Threads pane: the step of the timeline that the cursor is at.
    pub(super) step: usize,
    /// The step at which a drag of the mouse began.
    pub(super) drag_start: Option<usize>,
    pub(super) is_paused: bool,
    /// How many lines the help is scrolled by. `None` while the help is closed.
    pub(super) help: Option<usize>,
    /// A message that replaces the footer until the next key press.
    pub(super) message: Option<String>,
    pub(super) geometry: Geometry,
    pub(super) has_colour: bool,
    pub has_quit: bool,
    /// For each saved flame graph, the `preport` command that would draw it again.
    pub saved: Vec<String>,
}

impl App {
    pub fn new(explorer: Explorer, finder: CodeFinder, has_colour: bool) -> Self {
        Self {
            explorer,
            finder,
            pane: Pane::Functions,
            history: Vec::new(),
            positions: Default::default(),
            items: None,
            function: None,
            sort: SortBy::Own,
            toggled_top_down: HashSet::default(),
            toggled_bottom_up: HashSet::default(),
            flame: Flame::default(),
            shows_instructions: false,
            search: String::new(),
            is_typing: false,
            step: 0,
            drag_start: None,
            is_paused: false,
            help: None,
            message: None,
            geometry: Geometry::default(),
            has_colour,
            has_quit: false,
            saved: Vec::new(),
        }
    }

    pub fn handle(&mut self, event: &Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.message = None;
                self.press(*key);
            }
            Event::Mouse(mouse) => self.use_mouse(*mouse),
            _ => {}
        }
    }

    /// Reads what a live recording has added. Returns whether there is something new to draw.
    pub fn poll(&mut self) -> Result<bool, Error> {
        let has_grown = self.explorer.poll(self.is_paused)?;
        if has_grown {
            self.forget_items();
        }
        Ok(has_grown)
    }

    pub(super) fn position(&mut self) -> &mut ListPosition {
        &mut self.positions[self.pane as usize]
    }

    pub(super) fn forget_items(&mut self) {
        self.items = None;
    }

    /// The current pane's rows, rebuilt if necessary. The cursor is clamped to them.
    pub(super) fn items(&mut self) -> &[Item] {
        let items = self.items.take().unwrap_or_else(|| self.make_items());
        let position = self.position();
        position.cursor = position.cursor.min(items.len().saturating_sub(1));
        self.items.insert(items)
    }

    fn make_items(&mut self) -> Vec<Item> {
        let Self { explorer, search, .. } = self;
        match (self.pane, &self.function) {
            (Pane::Functions, _) => items::functions(explorer, self.sort, search),
            (Pane::Callers, Some(name)) => items::neighbours(explorer, name),
            (Pane::Source, Some(name)) => {
                items::source(explorer, &self.finder, name, self.shows_instructions)
            }
            (Pane::TopDown, _) => items::tree(explorer, false, &self.toggled_top_down, search),
            (Pane::BottomUp, _) => items::tree(explorer, true, &self.toggled_bottom_up, search),
            (Pane::Threads, _) => items::threads(explorer, self.geometry.timeline_columns),
            _ => Vec::new(),
        }
    }

    pub(super) fn item_at_cursor(&mut self) -> Option<Item> {
        self.items();
        let cursor = self.position().cursor;
        self.items().get(cursor).cloned()
    }

    fn function_at_cursor(&mut self) -> Option<Arc<str>> {
        if self.pane == Pane::Flame {
            let stacks = self.explorer.top_down_stacks()?;
            let branch = self.flame.cursor(stacks);
            return (branch != Tree::ROOT).then(|| stacks.label(branch).name.clone());
        }
        self.item_at_cursor().filter(Item::is_function).map(|item| item.text)
    }

    pub(super) fn go_to(&mut self, pane: Pane) {
        let busiest = |explorer: &Explorer| {
            items::functions(explorer, SortBy::Own, "").first().map(|item| item.text.clone())
        };
        let at_cursor = self.function_at_cursor().filter(|name| **name != *LIBRARY_RUN);
        let function = at_cursor.or(self.function.clone()).or_else(|| busiest(&self.explorer));
        self.history.push(Visited { pane: self.pane, function: self.function.take() });
        self.pane = pane;
        self.function = function;
        self.search.clear();
        self.forget_items();
        match pane {
            Pane::Callers => *self.position() = ListPosition::default(),
            Pane::Source => self.go_to_hottest_line(),
            _ => {}
        }
    }

    /// Undoes one thing: the search, or else the zoom, or else the last change of pane.
    pub(super) fn go_back(&mut self) {
        if !self.search.is_empty() {
            self.search.clear();
        } else if self.pane == Pane::Flame && self.flame.zoomed_to().is_some() {
            self.flame.zoom_out();
        } else if let Some(Visited { pane, function }) = self.history.pop() {
            self.pane = pane;
            self.function = function;
        }
        self.forget_items();
    }

    fn go_to_hottest_line(&mut self) {
        let rows = usize::from(self.geometry.body.height);
        // The sum counts a line's own share twice, since the total includes it. This favours lines with samples of
        // their own over calls.
        let cost = |item: &Item| item.own.unwrap_or(0.0) + item.total.unwrap_or(0.0);
        let hottest = self.items().iter().enumerate().rev().max_by(|a, b| cost(a.1).total_cmp(&cost(b.1)));
        let cursor = hottest.map_or(0, |(index, _)| index);
        *self.position() = ListPosition { cursor, scroll: cursor.saturating_sub(rows / 2) };
    }

    pub(super) fn toggle_instructions(&mut self) {
        self.shows_instructions = !self.shows_instructions;
        self.forget_items();
        self.go_to_hottest_line();
    }

    pub(super) fn toggle_branch(&mut self, path_hash: u64) {
        let toggled = if self.pane == Pane::BottomUp {
            &mut self.toggled_bottom_up
        } else {
            &mut self.toggled_top_down
        };
        if !toggled.remove(&path_hash) {
            toggled.insert(path_hash);
        }
        self.forget_items();
    }

    pub(super) fn toggle_library_runs(&mut self) {
        self.explorer.folds_library_runs = !self.explorer.folds_library_runs;
        self.forget_items();
    }

    pub(super) fn is_at_library_run(&mut self) -> bool {
        self.function_at_cursor().is_some_and(|name| *name == *LIBRARY_RUN)
    }

    pub(super) fn toggle_pause(&mut self) {
        self.is_paused = !self.is_paused && self.explorer.is_live();
        if !self.is_paused {
            self.message = self.explorer.add_new_samples().err().map(|error| error.to_string());
            self.forget_items();
        }
    }

    pub(super) fn move_by(&mut self, rows: isize) {
        let last = self.items().len().saturating_sub(1);
        let position = self.position();
        position.cursor = position.cursor.saturating_add_signed(rows).min(last);
    }

    pub(super) fn sort_by(&mut self, sort: SortBy) {
        self.sort = sort;
        self.positions[Pane::Functions as usize] = ListPosition::default();
        self.forget_items();
    }

    pub(super) fn pick(&mut self, change: impl FnOnce(&mut Picks)) {
        self.explorer.pick(change);
        self.forget_items();
    }

    /// Picks or unpicks a thread. The row of all threads unpicks every one.
    pub(super) fn pick_thread(&mut self, target: Target) {
        self.pick(|picks| match target {
            Target::Thread(tid) if picks.tids.contains(&tid) => picks.tids.retain(|other| *other != tid),
            Target::Thread(tid) => picks.tids.push(tid),
            _ => picks.tids.clear(),
        });
    }

    /// Picks the time range from step `first` to step `last` of the timeline, inclusive. `None` keeps that end of the
    /// current range.
    pub(super) fn pick_time_range(&mut self, first: Option<usize>, last: Option<usize>) {
        if !self.explorer.profile().has_time() {
            return;
        }
        let Some(timeline) = self.explorer.timeline(self.geometry.timeline_columns) else { return };
        let start = first.map(|step| timeline.time_of(step));
        let end = last.map(|step| timeline.time_of(step + 1));
        self.pick(|picks| {
            let old = picks.time.clone().unwrap_or(0..u64::MAX);
            let new = start.unwrap_or(old.start)..end.unwrap_or(old.end);
            picks.time = Some(if new.is_empty() { start.unwrap_or(0)..end.unwrap_or(u64::MAX) } else { new });
        });
    }

    /// Moves to the first match of the search or, with `skips_current`, to the next one.
    pub(super) fn find(&mut self, skips_current: bool) {
        if matches!(self.pane, Pane::Flame | Pane::TopDown) && self.is_match_folded_away() {
            self.toggle_library_runs();
        }
        if self.pane == Pane::Flame {
            if let Some(stacks) = self.explorer.top_down_stacks() {
                self.flame.find(stacks, &self.search, skips_current);
            }
            return;
        }
        let search = self.search.clone();
        let start = if skips_current { self.position().cursor + 1 } else { 0 };
        let items = self.items();
        let start = start.min(items.len());
        if let Some(found) = (start..items.len()).chain(0..start).find(|index| items[*index].matches(&search))
        {
            self.position().cursor = found;
        }
    }

    /// Whether the search matches only functions that are hidden in folded library frames.
    fn is_match_folded_away(&self) -> bool {
        let has_match = |stacks: Option<&Stacks>| {
            stacks.is_some_and(|stacks| items::leads_to_match(stacks, &self.search)[Tree::ROOT])
        };
        !has_match(self.explorer.top_down_stacks()) && has_match(self.explorer.stacks())
    }

    pub(super) fn save(&mut self) {
        // A name in square brackets is a placeholder such as `[truncated]`, which `--focus` cannot match.
        let focus = self.flame.zoomed_to().filter(|name| self.pane == Pane::Flame && !name.starts_with('['));
        match save_flame_graph(&self.explorer, focus.map(|name| &**name)) {
            Ok(command) => {
                self.message = Some(format!("Saved. The same again: {command}"));
                self.saved.push(command);
            }
            Err(error) => self.message = Some(format!("Not saved: {error}")),
        }
    }
}
