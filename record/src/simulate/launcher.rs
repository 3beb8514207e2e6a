//! The two jobs for which a simulation starts this program again: launching valgrind, and removing its files.
//!
//! Valgrind names its files by pid. After an exec it starts afresh with the same pid, and would overwrite what the
//! process had counted. To follow an exec, valgrind runs the program that `VALGRIND_LAUNCHER` names. We set that
//! variable to this program, which gives valgrind a new folder at each exec.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use precord_format::Pid;

use super::folder::{Folder, LOG_PREFIX, OUTPUT_PREFIX};
use super::valgrind::TOOL_OPTION;
use crate::sys::startup::exec_as_started;
use crate::target::procfs;

/// This option of valgrind's carries the folder's path to the launcher. Valgrind itself ignores it, because vgdb is
/// off.
const FOLDER_OPTION: &str = "--vgdb-prefix=";
const LOG_OPTION: &str = "--log-file=";
const OUTPUT_OPTION: &str = "--callgrind-out-file=";
const CLEAN_UP_OPTION: &str = "--remove-valgrinds-files";

/// The command line that runs `command` under valgrind, through the launcher.
pub(super) fn command_line(
    folder: &Folder,
    options: Vec<String>,
    command: &[OsString],
) -> io::Result<Vec<OsString>> {
    let mut words = vec![std::env::current_exe()?.into_os_string()];
    words.extend(options.into_iter().map(OsString::from));
    words.push(folder_option(folder));
    words.push("--".into());
    words.extend_from_slice(command);
    Ok(words)
}

fn folder_option(folder: &Folder) -> OsString {
    [FOLDER_OPTION.as_ref(), folder.path().as_os_str()].join(OsStr::new(""))
}

/// Whether the process is alive and is one of this simulation's. A log's pid may have been reused since, or be of another
/// pid namespace.
pub(super) fn is_simulating(pid: Pid, folder: &Folder) -> bool {
    let option = folder_option(folder);
    // A thread that has exited has no command line, even if it is the main one.
    procfs::threads(pid).into_iter().any(|tid| {
        let words = std::fs::read(format!("/proc/{}/cmdline", tid.0)).unwrap_or_default();
        words.split(|byte| *byte == 0).any(|word| word == option.as_bytes())
    })
}

/// Starts a process that removes the folder once its standard input is closed and no simulated process is left.
/// A separate process can do that even if we are killed, or if a daemon outlives us and still needs the folder.
pub(super) fn start_cleaner(folder: &Folder) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(CLEAN_UP_OPTION).arg(folder.path()).current_dir("/");
    // In a process group of its own, the cleaner does not get the terminal's Ctrl-C.
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()
}

/// Call this first in `main`. It returns `None` unless a simulation has started this process.
pub fn run_if_started_as_helper() -> Option<ExitCode> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let result = match &arguments[..] {
        [first, folder] if first == CLEAN_UP_OPTION => clean_up(folder.as_ref()),
        [first, ..] if first == TOOL_OPTION => {
            let folder =
                arguments.iter().find_map(|word| word.as_bytes().strip_prefix(FOLDER_OPTION.as_bytes()))?;
            launch(OsStr::from_bytes(folder).as_ref(), &arguments)
        }
        _ => return None,
    };
    if let Err(error) = &result {
        eprintln!("precord: cannot run valgrind: {error}");
    }
    Some(ExitCode::from(if result.is_ok() { 0 } else { 126 }))
}

fn clean_up(path: &Path) -> io::Result<()> {
    let folder = Folder::open(path)?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    while folder.is_in_use() {
        std::thread::sleep(Duration::from_secs(1));
    }
    folder.remove()
}

/// `arguments` are valgrind's options, and then the command. This returns only if it fails.
fn launch(path: &Path, arguments: &[OsString]) -> io::Result<()> {
    let folder = Folder::open(path)?;
    let is_option = |word: &&OsString| word.as_bytes().starts_with(b"-") && *word != "--";
    let (options, command) = arguments.split_at(arguments.iter().take_while(is_option).count());
    let program = command.iter().find(|word| *word != "--").ok_or(io::ErrorKind::InvalidInput)?;
    let files = folder.add_program(program.as_ref())?;

    let names_a_file = |word: &&OsString| {
        [LOG_OPTION, OUTPUT_OPTION].iter().any(|option| word.as_bytes().starts_with(option.as_bytes()))
    };
    let mut valgrind = Command::new(folder.valgrind()?);
    valgrind.args(options.iter().filter(|word| !names_a_file(word)));
    valgrind.arg(file_option(LOG_OPTION, files.join(LOG_PREFIX)));
    valgrind.arg(file_option(OUTPUT_OPTION, files.join(OUTPUT_PREFIX)));
    valgrind.args(command).env("VALGRIND_LAUNCHER", std::env::current_exe()?);
    Err(exec_as_started(&mut valgrind))
}

/// Valgrind replaces `%p` with the pid, and `%%` with a percent sign.
fn file_option(option: &str, prefix: PathBuf) -> OsString {
    let parts: Vec<_> = prefix.as_os_str().as_bytes().split(|byte| *byte == b'%').collect();
    OsString::from_vec([option.as_bytes(), &parts.join(&b"%%"[..]), b"%p"].concat())
}
