//! The flame graph drawn in character cells, with its root at the top.

use std::sync::Arc;

use ratatui::crossterm::event::KeyCode;
use ratatui::prelude::{Buffer, Color, Modifier, Rect, Style};

use super::draw::{BOLD, PLAIN};
use super::items::matches;
use crate::render::flamegraph::colour;
use crate::text::{escape_for_terminal, short_name, truncate_keeping_end};
use crate::view::Tree;
use crate::view::library_runs::OwnNames;
use crate::view::stacks::{Label, Stacks};

/// The zoom and the cursor are stored as paths of names from the root, because branch indexes change when the stacks
/// are rebuilt.
#[derive(Default)]
pub struct Flame {
    zoom: Vec<Arc<str>>,
    cursor: Vec<Arc<str>>,
    /// The frames as they were last laid out.
    blocks: Vec<Block>,
    scroll: usize,
}

/// One frame on the screen.
#[derive(Clone, Copy)]
struct Block {
    branch: usize,
    row: usize,
    left: usize,
    width: usize,
}

/// The branch at the end of `path` or, if the stacks lack it, the deepest branch along `path` that they have.
fn branch_at(stacks: &Stacks, path: &[Arc<str>]) -> usize {
    let mut branch = Tree::ROOT;
    for name in path {
        match stacks.tree.children(branch).find(|child| stacks.label(*child).name == *name) {
            Some(child) => branch = child,
            None => break,
        }
    }
    branch
}

fn path_to(stacks: &Stacks, branch: usize) -> Vec<Arc<str>> {
    let mut path: Vec<_> =
        stacks.tree.ancestry(branch).map(|branch| stacks.label(branch).name.clone()).collect();
    path.reverse();
    path
}

impl Flame {
    pub fn cursor(&self, stacks: &Stacks) -> usize {
        branch_at(stacks, &self.cursor)
    }

    pub fn zoomed_to(&self) -> Option<&Arc<str>> {
        self.zoom.last()
    }

    pub fn zoom_out(&mut self) {
        self.zoom.clear();
    }

    pub fn press(&mut self, stacks: &Stacks, key: KeyCode) {
        let here = self.cursor(stacks);
        let shown = self.blocks.iter().find(|block| block.branch == here);
        let in_row = self.blocks.iter().filter(|block| Some(block.row) == shown.map(|shown| shown.row));
        let heaviest = |branch| stacks.children_by_weight(branch).first().copied();
        let next = match key {
            KeyCode::Up => Some(stacks.tree.branches[here].parent),
            KeyCode::Down => heaviest(here),
            KeyCode::PageDown => {
                std::iter::successors(Some(here), |branch| heaviest(*branch)).take(11).last()
            }
            KeyCode::End => std::iter::successors(Some(here), |branch| heaviest(*branch)).last(),
            KeyCode::PageUp => stacks.tree.ancestry(here).nth(10).or(Some(Tree::ROOT)),
            KeyCode::Home => Some(branch_at(stacks, &self.zoom)),
            KeyCode::Left => in_row
                .filter(|block| Some(block.left) < shown.map(|shown| shown.left))
                .max_by_key(|block| block.left)
                .map(|block| block.branch),
            KeyCode::Right => in_row
                .filter(|block| Some(block.left) > shown.map(|shown| shown.left))
                .min_by_key(|block| block.left)
                .map(|block| block.branch),
            _ => None,
        };
        self.cursor = path_to(stacks, next.unwrap_or(here));
        if key == KeyCode::Enter || self.cursor.len() < self.zoom.len() {
            self.zoom.clone_from(&self.cursor);
        }
    }

