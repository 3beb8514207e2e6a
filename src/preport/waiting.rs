//! Work that may wait for a debuginfod server: it shows progress, and Ctrl-C skips the server.

use std::io::{self, IsTerminal};

use precord_report::symbols::{Debuginfod, Search};
use signal_hook::consts::SIGINT;

use super::options::Options;
use crate::cli::progress::NamingBar;

/// Makes Ctrl-C cancel a download that is in progress. At any other time, Ctrl-C ends the program as usual.
pub fn let_ctrl_c_skip(client: &Debuginfod) -> io::Result<()> {
    // Without a terminal, SIGINT comes from a supervising process, and must end the program.
    if !io::stderr().is_terminal() || is_ignoring_ctrl_c() {
        return Ok(());
    }
    signal_hook::flag::register_conditional_default(SIGINT, client.is_idle.clone())?;
    signal_hook::flag::register(SIGINT, client.is_skipped.clone())?;
    Ok(())
}

/// A script's background jobs start with SIGINT ignored, and installing a handler would undo that.
fn is_ignoring_ctrl_c() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 << (SIGINT - 1) != 0)
}

/// Runs `work` with the progress bar, and then prints any warnings about debuginfod servers.
pub fn with_progress<T>(options: &Options, search: &Search, bar: &NamingBar, work: impl FnOnce() -> T) -> T {
    let client = search.debuginfod.as_ref();
    let result = if options.output.quiet { work() } else { bar.during_downloads(client, work) };
    for warning in client.map(Debuginfod::take_warnings).unwrap_or_default() {
        say!("preport: {warning}");
    }
    result
}
