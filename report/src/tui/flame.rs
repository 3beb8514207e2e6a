//! The flame graph, hanging from the top, one character cell at a time.

use std::sync::Arc;

use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::{Buffer, Color, Modifier, Rect, Style};

use super::items::matches;
use crate::render::flamegraph::colour;
use crate::render::shorten;
use crate::render::text::safe;
use crate::view::Tree;
use crate::view::stacks::Stacks;

/// Places are paths of names, so that they outlast a change of the stacks.
#[derive(Default)]
pub struct Flame {
    zoom: Vec<Arc<str>>,
    cursor: Vec<Arc<str>>,
    /// As last drawn.
    boxes: Vec<Boxed>,
    scroll: usize,
}

#[derive(Clone, Copy)]
struct Boxed {
    branch: usize,
    row: usize,
    left: usize,
    width: usize,
}

/// As far along the path as the stacks go.
fn follow(stacks: &Stacks, path: &[Arc<str>]) -> usize {
    let step = |branch, name: &Arc<str>| {
        stacks.tree.children(branch).find(|child| stacks.label(*child).name == *name).ok_or(branch)
    };
    path.iter().try_fold(Tree::ROOT, step).unwrap_or_else(|last| last)
}

fn path_to(stacks: &Stacks, branch: usize) -> Vec<Arc<str>> {
    let mut path: Vec<_> =
        stacks.tree.ancestry(branch).map(|branch| stacks.label(branch).name.clone()).collect();
    path.reverse();
    path
}

impl Flame {
    pub fn cursor(&self, stacks: &Stacks) -> usize {
        follow(stacks, &self.cursor)
    }

    pub fn zoomed_to(&self) -> Option<&Arc<str>> {
        self.zoom.last()
    }

    pub fn zoom_out(&mut self) -> bool {
        !std::mem::take(&mut self.zoom).is_empty()
    }

    pub fn press(&mut self, stacks: &Stacks, key: KeyCode) {
        let here = self.cursor(stacks);
        let shown = self.boxes.iter().find(|boxed| boxed.branch == here);
        let in_row = self.boxes.iter().filter(|boxed| Some(boxed.row) == shown.map(|shown| shown.row));
        let heaviest = |branch| stacks.children_by_weight(branch).first().copied();
        let next = match key {
            KeyCode::Up => Some(stacks.tree.branches[here].parent),
            KeyCode::Down => heaviest(here),
            KeyCode::PageDown => {
                std::iter::successors(Some(here), |branch| heaviest(*branch)).take(11).last()
            }
            KeyCode::End => std::iter::successors(Some(here), |branch| heaviest(*branch)).last(),
            KeyCode::PageUp => stacks.tree.ancestry(here).nth(10).or(Some(Tree::ROOT)),
            KeyCode::Home => Some(follow(stacks, &self.zoom)),
            KeyCode::Left => in_row
                .filter(|boxed| Some(boxed.left) < shown.map(|shown| shown.left))
                .max_by_key(|boxed| boxed.left)
                .map(|boxed| boxed.branch),
            KeyCode::Right => in_row
                .filter(|boxed| Some(boxed.left) > shown.map(|shown| shown.left))
                .min_by_key(|boxed| boxed.left)
                .map(|boxed| boxed.branch),
            _ => None,
        };
        self.cursor = path_to(stacks, next.unwrap_or(here));
        if key == KeyCode::Enter || self.cursor.len() < self.zoom.len() {
            self.zoom.clone_from(&self.cursor);
        }
    }

    /// Moves to the next heaviest frame that matches.
    pub fn find(&mut self, stacks: &Stacks, search: &str, skips_current: bool) {
        let is_found: Vec<_> = stacks.labels.all.iter().map(|label| matches(&label.name, search)).collect();
        let mut found: Vec<_> = (1..stacks.tree.branches.len())
            .filter(|branch| is_found[stacks.tree.branches[*branch].label as usize])
            .collect();
        found.sort_by_key(|branch| std::cmp::Reverse(stacks.tree.branches[*branch].total));
        let here = self.cursor(stacks);
        let next = found
            .iter()
            .position(|branch| *branch == here && skips_current)
            .map_or(0, |index| (index + 1) % found.len());
        if let Some(branch) = found.get(next) {
            self.cursor = path_to(stacks, *branch);
            self.zoom.truncate(if self.cursor.starts_with(&self.zoom) { usize::MAX } else { 0 });
        }
    }

