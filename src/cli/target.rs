//! The options that say what to watch and for how long, and the wait for that to be over.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use precord_format::Exit;
use precord_record::event::{Catalog, Group};
use precord_record::target::{Target, Who};
use precord_record::{Child, HeldChild, Signal, Signals};

use super::quantity::{self, Ids};
use super::usage;

/// How long a program that got the same signal as we did is given to exit, before we go on without it.
const GRACE: Duration = Duration::from_millis(500);

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Target")]
pub struct TargetOptions {
    /// Running processes, with their descendants and all that they start
    #[arg(short, long, value_name = "PIDS", value_parser = quantity::ids, conflicts_with_all = ["tid", "all_cpus", "cgroup"])]
    pid: Vec<Ids>,

    /// With -p, leave out the children that exist already
    #[arg(long, requires = "pid")]
    no_descendants: bool,

    /// Running threads, and only those
    #[arg(short, long, value_name = "TIDS", value_parser = quantity::ids, conflicts_with_all = ["all_cpus", "cgroup"])]
    tid: Vec<Ids>,

    /// The whole machine
    #[arg(short, long)]
    all_cpus: bool,

    /// Everything on these CPUs, such as 0-3,8; with -p, -t or -G, only that
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = quantity::cpus)]
    cpu: Vec<Ids>,

    /// A cgroup and those below it, by name or directory
    #[arg(short = 'G', long)]
    pub cgroup: Option<PathBuf>,

    /// Stop after this long, such as 30s or 500ms
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    pub duration: Option<Duration>,

    /// The program to run. Beside another target it only sets the time: `-p 123 sleep 5`
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// `-p $(pidof app)` gives several ids as words of their own. The second would be taken for a command, and the
/// options after it for that command's.
pub fn parse_with_loose_ids<Options: clap::Parser>(
    target_of: fn(&Options) -> &TargetOptions,
) -> Result<Options, clap::Error> {
    let mut words: Vec<_> = std::env::args_os().collect();
    loop {
        let options = Options::try_parse_from(&words)?;
        let target = target_of(&options);
        let is_id = |word: &&OsString| word.to_str().is_some_and(|word| quantity::ids(word).is_ok());
        let (first, loose) =
            (words.len() - target.command.len(), target.command.iter().take_while(is_id).count());
        if loose == 0 || words[first - 1] == "--" || target.pid.is_empty() && target.tid.is_empty() {
            return Ok(options);
        }
        let ids = target.command[..loose].join(",".as_ref());
        words.splice(first..first + loose, [if target.pid.is_empty() { "-t" } else { "-p" }.into(), ids]);
    }
}

impl TargetOptions {
    pub fn is_command_the_target(&self) -> bool {
        self.pid.is_empty()
            && self.tid.is_empty()
            && !self.all_cpus
            && self.cpu.is_empty()
            && self.cgroup.is_none()
    }

    pub fn is_by_cpu(&self) -> bool {
        !self.is_command_the_target() && self.pid.is_empty() && self.tid.is_empty()
    }

    pub fn check(&self, example: &str) -> Result<()> {
        match self.is_command_the_target() && self.command.is_empty() {
            true => Err(usage(format!(
                "name a command, as in `{example}`, or a target with -p PID or -a; --help has more"
            ))),
            false => Ok(()),
        }
    }

    /// The command, if there is one, waits to be released.
    pub fn prepare(
        &self,
        signals: &Signals,
        streams: &[Option<OwnedFd>; 3],
    ) -> Result<(Target, Option<HeldChild>)> {
        let child = (!self.command.is_empty())
            .then(|| HeldChild::fork(&self.command, signals, streams))
            .transpose()?;
        let who = match (&self.cgroup, &child) {
            _ if !self.pid.is_empty() => Who::processes(&quantity::joined(&self.pid), !self.no_descendants)?,
            _ if !self.tid.is_empty() => Who::threads(&quantity::joined(&self.tid))?,
            (Some(cgroup), _) => Who::cgroup(cgroup)?,
            (_, Some(child)) if self.is_command_the_target() => Who::Command(child.pid()),
            _ => Who::Everyone,
        };
        let mut cpus = quantity::joined(&self.cpu);
        cpus.sort_unstable();
        cpus.dedup();
        Ok((Target::new(who, Some(cpus).filter(|cpus| !cpus.is_empty()))?, child))
    }
}

