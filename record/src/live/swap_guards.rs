//! Keeps the samples of a thread that starts one short task after another.
//!
//! A child that has swapped events with its parent exits with the period that the parent had begun. A parent that
//! loses each period that way is never sampled. A guard makes switches slower, so only such parents get one.

use foldhash::HashMap;
use precord_format::Tid;

use crate::event::{SwapGuard, SwapGuardPlan};
use crate::kernel::{Body, Record};
use crate::sys::event_fd::Scope;

const EXITS_TO_GUARD: u32 = 8;

#[derive(Default)]
struct Parent {
    exits: u32,
    guard: Option<SwapGuard>,
}

pub struct SwapGuards {
    plan: SwapGuardPlan,
    parent_of: HashMap<Tid, Tid>,
    parents: HashMap<Tid, Parent>,
}

impl SwapGuards {
    pub fn new(plan: SwapGuardPlan) -> Self {
        Self { plan, parent_of: HashMap::default(), parents: HashMap::default() }
    }

    pub fn watch(&mut self, record: &Record) {
        let tid = record.thread.tid;
        match &record.body {
            Body::Fork { parent } => {
                self.parent_of.insert(tid, parent.tid);
                self.parents.entry(parent.tid).or_default();
            }
            Body::Exit => {
                self.parents.remove(&tid);
                let Some(tid) = self.parent_of.remove(&tid) else { return };
                let Some(parent) = self.parents.get_mut(&tid) else { return };
                parent.exits = parent.exits.saturating_add(1);
                if parent.exits == EXITS_TO_GUARD {
                    // If this is refused, the report still tells of the time that has no samples.
                    parent.guard = self.plan.open(Scope::Task(tid)).ok();
                }
            }
            _ => {}
        }
    }
}
