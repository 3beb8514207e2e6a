//! How to get from a frame to its caller, in a form that needs no further look at the binary.

use gimli::{CfaRule, Reader, RegisterRule, UnwindExpression, UnwindSection, UnwindTableRow};
use precord_format::StackEnd;

use super::architecture::Register;
use super::registers::REGISTER_COUNT;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    Step(Step),
    /// No table covers this code, for the reason given, but it may keep a frame pointer.
    TryFramePointer(StackEnd),
    /// No table covers this code, and no path is certain to reach a return. An example is the function that calls
    /// `main` and then `exit`. The step, if there is one, is right only if the stack pointer points at a return
    /// address.
    MayNeverReturn(Option<Step>),
    /// The code that a coroutine's first function returns to. It is a root.
    CoroutineStart,
    End(StackEnd),
}

/// The canonical frame address: the caller's stack pointer at the call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    Register(Register, i64),
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is. `At` gives the address where it is saved, `Is` the value itself, and `In`
/// another register that holds it. Offsets are from the CFA.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Restore {
    At(i64),
    Is(i64),
    In(Register),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub(super) cfa: Cfa,
    /// Other registers keep their values.
    pub(super) restores: Box<[(Register, Restore)]>,
    pub(super) return_address: Register,
    /// The caller was interrupted, so its address is not one past a call.
    pub(super) is_signal_frame: bool,
    /// The step was inferred from the instructions, and not read from a table.
    pub(super) is_inferred: bool,
    /// If this register is zero, the frame is a new thread's first and has no caller.
    pub(super) root_if_zero: Option<Register>,
}

impl Step {
    pub(super) fn new(
        base: Register,
        offset: i64,
        return_address: Register,
        restores: impl IntoIterator<Item = (Register, Restore)>,
    ) -> Self {
        let restores = restores.into_iter().collect();
        Self {
            cfa: Cfa::Register(base, offset),
            restores,
            return_address,
            is_signal_frame: false,
            is_inferred: false,
            root_if_zero: None,
        }
    }
}

impl Rule {
    pub(super) fn is_signal_frame(&self) -> bool {
        matches!(self, Self::Step(step) if step.is_signal_frame)
    }

    /// Whether the code's address was put on the stack by the kernel or a library, and not by a call.
    pub(super) fn is_planted(&self) -> bool {
        self.is_signal_frame() || *self == Self::CoroutineStart
    }

    pub(super) fn from_row<R: Reader<Offset = usize>>(
        section: &impl UnwindSection<R>,
        cie: &gimli::CommonInformationEntry<R>,
        row: &UnwindTableRow<usize>,
    ) -> Option<Self> {
        if row.register(cie.return_address_register()) == Some(RegisterRule::Undefined) {
            return Some(Self::End(StackEnd::Root));
        }
        let tracked = |register: gimli::Register| {
            (usize::from(register.0) < REGISTER_COUNT).then_some(register.0 as u8)
        };
        let code = |expression: &UnwindExpression<usize>| {
            Some(expression.get(section).ok()?.0.to_slice().ok()?.into())
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Cfa::Register(tracked(*register)?, *offset),
            CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
        };
        let mut restores = Vec::new();
        for (register, rule) in row.registers() {
            let Some(register) = tracked(*register) else { continue };
            let restore = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => Restore::At(*offset),
                RegisterRule::ValOffset(offset) => Restore::Is(*offset),
                RegisterRule::Register(other) => tracked(*other).map_or(Restore::Lost, Restore::In),
                RegisterRule::Expression(expression) => Restore::AtExpression(code(expression)?),
                RegisterRule::ValExpression(expression) => Restore::IsExpression(code(expression)?),
                RegisterRule::Undefined | RegisterRule::Architectural | RegisterRule::Constant(_) => {
                    Restore::Lost
                }
            };
            restores.push((register, restore));
        }
        // Restores that read other registers come first, so that `walk` can tell from the first one
        // whether it has to keep the old values.
        restores.sort_by_key(|(register, restore)| (!restore.reads_registers(), *register));
        Some(Self::Step(Step {
            cfa,
            restores: restores.into(),
            return_address: tracked(cie.return_address_register())?,
            is_signal_frame: cie.is_signal_trampoline(),
            is_inferred: false,
            root_if_zero: None,
        }))
    }
}

impl Restore {
    pub(super) fn reads_registers(&self) -> bool {
        matches!(self, Self::In(_) | Self::AtExpression(_) | Self::IsExpression(_))
    }
}
