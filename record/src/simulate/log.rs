//! What valgrind's log says of one process, read while the log grows.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// (text, remedy): text that valgrind logs when it aborts or makes the program fail. The remedy is empty if unknown.
const FAILURES: [(&str, &str); 7] = [
    ("Unrecognised instruction", "build it without AVX-512 and -march=native, or use a newer valgrind"),
    ("debuginfo reader", "use a newer valgrind, or build it with -gdwarf-4"),
    (
        "can not open cache simulation output file",
        "a process that changes its user or root cannot be simulated",
    ),
    ("Max number of threads is too low", "run it with fewer threads"),
    ("out of memory", ""),
    ("Assertion '", ""),
    ("the 'impossible' happened", ""),
];

#[derive(Default)]
pub struct Log {
    bytes_read: u64,
    /// Callgrind has written the process's last dump.
    pub is_finished: bool,
    /// The first log line that matches `FAILURES`, with its remedy.
    pub failure: Option<String>,
}

impl Log {
    /// Reads the lines that have been added, and returns the binaries that they say were loaded.
    pub fn read_more(&mut self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let mut file = File::open(path)?;
        let mut added = Vec::new();
        file.seek(SeekFrom::Start(self.bytes_read))?;
        file.read_to_end(&mut added)?;

        let mut loaded = Vec::new();
        for line in added.split_inclusive(|byte| *byte == b'\n') {
            let Some(text) = line.strip_suffix(b"\n").map(without_pid) else { break };
            self.bytes_read += line.len() as u64;
            if let Some(binary) = text.strip_prefix(b"Reading syms from ") {
                loaded.push(OsStr::from_bytes(binary).into());
            } else if text.starts_with(b"Collected :") {
                self.is_finished = true;
            } else if self.failure.is_none() && !text.starts_with(b"Command: ") {
                self.failure = failure_in(&String::from_utf8_lossy(text));
            }
        }
        Ok(loaded)
    }
}

/// Most lines start with `==PID== ` or `--PID-- `.
fn without_pid(line: &[u8]) -> &[u8] {
    let has_pid = line.starts_with(b"==") || line.starts_with(b"--");
    match line.iter().position(|byte| *byte == b' ') {
        Some(space) if has_pid => &line[space + 1..],
        _ => line,
    }
}

fn failure_in(line: &str) -> Option<String> {
    let (_, remedy) = FAILURES.iter().find(|(words, _)| line.contains(words))?;
    let said = line.trim().trim_start_matches("valgrind: ").trim_end_matches(['.', ':']);
    Some(if remedy.is_empty() { format!("\"{said}\"") } else { format!("\"{said}\"; {remedy}") })
}
