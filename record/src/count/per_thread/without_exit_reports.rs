//! For kernels that send no exit reports.
//!
//! Every thread has counters of its own, which are the only source of its counts. The remainder is what the descendants
//! did between their births and the opening of their counters.

use foldhash::HashSet;

use super::strategy::{Assignment, Claims};
use super::thread::{ThreadCounts, finalize};
use super::{Counters, ExitReport, RootId, Strategy};
use crate::kernel::ThreadNode;

#[derive(Default)]
pub struct WithoutExitReports {
    /// The remainders of these roots include what exited descendants did before their own counters were opened.
    roots_with_exited_descendants: HashSet<RootId>,
}

impl Strategy for WithoutExitReports {
    fn note_exit(&mut self, thread: &mut ThreadNode<ThreadCounts>, counters: &mut dyn Counters) {
        finalize(thread, counters);
        if !thread.state.is_root {
            // It may have exited before its counters could be opened.
            thread.state.is_never_measured = !thread.state.has_counts();
            if let Some(root) = thread.state.root {
                self.roots_with_exited_descendants.insert(root);
            }
        }
    }

    /// Does nothing: with this strategy, the counters do not ask for exit reports.
    fn note_exit_report(&mut self, _: &mut ThreadNode<ThreadCounts>, _: ExitReport, _: &mut dyn Counters) {}

    fn assign_remainder(&self, claims: &Claims) -> Assignment {
        let has_other_contributors =
            claims.has_lost_records || self.roots_with_exited_descendants.contains(&claims.root);
        let owner = match &claims.claimants[..] {
            [] if !has_other_contributors => Some(claims.root_serial),
            [only] if !has_other_contributors => Some(only.serial),
            _ => None,
        };
        Assignment { owner, is_difference: true }
    }

    fn why_unattributed(&self) -> &'static str {
        "this kernel does not report a thread's counts when it exits, so each thread is counted from when pstat hears \
         of it; what came before is in [unattributed]"
    }
}
