//! Keeps the samples of a thread that starts one short task after another.
//!
//! A child that has traded events with its parent exits with the period that the parent had begun, and a parent that
//! loses each one is never sampled. An anchor makes switches slower, so only such parents get one.

use foldhash::HashMap;
use precord_format::Tid;

use crate::event::anchor;
use crate::kernel::{Body, Record};
use crate::sys::event_fd::EventFd;

const EXITS_TO_ANCHOR: u32 = 8;

#[derive(Default)]
struct Parent {
    exits: u32,
    anchor: Option<EventFd>,
}

#[derive(Default)]
pub struct Anchors {
    parent_of: HashMap<Tid, Tid>,
    parents: HashMap<Tid, Parent>,
}

impl Anchors {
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
                let Some(parent) = self.parents.get_mut(&tid).filter(|parent| parent.exits < EXITS_TO_ANCHOR)
                else {
                    return;
                };
                parent.exits += 1;
                if parent.exits == EXITS_TO_ANCHOR {
                    // If this is refused, the report still tells of the time that has no samples.
                    parent.anchor = anchor(tid);
                }
            }
            _ => {}
        }
    }
}
