//! Flame graphs, laid out by inferno.
//!
//! inferno reads folded text, which repeats a function's name in every stack that contains it, and in which some
//! characters are syntax. To avoid both problems, inferno is given a number for each frame. The numbers in its SVG are
//! replaced with the names as the SVG is written out.

use std::fmt::Write as _;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Direction, Options, TextTruncateDirection, from_lines};
use precord_format::Unit;

use super::sheets::{Caption, caption};
use crate::Error;
use crate::query::Measure;
use crate::text::{escape_for_terminal, shorten, truncate_keeping_start, width};
use crate::view::stacks::{Kind, Label, Stacks};
use crate::view::{Answer, Tree, size};

const MOST_FRAMES: u64 = 500_000;
/// The limit on frames in the folded text, where each stack repeats its outer frames.
const MOST_FOLDED_FRAMES: u64 = 20_000_000;
/// Frame numbers are padded to this many digits, so that inferno's sort of the text keeps their order.
const DIGITS: usize = 6;
const IMAGE_WIDTH: usize = 1200;
const LONGEST_LABEL: usize = 80;
/// Scrolls the page to the roots, at the bottom. Otherwise a tall graph would open on the tips of its deepest stacks.
const START_AT_ROOTS: &str =
    r#"<script type="text/ecmascript">addEventListener("load", () => scrollTo(0, 1e7))</script>"#;

pub type Rgb = (u8, u8, u8);

pub struct Paint {
    pub colour: Rgb,
    /// Text that is appended to the frame's name.
    pub remark: String,
}

/// The same name has the same colour in every graph.
pub fn colour(label: &Label) -> Rgb {
    // Each channel of the colour is a base value, plus a part of a span that a byte of the name's hash picks.
    let [a, b, c, _] = crc32fast::hash(label.name.as_bytes()).to_le_bytes();
    let vary = |from: u8, span: u8, by: u8| from + (u16::from(by) * u16::from(span) / 255) as u8;
    match label.kind {
        Kind::Native => (vary(230, 25, a), vary(110, 100, b), vary(50, 30, c)),
        Kind::Inlined => (vary(110, 40, a), vary(195, 30, b), vary(195, 30, b)),
        Kind::Kernel => (vary(170, 30, a), vary(150, 30, a), vary(225, 30, b)),
        Kind::Jit => (vary(110, 50, a), vary(200, 35, b), vary(90, 30, c)),
        Kind::Thread => (190, 200, 215),
        Kind::Remark => (175, 175, 175),
    }
}

