//! Draws a pane that is a list: its titles, its rows, and the marks on the timeline.

use precord_format::Unit;
use ratatui::prelude::{Buffer, Modifier, Rect};

use super::app::{App, ListPosition, Pane};
use super::draw::{BOLD, Button, PLAIN, REVERSED, put};
use super::items::{Emphasis, Item, SortBy, matches};
use crate::render::sheets::timeline::axis;
use crate::render::table::fitted;
use crate::text::units::amount;
use crate::text::{escape_for_terminal, truncate_keeping_end, truncate_keeping_start, width};

/// The widths of the columns before the text. A column of width 0 is left out.
struct Columns {
    own: usize,
    total: usize,
    amount: usize,
    context: usize,
    /// The context column holds numbers, which are aligned to the right.
    is_context_numeric: bool,
}

/// The text of one line, column by column.
struct Cells<'a> {
    own: &'a str,
    total: &'a str,
    amount: &'a str,
    context: &'a str,
    text: &'a str,
}

impl Columns {
    fn of(app: &App, screen_width: usize) -> Self {
        let usual = Self { own: 7, total: 8, amount: 9, context: 0, is_context_numeric: false };
        match app.pane {
            Pane::Functions => Self { context: (screen_width / 7).clamp(6, 24), ..usual },
            Pane::Threads => {
                Self { own: 0, total: 7, amount: 0, context: (screen_width / 3).min(28), ..usual }
            }
            Pane::Source => Self {
                amount: 0,
                context: if app.shows_instructions { 10 } else { 6 },
                is_context_numeric: true,
                ..usual
            },
            _ => usual,
        }
    }

    fn text_start(&self) -> usize {
        let gaps = if self.context > 0 { 3 } else { 2 };
        self.own + self.total + self.amount + self.context + gaps
    }

    fn line(&self, cells: Cells) -> String {
        let mut line = String::new();
        for (cell, width) in [(cells.own, self.own), (cells.total, self.total), (cells.amount, self.amount)] {
            if width > 0 {
                line += &format!("{cell:>width$}");
            }
        }
        line += "  ";
        if self.context > 0 {
            let context = truncate_keeping_start(cells.context, self.context);
            let padding = " ".repeat(self.context.saturating_sub(width(&context)));
            line += &if self.is_context_numeric {
                format!("{padding}{context} ")
            } else {
                format!("{context}{padding} ")
            };
        }
        line + cells.text
    }

    fn line_of_item(&self, item: &Item, unit: Unit, screen_width: usize) -> String {
        match item.emphasis {
            Emphasis::Note => return escape_for_terminal(&item.text).into_owned(),
            Emphasis::NoteKeepingEnd => {
                return truncate_keeping_end(&escape_for_terminal(&item.text), screen_width).into_owned();
            }
            Emphasis::None | Emphasis::Bold => {}
        }
        let share = |share: Option<f64>| share.map(|share| format!("{share:.2}%")).unwrap_or_default();
        let cost = item.amount.filter(|cost| *cost > 0).map(|cost| amount(cost, unit)).unwrap_or_default();
        let room = screen_width.saturating_sub(self.text_start());
        let indent = truncate_keeping_end(&item.indent, room / 2);
        let text = format!(
            "{indent}{}",
            fitted(&escape_for_terminal(&item.text), item.fit(), room - width(&indent))
        );
        self.line(Cells {
            own: &share(item.own),
            total: &share(item.total),
            amount: &cost,
            context: &escape_for_terminal(&item.context),
            text: &text,
        })
    }
}

