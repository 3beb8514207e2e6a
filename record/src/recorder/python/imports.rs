//! Decides whether a code object may be younger than the sample that points into it.
//!
//! A sample is handled a millisecond or more after it was taken. During imports, the body of a module or a class may have
//! been freed by then, and the next module's functions may have taken its memory. All code objects of a file are made
//! together. So a function is sure to have existed only from the moment at which we first saw any code of its file.

use foldhash::HashMap;
use precord_format::Timestamp;

use crate::recorder::interpreted::Function;

/// Imports count as going on for this long after the last sight of `importlib`.
const QUIET_NS: u64 = 20_000_000;

#[derive(Default)]
pub struct Imports {
    active_until: Timestamp,
    /// By file: when it was first seen, or 0 if no import was going on then.
    first_seen: HashMap<String, Timestamp>,
}

impl Imports {
    /// Call this for each function that a sample or a read has at the time `now`.
    pub fn note_running(&mut self, function: &Function, now: Timestamp) {
        if function.file.starts_with("<frozen importlib") {
            self.active_until = self.active_until.max(Timestamp(now.0 + QUIET_NS));
        }
    }

    /// For a function that was needed for the time `now`, and has been read at the time `read`: the time of the earliest
    /// sample that it can be believed for.
    pub fn known_since(&mut self, function: &Function, now: Timestamp, read: Timestamp) -> Timestamp {
        let first_seen = if now < self.active_until { read } else { Timestamp(0) };
        let first_seen = *self.first_seen.entry(function.file.clone()).or_insert(first_seen);
        // Most bodies are seen only once, and rightly. A wrong one is that of a module which was imported just afterwards.
        if function.name.ends_with("<module>") { Timestamp(0) } else { first_seen }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_of_a_new_file_is_doubted_only_during_imports() {
        let mut imports = Imports::default();
        imports
            .note_running(&Function::new("f".into(), "<frozen importlib._bootstrap>".into()), Timestamp(0));
        let mut known_since = |name: &str, file: &str, now| {
            imports
                .known_since(&Function::new(name.into(), file.into()), Timestamp(now), Timestamp(now + 5))
                .0
        };
        assert_eq!(known_since("tasks.<module>", "tasks.py", 100), 0);
        assert_eq!(known_since("sleep", "tasks.py", 200), 105);
        assert_eq!(known_since("cancel", "futures.py", 300), 305);
        assert_eq!(known_since("parse", "job.py", QUIET_NS), 0);
    }
}
