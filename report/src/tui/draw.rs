//! The screen: a heading, tabs, the notes on trust, a pane, and a line of keys.
//!
//! Text has the terminal's own colours, with bold and reverse, so it reads on light and dark alike.

use std::ops::Range;

use ratatui::prelude::{Buffer, Frame, Modifier, Rect, Style};

use super::app::{App, PANES, Pane};
use super::items::{Item, SortBy, matches};
use super::model::RECENT_SECONDS;
use crate::render::sheets::timeline::axis;
use crate::render::sheets::{describe_filter, title};
use crate::render::shorten;
use crate::render::table::fitted;
use crate::render::text::{keep_end, keep_start, safe, width, wrap};
use crate::render::units::{amount, count, percent};

const PLAIN: Style = Style::new();
const BOLD: Style = PLAIN.add_modifier(Modifier::BOLD);
const REVERSED: Style = PLAIN.add_modifier(Modifier::REVERSED);

const HELP: &str = "\
1-7, Tab     panes                     q, Ctrl-C   quit
arrows, hjkl move                      PgUp PgDn, g G   further
Enter, c     callers and callees       a           source; again: instructions
/ then n     search, next match        Esc         back, or zoom out
o            sort by the next column   i           inlined functions, or not
e            the next event            s           save a flame graph
x            unpick all                w, p        last seconds only; pause

Trees:   Right opens a branch, and Left closes it.
Flame:   Enter zooms to the frame. It hangs from the top.
Threads: Space picks a thread. Left and Right move along the timeline, where
         [ and ] pick the start and the end of a time, as a drag does.
         What is picked filters every pane, and shares are of that.
Mouse:   click a tab, a column's title or a row; click again to open or zoom.";

/// Where things were last drawn, for the mouse and for paging.
#[derive(Default)]
pub struct Geometry {
    pub body: Rect,
    /// (row, columns).
    pub tabs: Vec<(u16, Range<usize>)>,
    pub titles: Vec<((u16, Range<usize>), SortBy)>,
    pub text_column: usize,
    pub timeline_columns: usize,
}

/// Writes, cut at the edge, and returns the column after the text.
fn put(buffer: &mut Buffer, column: usize, row: u16, text: &str, style: Style) -> usize {
    let room = usize::from(buffer.area.width).saturating_sub(column);
    let text = safe(text);
    let text = keep_start(&text, room);
    if room > 0 && row < buffer.area.height {
        buffer.set_stringn(column as u16, row, &text, room, style);
    }
    column + width(&text)
}

impl App {
    pub fn draw(&mut self, frame: &mut Frame) {
        let (area, buffer) = (frame.area(), frame.buffer_mut());
        let columns = usize::from(area.width);
        let mut row = self.draw_heading(buffer);
        let footer = self.footer(columns);
        let bottom = area.height.saturating_sub(footer.len() as u16);
        footer.iter().zip(bottom..).for_each(|(line, row)| {
            put(buffer, 0, row, line, if self.message.is_some() { BOLD } else { PLAIN });
        });

        let titles = row;
        row += u16::from(self.pane != Pane::Flame && self.help.is_none());
        self.geometry.body = Rect::new(0, row, area.width, bottom.saturating_sub(row));
        match (self.help, self.pane == Pane::Flame && self.help.is_none() && self.model.stacks().is_some()) {
            (Some(scroll), _) => {
                let notes = self.model.notes().iter().flat_map(|note| wrap(&format!("! {note}"), columns));
                let lines: Vec<_> =
                    HELP.lines().map(String::from).chain([String::new()]).chain(notes).collect();
                let scroll = scroll.min(lines.len().saturating_sub(self.geometry.body.height.into()));
                lines[scroll..].iter().zip(row..bottom).for_each(|(line, row)| {
                    put(buffer, 0, row, line, PLAIN);
                });
                self.help = Some(scroll);
            }
            (None, true) => self.model.stacks().into_iter().for_each(|stacks| {
                self.flame.draw(stacks, self.geometry.body, buffer, &self.search, self.has_colour)
            }),
            (None, false) if titles < bottom => self.draw_list(buffer, titles),
            (None, false) => {}
        }
    }

