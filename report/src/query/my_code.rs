//! Cuts every stack down to the user's own functions, for `--my-code`.
//!
//! What is left is the user's functions, and then the library function that the last of them called. A closure counts
//! as the function that it is written in, and a function that calls itself appears once. A stack with none of the
//! user's functions keeps its innermost function outside the kernel. The mark of an unconfirmed join stays too.

use foldhash::HashMap;
use precord_format::ModuleKind;

use super::Selection;
use super::frames::{Frame, ShownNode, ShownStack};
use crate::profile::{AddressId, LocationId, Profile};

const EMPTY: ShownStack = ShownStack(0);

/// What is left of one stack.
#[derive(Clone, Copy)]
pub struct Cut {
    /// The user's functions, if it has any.
    pub own: Option<ShownStack>,
    /// `own`, followed by the mark of a join if there is one. The next function is added to this.
    callers: ShownStack,
    /// `callers`, followed by the library call if there is one.
    pub with_library_call: ShownStack,
}

/// The cut-down form of every stack in the profile.
pub struct MyStacks {
    /// Indexed by `ShownStack`. Only `EMPTY` has no node.
    nodes: Vec<Option<ShownNode>>,
    /// Indexed by the stack before it was cut.
    cuts: Vec<Cut>,
}

impl MyStacks {
    pub fn of(selection: &Selection) -> Self {
        let (profile, ownership) = (selection.profile, selection.ownership());
        let mut builder = Builder { profile, nodes: vec![None], ids: HashMap::default() };
        let mut cuts =
            vec![Cut { own: None, callers: EMPTY, with_library_call: EMPTY }; selection.uncut_count()];
        for index in 0..cuts.len() {
            let Some(ShownNode { callers, frame }) = selection.uncut_node(ShownStack(index as u32)) else {
                continue;
            };
            let mut cut = cuts[callers.0 as usize];
            for recorded in selection.locations_before_hiding(frame) {
                let shown = profile.outside_closure(recorded);
                if selection.is_hidden(shown) {
                    continue;
                }
                cut = if profile.module_at(frame.address).kind == ModuleKind::Join {
                    builder.mark_join(cut, frame.address, shown)
                } else if ownership.is_mine(profile[recorded].function) {
                    builder.call_own(cut, frame.address, shown)
                } else {
                    builder.call_library(cut, frame.address, shown)
                };
            }
            cuts[index] = cut;
        }
        Self { nodes: builder.nodes, cuts }
    }

    pub fn cut(&self, stack: ShownStack) -> Cut {
        self.cuts[stack.0 as usize]
    }

    pub fn node(&self, stack: ShownStack) -> Option<ShownNode> {
        self.nodes[stack.0 as usize]
    }

    pub fn count(&self) -> usize {
        self.nodes.len()
    }
}

struct Builder<'a> {
    profile: &'a Profile,
    nodes: Vec<Option<ShownNode>>,
    ids: HashMap<ShownNode, ShownStack>,
}

impl Builder<'_> {
    fn push(&mut self, callers: ShownStack, address: AddressId, location: LocationId) -> ShownStack {
        let node = ShownNode { callers, frame: Frame { address, only: Some(location) } };
        *self.ids.entry(node).or_insert_with(|| {
            self.nodes.push(Some(node));
            ShownStack(self.nodes.len() as u32 - 1)
        })
    }

    /// Extends `cut` with a call to one of the user's functions.
    fn call_own(&mut self, cut: Cut, address: AddressId, location: LocationId) -> Cut {
        let name_at = |at| self.profile.function_at(at).stable_name;
        let mut callers = cut.callers;
        // In a recursion the inner frame replaces the outer, because the inner one has the line that was running.
        if let Some(caller) = self.nodes[callers.0 as usize]
            && caller.frame.only.map(name_at) == Some(name_at(location))
        {
            callers = caller.callers;
        }
        let own = self.push(callers, address, location);
        Cut { own: Some(own), callers: own, with_library_call: own }
    }

    fn mark_join(&mut self, cut: Cut, address: AddressId, location: LocationId) -> Cut {
        let is_marked_already = cut.own != Some(cut.callers);
        if cut.own.is_none() || is_marked_already {
            return cut;
        }
        let callers = self.push(cut.callers, address, location);
        let with_library_call = match self.nodes[cut.with_library_call.0 as usize] {
            Some(ShownNode { frame: Frame { address, only: Some(library_call) }, .. })
                if cut.with_library_call != cut.callers =>
            {
                self.push(callers, address, library_call)
            }
            _ => callers,
        };
        Cut { callers, with_library_call, ..cut }
    }

    /// Extends `cut` with a call to a library function, if that function is to be shown. After a function of the
    /// user's, only the first library call is shown. Without one, the innermost is, and user space is preferred to the
    /// kernel.
    fn call_library(&mut self, cut: Cut, address: AddressId, location: LocationId) -> Cut {
        let is_kernel = |address| self.profile.module_at(address).kind.is_kernel();
        let leaf = self.nodes[cut.with_library_call.0 as usize];
        let becomes_leaf = match cut.own {
            Some(_) => cut.callers == cut.with_library_call,
            None => !is_kernel(address) || leaf.is_none_or(|leaf| is_kernel(leaf.frame.address)),
        };
        if !becomes_leaf {
            return cut;
        }
        Cut { with_library_call: self.push(cut.callers, address, location), ..cut }
    }
}
