//! A `Launch` is how cargo would start a program. A `LaunchList` is a file that passes launches between processes.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use bincode::config::standard;

#[derive(bincode::Encode, bincode::Decode)]
pub struct Launch {
    /// The program, and then its arguments.
    words: Vec<Vec<u8>>,
    directory: Vec<u8>,
    /// (name, value).
    environment: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Launch {
    /// What cargo has asked this process to run.
    pub fn of_this_runner() -> io::Result<Self> {
        let environment = env::vars_os().filter(|(name, _)| !super::build::is_for_runner(name));
        Ok(Self {
            words: env::args_os().skip(1).map(OsString::into_vec).collect(),
            directory: env::current_dir()?.into_os_string().into_vec(),
            environment: environment.map(|(name, value)| (name.into_vec(), value.into_vec())).collect(),
        })
    }

    pub fn add_to(&self, list: &Path) -> Result<()> {
        let bytes = bincode::encode_to_vec(self, standard())?;
        Ok(File::options().append(true).open(list)?.write_all(&bytes)?)
    }

    pub fn words(&self) -> impl Iterator<Item = &OsStr> {
        self.words.iter().map(|word| OsStr::from_bytes(word))
    }

    pub fn directory(&self) -> &Path {
        OsStr::from_bytes(&self.directory).as_ref()
    }

    pub fn command(&self) -> Result<Command> {
        let mut words = self.words();
        let mut command = Command::new(words.next().context("cargo named no program")?);
        self.set_directory_and_environment(command.args(words));
        Ok(command)
    }

    /// Gives `command` this launch's working directory and environment.
    pub fn set_directory_and_environment(&self, command: &mut Command) {
        command.current_dir(self.directory()).env_clear();
        for (name, value) in &self.environment {
            command.env(OsStr::from_bytes(name), OsStr::from_bytes(value));
        }
    }
}

/// A file without a name, which child processes inherit. Environments hold secrets, so it must not be left on disk.
pub struct LaunchList(File);

impl LaunchList {
    pub fn new() -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?;
        Ok(Self(file))
    }

    /// A path to the file, which is valid in this process and its descendants.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

pub fn read_list(list: &Path) -> Result<Vec<Launch>> {
    let bytes = fs::read(list)?;
    let (mut rest, mut launches) = (&bytes[..], Vec::new());
    while !rest.is_empty() {
        launches.push(bincode::decode_from_std_read(&mut rest, standard())?);
    }
    Ok(launches)
}
