//! A simulation from start to end. Each process's output is taken as soon as the process has ended or called exec.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Child;

use precord_format::{Pid, Tid};

use super::dump::{Dump, DumpReader};
use super::folder::{Exec, Folder, LOG_PREFIX, OUTPUT_PREFIX};
use super::log::Log;
use super::threads::{Slots, ThreadNumbers, Trigger};
use super::{Error, Options, launcher, valgrind};
use crate::kernel::Thread;
use crate::target::procfs;

/// Receives the counts, and turns them into a recording or into pstat's sums.
pub trait Consumer {
    /// A process has loaded a binary. The file may be gone by the time that the process's dumps are read.
    fn note_binary(&mut self, _exec: Exec, _path: &Path) {}

    /// `name` is the thread's name, as the kernel would give it.
    fn add_dump(&mut self, exec: Exec, thread: Thread, name: &[u8], dump: &Dump) -> Result<(), Error>;

    /// All of a process's dumps have been added. If it has not exited, it goes on as another program.
    fn end_process(&mut self, _pid: Pid, _has_exited: bool) {}
}

pub struct Simulation {
    options: Options,
    folder: Folder,
    /// The process that removes the folder.
    cleaner: Child,
    /// The processes whose output has not been taken yet.
    logs: BTreeMap<(Exec, Pid), Log>,
    thread_numbers: ThreadNumbers,
    has_counts: bool,
    /// Why counts are missing or wrong. Each is a clause that names a program.
    problems: Vec<String>,
    /// The message for the first failure of valgrind itself.
    pub failure: Option<String>,
}

impl Simulation {
    pub fn prepare(options: Options) -> Result<Self, Error> {
        let folder = Folder::create(&valgrind::find()?)?;
        Ok(Self {
            options,
            cleaner: launcher::start_cleaner(&folder)?,
            folder,
            logs: BTreeMap::new(),
            thread_numbers: ThreadNumbers::default(),
            has_counts: false,
            problems: Vec::new(),
            failure: None,
        })
    }

    /// What to run in place of `command`.
    pub fn command_line(&self, command: &[OsString]) -> Result<Vec<OsString>, Error> {
        Ok(launcher::command_line(&self.folder, self.options.for_valgrind(), command)?)
    }

    /// Takes the output of the processes that are done. Call this a few times a second.
    pub fn poll(&mut self, consumer: &mut impl Consumer) -> Result<(), Error> {
        let execs = self.folder.execs();
        for &exec in &execs {
            for pid in self.folder.processes(exec) {
                let log = self.logs.entry((exec, pid)).or_default();
                for binary in log.read_more(&self.folder.file(exec, LOG_PREFIX, pid))? {
                    consumer.note_binary(exec, &binary);
                }
            }
        }
        let mut done = Vec::new();
        for (&(exec, pid), log) in &self.logs {
            if log.is_finished || execs.iter().any(|later| later.pid == pid && *later > exec) {
                done.push((exec, pid));
            }
        }
        for (exec, pid) in done {
            self.take_output(exec, pid, consumer)?;
        }
        Ok(())
    }

    /// The simulated processes that are alive.
    fn running(&self) -> impl Iterator<Item = Pid> {
        self.logs.keys().map(|(_, pid)| *pid).filter(|pid| procfs::has_living_thread(*pid))
    }

