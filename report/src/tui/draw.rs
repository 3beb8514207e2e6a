//! Draws the screen: a heading, tabs, the notes on the data's reliability, a pane, and a line of key hints.
//!
//! Text uses only the terminal's default colours, bold and reverse video, so it is legible on light and dark
//! backgrounds.

use std::ops::Range;

use ratatui::prelude::{Buffer, Frame, Modifier, Rect, Style};

use super::app::{App, PANES, Pane};
use super::flame::Look;
use super::items::SortBy;
use crate::note::Note;
use crate::query::as_options;
use crate::render::sheets::title;
use crate::text::units::{amount, count, percent};
use crate::text::{escape_for_terminal, shorten, truncate_keeping_end, truncate_keeping_start, width, wrap};
use crate::view::Tree;
use crate::view::explorer::RECENT_SECONDS;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = PLAIN.add_modifier(Modifier::BOLD);
pub const REVERSED: Style = PLAIN.add_modifier(Modifier::REVERSED);

const TAB_ROW: u16 = 1;

const HELP: &str = "\
1-7, Tab     panes                     q, Ctrl-C   quit
arrows, hjkl move                      PgUp PgDn, g G   further
Enter, c     callers and callees       a           source; again: instructions
/ then n     search, next match        Esc         back, or zoom out
o            sort by the next column   i           inlined functions, or not
e            the next event            s           save a flame graph
x            unpick all                w, p        last seconds only; pause
m            only my code, or all      f           open or fold library frames

Trees:   Right opens a branch, and Left closes it.
Flame:   Enter zooms to the frame. It hangs from the top.
Threads: Space picks a thread. Left and Right move along the timeline, where
         [ and ] pick the start and the end of a time, as a drag does.
         What is picked filters every pane, and shares are of that.
Mouse:   click a tab, a column's title or a row; click again to open or zoom.";

/// A piece of a row that can be clicked.
pub struct Button<Choice> {
    pub row: u16,
    pub columns: Range<usize>,
    pub choice: Choice,
}

impl<Choice> Button<Choice> {
    pub fn covers(&self, column: usize, row: u16) -> bool {
        self.row == row && self.columns.contains(&column)
    }
}

/// Where things were last drawn, for the mouse and for paging.
#[derive(Default)]
pub struct Geometry {
    pub body: Rect,
    pub tabs: Vec<Button<Pane>>,
    /// The column titles, which sort the list when clicked.
    pub titles: Vec<Button<SortBy>>,
    /// Where a list's last column starts.
    pub text_column: usize,
    /// The width of the sparklines in the Threads pane.
    pub timeline_columns: usize,
}

/// Writes `text`, cut at the screen's right edge, and returns the column after it.
pub fn put(buffer: &mut Buffer, column: usize, row: u16, text: &str, style: Style) -> usize {
    let room = usize::from(buffer.area.width).saturating_sub(column);
    let text = escape_for_terminal(text);
    let text = truncate_keeping_start(&text, room);
    if room > 0 && row < buffer.area.height {
        buffer.set_stringn(column as u16, row, &text, room, style);
    }
    column + width(&text)
}

impl App {
    pub fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let buffer = frame.buffer_mut();
        self.draw_title(buffer);
        self.draw_tabs(buffer);
        let mut top = TAB_ROW + 1;
        for line in self.status_lines() {
            put(buffer, 0, top, &line, PLAIN);
            top += 1;
        }
        let footer = self.footer(area.width.into());
        let bottom = area.height.saturating_sub(footer.len() as u16);
        for (line, row) in footer.iter().zip(bottom..) {
            put(buffer, 0, row, line, if self.message.is_some() { BOLD } else { PLAIN });
        }