impl App {
    pub(super) fn draw_list(&mut self, buffer: &mut Buffer, title_row: u16) {
        let (pane, body) = (self.pane, self.geometry.body);
        let screen_width = usize::from(buffer.area.width);
        let unit = self.explorer.measure().map_or(Unit::Other, |measure| measure.unit);
        let columns = Columns::of(self, screen_width);
        self.geometry.text_column = columns.text_start();
        let room = screen_width.saturating_sub(columns.text_start());
        if pane == Pane::Threads && self.geometry.timeline_columns != room {
            self.geometry.timeline_columns = room;
            self.forget_items();
        }
        self.draw_titles(buffer, title_row, &columns, unit);

        let ListPosition { cursor, scroll } = self.scroll_to_cursor();
        let search = self.search.clone();
        let items = self.items();
        for ((index, item), row) in items.iter().enumerate().skip(scroll).zip(body.top()..body.bottom()) {
            // The Functions pane lists only the rows that match the search, so it highlights none.
            let is_found = pane != Pane::Functions && matches(&item.text, &search);
            let style = if index == cursor && pane != Pane::Threads {
                REVERSED
            } else if item.emphasis != Emphasis::None || is_found {
                BOLD
            } else {
                PLAIN
            };
            buffer.set_style(Rect::new(0, row, body.width, 1), style);
            put(buffer, 0, row, &columns.line_of_item(item, unit, screen_width), style);
            if index == cursor {
                buffer
                    .set_style(Rect::new(0, row, columns.text_start().min(screen_width) as u16, 1), REVERSED);
            }
        }
        let rows = items.len().min(body.height.into()) as u16;
        if items.is_empty() {
            put(
                buffer,
                2,
                body.top(),
                if search.is_empty() { "No samples" } else { "No function matches" },
                PLAIN,
            );
        } else if pane == Pane::Threads {
            self.mark_time(buffer, room, rows);
        }
    }

    fn draw_titles(&mut self, buffer: &mut Buffer, row: u16, columns: &Columns, unit: Unit) {
        let sort = (self.pane == Pane::Functions).then_some(self.sort);
        let marked =
            |title: &str, by: SortBy| if sort == Some(by) { format!("{title}▾") } else { title.into() };
        let (context, text) = match self.pane {
            Pane::Threads if !self.explorer.profile().has_time() => {
                ("Thread".into(), "A simulation has no time".into())
            }
            Pane::Threads => (
                "Thread".into(),
                self.explorer.timeline(self.geometry.timeline_columns).map(axis).unwrap_or_default(),
            ),
            Pane::Source if self.shows_instructions => ("Address".into(), "Instruction".into()),
            Pane::Source => ("Line".into(), "Source".into()),
            _ => (marked("Binary", SortBy::Binary), marked("Function", SortBy::Name)),
        };
        let amount = crate::text::units::amount_title(unit);
        let titles = Cells {
            own: &marked("Self", SortBy::Own),
            total: &marked("Total", SortBy::Total),
            amount,
            context: &context,
            text: &text,
        };
        put(buffer, 0, row, &columns.line(titles), BOLD);

        self.geometry.titles.clear();
        if self.pane == Pane::Functions {
            let amount_start = columns.own + columns.total;
            let text_start = columns.text_start();
            let context_start = text_start - columns.context - 1;
            for (columns, choice) in [
                (0..columns.own, SortBy::Own),
                (columns.own..amount_start, SortBy::Total),
                (amount_start..context_start, SortBy::Own),
                (context_start..text_start, SortBy::Binary),
                (text_start..buffer.area.width.into(), SortBy::Name),
            ] {
                self.geometry.titles.push(Button { row, columns, choice });
            }
        }
    }

    /// Scrolls as little as it takes to show the cursor, and to leave no rows empty.
    fn scroll_to_cursor(&mut self) -> ListPosition {
        let rows = usize::from(self.geometry.body.height);
        let count = self.items().len();
        let position = self.position();
        let max_scroll = position.cursor.min(count.saturating_sub(rows));
        let min_scroll = (position.cursor + 1).saturating_sub(rows.max(1));
        position.scroll = position.scroll.min(max_scroll).max(min_scroll);
        *position
    }

    /// In the Threads pane: underlines the picked time range, and highlights the column of the timeline's cursor.
    fn mark_time(&mut self, buffer: &mut Buffer, room: usize, rows: u16) {
        let picked = self.explorer.picks().time.clone();
        let Some(timeline) = self.explorer.timeline(room) else { return };
        self.step = self.step.min(timeline.all.len() - 1);
        for step in 0..timeline.all.len().min(room) {
            let column =
                Rect::new((self.geometry.text_column + step) as u16, self.geometry.body.y - 1, 1, rows + 1);
            if picked.as_ref().is_some_and(|picked| picked.contains(&timeline.time_of(step))) {
                buffer.set_style(Rect { height: 1, ..column }, REVERSED);
                buffer.set_style(column, PLAIN.add_modifier(Modifier::UNDERLINED));
            }
            if step == self.step {
                buffer.set_style(column, REVERSED);
            }
        }
    }
}
