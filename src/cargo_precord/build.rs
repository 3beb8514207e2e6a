//! Runs cargo with a build profile that suits profiling, and with this executable as the runner of every program.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};

use super::options::{Action, Request};
use super::{SAVE_TO, STARTED_BY};

/// `list` is the file to which the runner adds each program's `Launch`.
pub fn run_cargo(request: &Request, list: &Path) -> Result<ExitStatus> {
    let mut cargo = cargo();
    cargo.arg(request.action.name());
    set_profile(&mut cargo, request);
    set_runner(&mut cargo, request)?;
    // Without this, cargo would pass the doctests to the runner, and then report that they had passed.
    if request.action == Action::Test && !request.selects_targets() {
        cargo.arg("--tests");
    }
    cargo.env(SAVE_TO, list).env(STARTED_BY, std::process::id().to_string());
    cargo.args(&request.for_cargo).status().context("cannot run cargo")
}

/// The cargo that started this program, so that the build uses the toolchain that the user chose.
fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// The profile has its own folder under `target`, so the user's usual builds stay as they are.
fn set_profile(cargo: &mut Command, request: &Request) {
    let default_base = if request.action == Action::Bench { "bench" } else { "release" };
    let base = request.profile.as_deref().unwrap_or(default_base);
    let name = if base == default_base { "precord".into() } else { format!("precord-{base}") };
    // "limited" is the lowest level of debug information that gives inlined functions and closures their full names.
    for (key, value) in [("inherits", base), ("debug", "limited"), ("strip", "none")] {
        cargo.arg("--config").arg(format!("profile.{name}.{key}={value:?}"));
    }
    cargo.args(["--profile", &name]);

    // The user's flags come after the profile's, and would override them. So our settings are appended to the user's
    // flags too.
    for (variable, separator) in [("RUSTFLAGS", " "), ("CARGO_ENCODED_RUSTFLAGS", "\x1f")] {
        if let Ok(flags) = env::var(variable)
            && (flags.contains("strip=") || flags.contains("debuginfo="))
        {
            cargo.env(variable, [&flags, "-Cstrip=none", "-Cdebuginfo=limited"].join(separator));
        }
    }
}

fn set_runner(cargo: &mut Command, request: &Request) -> Result<()> {
    let runner = path_for_runner()?;
    // Only an environment variable can override a runner in the user's cargo configuration.
    // The variable's name must include the target triple.
    for target in request.target_triples.iter().chain([&host_target()?]) {
        cargo.env(format!("CARGO_TARGET_{}_RUNNER", target.to_uppercase().replace(['-', '.'], "_")), &runner);
    }
    // This covers a target triple that only the user's configuration names. `cfg(all(all()))` is always true.
    cargo.arg("--config").arg(format!("target.'cfg(all(all()))'.runner={runner:?}"));
    Ok(())
}

/// Whether `run_cargo` has set this variable for the runner's sake. The user's program must not see it.
pub fn is_for_runner(variable: &OsStr) -> bool {
    let name = variable.to_string_lossy();
    name == SAVE_TO || name == STARTED_BY || name.starts_with("CARGO_TARGET_") && name.ends_with("_RUNNER")
}

/// A path of this executable. cargo splits a runner at white space, so a path with anything but visible ASCII
/// characters is replaced by /proc/PID/exe.
fn path_for_runner() -> Result<OsString> {
    let path = env::current_exe()?;
    let is_plain = path.as_os_str().as_encoded_bytes().iter().all(u8::is_ascii_graphic);
    Ok(if is_plain { path } else { PathBuf::from(format!("/proc/{}/exe", std::process::id())) }.into())
}

fn host_target() -> Result<String> {
    let version = cargo().args(["--version", "--verbose"]).output().context("cannot run cargo")?;
    let version = String::from_utf8_lossy(&version.stdout);
    let host = version.lines().find_map(|line| line.strip_prefix("host: "));
    Ok(host.context("`cargo --version --verbose` names no host")?.into())
}
