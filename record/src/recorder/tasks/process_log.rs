//! The facts about processes that are waiting to be written.

use foldhash::HashMap;
use precord_format::{Chunk, Pid, ProcessFacts};

/// A command line has at most a few KiB, so this many rows stay well under the limits on a chunk's size.
const ROWS_PER_CHUNK: usize = 256;

#[derive(Default)]
pub struct ProcessLog {
    unwritten: Vec<ProcessFacts>,
    /// With `--keep-last`, all that is known of each living process. Every segment repeats it, because the earlier
    /// segments will be dropped.
    of_living: Option<HashMap<Pid, ProcessFacts>>,
}

impl ProcessLog {
    pub fn repeat_in_each_segment(&mut self) {
        self.of_living = Some(HashMap::default());
    }

    pub fn add(&mut self, facts: ProcessFacts, is_living: bool) {
        if let Some(of_living) = self.of_living.as_mut().filter(|_| is_living) {
            let known = of_living.remove(&facts.pid).unwrap_or_default();
            let new = facts.clone();
            let merged = ProcessFacts {
                parent: new.parent.or(known.parent),
                // A title belongs to the program that set it.
                title: new.title.or(known.title.filter(|_| new.command.is_none())),
                command: new.command.or(known.command),
                age_ns: None,
                ..new
            };
            of_living.insert(facts.pid, merged);
        }
        self.unwritten.push(facts);
    }

    pub fn forget(&mut self, pid: Pid) {
        if let Some(of_living) = &mut self.of_living {
            of_living.remove(&pid);
        }
    }

    /// Queues again what is known of the living processes, and returns their pids.
    pub fn repeat(&mut self) -> Vec<Pid> {
        let known = self.of_living.iter().flat_map(HashMap::values);
        self.unwritten.extend(known.clone().cloned());
        known.map(|facts| facts.pid).collect()
    }

    pub fn unwritten_rows(&self) -> usize {
        self.unwritten.len()
    }

    pub fn take_chunks(&mut self) -> Vec<Chunk> {
        let rows = std::mem::take(&mut self.unwritten);
        rows.chunks(ROWS_PER_CHUNK).map(|rows| Chunk::Processes(rows.to_vec())).collect()
    }
}
