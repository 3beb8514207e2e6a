//! The private temporary folder that valgrind writes into.
//!
//! ```text
//! valgrind             a link to valgrind
//! TIME-PID/            one for each exec
//!     program          a link to the program, as the exec named it
//!     log.PID          valgrind's log: one for the process, and one for each process that it forks
//!     out.PID          callgrind's counts, for the same processes
//! ```

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use precord_format::Pid;

use super::Error;
use crate::sys::system;
use crate::target::procfs;

const FOLDER_PREFIX: &str = "precord-simulation-";
const VALGRIND_LINK: &str = "valgrind";
const PROGRAM_LINK: &str = "program";
pub const LOG_PREFIX: &str = "log.";
pub const OUTPUT_PREFIX: &str = "out.";

pub struct Folder(PathBuf);

/// One run of a program: what a process does from one exec to the next, and what its forked children do.
/// Execs sort in the order in which they happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Exec {
    /// When the exec happened, in nanoseconds on the monotonic clock.
    time: u64,
    /// The process that called exec.
    pub pid: Pid,
}

impl Folder {
    pub fn create(valgrind: &Path) -> Result<Self, Error> {
        let create = || {
            let mut builder = tempfile::Builder::new();
            let folder =
                builder.prefix(FOLDER_PREFIX).permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
            symlink(valgrind, folder.path().join(VALGRIND_LINK))?;
            Ok(Self(folder.keep()))
        };
        create().map_err(|error| Error::Folder(std::env::temp_dir(), error))
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        if !path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(FOLDER_PREFIX)) {
            return Err(io::Error::other(format!("{path:?} is not a simulation's folder")));
        }
        Ok(Self(path.into()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn valgrind(&self) -> io::Result<PathBuf> {
        fs::read_link(self.0.join(VALGRIND_LINK))
    }

    fn folder_of(&self, exec: Exec) -> PathBuf {
        self.0.join(format!("{}-{}", exec.time, exec.pid.0))
    }

    /// Makes the folder for a program that this process is about to exec, and returns its path.
    pub fn add_program(&self, program: &Path) -> io::Result<PathBuf> {
        let folder = self.folder_of(Exec { time: system::now().0, pid: Pid(std::process::id()) });
        fs::create_dir(&folder)?;
        symlink(program, folder.join(PROGRAM_LINK))?;
        Ok(folder)
    }

    pub fn program(&self, exec: Exec) -> io::Result<PathBuf> {
        fs::read_link(self.folder_of(exec).join(PROGRAM_LINK))
    }

    /// Oldest first.
    pub fn execs(&self) -> Vec<Exec> {
        let parse = |name: String| {
            let (time, pid) = name.split_once('-')?;
            Some(Exec { time: time.parse().ok()?, pid: Pid(pid.parse().ok()?) })
        };
        let mut execs: Vec<_> = names_in(&self.0).filter_map(parse).collect();
        execs.sort_unstable();
        execs
    }

    /// The processes that have a log in this exec's folder, sorted by pid.
    pub fn processes(&self, exec: Exec) -> Vec<Pid> {
        let names = names_in(&self.folder_of(exec));
        let mut pids: Vec<_> =
            names.filter_map(|name| name.strip_prefix(LOG_PREFIX)?.parse().ok()).map(Pid).collect();
        pids.sort_unstable();
        pids
    }

    /// `prefix` is `LOG_PREFIX` or `OUTPUT_PREFIX`.
    pub fn file(&self, exec: Exec, prefix: &str, pid: Pid) -> PathBuf {
        self.folder_of(exec).join(format!("{prefix}{}", pid.0))
    }

    /// Whether a process that has files here is still alive. Its valgrind would fail if the folder were removed.
    pub fn is_in_use(&self) -> bool {
        let mut pids =
            self.execs().into_iter().flat_map(|exec| self.processes(exec).into_iter().chain([exec.pid]));
        pids.any(procfs::has_living_thread)
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_dir_all(&self.0)
    }
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}
