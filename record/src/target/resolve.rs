//! From what the user named to the tasks and CPUs that events are opened on.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use precord_format::{CpuTime, Pid, Tid};

use super::descendants::Descendants;
use super::{TargetError, parse_cpu_list, procfs};
use crate::kernel::Thread;
use crate::sys::event_fd::Scope;

#[derive(Debug)]
pub enum Who {
    /// A child that has not yet called exec, with all that it starts.
    Command(Pid),
    /// Running processes, with all that they start.
    Processes {
        pids: Vec<Pid>,
        /// The processes that they had started already. `None` with `--no-descendants`.
        descendants: Option<Descendants>,
    },
    /// These threads alone.
    Threads(Vec<Thread>),
    /// Every task on the machine.
    Everyone,
    /// A cgroup's path, and its open directory.
    Cgroup(PathBuf, File),
}

impl Who {
    pub fn processes(ids: &[u32], with_descendants: bool) -> Result<Self, TargetError> {
        let mut pids: Vec<_> =
            find_threads(ids, TargetError::NoSuchProcess)?.iter().map(|thread| thread.pid).collect();
        pids.dedup();
        if let Some(pid) = pids.iter().find(|pid| !procfs::has_living_thread(**pid)) {
            return Err(TargetError::ProcessExited(pid.0));
        }
        Ok(Self::Processes { descendants: with_descendants.then(|| Descendants::of(&pids)), pids })
    }

    pub fn threads(ids: &[u32]) -> Result<Self, TargetError> {
        find_threads(ids, TargetError::NoSuchThread).map(Self::Threads)
    }

    /// A directory, or a name under the hierarchy that has the perf_event controller.
    pub fn cgroup(name: &Path) -> Result<Self, TargetError> {
        let root = cgroup_root().ok_or(TargetError::NoCgroupHierarchy)?;
        let path = root.join(name.strip_prefix(&root).or(name.strip_prefix("/")).unwrap_or(name));
        let is_cgroup = fs::metadata(path.join("cgroup.procs"));
        match is_cgroup.and_then(|_| File::open(&path)) {
            Ok(directory) => Ok(Self::Cgroup(path, directory)),
            Err(error) => Err(TargetError::Cgroup { path, error }),
        }
    }
}

/// Where the perf_event controller is mounted. It is in version 2's hierarchy unless a version 1 hierarchy has it.
fn cgroup_root() -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    let mut version_2 = None;
    for line in String::from_utf8_lossy(&mounts).lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [_, path, "cgroup", options, ..] if options.contains("perf_event") => return Some(path.into()),
            [_, path, "cgroup2", ..] if version_2.is_none() => version_2 = Some(path.into()),
            _ => {}
        }
    }
    version_2
}

fn processes_in(cgroup: &Path) -> Vec<Pid> {
    let own = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let below = fs::read_dir(cgroup).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    own.lines()
        .filter_map(|pid| pid.parse().ok().map(Pid))
        .chain(below.flat_map(|entry| processes_in(&entry.path())))
        .collect()
}

fn find_threads(ids: &[u32], not_found: fn(u32) -> TargetError) -> Result<Vec<Thread>, TargetError> {
    let thread = |&id: &u32| match procfs::process_of(Tid(id)) {
        Some(pid) => Ok(Thread { pid, tid: Tid(id) }),
        None => Err(not_found(id)),
    };
    let mut threads = ids.iter().map(thread).collect::<Result<Vec<_>, _>>()?;
    threads.sort_by_key(|thread| (thread.pid, thread.tid));
    threads.dedup();
    Ok(threads)
}

pub fn online_cpus() -> Result<Vec<u32>, TargetError> {
    const ONLINE: &str = "/sys/devices/system/cpu/online";
    let list =
        fs::read_to_string(ONLINE).map_err(|error| error.to_string()).and_then(|list| parse_cpu_list(&list));
    list.map_err(|problem| TargetError::UnknownCpus { path: ONLINE, problem })
}

#[derive(Debug)]
pub struct Target {
    pub who: Who,
    /// The CPUs that the user chose, or else all that are online, since a task can widen its affinity at any time.
    pub cpus: Vec<u32>,
    pub are_cpus_chosen: bool,
}

impl Target {
    pub fn new(who: Who, chosen_cpus: Option<Vec<u32>>) -> Result<Self, TargetError> {
        let online = online_cpus()?;
        if let Some(&cpu) = chosen_cpus.iter().flatten().find(|cpu| !online.contains(cpu)) {
            return Err(TargetError::CpuOffline { cpu, highest: online[online.len() - 1] });
        }
        Ok(Self { who, are_cpus_chosen: chosen_cpus.is_some(), cpus: chosen_cpus.unwrap_or(online) })
    }

    /// The target in words, such as "process 12 (app)". Empty for a launched command.
    pub fn describe(&self) -> String {
        let list =
            |ids: &mut dyn Iterator<Item = u32>| ids.map(|id| id.to_string()).collect::<Vec<_>>().join(",");
        let named = |id: u32| {
            procfs::name(Tid(id))
                .map(|name| format!(" ({})", String::from_utf8_lossy(&crate::secrets::mask_text(&name))))
        };
        let who = match &self.who {
            Who::Command(_) => return String::new(),
            Who::Processes { pids, .. } if pids.len() == 1 => {
                format!("process {}{}", pids[0].0, named(pids[0].0).unwrap_or_default())
            }
            Who::Processes { pids, .. } => format!("processes {}", list(&mut pids.iter().map(|pid| pid.0))),
            Who::Threads(threads) => {
                format!("thread {}", list(&mut threads.iter().map(|thread| thread.tid.0)))
            }
            Who::Everyone => "the whole machine".into(),
            Who::Cgroup(path, _) => format!("cgroup {}", path.display()),
        };
        let who = match self.descendant_count() {
            0 => who,
            1 => format!("{who} and 1 descendant"),
            count => format!("{who} and {count} descendants"),
        };
        if self.are_cpus_chosen {
            format!("{who} on CPU {}", list(&mut self.cpus.iter().copied()))
        } else {
            who
        }
    }

