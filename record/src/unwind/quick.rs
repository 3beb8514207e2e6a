//! A fast walk for nearly all stacks: those in which each frame is at a fixed offset from the stack or frame pointer.
//!
//! It follows no other register, and gives up at anything unusual. When it succeeds, it finds what `walk` would.

use precord_format::{FrameKind, StackEnd, UnwindMethod};

use super::Architecture;
use super::rule::{Cfa, Restore, Rule};
use super::walk::{Code, MAX_FRAMES, RuntimeFrame, Walk};

/// A rule, cut down to what the fast walk needs. Slots are offsets from the top of the frame (the CFA). A slot of 0
/// means that the register is not saved.
#[derive(Clone, Copy, Default)]
pub(super) enum Shortcut {
    /// The rule needs the full walk.
    #[default]
    None,
    Root,
    Step {
        is_by_frame_pointer: bool,
        size: i32,
        return_slot: i16,
        frame_pointer_slot: i16,
    },
}

impl Shortcut {
    fn of(architecture: &Architecture, rule: &Rule) -> Option<Self> {
        let step = match rule {
            Rule::End(StackEnd::Root) => return Some(Self::Root),
            Rule::Step(step) if !step.is_signal_frame && !step.is_inferred && step.root_if_zero.is_none() => {
                step
            }
            _ => return None,
        };
        let Architecture { stack_pointer, frame_pointer, program_counter, link_register, .. } = *architecture;
        let slot = |wanted| match step.restores.iter().find(|(register, _)| *register == wanted) {
            None => Some(0),
            Some((_, Restore::At(offset @ ..0))) => i16::try_from(*offset).ok(),
            Some(_) => None,
        };
        let Cfa::Register(base, size) = step.cfa else { return None };
        let return_slot = slot(step.return_address).filter(|slot| *slot != 0 || link_register.is_some())?;
        let is_usual = [stack_pointer, frame_pointer].contains(&base)
            && step.return_address == link_register.unwrap_or(program_counter)
            && slot(stack_pointer) == Some(0);
        is_usual.then_some(Self::Step {
            is_by_frame_pointer: base == frame_pointer,
            size: size.try_into().ok()?,
            return_slot,
            frame_pointer_slot: slot(frame_pointer)?,
        })
    }
}

/// The shortcuts for the addresses that were met lately, in any process.
pub struct Shortcuts(Vec<CacheEntry>);

#[derive(Clone, Copy, Default)]
struct CacheEntry {
    /// The address shifted left by one. The low bit is set for `FrameKind::Exact`.
    key: u64,
    code_version: u32,
    shortcut: Shortcut,
}

impl Default for Shortcuts {
    fn default() -> Self {
        Self(vec![Default::default(); 1 << Self::BITS])
    }
}

impl Shortcuts {
    const BITS: u32 = 14;

    #[inline]
    pub(super) fn get(
        &mut self,
        architecture: &Architecture,
        code: &mut impl Code,
        frame: RuntimeFrame,
    ) -> Shortcut {
        let Some(doubled) = frame.address.checked_mul(2) else { return Shortcut::None };
        let (key, version) = (doubled | u64::from(frame.kind == FrameKind::Exact), code.version());
        // Fibonacci hashing: the product's top bits are the index.
        let hash = (key ^ u64::from(version) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let entry = &mut self.0[(hash >> (64 - Self::BITS)) as usize];
        if (entry.key, entry.code_version) != (key, version) {
            let rule = code.rule(frame.address, frame.kind);
            let shortcut = rule.and_then(|rule| Shortcut::of(architecture, &rule)).unwrap_or_default();
            *entry = CacheEntry { key, code_version: version, shortcut };
        }
        entry.shortcut
    }
}

/// Where a thread's last stack had its return addresses. The next stack probably has them in the same places, so those
/// are prefetched.
#[derive(Default)]
pub struct Trail(Vec<u64>);

/// Appends the callers of the sampled frame. `None` if the root is not reached. The caller must then discard the
/// appended frames.
pub fn walk_to_root(
    walk: &Walk,
    code: &mut impl Code,
    shortcuts: &mut Shortcuts,
    trail: &mut Trail,
    frames: &mut Vec<RuntimeFrame>,
) -> Option<()> {
    const INNERMOST_BYTES: usize = 1024;
    let Walk { architecture, ref registers, ref stack, address_mask, sampled: mut frame, .. } = *walk;
    let as_before = trail.0.drain(..).map(|address| address.wrapping_sub(stack.start) as usize);
    stack.bytes.prefetch((0..INNERMOST_BYTES).step_by(64).chain(as_before));
    let word = |address: u64| stack.bytes.word(address.checked_sub(stack.start)?.try_into().ok()?);
    let (mut floor, mut frame_pointer) = (stack.start, registers.get(architecture.frame_pointer));
    let mut link = architecture.link_register.and_then(|register| registers.get(register));
    for _ in 1..MAX_FRAMES {
        let (is_by_frame_pointer, size, return_slot, frame_pointer_slot) =
            match shortcuts.get(architecture, code, frame) {
                Shortcut::None => return None,
                Shortcut::Root => return Some(()),
                Shortcut::Step { is_by_frame_pointer, size, return_slot, frame_pointer_slot } => {
                    (is_by_frame_pointer, size, return_slot, frame_pointer_slot)
                }
            };
        let top = if is_by_frame_pointer { frame_pointer? } else { floor }.wrapping_add_signed(size.into());
        if top < floor || top == floor && frame.kind != FrameKind::Exact {
            return None;
        }
        let return_at = top.wrapping_add_signed(return_slot.into());
        let frame_pointer_at = top.wrapping_add_signed(frame_pointer_slot.into());
        // A slot below the stack pointer has been popped by an epilogue, so the register holds the value already.
        if frame_pointer_slot != 0 && frame_pointer_at >= stack.start {
            frame_pointer = word(frame_pointer_at);
        }
        let in_register = link.take();
        let address = if return_slot == 0 { in_register? } else { word(return_at)? } & address_mask;
        frame = RuntimeFrame { address, kind: FrameKind::Return, method: UnwindMethod::Tables };
        frames.push(frame);
        trail.0.push(return_at);
        floor = top;
    }
    None
}
