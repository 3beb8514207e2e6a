//! Limits on what a view may build. A small recording can describe a very large tree.

use crate::Error;
use crate::query::{Measure, Selection, Tally};

/// How many more frames a tree may hold than the profile does. This many take about 1 GB.
pub(super) const MOST_ADDED_FRAMES: u64 = 16_000_000;

/// `what` names the things that are counted, for the error.
pub fn check(amount: u64, limit: u64, what: &'static str) -> Result<(), Error> {
    if amount <= limit { Ok(()) } else { Err(Error::TooLarge { limit, what }) }
}

/// In a tree that is split by a tally's groups, such as threads, each group gets a copy of the frames that it shares
/// with other groups. Fails if there would be more than `MOST_ADDED_FRAMES` copies.
pub fn check_frame_copy_limit(selection: &Selection, tally: &Tally, measure: &Measure) -> Result<(), Error> {
    if tally.groups().len() < 2 {
        return Ok(());
    }
    // For each `ShownStack`, the last group that reached it. The entries are in order of group.
    let mut reached_by = vec![None::<u32>; selection.shown_stack_count()];
    let mut copies = 0;
    for entry in tally.entries_of(measure) {
        let mut stack = selection.shown(entry.stack);
        while let Some(node) = selection.node(stack) {
            match reached_by[stack.0 as usize].replace(entry.group) {
                Some(group) if group == entry.group => break,
                Some(_) => copies += selection.locations(node.frame).count() as u64,
                None => {}
            }
            stack = node.callers;
        }
        check(copies, MOST_ADDED_FRAMES, "frames that are repeated from thread to thread")?;
    }
    Ok(())
}
