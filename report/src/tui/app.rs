//! What each key and click does.

use std::sync::Arc;

use foldhash::HashSet;
use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};

use super::draw::Geometry;
use super::flame::Flame;
use super::items::{self, Item, SortBy, Target};
use super::model::Model;
use crate::view::Error;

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

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub cursor: usize,
    pub scroll: usize,
}

pub struct App {
    pub(super) model: Model,
    pub(super) pane: Pane,
    /// Where Esc leads: (pane, the function that it was about).
    history: Vec<(Pane, Option<Arc<str>>)>,
    pub(super) places: [Place; PANES.len()],
    /// The present pane's. `None` after anything that they depend on has changed.
    items: Option<Vec<Item>>,
    /// What the Callers and Source panes are about.
    pub(super) function: Option<Arc<str>>,
    pub(super) sort: SortBy,
    toggled: [HashSet<u64>; 2],
    pub(super) flame: Flame,
    pub(super) shows_instructions: bool,
    /// In lower case.
    pub(super) search: String,
    pub(super) is_typing: bool,
    /// In the Threads pane: the step of the timeline, and that at which a drag began.
    pub(super) step: usize,
    drag: Option<usize>,
    pub(super) is_frozen: bool,
    pub(super) help: Option<usize>,
    pub(super) message: Option<String>,
    pub(super) geometry: Geometry,
    pub(super) has_colour: bool,
    pub has_quit: bool,
    /// The commands that reproduce what was saved.
    pub saved: Vec<String>,
}

impl App {
    pub fn new(model: Model, has_colour: bool) -> Self {
        let (history, places, items, function, toggled, flame, search) = Default::default();
        let (drag, help, message, geometry, saved) = Default::default();
        let (pane, sort, step, [shows_instructions, is_typing, is_frozen, has_quit]) =
            (Pane::Functions, SortBy::Own, 0, [false; 4]);
        Self {
            model,
            pane,
            history,
            places,
            items,
            function,
            sort,
            toggled,
            flame,
            shows_instructions,
            search,
            is_typing,
            step,
            drag,
            is_frozen,
            help,
            message,
            geometry,
            has_colour,
            has_quit,
            saved,
        }
    }

    /// Returns whether there is something new to draw.
    pub fn follow(&mut self) -> Result<bool, Error> {
        let has_grown = self.model.follow(self.is_frozen)?;
        self.items = self.items.take().filter(|_| !has_grown);
        Ok(has_grown)
    }

    pub(super) fn forget_items(&mut self) {
        self.items = None;
    }

    pub(super) fn items(&mut self) -> &[Item] {
        let Self { model, search, function, .. } = self;
        let items = self.items.get_or_insert_with(|| match (self.pane, &*function) {
            (Pane::Functions, _) => items::functions(model, self.sort, search),
            (Pane::Callers, Some(name)) => items::neighbours(model, name),
            (Pane::Source, Some(name)) => items::source(model, name, self.shows_instructions),
            (Pane::TopDown, _) => items::tree(model, false, &self.toggled[0], search),
            (Pane::BottomUp, _) => items::tree(model, true, &self.toggled[1], search),
            (Pane::Threads, _) => items::threads(model, self.geometry.timeline_columns),
            _ => Vec::new(),
        });
        let place = &mut self.places[self.pane as usize];
        place.cursor = place.cursor.min(items.len().saturating_sub(1));
        items
    }

    fn current(&mut self) -> Option<Item> {
        self.items();
        self.items.as_ref()?.get(self.places[self.pane as usize].cursor).cloned()
    }

    fn function_at_cursor(&mut self) -> Option<Arc<str>> {
        if self.pane == Pane::Flame {
            let stacks = self.model.stacks()?;
            return Some(self.flame.cursor(stacks))
                .filter(|branch| *branch != 0)
                .map(|branch| stacks.label(branch).name.clone());
        }
        self.current()
            .filter(|item| matches!(item.target, Target::Function | Target::Branch { .. }))
            .map(|item| item.text)
    }

    fn go_to(&mut self, pane: Pane) {
        let busiest =
            |model: &Model| items::functions(model, SortBy::Own, "").first().map(|item| item.text.clone());
        let function = self.function_at_cursor().or(self.function.clone()).or_else(|| busiest(&self.model));
        self.history.push((self.pane, std::mem::replace(&mut self.function, function)));
        (self.pane, self.items) = (pane, None);
        self.search.clear();
        if matches!(pane, Pane::Callers | Pane::Source) {
            self.start_at_hottest();
        }
    }

    fn start_at_hottest(&mut self) {
        let (pane, rows) = (self.pane, usize::from(self.geometry.body.height));
        // The line that costs most, with its own share counted double.
        let cost = |item: &Item| item.own.unwrap_or(0.0) + item.total.unwrap_or(0.0);
        let hottest = self.items().iter().enumerate().rev().max_by(|a, b| cost(a.1).total_cmp(&cost(b.1)));
        let cursor = hottest.filter(|_| pane == Pane::Source).map_or(0, |(index, _)| index);
        self.places[pane as usize] = Place { cursor, scroll: cursor.saturating_sub(rows / 2) };
    }