    /// How many descendant processes existed when the target was resolved, and are watched with it.
    pub fn descendant_count(&self) -> usize {
        match &self.who {
            Who::Processes { descendants: Some(descendants), .. } => descendants.watchable.len(),
            _ => 0,
        }
    }

    /// A warning if this user lacks permission to watch some descendants.
    pub(crate) fn warning_about_forbidden_descendants(&self) -> Option<String> {
        let Who::Processes { descendants: Some(Descendants { forbidden: count @ 1.., .. }), .. } = &self.who
        else {
            return None;
        };
        let are = if *count == 1 { "is" } else { "are" };
        Some(format!(
            "{count} of the target's descendants {are} left out, being another user's or having raised privileges; run with sudo"
        ))
    }

    /// The scope of a target that is watched CPU by CPU, and not task by task.
    pub(crate) fn cpu_scope(&self) -> Option<Scope<'_>> {
        match &self.who {
            Who::Everyone => Some(Scope::AllTasks),
            Who::Cgroup(_, directory) => Some(Scope::Cgroup(directory.as_fd())),
            _ => None,
        }
    }

    /// Whether it is a command that we have started.
    pub fn is_launched(&self) -> bool {
        matches!(self.who, Who::Command(_))
    }

    /// Whether it is watched task by task, and not CPU by CPU.
    pub fn is_watched_per_task(&self) -> bool {
        self.cpu_scope().is_none()
    }

    /// A scope on which to try whether an event opens.
    pub(crate) fn trial_scope(&self) -> Scope<'_> {
        if let Some(scope) = self.cpu_scope() {
            return scope;
        }
        let living = self.threads().into_iter().find(|thread| procfs::is_alive(thread.tid));
        living.map_or(Scope::ThisThread, |thread| Scope::Task(thread.tid))
    }

    /// Whether events pass to the threads and processes that the target starts.
    pub(crate) fn is_inherited(&self) -> bool {
        matches!(self.who, Who::Command(_) | Who::Processes { .. })
    }

    /// The target's current threads.
    pub(crate) fn threads(&self) -> Vec<Thread> {
        match &self.who {
            Who::Command(pid) => vec![Thread::main_of(*pid)],
            Who::Threads(threads) => threads.clone(),
            Who::Processes { .. } | Who::Everyone | Who::Cgroup(..) => self.threads_of_its_processes(),
        }
    }

    /// All threads of the target's processes, even under `-t`. Any of them can map a library that a sampled thread
    /// uses.
    pub(crate) fn threads_of_its_processes(&self) -> Vec<Thread> {
        let mut pids = match &self.who {
            Who::Command(_) => return self.threads(),
            Who::Processes { pids, descendants: None } => pids.clone(),
            // Descendants are looked up again, because more may have started since the target was resolved.
            Who::Processes { pids, .. } => [pids.clone(), Descendants::of(pids).watchable].concat(),
            Who::Threads(threads) => threads.iter().map(|thread| thread.pid).collect(),
            Who::Everyone | Who::Cgroup(..) => procfs::processes(),
        };
        pids.dedup();
        pids.into_iter()
            .flat_map(|pid| procfs::threads(pid).into_iter().map(move |tid| Thread { pid, tid }))
            .collect()
    }

    /// For the whole machine or a cgroup, a target that lists its current processes. `None` for other targets.
    pub fn as_tasks(&self) -> Option<Self> {
        let mut pids = match &self.who {
            Who::Everyone => procfs::processes(),
            Who::Cgroup(path, _) => processes_in(path),
            _ => return None,
        };
        pids.retain(|pid| pid.0 != std::process::id());
        Some(Self {
            who: Who::Processes { pids, descendants: None },
            cpus: self.cpus.clone(),
            are_cpus_chosen: self.are_cpus_chosen,
        })
    }

    /// Whether the target was given with `-p` or `-t`, and all those tasks have exited.
    pub fn is_gone(&self) -> bool {
        match &self.who {
            Who::Processes { pids, .. } => !pids.iter().copied().any(procfs::has_living_thread),
            Who::Threads(threads) => !threads.iter().any(|thread| procfs::is_alive(thread.tid)),
            _ => false,
        }
    }

    /// The CPU time that the target's tasks have used since they started. `None` for the whole machine or a cgroup.
    pub fn cpu_time(&self) -> Option<CpuTime> {
        let parts: Vec<_> = match &self.who {
            Who::Command(pid) => vec![procfs::process_cpu_time(*pid)],
            Who::Processes { pids, descendants } => {
                // A descendant that has exited and been waited for is included in its parent's time.
                let living =
                    descendants.as_ref().map(|_| Descendants::of(pids).watchable).unwrap_or_default();
                let of_descendants = living.into_iter().filter_map(procfs::process_cpu_time).map(Some);
                pids.iter().copied().map(procfs::process_cpu_time).chain(of_descendants).collect()
            }
            Who::Threads(threads) => {
                threads.iter().map(|thread| procfs::thread_cpu_time(thread.tid)).collect()
            }
            Who::Everyone | Who::Cgroup(..) => return None,
        };
        let mut sum = CpuTime::default();
        for part in parts {
            sum.user_ns += part?.user_ns;
            sum.kernel_ns += part?.kernel_ns;
        }
        Some(sum)
    }
}
