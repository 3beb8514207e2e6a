//! What each key does.

use ratatui::crossterm::event::KeyCode::{
    self, BackTab, Backspace, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Tab, Up,
};
use ratatui::crossterm::event::{KeyEvent, KeyModifiers};

use super::app::{App, PANES, Pane};
use super::items::Target;
use crate::view::explorer::Picks;

/// Maps vi's movement keys to the arrow keys, Home and End.
fn from_vi(code: KeyCode) -> KeyCode {
    match code {
        Char('h') => Left,
        Char('j') => Down,
        Char('k') => Up,
        Char('l') => Right,
        Char('g') => Home,
        Char('G') => End,
        other => other,
    }
}

impl App {
    pub(super) fn press(&mut self, key: KeyEvent) {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            match key.code {
                Char('c') => self.has_quit = true,
                Char('d' | 'f') => self.command(PageDown),
                Char('u' | 'b') => self.command(PageUp),
                _ => {}
            }
        } else if self.is_typing {
            self.type_in_search(key.code);
        } else {
            self.command(from_vi(key.code));
        }
    }

    fn command(&mut self, code: KeyCode) {
        if let Some(scroll) = self.help {
            self.help = match code {
                Down => Some(scroll + 1),
                Up => Some(scroll.saturating_sub(1)),
                PageDown => Some(scroll + 10),
                PageUp => Some(0),
                _ => None,
            };
            return;
        }
        let pane = self.pane;
        let pane_after = |steps: usize| PANES[(pane as usize + steps) % PANES.len()].0;
        match code {
            Char('q') => self.has_quit = true,
            Char('?') => self.help = Some(0),
            Char(digit @ '1'..='7') => self.go_to(PANES[digit as usize - '1' as usize].0),
            Tab => self.go_to(pane_after(1)),
            BackTab => self.go_to(pane_after(PANES.len() - 1)),
            Char('c') => self.go_to(Pane::Callers),
            Char('a') if self.pane == Pane::Source => self.toggle_instructions(),
            Char('a') => self.go_to(Pane::Source),
            Esc | Backspace => self.go_back(),
            Char('/') => {
                self.is_typing = true;
                self.search.clear();
                self.forget_items();
            }
            Char('n') => self.find(true),
            Char('s') => self.save(),
            Char('p') => self.toggle_pause(),
            Char('e') => {
                let measures = self.explorer.measure_count().max(1);
                self.pick(|picks| picks.measure = (picks.measure + 1) % measures);
            }
            Char('w') => self.pick(|picks| {
                picks.is_recent = !picks.is_recent;
                picks.time = None;
            }),
            Char('x') => self.pick(|picks| *picks = Picks { measure: picks.measure, ..Picks::default() }),
            Char('i') => {
                self.explorer.toggle_inlined_functions();
                self.forget_items();
            }
            Char('m') => {
                self.message = self.explorer.toggle_my_code().err().map(|error| error.to_string());
                self.forget_items();
            }
            Char('f') => self.toggle_library_runs(),
            Enter if self.is_at_library_run() => self.toggle_library_runs(),
            _ if self.pane == Pane::Flame => {
                if let Some(stacks) = self.explorer.top_down_stacks() {
                    self.flame.press(stacks, code);
                }
            }
            _ => self.press_in_list(code),
        }
    }

    pub(super) fn press_in_list(&mut self, code: KeyCode) {
        let page = self.geometry.body.height.max(2) as isize - 1;
        let target = self.item_at_cursor().map(|item| item.target).unwrap_or_default();
        match (code, self.pane, target) {
            (Up, ..) => self.move_by(-1),
            (Down, ..) => self.move_by(1),
            (PageUp, ..) => self.move_by(-page),
            (PageDown, ..) => self.move_by(page),
            (Home, ..) => self.move_by(isize::MIN),
            (End, ..) => self.move_by(isize::MAX),
            (Char('o'), Pane::Functions, _) => self.sort_by(self.sort.next()),
            (Enter, _, Target::Function) => self.go_to(Pane::Callers),
            (Left, _, Target::Branch { is_open: false, .. }) => self.move_by(-1),
            (Right, _, Target::Branch { is_open: true, .. }) => self.move_by(1),
            (Left | Right | Enter | Char(' '), _, Target::Branch { path_hash, .. }) => {
                self.toggle_branch(path_hash)
            }
            (Enter | Char(' '), Pane::Threads, target) => self.pick_thread(target),
            (Left, Pane::Threads, _) => self.step = self.step.saturating_sub(1),
            (Right, Pane::Threads, _) => self.step += 1,
            (Char('['), Pane::Threads, _) => self.pick_time_range(Some(self.step), None),
            (Char(']'), Pane::Threads, _) => self.pick_time_range(None, Some(self.step)),
            _ => {}
        }
    }

    fn type_in_search(&mut self, code: KeyCode) {
        match code {
            Char(letter) => self.search.extend(letter.to_lowercase()),
            Backspace => {
                self.search.pop();
            }
            Esc => {
                self.search.clear();
                self.is_typing = false;
            }
            _ => {
                self.is_typing = false;
                return;
            }
        }
        self.forget_items();
        self.find(false);
    }
}
