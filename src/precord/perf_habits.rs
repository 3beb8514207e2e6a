//! Hidden options for compatibility with `perf record`. Each asks for something that precord always does.

use std::ffi::OsString;

#[derive(clap::Args, Debug)]
pub struct PerfOptions {
    /// A recording is always compressed
    #[arg(short = 'z', long = "compression-level", hide = true, num_args = 0..=1, require_equals = true)]
    _compression_level: Option<Option<u8>>,

    /// Timestamps are always those of the monotonic clock
    #[arg(short = 'k', long = "clockid", hide = true, value_name = "CLOCK", value_parser = clock)]
    _clock: Option<()>,

    /// Samples always have their thread
    #[arg(short = 's', long = "stat", hide = true)]
    pub wants_thread_counts: bool,

    /// Samples always have their time
    #[arg(short = 'T', long = "timestamp", hide = true)]
    _timestamps: bool,

    /// Samples always have their period
    #[arg(short = 'P', long = "period", hide = true)]
    _periods: bool,

    /// There is no cache of binaries
    #[arg(short = 'N', long = "no-buildid-cache", hide = true)]
    _no_cache: bool,
}

pub const ON_THREAD_COUNTS: &str = "-s is not needed: `preport threads` shows each thread's share, and `pstat --per-thread COMMAND` its exact counts";

fn clock(text: &str) -> Result<(), &'static str> {
    match text.to_lowercase().trim_start_matches("clock_") {
        "1" | "mono" | "monotonic" => Ok(()),
        _ => Err("precord always uses CLOCK_MONOTONIC; leave out -k"),
    }
}

/// The command line, without the word `record` at its start.
pub fn command_line() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    if words.get(1).is_some_and(|word| word == "record") {
        words.remove(1);
    }
    words
}
