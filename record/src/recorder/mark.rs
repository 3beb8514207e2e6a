//! A mark is a frame that is no function, but a remark on its stack.

use std::rc::Rc;

use precord_format::{Module, ModuleKind, NameProblem};

use super::binary::{Binary, Located};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mark {
    /// The frames before it were read at another moment than those after it.
    Unconfirmed,
    /// The stack was too deep, so frames are missing here.
    Omission,
    /// The sample is an estimate by `interpreted::kernel_time`.
    KernelTime,
}

impl Mark {
    /// A module whose only frame is the mark.
    pub fn binary(self) -> Rc<Binary> {
        let module = match self {
            Self::Unconfirmed => Module::new(ModuleKind::Join, "[unconfirmed callers]"),
            Self::Omission => Module::new(ModuleKind::Omission, "[frames left out]"),
            Self::KernelTime => Module::new(ModuleKind::KernelTime, "[kernel, estimated]"),
        };
        Binary::new(Located::unavailable(module, NameProblem::Unmapped))
    }
}