    fn move_by(&mut self, rows: isize) {
        let place = &mut self.places[self.pane as usize];
        place.cursor = place.cursor.saturating_add_signed(rows);
        self.items();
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

    fn press(&mut self, key: KeyEvent) {
        use KeyCode::*;
        let code = match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (Char('c'), true) => return self.has_quit = true,
            (Char('d' | 'f'), true) => PageDown,
            (Char('u' | 'b'), true) => PageUp,
            (_, true) => return,
            (code, _) if self.is_typing => return self.type_in(code),
            (Char(letter), _) => {
                "hjklgG".find(letter).map_or(Char(letter), |index| [Left, Down, Up, Right, Home, End][index])
            }
            (code, _) => code,
        };
        if let Some(scroll) = self.help {
            self.help =
                [(Down, scroll + 1), (Up, scroll.saturating_sub(1)), (PageDown, scroll + 10), (PageUp, 0)]
                    .into_iter()
                    .find(|(key, _)| *key == code)
                    .map(|(_, to)| to);
            return;
        }
        let neighbour = |by: usize| PANES[(self.pane as usize + by) % PANES.len()].0;
        match code {
            Char('q') => self.has_quit = true,
            Char('?') => self.help = Some(0),
            Char(digit @ '1'..='7') => self.go_to(PANES[digit as usize - '1' as usize].0),
            Tab => self.go_to(neighbour(1)),
            BackTab => self.go_to(neighbour(PANES.len() - 1)),
            Char('c') => self.go_to(Pane::Callers),
            Char('a') if self.pane != Pane::Source => self.go_to(Pane::Source),
            Char('/') => {
                (self.is_typing, self.items) = (true, None);
                self.search.clear();
            }
            Char('n') => self.find(true),
            Char('s') => self.save(),
            Esc | Backspace => self.go_back(),
            Char(letter @ ('e' | 'i' | 'w' | 'p' | 'x')) => self.change_picks(letter),
            _ if self.pane == Pane::Flame => {
                self.model.stacks().into_iter().for_each(|stacks| self.flame.press(stacks, code))
            }
            _ => self.press_in_list(code),
        }
    }

    fn press_in_list(&mut self, code: KeyCode) {
        use KeyCode::*;
        let page = self.geometry.body.height.max(2) as isize - 1;
        match (code, self.pane, self.current().map(|item| item.target).unwrap_or_default()) {
            (Up, ..) => self.move_by(-1),
            (Down, ..) => self.move_by(1),
            (PageUp, ..) => self.move_by(-page),
            (PageDown, ..) => self.move_by(page),
            (Home, ..) => self.move_by(isize::MIN),
            (End, ..) => self.move_by(isize::MAX),
            (Char('o'), Pane::Functions, _) => {
                self.sort_by([SortBy::Total, SortBy::Binary, SortBy::Name, SortBy::Own][self.sort as usize])
            }
            (Char('a'), ..) => {
                (self.shows_instructions, self.items) = (!self.shows_instructions, None);
                self.start_at_hottest();
            }
            (Enter, _, Target::Function) => self.go_to(Pane::Callers),
            (Left, _, Target::Branch { is_open: false, .. }) => self.move_by(-1),
            (Right, _, Target::Branch { is_open: true, .. }) => self.move_by(1),
            (Left | Right | Enter | Char(' '), pane, Target::Branch { path, .. }) => {
                let toggled = &mut self.toggled[usize::from(pane == Pane::BottomUp)];
                if !toggled.remove(&path) {
                    toggled.insert(path);
                }
                self.items = None;
            }
            (Enter | Char(' '), Pane::Threads, target) => self.pick(|picks| match target {
                Target::Thread(tid) if picks.tids.contains(&tid) => picks.tids.retain(|other| *other != tid),
                Target::Thread(tid) => picks.tids.push(tid),
                _ => picks.tids.clear(),
            }),
            (Left, Pane::Threads, _) => self.step = self.step.saturating_sub(1),
            (Right, Pane::Threads, _) => self.step += 1,
            (Char('['), Pane::Threads, _) => self.pick_time(Some(self.step), None),
            (Char(']'), Pane::Threads, _) => self.pick_time(None, Some(self.step)),
            _ => {}
        }
    }

    fn sort_by(&mut self, sort: SortBy) {
        (self.sort, self.items, self.places[Pane::Functions as usize]) = (sort, None, Place::default());
    }

    fn pick(&mut self, change: impl FnOnce(&mut super::model::Picks)) {
        self.model.pick(change);
        self.items = None;
    }

    /// By steps of the timeline, the last included. An end that is not given stays where it is.
    fn pick_time(&mut self, first: Option<usize>, last: Option<usize>) {
        let Some(timeline) = self.model.timeline(self.geometry.timeline_columns) else { return };
        let (start, end) =
            (first.map(|step| timeline.time_of(step)), last.map(|step| timeline.time_of(step + 1)));
        self.pick(|picks| {
            let old = picks.time.clone().unwrap_or(0..u64::MAX);
            let new = start.unwrap_or(old.start)..end.unwrap_or(old.end);
            picks.time = Some(if new.is_empty() { start.unwrap_or(0)..end.unwrap_or(u64::MAX) } else { new });
        });
    }

