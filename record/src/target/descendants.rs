//! The processes that a running target has started already.

use foldhash::{HashMap, HashSet};
use precord_format::{Pid, Tid};

use super::procfs;

#[derive(Debug, Default)]
pub struct Descendants {
    pub watchable: Vec<Pid>,
    /// How many belong to another user or have raised privileges.
    pub forbidden: usize,
}

impl Descendants {
    /// This process and its own children are left out: `precord -p $$` is one of the shell's descendants.
    pub fn of(roots: &[Pid]) -> Self {
        let mut children = HashMap::<Pid, Vec<Pid>>::default();
        for pid in procfs::processes() {
            if let Some(parent) = procfs::parent_of(pid) {
                children.entry(parent).or_default().push(pid);
            }
        }
        let mut seen: HashSet<_> = roots.iter().copied().chain([Pid(std::process::id())]).collect();
        let mut pending = roots.to_vec();
        let mut found = Self::default();
        while let Some(parent) = pending.pop() {
            for &pid in children.get(&parent).into_iter().flatten().filter(|pid| seen.insert(**pid)) {
                pending.push(pid);
                if !procfs::has_living_thread(pid) {
                    continue;
                }
                if procfs::may_inspect(Tid(pid.0)) { found.watchable.push(pid) } else { found.forbidden += 1 }
            }
        }
        found
    }
}
