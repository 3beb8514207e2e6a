//! How the samples got their interpreted frames.

use precord_format::{ModuleKind, StackId, UnwindMethod};

use crate::profile::Profile;
use crate::query::Entry;

/// Numbers of samples. The rest have no interpreted frames.
#[derive(Default)]
pub struct InterpretedStacks {
    /// The sample itself confirms the frames.
    pub confirmed: u64,
    /// The frames are a fair sample from another moment, and no other frames are shown under them.
    pub sampled_alone: u64,
    /// The stack shows the mark of an unconfirmed join.
    pub marked: u64,
}

impl InterpretedStacks {
    /// `marked` has those of the entries that show a mark.
    pub(super) fn count<'a>(
        profile: &Profile,
        entries: impl Iterator<Item = &'a Entry>,
        marked: &[&Entry],
    ) -> Option<Self> {
        if !profile.has_interpreted_frames() {
            return None;
        }
        // By stack: `None` if it has no interpreted frames, and otherwise whether any of them is an estimate.
        let mut is_estimated = vec![None; profile.nodes.len()];
        for (index, node) in profile.nodes.iter().enumerate().skip(StackId::FIRST_NODE.0 as usize) {
            let is_interpreted = profile.module_at(node.address).kind == ModuleKind::Interpreted;
            let own = is_interpreted.then_some(node.method == UnwindMethod::Estimated);
            is_estimated[index] = own.max(is_estimated[node.parent.0 as usize]);
        }
        let marked: foldhash::HashSet<_> = marked.iter().map(|entry| entry.stack).collect();
        let mut counts = Self::default();
        for entry in entries {
            let count = match is_estimated[entry.stack.0 as usize] {
                None => continue,
                Some(_) if marked.contains(&entry.stack) => &mut counts.marked,
                Some(true) => &mut counts.sampled_alone,
                Some(false) => &mut counts.confirmed,
            };
            *count += entry.weight.samples;
        }
        Some(counts)
    }
}
