//! `cargo precord`: builds a Rust program for profiling, and records it without cargo or the compiler.
//!
//! It takes three steps, and this executable has a part in each:
//!
//! 1. `options` divides the command line between cargo and precord, and `build` runs cargo.
//! 2. cargo starts this executable as the *runner* of each program. The runner runs nothing. It only saves a `launch`:
//!    the command, directory and environment that cargo has given it.
//! 3. This process becomes precord. precord's command is the program itself or, if there are several programs, this
//!    executable, which runs them in turn.

mod build;
mod launch;
mod options;

use std::env;
use std::os::unix::process::{CommandExt, ExitStatusExt, parent_id};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, bail};
use clap::{CommandFactory, Parser};
use precord_format::Pid;
use precord_record::target::procfs;

use self::launch::{Launch, LaunchList};
pub use self::options::Options;
use self::options::Request;
use crate::cli;
use crate::precord::DEFAULT_FILE;

/// Set for the runner in step 2. It is the path of the list to add to.
const SAVE_TO: &str = "CARGO_PRECORD_SAVE_TO";
/// Set for the runner in step 2. It is the pid of the process that started cargo.
const STARTED_BY: &str = "CARGO_PRECORD_PID";
/// Set for precord's command in step 3. It is the path of the list to run.
const RUN_FROM: &str = "CARGO_PRECORD_RUN_FROM";

pub fn main() -> ExitCode {
    if let Some(list) = env::var_os(SAVE_TO) {
        return cli::run(Ok(Options::default()), |_| act_as_runner(list.as_ref()));
    }
    // cargo passes a subcommand its own name as the first argument.
    let words = env::args_os().enumerate().filter(|(index, word)| *index != 1 || word != "precord");
    cli::run(Options::try_parse_from(words.map(|(_, word)| word)), |options| {
        let request = Request::parse(&options.words)?;
        match env::var_os(RUN_FROM) {
            _ if request.wants_help => Ok(Options::command().print_help().map(|()| 0)?),
            Some(list) => {
                run_in_turn(&launch::read_list(list.as_ref())?, request.has_cargo_flag("--no-fail-fast"))
            }
            None => build_and_record(&options, &request),
        }
    })
}

fn act_as_runner(list: &Path) -> Result<u8> {
    let launch = Launch::of_this_runner()?;
    // `cargo run` becomes the runner, while `cargo test` starts it as a child.
    let parent = Pid(parent_id());
    let mut starters = [Some(parent), procfs::parent_of(parent)].into_iter().flatten();
    if starters.any(|pid| env::var(STARTED_BY) == Ok(pid.0.to_string())) {
        return launch.add_to(list).map(|()| 0);
    }
    // A build script has started a cargo of its own, and needs that cargo's program to run now.
    Err(launch.command()?.exec()).context("cannot run a build script's program")
}

fn build_and_record(options: &Options, request: &Request) -> Result<u8> {
    let precord_options = request.precord_options()?;
    let list = LaunchList::new().context("cannot create a temporary file")?;
    let built = build::run_cargo(request, &list.path())?;
    if !built.success() || request.has_cargo_flag("--no-run") {
        return Ok(exit_code(built));
    }

    let this_program = env::current_exe()?;
    let path = this_program.with_file_name("precord");
    let mut precord = Command::new(&path);
    precord.arg("--my-code").args(&request.for_precord);
    match &launch::read_list(&list.path())?[..] {
        [] => bail!("cargo started no program for this machine, so nothing was recorded"),
        [only] => {
            let output =
                precord_options.output.as_deref().or((!precord_options.top).then_some(DEFAULT_FILE.as_ref()));
            // The recording belongs in the user's directory, although cargo runs a test in its package's directory.
            if let Some(output) = output.filter(|output| *output != Path::new("-"))
                && only.directory() != env::current_dir()?
            {
                precord.arg("--output").arg(std::path::absolute(output)?);
            }
            only.set_directory_and_environment(&mut precord);
            precord.arg("--").args(only.words());
            drop(list);
        }
        _ => {
            precord.env(RUN_FROM, list.path()).arg("--").arg(this_program).args(&options.words);
        }
    }
    Err(precord.exec()).with_context(|| format!("cannot run {path:?}, which is installed with this program"))
}

/// Returns the exit status of the first program that fails.
fn run_in_turn(launches: &[Launch], goes_on_after_failure: bool) -> Result<u8> {
    let mut first_failure = None;
    for launch in launches {
        let mut command = launch.command()?;
        let program = command.get_program().to_owned();
        say!("     Running {}", program.display());
        let status = command.status().with_context(|| format!("cannot run {program:?}"))?;
        if !status.success() {
            first_failure.get_or_insert(status);
            if !goes_on_after_failure {
                break;
            }
        }
    }
    Ok(first_failure.map_or(0, exit_code))
}

/// The exit code as a shell reports it: 128 plus the signal's number if a signal killed the program.
fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}