    /// A second click on a frame zooms to it.
    pub fn click(&mut self, stacks: &Stacks, column: usize, row: usize) {
        let is_hit = |boxed: &&Boxed| {
            boxed.row == row + self.scroll && (boxed.left..boxed.left + boxed.width).contains(&column)
        };
        if let Some(branch) = self
            .boxes
            .iter()
            .find(is_hit)
            .map(|boxed| boxed.branch)
            .filter(|branch| *branch < stacks.tree.branches.len())
        {
            if branch == self.cursor(stacks) {
                self.zoom = path_to(stacks, branch);
            }
            self.cursor = path_to(stacks, branch);
        }
    }

    fn lay_out(&mut self, stacks: &Stacks, columns: usize) {
        let (top, branches) = (follow(stacks, &self.zoom), &stacks.tree.branches);
        let scale = columns as f64 / branches[top].total.period.max(1) as f64;
        self.boxes.clear();
        let mut pending = vec![(top, 0, 0.0f64)];
        while let Some((branch, row, start)) = pending.pop() {
            let (left, right) = (
                start.round() as usize,
                (start + branches[branch].total.period as f64 * scale).round() as usize,
            );
            if right > left {
                self.boxes.push(Boxed { branch, row, left, width: right.min(columns).saturating_sub(left) });
                stacks.children_by_weight(branch).into_iter().fold(start, |start, child| {
                    pending.push((child, row + 1, start));
                    start + branches[child].total.period as f64 * scale
                });
            }
        }
    }

    pub fn draw(&mut self, stacks: &Stacks, area: Rect, buffer: &mut Buffer, search: &str, has_colour: bool) {
        self.lay_out(stacks, area.width.into());
        let (cursor, rows) = (self.cursor(stacks), usize::from(area.height));
        // Keep some of what the cursor's function calls in sight.
        let (row, deepest) = (
            self.cursor.len().saturating_sub(self.zoom.len()),
            self.boxes.iter().map(|boxed| boxed.row).max().unwrap_or(0),
        );
        self.scroll = self
            .scroll
            .max((row + rows / 2).min(deepest.max(row)).saturating_sub(rows.saturating_sub(1)))
            .min(row);
        for boxed in self
            .boxes
            .iter()
            .filter(|boxed| (self.scroll..self.scroll + rows).contains(&boxed.row) && boxed.width > 0)
        {
            let label = (boxed.branch != Tree::ROOT).then(|| stacks.label(boxed.branch));
            let is_found = label.is_some_and(|label| matches(&label.name, search));
            let (red, green, blue) =
                if is_found { (255, 100, 255) } else { label.map_or((210, 210, 210), colour) };
            // The 6 x 6 x 6 cube of the 256 colours, which every terminal has. Its levels are 0, 95, 135, ...
            let level = |part: u8| part.saturating_sub(35) / 40;
            let mut style = match has_colour {
                true => Style::new()
                    .fg(Color::Indexed(16))
                    .bg(Color::Indexed(16 + 36 * level(red) + 6 * level(green) + level(blue))),
                false => Style::new().add_modifier(if is_found {
                    Modifier::BOLD | Modifier::UNDERLINED
                } else {
                    Modifier::empty()
                }),
            };
            if boxed.branch == cursor {
                style = Style::new().add_modifier(Modifier::REVERSED | Modifier::BOLD);
            }
            let name = label.map_or("all".into(), |label| safe(&label.name));
            let text =
                format!("▏{}", if boxed.width > 3 { shorten(&name, boxed.width - 1) } else { "".into() });
            let place = Rect::new(
                area.x + boxed.left as u16,
                area.y + (boxed.row - self.scroll) as u16,
                boxed.width as u16,
                1,
            );
            buffer.set_stringn(
                place.x,
                place.y,
                (if has_colour { " " } else { "_" }).repeat(boxed.width),
                boxed.width,
                style,
            );
            buffer.set_stringn(place.x, place.y, text, boxed.width, style);
        }
    }
}