    /// Moves to the heaviest frame that matches or, with `skips_current`, to the next heaviest after the cursor's.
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
            if !self.cursor.starts_with(&self.zoom) {
                self.zoom_out();
            }
        }
    }

    /// A second click on a frame zooms to it.
    pub fn click(&mut self, stacks: &Stacks, column: usize, row: usize) {
        let is_hit = |block: &&Block| {
            block.row == row + self.scroll && (block.left..block.left + block.width).contains(&column)
        };
        if let Some(branch) = self
            .blocks
            .iter()
            .find(is_hit)
            .map(|block| block.branch)
            .filter(|branch| *branch < stacks.tree.branches.len())
        {
            if branch == self.cursor(stacks) {
                self.zoom = path_to(stacks, branch);
            }
            self.cursor = path_to(stacks, branch);
        }
    }

    fn lay_out(&mut self, stacks: &Stacks, columns: usize) {
        let (top, branches) = (branch_at(stacks, &self.zoom), &stacks.tree.branches);
        let scale = columns as f64 / branches[top].total.period.max(1) as f64;
        self.blocks.clear();
        let mut pending = vec![(top, 0, 0.0f64)];
        while let Some((branch, row, start)) = pending.pop() {
            let (left, right) = (
                start.round() as usize,
                (start + branches[branch].total.period as f64 * scale).round() as usize,
            );
            if right > left {
                self.blocks.push(Block { branch, row, left, width: right.min(columns).saturating_sub(left) });
                let mut start = start;
                for child in stacks.children_by_weight(branch) {
                    pending.push((child, row + 1, start));
                    start += branches[child].total.period as f64 * scale;
                }
            }
        }
    }

    pub fn draw(&mut self, stacks: &Stacks, area: Rect, buffer: &mut Buffer, look: &Look) {
        self.lay_out(stacks, area.width.into());
        let (cursor, rows) = (self.cursor(stacks), usize::from(area.height));
        // Scroll so that some of the rows below the cursor are visible too.
        let row = stacks.tree.ancestry(cursor).count().saturating_sub(self.zoom.len());
        let deepest = self.blocks.iter().map(|block| block.row).max().unwrap_or(0);
        let lowest_in_sight = (row + rows / 2).min(deepest.max(row));
        self.scroll = self.scroll.max(lowest_in_sight.saturating_sub(rows.saturating_sub(1))).min(row);
        for block in self
            .blocks
            .iter()
            .filter(|block| (self.scroll..self.scroll + rows).contains(&block.row) && block.width > 0)
        {
            let label = (block.branch != Tree::ROOT).then(|| stacks.label(block.branch));
            let style = if block.branch == cursor {
                Style::new().add_modifier(Modifier::REVERSED | Modifier::BOLD)
            } else {
                look.style_of(label)
            };
            let name = label.map_or("all".into(), |label| short_name(&escape_for_terminal(&label.name)));
            let text = format!(
                "▏{}",
                if block.width > 3 { truncate_keeping_end(&name, block.width - 1) } else { "".into() }
            );
            let x = area.x + block.left as u16;
            let y = area.y + (block.row - self.scroll) as u16;
            let fill = if look.has_colour { " " } else { "_" };
            buffer.set_stringn(x, y, fill.repeat(block.width), block.width, style);
            buffer.set_stringn(x, y, text, block.width, style);
        }
    }
}

/// What decides the style of a frame.
pub struct Look<'a> {
    pub own: &'a OwnNames,
    pub search: &'a str,
    pub has_colour: bool,
}

impl Look<'_> {
    /// `label` is `None` for the root.
    fn style_of(&self, label: Option<&Label>) -> Style {
        let is_found = label.is_some_and(|label| matches(&label.name, self.search));
        let is_own = label.is_some_and(|label| self.own.has(&label.name));
        let style = if is_own { BOLD } else { PLAIN };
        if !self.has_colour {
            return if is_found { BOLD.add_modifier(Modifier::UNDERLINED) } else { style };
        }
        let (red, green, blue) = match label {
            _ if is_found => (255, 100, 255),
            Some(label) => colour(label, self.own),
            None => (210, 210, 210),
        };
        // The 6 x 6 x 6 cube of the 256 colours, which every terminal has. It starts at index 16, which is black. Each
        // channel's levels are 0, 95, 135, ...
        let level = |part: u8| part.saturating_sub(35) / 40;
        style.fg(Color::Indexed(16)).bg(Color::Indexed(16 + 36 * level(red) + 6 * level(green) + level(blue)))
    }
}
