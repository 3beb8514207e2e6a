//! Flame graphs as SVG. The root is at the top, so that the title and the outermost functions are visible however tall
//! the graph is.
//!
//! `layout` chooses the frames and their positions, `colours` paints them, and `svg` writes them. The file is complete
//! without its script. `script.js` adds zooming, searching, and the opening of folded frames.

mod colours;
mod layout;
mod svg;

use std::io::{self, Write};

pub use self::colours::{Paint, Rgb, colour};
use self::layout::Layout;
use super::sheets::{self, Caption};
use crate::Error;
use crate::query::Measure;
use crate::view::Answer;
use crate::view::diff::{Diff, DiffStacks};
use crate::view::library_runs::OwnNames;
use crate::view::stacks::Stacks;

/// A flame graph that is ready to be written.
pub struct Picture {
    caption: Caption,
    measure: Measure,
    /// The graph with nothing folded.
    all: Layout,
    /// The same graph with its runs of library frames folded, if it has any. This graph is shown first.
    folded: Option<Layout>,
}

impl Picture {
    /// Fails if the graph has too many frames for a browser.
    pub fn new(answer: &Answer<Stacks>) -> Result<Self, Error> {
        let own = OwnNames::of(&answer.selection);
        let lay_out = |stacks: &Stacks| {
            Layout::new(stacks, &own, |branch| Paint {
                colour: colour(stacks.label(branch), &own),
                remark: String::new(),
            })
        };
        let all = lay_out(&answer.view)?;
        // A reversed graph starts with the functions that were running, which must stay visible, so it is not folded.
        let folded =
            (!answer.selection.transforms.is_reversed).then(|| answer.view.with_library_runs_folded(&own));
        let folded = folded.as_ref().filter(|stacks| stacks.has_folded_runs()).map(lay_out).transpose()?;
        Ok(Self { caption: sheets::caption(answer), measure: answer.measure().clone(), all, folded })
    }

    pub fn of_diff(answer: &Answer<Diff>) -> Result<Self, Error> {
        let own = OwnNames::of(&answer.selection);
        let lay_out = |diff: DiffStacks| {
            Layout::new(&diff.stacks, &own, |branch| {
                sheets::diff::paint(&diff.differences[branch], answer.measure())
            })
        };
        let all = lay_out(answer.stacks()?)?;
        let folded = answer.reshaped_stacks(|stacks| stacks.with_library_runs_folded(&own))?;
        let folded = folded.stacks.has_folded_runs().then(|| lay_out(folded)).transpose()?;
        Ok(Self { caption: sheets::diff::caption(answer), measure: answer.measure().clone(), all, folded })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        svg::write(out, self)
    }
}
