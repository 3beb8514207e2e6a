//! Gives the BPF program its rules, and confirms the stacks that it has unwound with them.

use precord_format::{FrameKind, StackEnd, UnwindMethod};

use super::rule_table::{PackedRule, RuleTable};
use super::{Architecture, Code, RuntimeFrame, Shortcuts};
use crate::kernel::WalkedStack;

/// Of a large function, only this many bytes on either side of a frame's address are entered at once.
const RANGE_BYTES: u64 = 2048;

/// The present rules of one process.
pub struct KnownRules<'a, C> {
    pub architecture: &'a Architecture,
    pub code: &'a mut C,
    pub shortcuts: &'a mut Shortcuts,
}

impl<C: Code> KnownRules<'_, C> {
    fn rule(&mut self, frame: RuntimeFrame) -> Option<PackedRule> {
        PackedRule::of(self.shortcuts.get(self.architecture, self.code, frame))
    }

    /// Enters the rules of a stack's frames, innermost first, up to the first that the program cannot apply.
    /// Returns whether it could apply them all.
    pub fn teach(&mut self, frames: &[RuntimeFrame], table: &RuleTable) -> bool {
        let version = self.code.version();
        for &frame in frames {
            let Some(rule) = self.rule(frame) else { return false };
            if table.find(version, frame) == Some(rule) {
                continue;
            }
            table.add(version, frame, rule);
            if let Some(row) = self.code.addresses_with_same_rule(frame) {
                let start = row.start.max(frame.address.saturating_sub(RANGE_BYTES));
                table.add_range(version, start..row.end.min(frame.address.saturating_add(RANGE_BYTES)), rule);
            }
        }
        true
    }

    /// Appends the frames of a stack that the program has unwound, as far as it used the rules that hold now.
    ///
    /// The program computes as the quick walk does. So up to the first frame whose rule differs, each frame is what the
    /// recorder would have found.
    pub fn confirm(&mut self, walked: &WalkedStack, frames: &mut Vec<RuntimeFrame>) -> StackEnd {
        let address_mask = self.architecture.address_mask(self.code);
        for (depth, found) in walked.frames.iter().enumerate() {
            let (address, kind, method) = match depth {
                0 => (found.address, FrameKind::Exact, UnwindMethod::Sampled),
                _ => (found.address & address_mask, FrameKind::Return, UnwindMethod::Tables),
            };
            let frame = RuntimeFrame { address, kind, method };
            let rule = self.rule(frame);
            // Without a rule, a caller's address may be no return address at all.
            if depth == 0 || rule.is_some() {
                frames.push(frame);
            }
            if rule == Some(PackedRule::ROOT) {
                return StackEnd::Root;
            }
            if rule != Some(PackedRule(found.rule).without_range()) {
                break;
            }
        }
        StackEnd::CodeChanged
    }
}
