//! A launched command, held just before exec so that events can be opened on it first.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use precord_format::{CpuTime, Exit, Pid};

use super::check;
use super::signals::Signals;
use super::startup::Startup;

#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}: {}", self.cause())]
pub struct LaunchError {
    program: OsString,
    error: io::Error,
}

impl LaunchError {
    /// The status that a shell gives for the same failure.
    pub fn status(&self) -> u8 {
        if self.error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }

    fn cause(&self) -> String {
        let exists = std::path::Path::new(&self.program).is_file();
        let was_searched_in_path = !self.program.as_bytes().contains(&b'/');
        match self.error.kind() {
            io::ErrorKind::NotFound if exists && was_searched_in_path => {
                format!(
                    "it is not in PATH; for the file in this directory, type ./{}",
                    self.program.display()
                )
            }
            io::ErrorKind::NotFound if exists => {
                "its interpreter (the #! line or the dynamic loader) is missing".into()
            }
            io::ErrorKind::NotFound if was_searched_in_path => "command not found".into(),
            _ => self.error.to_string(),
        }
    }
}

/// The file that a shell would run for this name.
pub fn find_program(program: &OsStr) -> io::Result<PathBuf> {
    let check = |path: PathBuf| {
        if !path.metadata()?.is_file() {
            return Err(io::Error::from_raw_os_error(libc::EACCES));
        }
        rustix::fs::access(&path, rustix::fs::Access::EXEC_OK)?;
        Ok(path)
    };
    if program.as_bytes().contains(&b'/') {
        return check(program.into());
    }
    let directories = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&directories).find_map(|directory| check(directory.join(program)).ok());
    found.ok_or(io::ErrorKind::NotFound.into())
}

/// Returns the error that launching `program` would give. It is for a command that another program will exec.
pub fn check_runnable(program: &OsStr) -> Result<(), LaunchError> {
    find_program(program).map(drop).map_err(|error| LaunchError { program: program.into(), error })
}

/// Our own environment as `NAME=VALUE`, with these variables added or replaced.
fn environment_with(variables: &[(OsString, OsString)]) -> io::Result<Vec<CString>> {
    let kept = std::env::vars_os().filter(|(name, _)| variables.iter().all(|(replaced, _)| replaced != name));
    let entry =
        |(name, value): (OsString, OsString)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'='));
    Ok(kept.chain(variables.iter().cloned()).map(entry).collect::<Result<_, _>>()?)
}

/// Dropping it makes the child exit without running the command.
pub struct HeldChild {
    pid: Pid,
    program: OsString,
    /// The child waits for one byte from this pipe.
    release_writer: PipeWriter,
    /// Closed by a successful exec; carries errno otherwise.
    exec_error_reader: PipeReader,
}

impl HeldChild {
    /// `streams` replace standard input, output and error, where they are given.
    pub fn fork(command: &[OsString], signals: &Signals, streams: &[Option<OwnedFd>; 3]) -> io::Result<Self> {
        Self::fork_with_variables(command, &[], signals, streams)
    }