    /// Returns the first free row.
    fn draw_heading(&mut self, buffer: &mut Buffer) -> u16 {
        let (model, columns) = (&self.model, usize::from(buffer.area.width));
        let state = match (self.is_frozen, model.is_live()) {
            (true, _) => "PAUSED ",
            (_, true) => "LIVE ",
            _ => "",
        };
        let summary = model.measure().map_or("waiting for the recording".into(), |measure| {
            let (kept, whole) = (model.tally().kept(&measure), model.tally().whole(&measure));
            let share =
                if kept == whole { String::new() } else { format!(" ({})", percent(kept.percent_of(whole))) };
            let samples = if measure.has_off_cpu {
                String::new()
            } else {
                format!("{} samples, ", count(kept.samples))
            };
            format!("{}: {samples}{}{share}", measure.name, amount(kept.period, measure.unit))
        });
        let name = model.selection().map(|selection| title(&selection)).unwrap_or_default();
        let end = put(
            buffer,
            0,
            0,
            &format!(
                "{state}{}",
                keep_start(&safe(&name), columns.saturating_sub(width(&summary) + state.len() + 2).max(12))
            ),
            BOLD,
        );
        put(buffer, end + 2, 0, &summary, PLAIN);

        let mut column = 0;
        self.geometry.tabs.clear();
        for (index, (pane, name)) in PANES.into_iter().enumerate() {
            let is_open = pane == self.pane;
            let text = if columns >= 78 || is_open {
                format!(" {} {name}", index + 1)
            } else {
                format!(" {}", index + 1)
            };
            let end = put(
                buffer,
                column,
                1,
                &text,
                if is_open { REVERSED.add_modifier(Modifier::BOLD) } else { PLAIN },
            );
            put(buffer, end, 1, " ", if is_open { REVERSED } else { PLAIN });
            self.geometry
                .tabs
                .push((1, std::mem::replace(&mut column, end + usize::from(is_open || columns >= 86))..end));
        }

        let mut filter = model.picked_filter();
        let is_recent = model.picks().is_recent && model.picks().time.is_none();
        filter.time = filter.time.filter(|_| !is_recent);
        let picked: Vec<_> = is_recent
            .then(|| format!("the last {RECENT_SECONDS} s (w for all)"))
            .into_iter()
            .chain(describe_filter(&filter))
            .collect();
        let doubts: Vec<_> = model.notes().iter().map(|note| note.brief()).collect();
        let lines = [
            (!picked.is_empty()).then(|| format!("Only {}", picked.join(" "))),
            (!doubts.is_empty()).then(|| format!("! {} (? explains)", doubts.join(", "))),
        ];
        lines.into_iter().flatten().fold(2, |row, line| {
            put(buffer, 0, row, &line, PLAIN);
            row + 1
        })
    }

    fn footer(&mut self, columns: usize) -> Vec<String> {
        let keys = match self.pane {
            _ if self.help.is_some() => return vec!["Any key closes this; Down scrolls".into()],
            Pane::Functions => "Enter callers  a source  o sort  / search",
            Pane::Callers => "Enter go to  a source  Esc back",
            Pane::TopDown | Pane::BottomUp => "Right open  Left close  c callers  a source",
            Pane::Flame => "arrows move  Enter zoom  Esc zoom out  / search",
            Pane::Threads => "Space pick  Left Right [ ] time  x unpick",
            Pane::Source => "a source or instructions  Esc back",
        };
        let mut lines = match &self.message {
            Some(message) => wrap(&safe(message), columns).into_iter().take(4).collect(),
            None if self.is_typing => {
                vec![format!("/{}_", keep_end(&self.search, columns.saturating_sub(2)))]
            }
            None if !self.search.is_empty() => {
                vec![format!("/{}  n next  Esc clear  ? help  q quit", self.search)]
            }
            None => vec![format!("{keys}  s save  ? help  q quit")],
        };
        // The name in full, as far as it goes, since the pane may have shortened it.
        let at_cursor = match self.pane {
            Pane::Flame => self.model.stacks().and_then(|stacks| {
                let branch = Some(self.flame.cursor(stacks)).filter(|branch| *branch != 0)?;
                let share =
                    percent(stacks.tree.branches[branch].total.percent_of(stacks.tree.branches[0].total));
                Some((format!("{share}  "), stacks.label(branch).name.clone()))
            }),
            Pane::Source => self.function.clone().map(|name| (String::new(), name)),
            _ => None,
        };
        let named = at_cursor.map(|(share, name)| {
            format!("{share}{}", shorten(&safe(&name), columns.saturating_sub(share.len())))
        });
        lines.splice(..0, named.or((self.pane == Pane::Flame).then(String::new)));
        lines
    }

