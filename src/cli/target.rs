//! The options that say what to watch and for how long.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use precord_record::event::{Catalog, Group};
use precord_record::target::{Target, Who};
use precord_record::{HeldChild, Signals};

use super::quantity::{self, Ids};
use super::usage_error;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Target")]
pub struct TargetOptions {
    /// Running processes, with their existing and future descendants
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

    /// Everything on these CPUs, such as 0-3,8. With -p, -t or -G: that target, while it is on these CPUs
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = quantity::cpus)]
    cpu: Vec<Ids>,

    /// A cgroup and those below it, by name or directory
    #[arg(short = 'G', long)]
    pub cgroup: Option<PathBuf>,

    /// Stop after this long, such as 30s or 500ms
    #[arg(long, value_name = "TIME", value_parser = quantity::duration)]
    pub duration: Option<Duration>,

    /// The program to run. With -p, -t, -a, -C or -G, it only sets how long to measure: `-p 123 sleep 5` watches 123
    /// for five seconds
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// Parses the command line, and accepts ids that stand as separate words, as `-p $(pidof app)` gives them.
///
/// clap takes the second id for the command, and the options after it for that command's arguments. So such words are
/// turned into one more `-p` or `-t`, and the line is parsed again.
pub fn parse_with_space_separated_ids<Options: clap::Parser>(
    mut words: Vec<OsString>,
    target_of: fn(&Options) -> &TargetOptions,
) -> Result<Options, clap::Error> {
    loop {
        let options = Options::try_parse_from(&words)?;
        let target = target_of(&options);
        let is_id = |word: &&OsString| word.to_str().is_some_and(|word| quantity::ids(word).is_ok());
        let first = words.len() - target.command.len();
        let separate_ids = target.command.iter().take_while(is_id).count();
        if separate_ids == 0 || words[first - 1] == "--" || target.pid.is_empty() && target.tid.is_empty() {
            return Ok(options);
        }
        let option = if target.pid.is_empty() { "-t" } else { "-p" };
        let ids = target.command[..separate_ids].join(",".as_ref());
        words.splice(first..first + separate_ids, [option.into(), ids]);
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

    /// Whether the target is a set of CPUs or a cgroup, rather than a command, processes or threads.
    pub fn is_cpus_or_cgroup(&self) -> bool {
        !self.is_command_the_target() && self.pid.is_empty() && self.tid.is_empty()
    }

    /// Whether everything that runs on any CPU is watched.
    pub fn is_whole_machine(&self) -> bool {
        self.all_cpus && self.cpu.is_empty()
    }

    /// Fails if there is neither a command nor a target. The error shows the `example` command line.
    pub fn check(&self, example: &str) -> Result<()> {
        if self.is_command_the_target() && self.command.is_empty() {
            return Err(usage_error(format!(
                "name a command, as in `{example}`, or a target with -p PID or -a; --help has more"
            )));
        }
        Ok(())
    }

    /// Resolves the target and forks the command, if there is one. The child does not exec until it is released.
    /// `streams` replaces its stdin, stdout and stderr.
    pub fn prepare(
        &self,
        signals: &Signals,
        streams: &[Option<OwnedFd>; 3],
    ) -> Result<(Target, Option<HeldChild>)> {
        self.prepare_with_variables(&[], signals, streams)
    }

    /// As `prepare`, with these variables set in the command's environment.
    pub fn prepare_with_variables(
        &self,
        variables: &[(OsString, OsString)],
        signals: &Signals,
        streams: &[Option<OwnedFd>; 3],
    ) -> Result<(Target, Option<HeldChild>)> {
        let child = if self.command.is_empty() {
            None
        } else {
            Some(HeldChild::fork_with_variables(&self.command, variables, signals, streams)?)
        };
        let who = if !self.pid.is_empty() {
            Who::processes(&quantity::joined(&self.pid), !self.no_descendants)?
        } else if !self.tid.is_empty() {
            Who::threads(&quantity::joined(&self.tid))?
        } else if let Some(cgroup) = &self.cgroup {
            Who::cgroup(cgroup)?
        } else if let Some(child) = &child
            && self.is_command_the_target()
        {
            Who::Command(child.pid())
        } else {
            Who::Everyone
        };
        let mut cpus = quantity::joined(&self.cpu);
        cpus.sort_unstable();
        cpus.dedup();
        let chosen_cpus = if cpus.is_empty() { None } else { Some(cpus) };
        Ok((Target::new(who, chosen_cpus)?, child))
    }
}

pub fn parse_events(lists: &[impl AsRef<str>], catalog: &Catalog) -> Result<Vec<Group>> {
    let groups: Vec<_> =
        lists.iter().map(|list| catalog.parse(list.as_ref()).map_err(usage_error)).collect::<Result<_>>()?;
    Ok(groups.concat())
}