/// The text of a frame. A long name is preceded by its short form, because a frame shows only the start of its text.
fn frame_text(label: &Label) -> String {
    /// In columns. A longer tooltip would be unreadable.
    const LONGEST_NAME: usize = 600;
    let name = escape_for_terminal(&label.name);
    if width(&name) > LONGEST_LABEL {
        format!("{}  =  {}", shorten(&name, LONGEST_LABEL / 2), shorten(&name, LONGEST_NAME))
    } else {
        name.into()
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

struct Frame {
    /// A branch of the tree. The root's frame stands for those children of the root that are too thin to draw.
    branch: usize,
    /// The number of its ancestors in the graph.
    depth: usize,
    total: u64,
    /// The part of `total` that no drawn child covers.
    uncovered: u64,
}

pub struct FlameGraph<'a> {
    stacks: &'a Stacks,
    /// Depth first, and siblings by name.
    frames: Vec<Frame>,
}

impl<'a> FlameGraph<'a> {
    /// Chooses the frames to draw, or refuses a graph that no browser could show.
    pub fn new(stacks: &'a Stacks) -> Result<Self, Error> {
        let (tree, thinnest) = (&stacks.tree, stacks.min_drawn_period());
        let weight = |branch: usize| tree.branches[branch].total.period;
        let (mut frames, mut folded_frames) = (Vec::new(), 0);
        let mut pending = vec![(Tree::ROOT, 0)];
        while let Some((branch, depth)) = pending.pop() {
            let mut children: Vec<_> =
                tree.children(branch).filter(|child| weight(*child) >= thinnest).collect();
            children.sort_by_key(|child| std::cmp::Reverse(stacks.label(*child)));
            let uncovered =
                children.iter().fold(weight(branch), |rest, child| rest.saturating_sub(weight(*child)));
            let is_root = branch == Tree::ROOT;
            frames.push(Frame {
                branch,
                depth,
                total: if is_root { uncovered } else { weight(branch) },
                uncovered,
            });
            pending.extend(children.into_iter().map(|child| (child, if is_root { 0 } else { depth + 1 })));
            if uncovered > 0 {
                folded_frames += depth as u64 + 1;
            }
            size::check(frames.len() as u64, MOST_FRAMES, "frames in a flame graph")?;
            size::check(folded_frames, MOST_FOLDED_FRAMES, "frames in all the stacks of a flame graph")?;
        }
        Ok(Self { stacks, frames })
    }

    /// Writes the SVG. `paint` maps a branch's index to the colour and the remark of its frame.
    pub fn write(
        &self,
        out: &mut dyn Write,
        paint: impl Fn(usize) -> Paint,
        measure: &Measure,
        caption: &Caption,
    ) -> io::Result<()> {
        let mut palette = PaletteMap::default();
        palette.insert("", Color { r: 210, g: 210, b: 210 });
        for (number, frame) in self.frames.iter().enumerate() {
            let (r, g, b) =
                if frame.branch == Tree::ROOT { (175, 175, 175) } else { paint(frame.branch).colour };
            palette.insert(format!("{number:0DIGITS$}"), Color { r, g, b });
        }
        let mut options = self.options(measure, caption);
        options.palette_map = Some(&mut palette);
        let mut svg = Vec::new();
        from_lines(&mut options, self.folded().lines(), &mut svg)?;
        let svg = String::from_utf8(svg).map_err(io::Error::other)?;

        let columns = IMAGE_WIDTH as f64 / (options.font_size as f64 * options.font_width);
        let (body, end) = svg.split_at(svg.rfind("</svg>").unwrap_or(svg.len()));
        self.write_named(out, body, paint, columns)?;
        write!(out, "{}{end}", if caption.is_inverted { "" } else { START_AT_ROOTS })
    }

    fn whole(&self) -> u64 {
        self.stacks.tree.branches[Tree::ROOT].total.period
    }

    fn folded(&self) -> String {
        let (mut text, mut callers) = (String::new(), String::new());
        for (number, frame) in self.frames.iter().enumerate() {
            callers.truncate(frame.depth * (DIGITS + 1));
            if frame.uncovered > 0 {
                let _ = writeln!(text, "{callers}{number:0DIGITS$} {}", frame.uncovered);
            }
            let _ = write!(callers, "{number:0DIGITS$};");
        }
        text
    }

    fn options<'b>(&self, measure: &Measure, caption: &Caption) -> Options<'b> {
        let least = self.frames[1..].iter().map(|frame| frame.total).min().unwrap_or(0);
        let mut options = Options::default();
        (options.count_name, options.factor) = match measure.unit {
            // inferno rounds the amounts that it shows, and works out the percentages from those.
            Unit::Nanoseconds if least >= 1_000_000 && self.whole() >= 1_000_000_000 => ("ms".into(), 1e-6),
            Unit::Nanoseconds if least >= 1000 => ("µs".into(), 1e-3),
            Unit::Nanoseconds => ("ns".into(), 1.0),
            // Parentheses are removed, because the SVG's script looks for a frame's numbers after the last one in its
            // title.
            _ => (escape_for_terminal(&measure.name).replace(['(', ')'], ""), 1.0),
        };
        options.title = truncate_keeping_start(&escape_for_terminal(&caption.title), 95).into();
        options.subtitle = Some(truncate_keeping_start(&escape_for_terminal(&caption.subtitle), 165).into());
        options.direction = if caption.is_inverted { Direction::Inverted } else { Direction::Straight };
        options.text_truncate_direction = TextTruncateDirection::Right;
        options.bgcolors = Some(BackgroundColor::Flat(Color { r: 250, g: 250, b: 248 }));
        options.min_width = 0.0;
        options
    }

    /// Writes inferno's `svg` with names in place of the frame numbers. There each frame is `<title>NUMBER
    /// (amounts)</title><rect/><text>NUMBER</text>`. `columns` is the image's width in characters.
    fn write_named(
        &self,
        out: &mut dyn Write,
        svg: &str,
        paint: impl Fn(usize) -> Paint,
        columns: f64,
    ) -> io::Result<()> {
        let mut names = vec![None; self.stacks.labels.all.len()];
        for piece in svg.split_inclusive("</text>") {
            let Some((before, frame, middle)) = self.frame_in(piece) else {
                out.write_all(piece.as_bytes())?;
                continue;
            };
            let name = if frame.branch == Tree::ROOT {
                "[too thin to draw]".into()
            } else {
                let label = self.stacks.tree.branches[frame.branch].label as usize;
                let name = names[label].get_or_insert_with(|| frame_text(self.stacks.label(frame.branch)));
                format!("{name}{}", paint(frame.branch).remark)
            };
            let room = (columns * frame.total as f64 / self.whole() as f64) as usize;
            let shown = if room >= 3 { truncate_keeping_start(&name, room) } else { "".into() };
            write!(out, "{before}<title>{}{middle}>{}</text>", escaped(&name), escaped(&shown))?;
        }
        Ok(())
    }

    /// Returns (the SVG before the title, the frame, the SVG between the frame's two numbers).
    fn frame_in<'b>(&self, piece: &'b str) -> Option<(&'b str, &Frame, &'b str)> {
        let (before, rest) = piece.strip_suffix("</text>")?.rsplit_once("<title>")?;
        let (number, rest) = rest.split_at_checked(DIGITS)?;
        let (middle, _) = rest.rsplit_once('>')?;
        Some((before, self.frames.get(number.parse::<usize>().ok()?)?, middle))
    }
}

/// The flame graph of an answer, ready to be written.
pub struct Picture<'a> {
    graph: FlameGraph<'a>,
    measure: &'a Measure,
    caption: Caption,
}

impl<'a> Picture<'a> {
    pub fn new(answer: &'a Answer<Stacks>) -> Result<Self, Error> {
        let caption = Caption { is_inverted: answer.selection.transforms.is_reversed, ..caption(answer) };
        Ok(Self { graph: FlameGraph::new(&answer.view)?, measure: answer.measure(), caption })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let paint = |branch| Paint { colour: colour(self.graph.stacks.label(branch)), remark: String::new() };
        self.graph.write(out, paint, self.measure, &self.caption)
    }
}