    fn draw_list(&mut self, buffer: &mut Buffer, title_row: u16) {
        let (pane, body, columns) = (self.pane, self.geometry.body, usize::from(buffer.area.width));
        let unit = self.model.measure().map_or(precord_format::Unit::Other, |measure| measure.unit);
        // The widths of: self, total, amount, side.
        let widths = match pane {
            Pane::Functions => [7, 8, 9, (columns / 7).clamp(6, 24)],
            Pane::Threads => [0, 7, 0, (columns / 3).min(28)],
            Pane::Source => [7, 8, 0, if self.shows_instructions { 10 } else { 6 }],
            _ => [7, 8, 9, 0],
        };
        let text_column = widths.iter().sum::<usize>() + if widths[3] > 0 { 3 } else { 2 };
        let room = columns.saturating_sub(text_column);
        self.geometry.text_column = text_column;
        if pane == Pane::Threads && std::mem::replace(&mut self.geometry.timeline_columns, room) != room {
            self.forget_items();
        }
        let line = |cells: [&str; 4], text: &str| {
            let numbers: String = cells[..3]
                .iter()
                .zip(widths)
                .filter(|(_, width)| *width > 0)
                .map(|(cell, width)| format!("{cell:>width$}"))
                .collect();
            let side = keep_start(cells[3], widths[3]);
            let side = if pane == Pane::Source {
                format!("{side:>0$} ", widths[3])
            } else {
                format!("{side}{}", " ".repeat(widths[3] - width(&side) + usize::from(widths[3] > 0)))
            };
            format!("{numbers}  {side}{text}")
        };

        let sort = self.sort;
        let marked = |title: &str, by: SortBy| {
            format!("{title}{}", if pane == Pane::Functions && by == sort { "▾" } else { "" })
        };
        let (side, text) = match pane {
            Pane::Threads => ("Thread".into(), self.model.timeline(room).map(axis).unwrap_or_default()),
            Pane::Source if self.shows_instructions => ("Address".into(), "Instruction".into()),
            Pane::Source => ("Line".into(), "Source".into()),
            _ => (marked("Binary", SortBy::Binary), marked("Function", SortBy::Name)),
        };
        let amount_title = if unit == precord_format::Unit::Nanoseconds { "Time" } else { "Events" };
        put(
            buffer,
            0,
            title_row,
            &line(
                [&marked("Self", SortBy::Own), &marked("Total", SortBy::Total), amount_title, &side],
                &text,
            ),
            BOLD,
        );
        let edges = [0, widths[0], widths[0] + widths[1], text_column - widths[3] - 1, text_column, columns];
        let sorts = [SortBy::Own, SortBy::Total, SortBy::Own, SortBy::Binary, SortBy::Name];
        self.geometry.titles = edges
            .windows(2)
            .zip(sorts)
            .filter(|_| pane == Pane::Functions)
            .map(|(edges, sort)| ((title_row, edges[0]..edges[1]), sort))
            .collect();

        let (count, rows) = (self.items().len(), usize::from(body.height));
        let place = &mut self.places[pane as usize];
        place.scroll = place
            .scroll
            .min(place.cursor)
            .min(count.saturating_sub(rows))
            .max((place.cursor + 1).saturating_sub(rows.max(1)));
        let (place, search) = (*place, self.search.clone());
        for ((index, item), row) in
            self.items().iter().enumerate().skip(place.scroll).zip(body.y..body.bottom())
        {
            let [own, total] = [item.own, item.total]
                .map(|share| share.map(|share| format!("{share:.2}%")).unwrap_or_default());
            let cost =
                item.amount.filter(|cost| *cost > 0).map(|cost| amount(cost, unit)).unwrap_or_default();
            let is_prominent = item.is_heading || pane != Pane::Functions && matches(&item.text, &search);
            let style = if index == place.cursor && pane != Pane::Threads {
                REVERSED
            } else if is_prominent {
                BOLD
            } else {
                PLAIN
            };
            let text = match item.is_heading && item.total.is_none() && pane == Pane::Source {
                true if item.text.starts_with('!') => safe(&item.text).into_owned(),
                true => keep_end(&safe(&item.text), columns).into_owned(),
                false => line([&own, &total, &cost, &safe(&item.side)], &item_text(item, room)),
            };
            buffer.set_style(Rect::new(0, row, body.width, 1), style);
            put(buffer, 0, row, &text, style);
            if index == place.cursor {
                buffer.set_style(Rect::new(0, row, text_column.min(columns) as u16, 1), REVERSED);
            }
        }
        if count == 0 {
            put(
                buffer,
                2,
                body.y,
                if search.is_empty() { "No samples" } else { "No function matches" },
                PLAIN,
            );
        } else if pane == Pane::Threads {
            self.mark_time(buffer, room, count.min(rows) as u16);
        }
    }

    /// Underlines the picked time, and shows the cursor as a column.
    fn mark_time(&mut self, buffer: &mut Buffer, room: usize, rows: u16) {
        let picked = self.model.picks().time.clone();
        let Some(timeline) = self.model.timeline(room) else { return };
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

fn item_text(item: &Item, room: usize) -> String {
    let indent = keep_end(&item.indent, room / 2);
    format!("{indent}{}", fitted(&safe(&item.text), item.fit(), room - width(&indent)))
}