        let has_titles = self.pane != Pane::Flame && self.help.is_none();
        let body_top = top + u16::from(has_titles);
        self.geometry.body = Rect::new(0, body_top, area.width, bottom.saturating_sub(body_top));
        if let Some(scroll) = self.help {
            self.draw_help(buffer, scroll);
        } else if self.pane == Pane::Flame
            && let Some(stacks) = self.explorer.top_down_stacks()
        {
            let look =
                Look { own: self.explorer.own_names(), search: &self.search, has_colour: self.has_colour };
            self.flame.draw(stacks, self.geometry.body, buffer, &look);
        } else if top < bottom {
            self.draw_list(buffer, top);
        }
    }

    fn draw_help(&mut self, buffer: &mut Buffer, scroll: usize) {
        let body = self.geometry.body;
        let mut lines: Vec<_> = HELP.lines().map(String::from).collect();
        lines.push(String::new());
        for note in self.explorer.notes() {
            lines.extend(wrap(&format!("! {note}"), body.width.into()));
        }
        let scroll = scroll.min(lines.len().saturating_sub(body.height.into()));
        for (line, row) in lines[scroll..].iter().zip(body.top()..body.bottom()) {
            put(buffer, 0, row, line, PLAIN);
        }
        self.help = Some(scroll);
    }

    fn draw_title(&self, buffer: &mut Buffer) {
        let state = if self.is_paused {
            "PAUSED "
        } else if self.explorer.is_live() {
            "LIVE "
        } else {
            ""
        };
        let summary = self.summary();
        let name = self.explorer.selection().map(|selection| title(&selection)).unwrap_or_default();
        let room = usize::from(buffer.area.width).saturating_sub(width(&summary) + state.len() + 2).max(12);
        let end = put(
            buffer,
            0,
            0,
            &format!("{state}{}", truncate_keeping_start(&escape_for_terminal(&name), room)),
            BOLD,
        );
        put(buffer, end + 2, 0, &summary, PLAIN);
    }

    /// The event's name, and the amount of it in the threads and time range that the user has picked.
    fn summary(&self) -> String {
        let Some(measure) = self.explorer.measure() else { return "waiting for the recording".into() };
        let kept = self.explorer.tally().kept(&measure);
        let whole = self.explorer.tally().unfiltered_weight(&measure);
        let share =
            if kept == whole { String::new() } else { format!(" ({})", percent(kept.percent_of(whole))) };
        let samples =
            if measure.is_sampled() { format!("{} samples, ", count(kept.samples)) } else { String::new() };
        format!("{}: {samples}{}{share}", measure.title(), amount(kept.period, measure.unit))
    }

    fn draw_tabs(&mut self, buffer: &mut Buffer) {
        let has_room_for_names = buffer.area.width >= 78;
        let has_room_for_gaps = buffer.area.width >= 86;
        let mut column = 0;
        self.geometry.tabs.clear();
        for (number, (pane, name)) in (1..).zip(PANES) {
            let is_open = pane == self.pane;
            let text = if has_room_for_names || is_open {
                format!(" {number} {name}")
            } else {
                format!(" {number}")
            };
            let style = if is_open { REVERSED.add_modifier(Modifier::BOLD) } else { PLAIN };
            let end = put(buffer, column, TAB_ROW, &text, style);
            put(buffer, end, TAB_ROW, " ", if is_open { REVERSED } else { PLAIN });
            self.geometry.tabs.push(Button { row: TAB_ROW, columns: column..end, choice: pane });
            column = end + usize::from(is_open || has_room_for_gaps);
        }
    }

    /// The lines below the tabs: the filters in effect, the code that counts as the user's, and the notes in brief.
    fn status_lines(&self) -> Vec<String> {
        let mut query = self.explorer.picked_query();
        let mut picked = Vec::new();
        if self.explorer.picks().is_recent && self.explorer.picks().time.is_none() {
            picked.push(format!("the last {RECENT_SECONDS} s (w for all)"));
            query.filter.time = None;
        }
        picked.extend(as_options(&query.filter, &query.transforms));
        let notes: Vec<_> = self.explorer.notes().iter().map(Note::brief).collect();
        let mut lines = Vec::new();
        if !picked.is_empty() {
            lines.push(format!("Only {}", picked.join(" ")));
        }
        if let Some(places) = self.explorer.my_code() {
            lines.push(format!("My code: {places}"));
        }
        if !notes.is_empty() {
            lines.push(format!("! {} (? explains)", notes.join(", ")));
        }
        lines
    }

    fn footer(&mut self, columns: usize) -> Vec<String> {
        let keys = match self.pane {
            _ if self.help.is_some() => return vec!["Any key closes this; Down scrolls".into()],
            Pane::Functions => "Enter callers  a source  m mine  o sort  / search",
            Pane::Callers => "Enter go to  a source  Esc back",
            Pane::TopDown | Pane::BottomUp => "Right open  Left close  c callers  a source",
            Pane::Flame => "Enter zoom  Esc zoom out  f folds  m mine  / search",
            Pane::Threads => "Space pick  Left Right [ ] time  x unpick",
            Pane::Source => "a source or instructions  Esc back",
        };
        let mut lines = match &self.message {
            Some(message) => wrap(&escape_for_terminal(message), columns).into_iter().take(4).collect(),
            None if self.is_typing => {
                vec![format!("/{}_", truncate_keeping_end(&self.search, columns.saturating_sub(2)))]
            }
            None if !self.search.is_empty() => {
                vec![format!("/{}  n next  Esc clear  ? help  q quit", self.search)]
            }
            None => vec![format!("{keys}  s save  ? help  q quit")],
        };
        // Add a line with the function's name at the screen's full width, since the pane may have shortened it.
        if self.pane == Pane::Flame {
            lines.insert(0, self.frame_at_cursor(columns).unwrap_or_default());
        } else if self.pane == Pane::Source
            && let Some(name) = &self.function
        {
            lines.insert(0, shorten(&escape_for_terminal(name), columns).into_owned());
        }
        lines
    }

    fn frame_at_cursor(&self, columns: usize) -> Option<String> {
        let stacks = self.explorer.top_down_stacks()?;
        let branch = self.flame.cursor(stacks);
        if branch == Tree::ROOT {
            return None;
        }
        let share = format!("{}  ", percent(stacks.tree.branches[branch].total.percent_of(stacks.total())));
        Some(format!(
            "{share}{}",
            shorten(&escape_for_terminal(&stacks.label(branch).name), columns.saturating_sub(share.len()))
        ))
    }
}
