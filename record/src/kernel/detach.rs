//! Tells when the kernel detaches a task's events as it starts a program that its user may not inspect.
//!
//! That is a setuid, setgid or execute-only program, or one with file capabilities. The kernel reports the exec,
//! and then an exit, before the program has been mapped.

use foldhash::HashMap;
use precord_format::Tid;

use super::{Body, Record};

pub const WHY_DETACHED: &str =
    "it is setuid, setgid or execute-only, or has capabilities, so the kernel detached the events";

#[derive(Default)]
pub struct DetachWatch {
    /// The tasks that have called exec and mapped nothing yet, with their new names.
    starting: HashMap<Tid, Vec<u8>>,
}

impl DetachWatch {
    /// The program's name, if this record is an exit record that the kernel sent because it detached the events.
    pub fn handle(&mut self, record: &Record) -> Option<String> {
        let tid = record.thread.tid;
        match &record.body {
            Body::Name { name, exec: true } => {
                self.starting.insert(tid, name.clone());
            }
            Body::Map(_) => {
                self.starting.remove(&tid);
            }
            Body::Gap => self.starting.clear(),
            Body::Exit => {
                return self.starting.remove(&tid).map(|name| String::from_utf8_lossy(&name).into());
            }
            _ => {}
        }
        None
    }
}
