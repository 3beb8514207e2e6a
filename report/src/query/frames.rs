//! Stacks as they are shown, after the query's transforms. Views and exports walk these stacks, and not the recorded
//! stacks.

use precord_format::{EventKind, StackId};

use super::interpreted::FoldedStacks;
use super::my_code::MyStacks;
use super::{Entry, Ownership, Selection, State};
use crate::profile::{AddressId, LocationId};

/// Identifies a stack as it is shown. The number is less than `Selection::shown_stack_count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShownStack(pub u32);

/// An address in a shown stack. `Selection::locations` gives its functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub address: AddressId,
    /// Set if the frame stands for just one of the functions at the address.
    pub(super) only: Option<LocationId>,
}

/// A shown stack that is not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShownNode {
    pub callers: ShownStack,
    pub frame: Frame,
}

impl Selection<'_> {
    /// Which functions are the user's own. This is available even without `--my-code`.
    pub fn ownership(&self) -> &Ownership {
        self.ownership.get_or_init(|| Ownership::of(self.profile, &self.transforms.corrections))
    }

    fn my_stacks(&self) -> Option<&MyStacks> {
        self.transforms.my_code.then(|| self.my_stacks.get_or_init(|| MyStacks::of(self)))
    }

    fn folded_stacks(&self) -> Option<&FoldedStacks> {
        let is_folded = self.profile.has_interpreted_frames() && !self.transforms.native;
        is_folded.then(|| self.folded_stacks.get_or_init(|| FoldedStacks::of(self.profile)))
    }

    /// The stack as it is shown without `--my-code`. `uncut_node` and `uncut_count` are for such stacks.
    fn uncut(&self, stack: StackId) -> ShownStack {
        self.folded_stacks().map_or(ShownStack(stack.0), |folded| folded.shown(stack))
    }

    pub(super) fn uncut_node(&self, stack: ShownStack) -> Option<ShownNode> {
        if let Some(node) = self.folded_stacks().and_then(|folded| folded.node(stack)) {
            return Some(node);
        }
        let node = self.profile.node(StackId(stack.0))?;
        Some(ShownNode {
            callers: ShownStack(node.parent.0),
            frame: Frame { address: node.address, only: None },
        })
    }

    pub(super) fn uncut_count(&self) -> usize {
        self.folded_stacks().map_or(self.profile.nodes.len(), FoldedStacks::count)
    }

    /// The innermost address that is left of a stack when an interpreter's frames have been folded.
    pub(crate) fn innermost_address(&self, stack: StackId) -> Option<AddressId> {
        self.uncut_node(self.uncut(stack)).map(|node| node.frame.address)
    }

    pub fn shown(&self, stack: StackId) -> ShownStack {
        let uncut = self.uncut(stack);
        self.my_stacks().map_or(uncut, |mine| mine.cut(uncut).with_library_call)
    }

    /// Like `shown`, but the stack ends at the frame that gets the self cost. With `--my-code`, that is the user's
    /// innermost function, and not the library function that it called.
    pub fn charged(&self, stack: StackId) -> ShownStack {
        let own = self.my_stacks().and_then(|mine| mine.cut(self.uncut(stack)).own);
        own.unwrap_or_else(|| self.shown(stack))
    }

    /// Whether `--my-code` is set and the stack has none of the user's functions.
    pub fn is_outside_my_code(&self, stack: StackId) -> bool {
        self.my_stacks().is_some_and(|mine| mine.cut(self.uncut(stack)).own.is_none())
    }

    pub fn shown_stack_count(&self) -> usize {
        self.my_stacks().map_or_else(|| self.uncut_count(), MyStacks::count)
    }

    /// `None` if the stack is empty.
    pub fn node(&self, stack: ShownStack) -> Option<ShownNode> {
        match self.my_stacks() {
            Some(mine) => mine.node(stack),
            None => self.uncut_node(stack),
        }
    }

    /// Innermost first.
    pub fn frames(&self, stack: ShownStack) -> impl Iterator<Item = Frame> {
        std::iter::successors(self.node(stack), |node| self.node(node.callers)).map(|node| node.frame)
    }

    /// The functions that are shown for a frame, outermost first. There are none if all are hidden.
    pub fn locations(&self, frame: Frame) -> impl DoubleEndedIterator<Item = LocationId> {
        self.locations_before_hiding(frame).filter(|at| !self.is_hidden(*at))
    }

    /// Like `locations`, but with the hidden functions.
    pub(super) fn locations_before_hiding(
        &self,
        frame: Frame,
    ) -> impl DoubleEndedIterator<Item = LocationId> + use<> {
        let ids = match frame.only {
            Some(LocationId(only)) => only..only + 1,
            None => self.location_ids(frame.address),
        };
        ids.map(LocationId)
    }

    fn location_ids(&self, address: AddressId) -> std::ops::Range<u32> {
        let all = self.profile[address].location_ids();
        if self.transforms.no_inline { all.start..all.end.min(all.start + 1) } else { all }
    }

    pub(super) fn is_hidden(&self, at: LocationId) -> bool {
        self.hidden_functions.get(self.profile[at].function.0 as usize).is_some_and(|hidden| *hidden)
    }

    /// The part of a stack that its cost is charged to. For time off the CPU, that is `Profile::wait_site`.
    pub(crate) fn stack_charged_for_self_cost(&self, stack: StackId, state: State) -> StackId {
        if state == State::Running { stack } else { self.profile.wait_site(stack) }
    }

    /// `stack_charged_for_self_cost` for an entry of a tally.
    pub(crate) fn charged_stack_of(&self, entry: &Entry) -> StackId {
        let is_wait = self.profile[entry.event].kind == EventKind::BlockedTime;
        if is_wait { self.profile.wait_site(entry.stack) } else { entry.stack }
    }

    /// The location that gets the self cost of a sample with this stack.
    pub fn innermost(&self, stack: StackId) -> Option<LocationId> {
        self.frames(self.charged(stack)).find_map(|frame| self.locations(frame).next_back())
    }
}
