//! Keeps the samples of a thread that starts one short task after another.
//!
//! When the kernel switches from a parent to its child, it may swap their events instead of stopping one set and
//! starting the other. When the child then exits, the parent's progress towards its next sample is lost. A parent to
//! which this happens in every period is never sampled. A *swap guard*, an extra event that is not inherited,
//! prevents the swap. It also makes context switches slower, so only a thread with several exited children gets one.

use crate::event::{SwapGuard, SwapGuardPlan};
use crate::kernel::{Body, Record, ThreadTree};
use crate::sys::event_fd::Scope;

/// A thread gets a guard once this many of its children have exited.
const EXITS_TO_GUARD: u32 = 8;

#[derive(Default)]
struct GuardState {
    exited_children: u32,
    _guard: Option<SwapGuard>,
}

pub struct SwapGuards {
    plan: SwapGuardPlan,
    threads: ThreadTree<GuardState>,
}

impl SwapGuards {
    pub fn new(plan: SwapGuardPlan) -> Self {
        Self { plan, threads: ThreadTree::default() }
    }

    pub fn watch(&mut self, record: &Record) {
        match &record.body {
            Body::Fork { parent } => self.threads.note_birth(record.thread, *parent, GuardState::default()),
            Body::Exit => {
                let exited =
                    self.threads.serial_of(record.thread.tid).and_then(|serial| self.threads.remove(serial));
                let Some(parent) = exited.and_then(|child| self.threads.get_mut(child.parent()?)) else {
                    return;
                };
                parent.state.exited_children = parent.state.exited_children.saturating_add(1);
                if parent.state.exited_children == EXITS_TO_GUARD {
                    // If the kernel refuses, the report still shows how much time has no samples.
                    parent.state._guard = self.plan.open(Scope::Task(parent.thread.tid)).ok();
                }
            }
            _ => {}
        }
    }
}
