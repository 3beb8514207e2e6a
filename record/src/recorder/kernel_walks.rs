//! The recorder's part in unwinding in the kernel. `live::bpf` has the program.
//!
//! A sample that comes with a copy of its stack teaches the program the rules of its frames. A stack that the program
//! has unwound is confirmed against the process's mappings as they were at the sample's time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use precord_format::{Remark, StackEnd, Tid};

use super::Recorder;
use super::mapped_code::MappedCode;
use super::stack::Stack;
use super::tasks::Process;
use crate::kernel::{UserState, WalkedStack};
use crate::unwind::rule_table::{MOST_FRAMES, RuleTable};
use crate::unwind::{Architecture, Code, KnownRules, RuntimeFrame, Walk};

/// The verifier takes milliseconds over the program, which a recording with fewer stacks would not win back.
const COPIES_BEFORE_LOADING: u64 = 20;

/// All recorders of one recording share this.
#[derive(Default)]
pub struct KernelWalks {
    /// Empty until the program is loaded.
    table: OnceLock<RuleTable>,
    /// How many stacks the program could have learnt from, had it been loaded.
    untaught: AtomicU64,
    /// Whether the program's stacks come with a copy, to be checked against the full walk.
    is_checking: bool,
    copied: AtomicU64,
    walked: AtomicU64,
    /// Those of `walked` that were cut, because a rule was out of date.
    cut: AtomicU64,
    checked: AtomicU64,
    /// Those of `checked` that the full walk contradicts.
    different: AtomicU64,
}

impl Recorder {
    pub fn share_rules_through(&mut self, walks: Arc<KernelWalks>) {
        self.resolver.stack.kernel_walks = Some(walks);
    }
}

/// Whether the program must leave the process's samples alone.
///
/// - An interpreter's frames are found from registers and stack slots. It is recognized when its binary is mapped. So
///   none of its rules is ever taught, and rules from before cannot lead through it.
/// - A JVM reuses the memory of its code without a change of mappings.
/// - A process that has replaced code faster than we could follow is likely to do so again.
fn needs_copies(process: &Process) -> bool {
    process.runtime.is_some() || process.jvm.is_some() || process.has_outrun_rules
}

impl Stack {
    /// Call this when a copy has been unwound into `frames`.
    pub(super) fn teach_kernel(
        &mut self,
        architecture: &Architecture,
        tid: Tid,
        process: &Process,
        code: &mut MappedCode,
        end: StackEnd,
    ) {
        let Some(walks) = &self.kernel_walks else { return };
        walks.copied.fetch_add(1, Relaxed);
        let Some(table) = walks.table.get() else {
            walks.untaught.fetch_add(u64::from(end == StackEnd::Root && !needs_copies(process)), Relaxed);
            return;
        };
        let frames = &self.frames[self.in_kernel..];
        let mut rules = KnownRules { architecture, code, shortcuts: &mut self.shortcuts };
        // On a stack that is too deep, the program would spend a long time before it gave up.
        if needs_copies(process) || frames.len() > MOST_FRAMES || end == StackEnd::CopyLimit {
            table.remove_thread(tid);
        } else if end == StackEnd::Root && rules.teach(frames, table) {
            table.add_thread(tid, code.version(), architecture.address_mask(code));
        }
    }

    /// Appends the frames that the program has found, and says why there are no more.
    pub(super) fn take_walked(
        &mut self,
        architecture: &Architecture,
        tid: Tid,
        process: &Process,
        code: &mut MappedCode,
        walked: &WalkedStack,
        copy: Option<&UserState>,
    ) -> StackEnd {
        let mut rules = KnownRules { architecture, code, shortcuts: &mut self.shortcuts };
        let end = rules.confirm(walked, &mut self.frames);
        let Some(walks) = &self.kernel_walks else { return end };
        walks.walked.fetch_add(1, Relaxed);
        if end != StackEnd::Root {
            walks.cut.fetch_add(1, Relaxed);
        }
        if let Some(copy) = copy {
            walks.check(&mut rules, copy, &self.frames[self.in_kernel..], end);
        }
        // After any change of mappings, the thread learns its rules anew.
        if let Some(table) = walks.table.get()
            && (needs_copies(process) || end != StackEnd::Root || !table.has_thread(tid, code.version()))
        {
            table.remove_thread(tid);
        }
        end
    }
}

impl KernelWalks {
    pub fn new(is_checking: bool) -> Self {
        Self { is_checking, ..Self::default() }
    }

    pub fn is_walker_wanted(&self) -> bool {
        self.untaught.load(Relaxed) >= COPIES_BEFORE_LOADING
    }

    pub fn set_table(&self, table: RuleTable) {
        self.table.get_or_init(|| table);
    }

    fn check(
        &self,
        rules: &mut KnownRules<MappedCode>,
        copy: &UserState,
        found: &[RuntimeFrame],
        end: StackEnd,
    ) {
        let mut expected = Vec::new();
        let walk = Walk::new(rules.architecture, copy, rules.code);
        let expected_end = walk.map(|walk| walk.unwind(rules.code, &mut expected).0);
        let agrees = match (end, expected_end) {
            (StackEnd::Root, Some(StackEnd::Root)) => found == expected,
            // The program reads only the pages that it needs, so it can get further than the copy.
            (_, Some(StackEnd::CopyLimit | StackEnd::PageAbsent)) => {
                found.iter().zip(&expected).all(|(a, b)| a == b)
            }
            (StackEnd::Root, _) => false,
            _ => expected.starts_with(found),
        };
        self.checked.fetch_add(1, Relaxed);
        self.different.fetch_add(u64::from(!agrees), Relaxed);
    }

    /// Which way the stacks have come, for `preport info`.
    pub fn remarks(&self) -> Vec<Remark> {
        let [copied, walked, cut, checked, different] =
            [&self.copied, &self.walked, &self.cut, &self.checked, &self.different]
                .map(|count| count.load(Relaxed));
        let text =
            format!("BPF unwound {walked} stacks in the kernel ({cut} were cut), and {copied} were copied");
        let mut remarks = vec![Remark { is_doubt: false, text }];
        if self.is_checking {
            let text =
                format!("{checked} stacks from BPF were checked against a copy, and {different} differed");
            remarks.push(Remark { is_doubt: different > 0, text });
        }
        remarks
    }
}
