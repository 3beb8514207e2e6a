//! Which thread a dump belongs to, and whether its counts are the process's own.
//!
//! By default, callgrind dumps once, when a process exits. That causes three problems:
//!
//! - A forked child starts with a copy of its parent's counts, which would be counted twice.
//! - An exec discards the counts.
//! - A new thread reuses the *slot* (valgrind's thread number) of one that has exited, so their counts are merged.
//!
//! So callgrind is told to dump a thread's counts, and reset them, whenever the thread forks, execs, starts or ends.
//! It recognizes these moments by the C library's functions.

use foldhash::HashMap;
use precord_format::{Pid, Tid};

use super::dump::Dump;

/// Callgrind dumps only at a function that is not on the stack already. `clone` is at the root of every thread but the
/// main one, so its callers are listed too. `system` and `popen` call `posix_spawn`.
pub const FORK_FUNCTIONS: [&str; 7] =
    ["fork", "_Fork", "vfork", "posix_spawn", "posix_spawnp", "clone", "__clone"];
pub const EXEC_FUNCTIONS: [&str; 3] = ["execve", "execveat", "fexecve"];
/// glibc calls these near the start and the end of each thread. They are exported, so a stripped glibc has them too.
pub const THREAD_START_FUNCTION: &str = "__ctype_init";
pub const THREAD_END_FUNCTION: &str = "__call_tls_dtors";

/// Why callgrind dumped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trigger {
    Fork,
    Exec,
    ThreadStart,
    ThreadEnd,
    /// The process exits. Callgrind then writes a dump for every slot.
    Exit,
    /// The program asked for the dump itself.
    #[default]
    Other,
}

impl Trigger {
    /// The description is the option that caused the dump, such as `--dump-before=fork`.
    pub fn from_description(description: &str) -> Self {
        match description.split(['=', '@']).nth(1) {
            Some(function) if FORK_FUNCTIONS.contains(&function) => Self::Fork,
            Some(function) if EXEC_FUNCTIONS.contains(&function) => Self::Exec,
            Some(THREAD_START_FUNCTION) => Self::ThreadStart,
            Some(THREAD_END_FUNCTION) => Self::ThreadEnd,
            None if description == "Program termination" => Self::Exit,
            _ => Self::Other,
        }
    }
}

/// Callgrind does not give the kernel's tids. A main thread takes its pid, and the others are numbered from 2.
#[derive(Default)]
pub struct ThreadNumbers {
    /// How many numbers have been used up.
    given: u32,
}

impl ThreadNumbers {
    fn next(&mut self, pid: Pid) -> Tid {
        self.given += 1;
        if self.given + 1 == pid.0 { self.next(pid) } else { Tid(self.given + 1) }
    }
}

/// The thread that has a slot now.
struct Occupant {
    tid: Tid,
    has_ended: bool,
}

/// Maps one process's slots to threads. It must be given the dumps in order.
pub struct Slots {
    pid: Pid,
    is_forked: bool,
    /// The main thread's slot. In a forked process it is the slot of the thread that called fork, and is `None` until
    /// the first dump shows it.
    main: Option<u32>,
    others: HashMap<u32, Occupant>,
    /// The process was forked without one of `FORK_FUNCTIONS`, so it still has its parent's counts.
    pub repeats_parent: bool,
}

impl Slots {
    pub fn new(pid: Pid, is_forked: bool) -> Self {
        let main = if is_forked { None } else { Some(1) };
        Self { pid, is_forked, main, others: HashMap::default(), repeats_parent: false }
    }

    /// `None` if the dump only holds what a forked process inherited from another thread of its parent.
    pub fn thread_of(&mut self, dump: &Dump, numbers: &mut ThreadNumbers) -> Option<Tid> {
        if self.main.is_none()
            && dump.trigger != Trigger::ThreadStart
            && !self.others.contains_key(&dump.slot)
        {
            self.main = Some(dump.slot);
            // `clone` is on the stack of every thread but the one in slot 1, so only there does it prove a fork.
            let triggered_dump_at_fork = |function: &&str| dump.slot == 1 || !function.ends_with("clone");
            self.repeats_parent = !dump.fork_functions.iter().any(triggered_dump_at_fork);
        }
        if self.main == Some(dump.slot) {
            return Some(Tid(self.pid.0));
        }
        let previous = self.others.get(&dump.slot).map(|occupant| occupant.tid);
        if previous.is_none() && self.is_forked && dump.trigger == Trigger::Exit {
            return None;
        }
        if dump.trigger == Trigger::ThreadStart {
            // The dump holds what the slot's previous thread did last, and a few instructions of the new one.
            let tid = numbers.next(self.pid);
            self.others.insert(dump.slot, Occupant { tid, has_ended: false });
            return if self.is_forked { previous } else { previous.or(Some(tid)) };
        }
        let new = || Occupant { tid: numbers.next(self.pid), has_ended: false };
        let occupant = self.others.entry(dump.slot).or_insert_with(new);
        occupant.has_ended |= matches!(dump.trigger, Trigger::ThreadEnd | Trigger::Exec);
        Some(occupant.tid)
    }

    /// How many threads have neither ended nor called exec. An exec would discard their counts.
    pub fn running_threads(&self) -> usize {
        self.others.values().filter(|occupant| !occupant.has_ended).count()
    }
}