pub fn parse_events(lists: &[String], catalog: &Catalog) -> Result<Vec<Group>> {
    let groups: Vec<_> =
        lists.iter().map(|list| catalog.parse(list).map_err(usage)).collect::<Result<_>>()?;
    Ok(groups.concat())
}

#[derive(Clone, Copy, Debug)]
pub struct Interruption {
    pub number: u8,
    pub from_terminal: bool,
    pub time: Instant,
}

/// Knows when measuring is over, and what to exit with. It never sends the command a signal.
pub struct Watch<'a> {
    pub signals: &'a Signals,
    pub target: &'a Target,
    pub child: Option<Child>,
    pub deadline: Option<Instant>,
    pub interruption: Option<Interruption>,
    /// The user has asked twice.
    pub is_hurried: bool,
}

impl<'a> Watch<'a> {
    pub fn new(
        signals: &'a Signals,
        target: &'a Target,
        child: Option<Child>,
        duration: Option<Duration>,
    ) -> Self {
        let deadline = duration.map(|duration| Instant::now() + duration);
        Self { signals, target, child, deadline, interruption: None, is_hurried: false }
    }

    pub fn exit(&mut self) -> Result<Option<Exit>> {
        Ok(self.child.as_mut().map(Child::ended).transpose()?.flatten().map(|ended| ended.exit))
    }

    pub fn is_over(&mut self) -> Result<bool> {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        Ok(is_late || self.is_hurried || self.exit()?.is_some() || self.target.is_gone())
    }

    /// No longer than `longest`, and not past the deadline.
    pub fn patience(&self, longest: Duration) -> Duration {
        self.deadline
            .map_or(longest, |deadline| deadline.saturating_duration_since(Instant::now()).min(longest))
    }

    pub fn note(&mut self, signal: Signal) {
        /// `timeout` and a closing terminal send one request twice.
        const ECHO: Duration = Duration::from_millis(100);
        const SIGHUP: u8 = 1;
        let Signal::Stop { number, from_terminal } = signal else { return };
        let now = Instant::now();
        let first = *self.interruption.get_or_insert(Interruption { number, from_terminal, time: now });
        self.is_hurried |= now - first.time > ECHO && number != SIGHUP;
        let end = first.time + if self.child.is_some() { GRACE } else { Duration::ZERO };
        self.deadline = Some(self.deadline.map_or(end, |deadline| deadline.min(end)));
    }

    /// Waits for the command, if that is right, and gives the status to exit with.
    pub fn finish(mut self, tell: impl Fn(String)) -> Result<u8> {
        let Some(pid) = self.child.as_ref().map(|child| child.pid().0) else { return Ok(0) };
        let mut has_told = false;
        loop {
            if let Some(exit) = self.exit()? {
                return Ok(exit.status());
            }
            // After Ctrl-C the program still has the terminal, and the shell must not get it back yet.
            if let Some(stop) =
                self.interruption.filter(|stop| !stop.from_terminal && stop.time.elapsed() > 2 * GRACE)
            {
                tell(format!("the command (pid {pid}) runs on"));
                return Ok(Exit::Signal(stop.number).status());
            }
            match self.signals.wait(GRACE / 2)? {
                Some(Signal::Suspend) => self.signals.suspend(),
                Some(Signal::Stop { number, from_terminal: false }) => {
                    self.interruption =
                        Some(Interruption { number, from_terminal: false, time: Instant::now() });
                }
                None if self.interruption.is_none_or(|stop| stop.from_terminal)
                    && !std::mem::replace(&mut has_told, true) =>
                {
                    tell(format!("waiting for the command (pid {pid}) to end"));
                }
                _ => {}
            }
        }
    }
}
