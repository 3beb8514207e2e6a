//! The living processes, and when to look at each of them next. A *look* reads a process's command line from /proc, and
//! its exit status if it has exited. A process is forgotten as soon as it is gone.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use precord_format::{Exit, Pid, ProcessFacts, Timestamp};
use rustix::process::{Resource, getrlimit};

use super::{Change, News, command_line};
use crate::secrets::KnownSecrets;
use crate::sys::child::exit_of;
use crate::sys::pidfd::Pidfd;
use crate::sys::system;
use crate::target::procfs;

/// The wait between the first two looks after a birth, exec or exit. The wait doubles with each look, because a process
/// usually sets its title soon after it starts.
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// With many processes the longest wait grows, so that there are at most 200 looks a second.
const WAIT_PER_PROCESS: Duration = Duration::from_millis(5);
/// More births and execs than this, each second and for each CPU, are a *storm*. Looking at every process in a storm
/// would take CPU time from the program.
const STORM_RATE: u32 = 100;
/// This many seconds' worth of births and execs may come at once without counting as a storm.
const LONGEST_BURST: Duration = Duration::from_secs(2);
/// In a storm, we look only at the processes that live this long.
const STORM_DELAY: Duration = Duration::from_millis(500);

struct Watched {
    next_look: Instant,
    /// The time from `next_look` to the look after it.
    wait: Duration,
    /// Whether the look after the process's birth or exec has been delayed by a storm.
    is_delayed: bool,
    pidfd: Option<Pidfd>,
    /// Whether the arguments of the current program have yet to be read. Any later change of them is stored as a title.
    lacks_command: bool,
    /// The hash of the command line that was read last.
    last_hash: Option<u64>,
    secrets: KnownSecrets,
    /// When its main thread exited.
    exited: Option<Timestamp>,
}

impl Watched {
    fn new(secrets: KnownSecrets) -> Self {
        Self {
            next_look: Instant::now(),
            wait: SHORTEST_WAIT,
            is_delayed: false,
            pidfd: None,
            lacks_command: false,
            last_hash: None,
            secrets,
            exited: None,
        }
    }
}

pub struct WatchedProcesses<Report> {
    processes: HashMap<Pid, Watched>,
    /// One entry for each process, ordered by the time of its next look.
    schedule: BTreeSet<(Instant, Pid)>,
    /// How many more pidfds may be opened. Most descriptors are left for events and binaries.
    pidfds_left: u64,
    /// Each birth or exec that gets an immediate look adds this to `allowance_spent_until`.
    cost_per_look: Duration,
    /// Limits the rate of immediate looks. There is a storm while this is about `LONGEST_BURST` in the future.
    allowance_spent_until: Instant,
    /// The secrets in our own command line. The launched program may cut them up before the first look at it.
    own_secrets: KnownSecrets,
    /// Called with each new fact about a process.
    report: Report,
}

impl<Report: Fn(ProcessFacts)> WatchedProcesses<Report> {
    pub fn new(cpus: u32, report: Report) -> Self {
        let pidfds_left = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8;
        let mut own_secrets = KnownSecrets::default();
        own_secrets.mask(&std::env::args_os().map(OsStringExt::into_vec).collect::<Vec<_>>());
        Self {
            processes: HashMap::default(),
            schedule: BTreeSet::new(),
            pidfds_left,
            cost_per_look: Duration::from_secs(1) / (STORM_RATE * cpus.max(1)),
            allowance_spent_until: Instant::now(),
            own_secrets,
            report,
        }
    }

    /// Reports and starts to watch the processes that were running at the recording's `start`.
    pub fn add_existing(&mut self, pids: &[Pid], start: Timestamp) {
        let start_since_boot = system::nanoseconds_since_boot().saturating_sub(system::now().0 - start.0);
        for &pid in pids {
            let Some(born) = procfs::start_since_boot(pid) else { continue };
            (self.report)(ProcessFacts {
                parent: procfs::parent_of(pid).filter(|parent| parent.0 != 0),
                age_ns: Some(start_since_boot.saturating_sub(born)),
                ..ProcessFacts::about(pid, start)
            });
            self.remove(pid);
            self.insert(pid, self.newly_found());
        }
    }

    /// A process whose birth we have not seen.
    fn newly_found(&self) -> Watched {
        Watched { lacks_command: true, ..Watched::new(self.own_secrets.clone()) }
    }