    fn change_picks(&mut self, letter: char) {
        let measures = self.model.measure_count().max(1);
        match letter {
            'e' => self.pick(|picks| picks.measure = (picks.measure + 1) % measures),
            'w' => self.pick(|picks| (picks.is_recent, picks.time) = (!picks.is_recent, None)),
            'x' => self.pick(|picks| (picks.tids, picks.time, picks.is_recent) = Default::default()),
            'i' => {
                self.model.filter.no_inline ^= true;
                self.pick(|_| {});
            }
            _ => {
                self.is_frozen = !self.is_frozen && self.model.is_live();
                self.message = (!self.is_frozen)
                    .then(|| self.model.add_new_samples().err())
                    .flatten()
                    .map(|error| error.to_string());
                self.items = self.items.take().filter(|_| self.is_frozen);
            }
        }
    }

    fn go_back(&mut self) {
        if !std::mem::take(&mut self.search).is_empty() || self.pane == Pane::Flame && self.flame.zoom_out() {
        } else if let Some(earlier) = self.history.pop() {
            (self.pane, self.function) = earlier;
        }
        self.items = None;
    }

    fn type_in(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(letter) => self.search.extend(letter.to_lowercase()),
            KeyCode::Backspace => drop(self.search.pop()),
            KeyCode::Esc => (self.search, self.is_typing) = Default::default(),
            _ => return self.is_typing = false,
        }
        self.items = None;
        self.find(false);
    }

    fn find(&mut self, skips_current: bool) {
        let (search, cursor) = (self.search.clone(), self.places[self.pane as usize].cursor);
        if self.pane == Pane::Flame {
            return self
                .model
                .stacks()
                .into_iter()
                .for_each(|stacks| self.flame.find(stacks, &search, skips_current));
        }
        let items = self.items();
        let start = if skips_current { cursor + 1 } else { 0 }.min(items.len());
        let found = (start..items.len()).chain(0..start).find(|index| {
            items::matches(&items[*index].text, &search) || items::matches(&items[*index].side, &search)
        });
        self.places[self.pane as usize].cursor = found.unwrap_or(cursor);
    }

    fn save(&mut self) {
        let focus = self.flame.zoomed_to().filter(|name| self.pane == Pane::Flame && !name.starts_with('['));
        self.message = Some(match self.model.save(focus.map(|name| &**name)) {
            Ok(command) => {
                self.saved.push(command.clone());
                format!("Saved. The same again: {command}")
            }
            Err(error) => format!("Not saved: {error}"),
        });
    }

    fn use_mouse(&mut self, mouse: MouseEvent) {
        let (body, column) = (self.geometry.body, usize::from(mouse.column));
        let row = mouse.row.checked_sub(body.y).filter(|row| *row < body.height).map(usize::from);
        let step = column.checked_sub(self.geometry.text_column).filter(|_| self.pane == Pane::Threads);
        match (mouse.kind, row) {
            (MouseEventKind::ScrollUp, _) => self.press(KeyCode::Up.into()),
            (MouseEventKind::ScrollDown, _) => self.press(KeyCode::Down.into()),
            (MouseEventKind::Down(MouseButton::Right), _) => self.go_back(),
            (MouseEventKind::Down(_), _) if self.help.take().is_some() => {}
            (MouseEventKind::Down(_), Some(row)) if self.pane == Pane::Flame => {
                self.model.stacks().into_iter().for_each(|stacks| self.flame.click(stacks, column, row));
            }
            (MouseEventKind::Down(_), Some(_)) if step.is_some() => {
                (self.drag, self.step) = (step, step.unwrap_or(0))
            }
            (MouseEventKind::Drag(_), _) if self.drag.is_some() => {
                self.step = step.unwrap_or(0);
                self.pick_time(self.drag.min(Some(self.step)), self.drag.max(Some(self.step)));
            }
            (MouseEventKind::Up(_), _) => self.drag = None,
            (MouseEventKind::Down(_), Some(row)) => {
                let place = &mut self.places[self.pane as usize];
                if std::mem::replace(&mut place.cursor, place.scroll + row) == place.scroll + row
                    || self.pane == Pane::Threads
                {
                    self.press_in_list(KeyCode::Enter);
                }
            }
            (MouseEventKind::Down(_), None) => {
                let hit = |(row, columns): &(u16, std::ops::Range<usize>)| {
                    *row == mouse.row && columns.contains(&column)
                };
                if let Some(index) = self.geometry.tabs.iter().position(hit) {
                    self.go_to(PANES[index].0);
                } else if let Some((_, sort)) = self.geometry.titles.iter().find(|(place, _)| hit(place)) {
                    self.sort_by(*sort);
                }
            }
            _ => {}
        }
    }
}