    /// As `fork`, with these variables set in the command's environment.
    pub fn fork_with_variables(
        command: &[OsString],
        variables: &[(OsString, OsString)],
        signals: &Signals,
        streams: &[Option<OwnedFd>; 3],
    ) -> io::Result<Self> {
        let environment = environment_with(variables)?;
        let envp: Vec<_> = environment.iter().map(|entry| entry.as_ptr()).chain([null()]).collect();
        let program = command.first().ok_or(io::ErrorKind::InvalidInput)?.clone();
        let arguments: Vec<_> =
            command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
        let argv: Vec<_> = arguments.iter().map(|word| word.as_ptr()).chain([null()]).collect();
        let (release_reader, release_writer) = io::pipe()?;
        let (exec_error_reader, exec_error_writer) = io::pipe()?;
        let startup = Startup::of_this_process();
        let on_sigpipe = if startup.ignores_sigpipe { libc::SIG_IGN } else { libc::SIG_DFL };

        // SAFETY: the child neither allocates nor locks, and leaves by exec or _exit. `argv` ends with a
        // null and points into `arguments`, of which the child has its own copy. The same holds for `envp`.
        let pid = unsafe {
            let pid = check(libc::fork())?;
            if pid == 0 {
                libc::close(release_writer.as_raw_fd());
                if libc::read(release_reader.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) == 1 {
                    let _ = signals.original.limits.apply();
                    libc::signal(libc::SIGCHLD, signals.original.sigchld_handler);
                    libc::signal(libc::SIGPIPE, on_sigpipe);
                    libc::sigprocmask(libc::SIG_SETMASK, &signals.original.mask, null_mut());
                    for (number, stream) in streams.iter().enumerate() {
                        if let Some(stream) = stream {
                            libc::dup2(stream.as_raw_fd(), number as i32);
                        } else if startup.is_closed[number] {
                            libc::close(number as i32);
                        }
                    }
                    if variables.is_empty() {
                        libc::execvp(argv[0], argv.as_ptr());
                    } else {
                        libc::execvpe(argv[0], argv.as_ptr(), envp.as_ptr());
                    }
                    let errno = (*libc::__errno_location()).to_ne_bytes();
                    libc::write(exec_error_writer.as_raw_fd(), errno.as_ptr().cast(), errno.len());
                }
                libc::_exit(127);
            }
            pid
        };
        Ok(Self { pid: Pid(pid as u32), program, release_writer, exec_error_reader })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Returns once the command is running.
    pub fn release(mut self) -> Result<Child, LaunchError> {
        let mut errno = Vec::new();
        let error = match self
            .release_writer
            .write_all(&[1])
            .and_then(|()| self.exec_error_reader.read_to_end(&mut errno))
        {
            Err(error) => error,
            Ok(_) => match errno.first_chunk() {
                Some(errno) => io::Error::from_raw_os_error(i32::from_ne_bytes(*errno)),
                None => return Ok(Child { pid: self.pid, ended: None }),
            },
        };
        Err(LaunchError { program: self.program, error })
    }
}

/// How a command ended, and the resources that it used.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    pub exit: Exit,
    /// The CPU time of the command and the children that it waited for.
    pub cpu_time: CpuTime,
    /// The bytes that those processes read from storage, and the bytes that they wrote that are bound for storage.
    pub read_bytes: u64,
    pub written_bytes: u64,
    /// The largest resident set size that any one of those processes reached.
    pub peak_resident_bytes: u64,
}

/// From a status in the form that `wait` gives.
pub fn exit_of(status: i32) -> Exit {
    if libc::WIFSIGNALED(status) {
        Exit::Signal(libc::WTERMSIG(status) as u8)
    } else {
        Exit::Code(libc::WEXITSTATUS(status) as u8)
    }
}

pub struct Child {
    pid: Pid,
    ended: Option<Ended>,
}

impl Child {
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// How the command ended, or `None` if it is still running. Does not block.
    pub fn ended(&mut self) -> io::Result<Option<Ended>> {
        const BLOCK_BYTES: u64 = 512;
        if self.ended.is_some() {
            return Ok(self.ended);
        }
        let mut status = 0;
        // SAFETY: zero bytes are a valid `rusage`.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are to live values of the right types.
        if check(unsafe { libc::wait4(self.pid.0 as i32, &mut status, libc::WNOHANG, &mut usage) })? != 0 {
            let exit = exit_of(status);
            let ns = |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
            let cpu_time = CpuTime { user_ns: ns(usage.ru_utime), kernel_ns: ns(usage.ru_stime) };
            self.ended = Some(Ended {
                exit,
                cpu_time,
                read_bytes: usage.ru_inblock as u64 * BLOCK_BYTES,
                written_bytes: usage.ru_oublock as u64 * BLOCK_BYTES,
                peak_resident_bytes: usage.ru_maxrss as u64 * 1024,
            });
        }
        Ok(self.ended)
    }
}