    /// Sends SIGTERM to the simulated processes. Valgrind gives a process's counts only when it ends.
    pub fn terminate(&self) {
        let own = self.running().filter(|pid| launcher::is_simulating(*pid, &self.folder));
        for pid in own.filter_map(|pid| rustix::process::Pid::from_raw(pid.0 as i32)) {
            // It may have exited meanwhile.
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::TERM);
        }
    }

    /// The CPU time of the simulated processes that are alive, in nanoseconds. `None` if none is.
    pub fn cpu_time_of_running(&self) -> Option<u64> {
        let times =
            self.running().filter_map(procfs::process_cpu_time).map(|time| time.user_plus_kernel_ns());
        times.reduce(u64::saturating_add)
    }

    /// Takes whatever the remaining processes have written. Returns sentences on the counts that are missing or wrong.
    pub fn finish(&mut self, consumer: &mut impl Consumer) -> Result<Vec<String>, Error> {
        /// Further problems are only counted, so that the warnings do not crowd out the report.
        const MOST_PROBLEMS: usize = 3;
        self.poll(consumer)?;
        while let Some(&(exec, pid)) = self.logs.keys().next() {
            self.take_output(exec, pid, consumer)?;
        }
        if !self.has_counts {
            let problem =
                self.problems.first().cloned().unwrap_or("valgrind could not start the command".into());
            return Err(Error::NothingCounted { problem });
        }
        let mut doubts: Vec<_> = self
            .problems
            .iter()
            .take(MOST_PROBLEMS)
            .map(|problem| format!("The counts are off: {problem}"))
            .collect();
        if self.problems.len() > MOST_PROBLEMS {
            doubts.push(format!(
                "The counts of {} more processes are off",
                self.problems.len() - MOST_PROBLEMS
            ));
        }
        Ok(doubts)
    }

    fn take_output(&mut self, exec: Exec, pid: Pid, consumer: &mut impl Consumer) -> Result<(), Error> {
        /// The kernel cuts a thread's name to this length.
        const NAME_BYTES: usize = 15;
        let log = self.logs.remove(&(exec, pid)).unwrap_or_default();
        let program = self.folder.program(exec)?;
        let name = program.file_name().unwrap_or_default().as_bytes();
        let name = &name[..name.len().min(NAME_BYTES)];

        let output = self.folder.file(exec, OUTPUT_PREFIX, pid);
        let mut slots = Slots::new(pid, pid != exec.pid);
        let mut last = Trigger::Other;
        // A forked process has no output until its first dump.
        if let Ok(file) = File::open(&output) {
            let mut reader = DumpReader::new(BufReader::with_capacity(1 << 16, file), &self.options.events);
            while let Some(dump) = reader.next_dump()? {
                last = dump.trigger;
                if let Some(tid) = slots.thread_of(&dump, &mut self.thread_numbers) {
                    // The first dump comes before `main`, so it alone would not be a profile.
                    self.has_counts |= dump.trigger != Trigger::ThreadStart;
                    consumer.add_dump(exec, Thread { pid, tid }, name, &dump)?;
                }
            }
        }
        let has_called_exec = self.folder.execs().iter().any(|later| later.pid == pid && *later > exec);
        consumer.end_process(pid, !has_called_exec);

        let who = format!("{} (pid {})", String::from_utf8_lossy(name), pid.0);
        let is_running = !log.is_finished && !has_called_exec && procfs::is_alive(Tid(pid.0));
        let ending = ProcessEnd { log, slots, last, has_called_exec, is_running };
        if let Some(problem) = ending.problem(&who) {
            if ending.log.failure.is_some() && self.failure.is_none() {
                self.failure = Some(problem.clone());
            }
            self.problems.push(problem);
        }
        if !is_running {
            // The output can take hundreds of megabytes.
            let _ = fs::remove_file(output);
            fs::remove_file(self.folder.file(exec, LOG_PREFIX, pid))?;
        }
        Ok(())
    }
}

/// How a process's output ended.
struct ProcessEnd {
    log: Log,
    slots: Slots,
    /// The trigger of the last whole dump.
    last: Trigger,
    has_called_exec: bool,
    is_running: bool,
}

impl ProcessEnd {
    fn problem(&self, who: &str) -> Option<String> {
        let problem = if let Some(failure) = &self.log.failure {
            format!("valgrind could not run {who}, and said {failure}")
        } else if self.is_running {
            format!("{who} is still running, and valgrind gives a process's counts only when it ends")
        } else if self.has_called_exec && self.last != Trigger::Exec {
            format!("{who} called exec without the C library, which discards what it had counted")
        } else if self.has_called_exec && self.slots.running_threads() > 0 {
            format!("{who} called exec while other threads ran, which discards what they had counted")
        } else if !self.has_called_exec && !self.log.is_finished {
            format!("{who} was killed before valgrind could write its counts")
        } else if self.log.is_finished && self.last != Trigger::Exit {
            format!("valgrind could not write all the counts of {who}; set TMPDIR to a folder with more room")
        } else if self.slots.repeats_parent {
            format!("{who} was forked without the C library, so it repeats what its parent had counted")
        } else {
            return None;
        };
        Some(problem)
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if !self.folder.is_in_use() {
            // This closes the cleaner's standard input, so it removes the folder and exits.
            let _ = self.cleaner.wait();
        }
    }
}