    pub fn note(&mut self, news: &News) {
        let watched = self.remove(news.pid);
        let process = match (watched, news.change) {
            // The process exited before its delayed look, so it is forgotten.
            (Some(watched), Change::Exit) if watched.is_delayed => return,
            (Some(watched), Change::Exit) => Watched { exited: Some(news.time), ..watched },
            (None, Change::Exit) => return,
            // After an exec in another thread, the process lives on although its main thread has exited.
            (Some(watched), Change::Exec) => {
                Watched { lacks_command: true, last_hash: None, exited: None, ..watched }
            }
            (None, Change::Exec) => self.newly_found(),
            (_, Change::Born { parent }) => {
                let inherited =
                    self.processes.get(&parent).map_or(&self.own_secrets, |parent| &parent.secrets);
                Watched::new(inherited.clone())
            }
        };
        let is_delayed = process.exited.is_none() && !self.try_take_immediate_look();
        let next_look = Instant::now() + if is_delayed { STORM_DELAY } else { Duration::ZERO };
        self.insert(news.pid, Watched { next_look, wait: SHORTEST_WAIT, is_delayed, ..process });
    }

    /// Whether the rate limit allows an immediate look. If so, the look is counted against the limit.
    fn try_take_immediate_look(&mut self) -> bool {
        let now = Instant::now();
        let spent_until = self.allowance_spent_until.max(now) + self.cost_per_look;
        let is_allowed = spent_until <= now + LONGEST_BURST;
        if is_allowed {
            self.allowance_spent_until = spent_until;
        }
        is_allowed
    }

    fn insert(&mut self, pid: Pid, process: Watched) {
        self.pidfds_left -= u64::from(process.pidfd.is_some());
        self.schedule.insert((process.next_look, pid));
        self.processes.insert(pid, process);
    }

    fn remove(&mut self, pid: Pid) -> Option<Watched> {
        let process = self.processes.remove(&pid)?;
        self.pidfds_left += u64::from(process.pidfd.is_some());
        self.schedule.remove(&(process.next_look, pid));
        Some(process)
    }

    pub fn time_until_next_look(&self) -> Duration {
        self.schedule.first().map_or(LONGEST_WAIT, |(due, _)| due.saturating_duration_since(Instant::now()))
    }

    pub fn look_at_those_due(&mut self) {
        // Looks that are nearly due are taken too, which saves wake-ups.
        let soon = Instant::now() + SHORTEST_WAIT / 2;
        let due = self.schedule.iter().take_while(|(due, _)| *due <= soon);
        for pid in due.map(|(_, pid)| *pid).collect::<Vec<_>>() {
            self.look_at(pid);
        }
    }

    /// At the end of the recording, looks at the processes that have changed lately, to get their final exit statuses
    /// and titles.
    pub fn take_last_look(&mut self) {
        let recent = self.processes.iter().filter(|(_, process)| process.wait < LONGEST_WAIT);
        for pid in recent.map(|(pid, _)| *pid).collect::<Vec<_>>() {
            self.look_at(pid);
        }
    }

    fn look_at(&mut self, pid: Pid) {
        let Some(mut process) = self.remove(pid) else { return };
        if process.pidfd.is_none() && self.pidfds_left > 0 {
            process.pidfd = Pidfd::open(pid).ok();
        }
        let is_gone = !self.read_command_line(pid, &mut process);
        if is_gone || process.exited.is_some() {
            if let Some(exit) = exit_status(pid, &process) {
                let time = process.exited.unwrap_or_else(system::now);
                return (self.report)(ProcessFacts { exit: Some(exit), ..ProcessFacts::about(pid, time) });
            }
            if is_gone {
                return;
            }
        }
        let longest = LONGEST_WAIT.max(WAIT_PER_PROCESS * self.processes.len() as u32);
        let next_look = Instant::now() + process.wait;
        self.insert(
            pid,
            Watched { next_look, wait: longest.min(2 * process.wait), is_delayed: false, ..process },
        );
    }

    /// Reports the arguments if they have changed. Returns false if the process is gone.
    fn read_command_line(&self, pid: Pid, process: &mut Watched) -> bool {
        // The time is taken first. If an exec comes in between, the arguments then seem older than the new program, and
        // are read again for it.
        let mut facts = ProcessFacts::about(pid, system::now());
        let Some(bytes) = command_line::read(pid) else { return false };
        let hash = Some(FixedState::default().hash_one(&bytes));
        if !bytes.is_empty() && hash != process.last_hash {
            process.last_hash = hash;
            let is_command = std::mem::take(&mut process.lacks_command);
            let field = if is_command { &mut facts.command } else { &mut facts.title };
            *field = Some(command_line::arguments_to_store(&bytes, &mut process.secrets));
            (self.report)(facts);
        }
        true
    }
}

/// /proc has the status until the parent has waited for the process, and the pidfd has it from then on. The pidfd is
/// tried again last, because the parent may wait for the process between the first two attempts.
fn exit_status(pid: Pid, process: &Watched) -> Option<Exit> {
    let from_pidfd = || process.pidfd.as_ref()?.wait_status();
    from_pidfd().or_else(|| procfs::wait_status_of_zombie(pid)).or_else(from_pidfd).map(exit_of)
}
