//! Finds the programs whose heaps were missed. The kernel reports every exec, and the shim should report after it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use precord_format::{Pid, Remark, Timestamp};

use crate::kernel::HeapObstacle;

/// A remark names at most this many programs.
const MOST_NAMES: usize = 5;
/// A program that began this shortly before the end may still have been loading.
const LOADING_NS: u64 = 1_000_000_000;

struct Exec {
    program: String,
    time: Timestamp,
}

#[derive(Default)]
pub struct Coverage {
    awaited: HashMap<Pid, Exec>,
    missed: BTreeMap<HeapObstacle, BTreeSet<String>>,
}

impl Coverage {
    pub fn await_shim(&mut self, pid: Pid, program: &[u8], time: Timestamp) {
        let program = String::from_utf8_lossy(&crate::secrets::mask_text(program)).into_owned();
        if let Some(earlier) = self.awaited.insert(pid, Exec { program, time }) {
            self.note_missed(earlier, HeapObstacle::NoShim);
        }
    }

    pub fn note_shim(&mut self, pid: Pid, obstacle: Option<HeapObstacle>) {
        if let Some((exec, obstacle)) = self.awaited.remove(&pid).zip(obstacle) {
            self.note_missed(exec, obstacle);
        }
    }

    pub fn give_up_on_exited(&mut self, living: &HashSet<Pid>) {
        self.give_up_on(|pid, _| !living.contains(&pid));
    }

    fn give_up_on(&mut self, is_overdue: impl Fn(Pid, &Exec) -> bool) {
        let overdue: Vec<_> = self.awaited.extract_if(|pid, exec| is_overdue(*pid, exec)).collect();
        for (_, exec) in overdue {
            self.note_missed(exec, HeapObstacle::NoShim);
        }
    }

    fn note_missed(&mut self, exec: Exec, obstacle: HeapObstacle) {
        let programs = self.missed.entry(obstacle).or_default();
        if programs.len() <= MOST_NAMES {
            programs.insert(exec.program);
        }
    }

    pub fn remarks(&mut self, end: Timestamp) -> Vec<Remark> {
        self.give_up_on(|_, exec| exec.time.0 + LOADING_NS < end.0);
        let remark = |(obstacle, programs): (&HeapObstacle, &BTreeSet<String>)| {
            let mut names: Vec<_> = programs.iter().map(String::as_str).collect();
            if let Some(one_too_many) = names.get_mut(MOST_NAMES) {
                *one_too_many = "others";
            }
            let text = format!("The heap of {} is missing, because {}", names.join(", "), obstacle.cause());
            Remark { is_doubt: true, text }
        };
        self.missed.iter().map(remark).collect()
    }
}
