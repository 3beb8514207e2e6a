//! Where valgrind is, and the options that it runs with.

use std::path::PathBuf;

use precord_format::{Cache, Caches};

use super::threads::{EXEC_FUNCTIONS, FORK_FUNCTIONS, THREAD_END_FUNCTION, THREAD_START_FUNCTION};
use super::{Error, SimulatedEvent};
use crate::sys::child::find_program;

/// The default for `Options::callers`. For a program such as CPython, callgrind's output grows with each further level.
/// Half this depth would cut most of its stacks.
pub const DEFAULT_CALLERS: u32 = 16;

/// Valgrind's first argument. The launcher recognizes its own command line by it.
pub(super) const TOOL_OPTION: &str = "--tool=callgrind";

#[derive(Clone, Debug)]
pub struct Options {
    pub events: Vec<SimulatedEvent>,
    pub caches: Caches,
    /// Callgrind keeps a function's costs apart for each chain of this many callers.
    pub callers: u32,
    /// Whether costs are wanted by instruction, or only in total.
    pub has_addresses: bool,
}

pub(super) fn find() -> Result<PathBuf, Error> {
    let found = find_program("valgrind".as_ref()).map_err(|_| Error::NoValgrind)?;
    Ok(std::path::absolute(found)?)
}

impl Options {
    /// All of valgrind's options, except those that name its files. The launcher adds those.
    pub(super) fn for_valgrind(&self) -> Vec<String> {
        let mut options: Vec<String> = [
            TOOL_OPTION,
            // Ignore .valgrindrc and VALGRIND_OPTS, which could change the output.
            "--command-line-only=yes",
            // The log then names each binary as it is loaded.
            "-v",
            "--vgdb=no",
            "--trace-children=yes",
            // Valgrind runs one thread at a time. Without this, a thread that spins can starve the one that it waits
            // for.
            "--fair-sched=try",
            "--max-threads=4000",
            "--demangle=no",
            "--show-below-main=yes",
            "--combine-dumps=yes",
            "--compress-mangled=yes",
            "--separate-threads=yes",
            "--separate-recs=1",
        ]
        .map(String::from)
        .into();
        options.push(format!("--separate-callers={}", self.callers));
        if self.has_addresses {
            options.extend(["--dump-instr=yes".into(), "--dump-line=no".into()]);
        }

        // `threads` explains why callgrind must dump its counts at these functions.
        for function in FORK_FUNCTIONS.iter().chain(&EXEC_FUNCTIONS).chain(&[THREAD_START_FUNCTION]) {
            options.push(format!("--dump-before={function}"));
            options.push(format!("--dump-before={function}@*"));
        }
        options.push("--dump-after=fork".into());
        options.push(format!("--dump-after={THREAD_END_FUNCTION}*"));

        // Each simulation slows the program, so only those that the events need are turned on.
        if self.events.iter().any(SimulatedEvent::needs_branch_predictor) {
            options.push("--branch-sim=yes".into());
        }
        if self.events.iter().any(SimulatedEvent::needs_caches) {
            let Caches { instructions, data, last_level, line_bytes } = self.caches;
            options.push("--cache-sim=yes".into());
            for (name, Cache { bytes, ways }) in [("I1", instructions), ("D1", data), ("LL", last_level)] {
                options.push(format!("--{name}={bytes},{ways},{line_bytes}"));
            }
        }
        options
    }
}
