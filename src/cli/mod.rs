//! What the programs share: parsing options, printing messages and reporting errors.
//!
//! - `target` has the options that say what to measure, and `quantity` parses numbers, times and sizes.
//! - `simulation` has the options of `--simulate`, and runs valgrind.
//! - `watch` waits until measuring is over, under a `status_line`. `progress` shows a bar if symbolizing takes long.
//! - `destination` opens an output, unless `links` finds it unsafe. `terminal` finds the size of the terminal.
//! - `event_list` is `--list`.

/// Prints a line on standard error. A failure to write it is ignored.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let line = precord_report::text::escape_for_terminal(&format!($($argument)*)).into_owned() + "\n";
        let _ = std::io::stderr().write_all(line.as_bytes());
    }};
}

pub mod destination;
pub mod event_list;
pub mod links;
pub mod progress;
pub mod quantity;
pub mod simulation;
pub mod status_line;
pub mod target;
pub mod terminal;
pub mod watch;

use std::io;
use std::process::ExitCode;

use precord_record::LaunchError;

/// A mistake on the command line that the option parser cannot see.
#[derive(Debug)]
struct UsageError(String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// An error that exits with the status 2, as the option parser's do.
pub fn usage_error(message: impl ToString) -> anyhow::Error {
    UsageError(message.to_string()).into()
}

/// A closed pipe is no failure: in `preport | head`, the reader has got all that it wanted.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Runs `program`, which returns the exit status. An error is printed as one line on standard error.
pub fn run<Options: clap::Parser>(
    options: Result<Options, clap::Error>,
    program: impl FnOnce(Options) -> anyhow::Result<u8>,
) -> ExitCode {
    let result = match options {
        Ok(options) => program(options),
        Err(error) if !error.use_stderr() => error.print().map(|()| 0).map_err(Into::into),
        Err(error) => Err(usage_error(in_one_line(&error))),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return 0;
        }
        say!("{}: {error:#}", Options::command().get_name());
        match error.downcast_ref::<LaunchError>() {
            Some(error) => error.status(),
            None if error.is::<UsageError>() => 2,
            None => 1,
        }
    }))
}

/// clap's explanation and tips, without its labels and its summary of the usage.
pub fn in_one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let mut parts = Vec::new();
    for paragraph in text.trim_start_matches("error: ").split("\n\n") {
        if paragraph.starts_with("Usage:") || paragraph.starts_with("For more information") {
            break;
        }
        let mut lines = Vec::new();
        for line in paragraph.lines().map(str::trim) {
            // clap offers to pass any unknown option as a value, which is hardly ever what was meant.
            if !line.starts_with("tip: to pass") {
                lines.push(line.trim_start_matches("tip: "));
            }
        }
        let part = lines.join(" ");
        if !part.is_empty() {
            parts.push(part);
        }
    }
    parts.join("; ")
}
