//! What clicks, drags and the wheel do.

use ratatui::crossterm::event::{KeyCode, MouseButton, MouseEvent, MouseEventKind};

use super::app::{App, Pane};

impl App {
    pub(super) fn use_mouse(&mut self, mouse: MouseEvent) {
        let column = usize::from(mouse.column);
        match mouse.kind {
            MouseEventKind::ScrollUp => self.press(KeyCode::Up.into()),
            MouseEventKind::ScrollDown => self.press(KeyCode::Down.into()),
            MouseEventKind::Down(MouseButton::Right) => self.go_back(),
            MouseEventKind::Down(_) if self.help.is_some() => self.help = None,
            MouseEventKind::Down(_) => {
                let body = self.geometry.body;
                if (body.top()..body.bottom()).contains(&mouse.row) {
                    self.click_in_body(column, usize::from(mouse.row - body.top()));
                } else {
                    self.click_in_heading(column, mouse.row);
                }
            }
            MouseEventKind::Drag(_) => {
                if let Some(start) = self.drag_start {
                    self.step = self.step_at(column).unwrap_or(0);
                    self.pick_time_range(Some(start.min(self.step)), Some(start.max(self.step)));
                }
            }
            MouseEventKind::Up(_) => self.drag_start = None,
            _ => {}
        }
    }

    /// The step of the timeline that is drawn in this column.
    fn step_at(&self, column: usize) -> Option<usize> {
        if self.pane == Pane::Threads { column.checked_sub(self.geometry.text_column) } else { None }
    }

    fn click_in_body(&mut self, column: usize, row: usize) {
        if self.pane == Pane::Flame {
            if let Some(stacks) = self.explorer.top_down_stacks() {
                self.flame.click(stacks, column, row);
            }
            if self.is_at_library_run() {
                self.toggle_library_runs();
            }
        } else if let Some(step) = self.step_at(column) {
            self.drag_start = Some(step);
            self.step = step;
        } else {
            let position = self.position();
            let is_second_click = position.cursor == position.scroll + row;
            position.cursor = position.scroll + row;
            if is_second_click || self.pane == Pane::Threads {
                self.press_in_list(KeyCode::Enter);
            }
        }
    }

    fn click_in_heading(&mut self, column: usize, row: u16) {
        if let Some(tab) = self.geometry.tabs.iter().find(|tab| tab.covers(column, row)) {
            self.go_to(tab.choice);
        } else if let Some(title) = self.geometry.titles.iter().find(|title| title.covers(column, row)) {
            self.sort_by(title.choice);
        }
    }
}
