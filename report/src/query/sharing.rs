//! Hides command arguments and process titles in pictures and exports, which are often given to other people.
//! Arguments can hold secrets, so only the program's name is kept.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use foldhash::HashSet;
use precord_format::Run;

use super::Selection;
use crate::profile::{Process, Profile, TextId};

/// The names of threads that are process titles, such as `npm run deploy`.
#[derive(Clone)]
pub(super) struct Titles(HashSet<TextId>);

fn first_word(title: &str) -> &str {
    title.split_whitespace().next().unwrap_or_default()
}

fn file_name(path: &[u8]) -> Option<&OsStr> {
    Path::new(OsStr::from_bytes(path)).file_name()
}

impl Selection<'_> {
    /// Hides arguments and titles, unless `Transforms::exports_command_arguments` is set.
    pub(crate) fn prepare_to_share(&mut self) {
        if self.transforms.exports_command_arguments {
            return;
        }
        let profile = self.profile;
        // A thread name with spaces is not a title if it is just the program's file name.
        // The kernel truncates thread names, so they are compared as prefixes.
        let spaced_programs: Vec<_> = profile
            .binaries
            .iter()
            .map(|binary| &profile[binary.name])
            .filter(|name| name.contains(' '))
            .collect();
        let mut titles = HashSet::default();
        for thread in &profile.threads {
            for id in thread.names().filter(|id| profile[*id].contains(char::is_whitespace)) {
                let name = &*profile[id];
                // Other threads inherit the title, and the main thread may not be in the recording.
                // So any thread's name also counts as a title if it seems to contain arguments.
                let is_title = thread.tid.0 == thread.pid.0 || name.contains(" -") || name.contains('=');
                if is_title && !spaced_programs.iter().any(|program| program.starts_with(name)) {
                    titles.insert(id);
                }
            }
        }
        self.hidden_titles = Some(Titles(titles));
    }

    pub fn thread_name(&self, id: TextId) -> &str {
        match &self.hidden_titles {
            Some(Titles(titles)) if titles.contains(&id) => first_word(&self.profile[id]),
            _ => &self.profile[id],
        }
    }

    /// A short label for a process: its title or command if that is known and may be shown, or else its name.
    pub fn process_label(&self, process: &Process) -> String {
        let brief = if self.hidden_titles.is_none() { process.short_command() } else { None };
        brief.unwrap_or_else(|| self.thread_name(self.profile[process.thread].last_name()).into())
    }

    /// A copy of `run`. If arguments are hidden, its command is only the program, and its target has no process title.
    pub fn shown_run(&self, run: &Run) -> Run {
        if self.hidden_titles.is_none() {
            return run.clone();
        }
        let command = program(self.profile, run).into_iter().cloned().collect();
        Run { command, target: without_title(&run.target), ..run.clone() }
    }
}

fn program<'a>(profile: &Profile, run: &'a Run) -> Option<&'a Vec<u8>> {
    // A perf.data has perf's own command line. The program is the word there that names a sampled binary.
    if run.recorder.starts_with("perf") {
        let binaries: HashSet<_> =
            profile.binaries.iter().filter_map(|binary| file_name(&binary.module.path)).collect();
        return run
            .command
            .iter()
            .skip(1)
            .find(|word| file_name(word).is_some_and(|name| binaries.contains(name)));
    }
    run.command.first()
}

/// Shortens NAME to its first word in a target of the form `process 12 (NAME)`, which may have more text after it.
fn without_title(target: &str) -> String {
    /// The kernel's limit of 15 bytes, plus room for a name that grew when a secret in it was masked.
    const MAX_NAME_CHARS: usize = 20;
    let Some((process, rest)) = target.split_once(" (").filter(|_| target.starts_with("process ")) else {
        return target.into();
    };
    let end = rest.char_indices().take(MAX_NAME_CHARS).filter(|(_, character)| *character == ')').last();
    let (name, after) = rest.split_at(end.map_or(rest.len(), |(at, _)| at));
    format!("{process} ({}{after}", first_word(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_keeps_the_first_word_of_its_title() {
        assert_eq!(without_title("process 12 (npm (x) deploy) on CPU 1"), "process 12 (npm) on CPU 1");
        assert_eq!(without_title("cgroup /a (b c)"), "cgroup /a (b c)");
    }
}
