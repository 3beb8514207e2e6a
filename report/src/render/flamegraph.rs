//! Flame graphs, drawn by inferno.
//!
//! inferno reads folded text, in which `;`, a trailing number and `_[k]` are syntax, and it sorts whole
//! lines, which splits `a` from `a;b` when there is an `a.b`. So names go in with control characters that
//! stand for `;` and that end each name. Real names have none by then, and they are taken out of the SVG.

use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Direction, Options, TextTruncateDirection, from_lines};
use precord_format::Unit;

use super::shorten;
use super::text::{keep_start, safe, width};
use crate::view::stacks::{Kind, Label, Stacks};
use crate::view::{Measure, Tree};

const SEMICOLON: &str = "\x01";
/// Each sorts before any character of a name. There are several so that one name can have several colours.
const END: &str = "\x02";
const VARIANTS: [char; 6] = ['\x03', '\x04', '\x05', '\x06', '\x07', '\x08'];
/// Frames below this share of the whole are a tenth of a pixel wide, and are left out.
const THINNEST: f64 = 1e-4;
const LONGEST_LABEL: usize = 80;
/// The first screen of a tall graph would show nothing but the tips of its deepest stacks.
const START_AT_ROOTS: &str =
    r#"<script type="text/ecmascript">addEventListener("load", () => scrollTo(0, 1e7))</script>"#;

pub struct Caption {
    pub title: String,
    pub subtitle: String,
    /// Hangs from the top, as is usual when the stacks are reversed.
    pub is_inverted: bool,
}

/// The same name has the same colour in every graph.
pub fn colour(label: &Label) -> (u8, u8, u8) {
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

/// A long name starts with its short form, since a frame shows only as much of the start as fits.
fn spelled(label: &Label) -> String {
    /// A tooltip of more could not be read.
    const LONGEST_NAME: usize = 600;
    let name = safe(&label.name);
    let name = match width(&name) > LONGEST_LABEL {
        true => format!("{}  =  {}", shorten(&name, LONGEST_LABEL / 2), shorten(&name, LONGEST_NAME)),
        false => name.into(),
    };
    // inferno trims lines, and drops those that start with `# `.
    let start = if name.starts_with(|first: char| first == '#' || first.is_whitespace()) { END } else { "" };
    format!("{start}{}{END}", name.replace(';', SEMICOLON))
}

pub fn write(out: &mut dyn Write, stacks: &Stacks, measure: &Measure, caption: &Caption) -> io::Result<()> {
    let frame = |branch| {
        let label = stacks.label(branch);
        (format!("{}{}", spelled(label), VARIANTS[label.kind as usize]), colour(label))
    };
    let mut known = vec![None; stacks.labels.all.len()];
    let cached = |branch: usize| {
        known[stacks.tree.branches[branch].label as usize].get_or_insert_with(|| frame(branch)).clone()
    };
    draw(out, &stacks.tree, cached, measure, caption)
}

/// Like `write`, with each frame in a colour of its own and a remark after its name.
pub fn write_coloured(
    out: &mut dyn Write,
    stacks: &Stacks,
    paint: impl Fn(usize) -> (String, (u8, u8, u8)),
    measure: &Measure,
    caption: &Caption,
) -> io::Result<()> {
    let frame = |branch| {
        let (remark, colour) = paint(branch);
        let digits =
            std::iter::successors(Some(branch), |rest| Some(rest / VARIANTS.len()).filter(|rest| *rest > 0));
        let unique: String = digits.map(|rest| VARIANTS[rest % VARIANTS.len()]).collect();
        (format!("{} {remark}{unique}", spelled(stacks.label(branch))), colour)
    };
    draw(out, &stacks.tree, frame, measure, caption)
}

fn draw(
    out: &mut dyn Write,
    tree: &Tree,
    mut frame: impl FnMut(usize) -> (String, (u8, u8, u8)),
    measure: &Measure,
    caption: &Caption,
) -> io::Result<()> {
    let whole = tree.branches[Tree::ROOT].total.period;
    let thinnest = ((whole as f64 * THINNEST) as u64).max(1);
    let mut palette = PaletteMap::default();
    palette.insert("", Color { r: 210, g: 210, b: 210 });
    let (mut lines, mut line, mut least) = (Vec::new(), String::new(), whole);
    let mut pending = vec![(Tree::ROOT, 0)];
    while let Some((branch, length)) = pending.pop() {
        line.truncate(length);
        if branch != Tree::ROOT {
            let (name, (r, g, b)) = frame(branch);
            line.extend([if length > 0 { ";" } else { "" }, &name]);
            palette.insert(name, Color { r, g, b });
        }
        let mut rest = tree.branches[branch].total.period;
        least = least.min(rest);
        for child in tree.children(branch).filter(|child| tree.branches[*child].total.period >= thinnest) {
            rest = rest.saturating_sub(tree.branches[child].total.period);
            pending.push((child, line.len()));
        }
        if rest > 0 {
            lines.push(format!("{} {rest}", if branch == Tree::ROOT { "[too thin to draw]" } else { &line }));
        }
    }
    palette.insert("[too thin to draw]", Color { r: 175, g: 175, b: 175 });

    let mut options = Options::default();
    (options.count_name, options.factor) = match measure.unit {
        // inferno rounds the amounts that it shows, and works out the percentages from those.
        Unit::Nanoseconds if least >= 1_000_000 && whole >= 1_000_000_000 => ("ms".into(), 1e-6),
        Unit::Nanoseconds if least >= 1000 => ("µs".into(), 1e-3),
        Unit::Nanoseconds => ("ns".into(), 1.0),
        // The script in the SVG takes the last bracket of a frame's title for the start of its numbers.
        _ => (safe(&measure.name).replace(['(', ')'], ""), 1.0),
    };
    options.title = keep_start(&safe(&caption.title), 95).into();
    options.subtitle = Some(keep_start(&safe(&caption.subtitle), 165).into());
    options.direction = if caption.is_inverted { Direction::Inverted } else { Direction::Straight };
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 250, g: 250, b: 248 }));
    options.min_width = 0.0;
    options.palette_map = Some(&mut palette);

    let mut svg = Vec::new();
    from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    svg.retain(|byte| !(2..=8).contains(byte));
    svg.iter_mut().filter(|byte| **byte == 1).for_each(|byte| *byte = b';');
    if let Some(end) = svg.windows(6).rposition(|tag| tag == b"</svg>").filter(|_| !caption.is_inverted) {
        svg.splice(end..end, START_AT_ROOTS.bytes());
    }
    out.write_all(&svg)
}
