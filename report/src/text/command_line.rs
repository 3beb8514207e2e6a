//! A process's arguments as one line, whole or in brief.

use std::sync::Arc;

use super::{quote_for_shell, truncate_keeping_end, truncate_keeping_start, width};

pub type Arguments = Arc<[String]>;

const BRIEF_COLUMNS: usize = 60;
/// The extensions of files that are usually the main input of a compiler or an interpreter.
const SOURCE_EXTENSIONS: [&str; 22] = [
    "c", "cc", "cpp", "cxx", "C", "cu", "m", "s", "S", "rs", "go", "zig", "f90", "java", "kt", "jar", "py",
    "rb", "pl", "js", "ts", "sh",
];

/// All the arguments, quoted for a shell. A single argument is not quoted, because it may be a process title.
pub fn whole(arguments: &[String]) -> String {
    match arguments {
        [only] => only.clone(),
        _ => arguments.iter().map(|argument| quote_for_shell(argument)).collect::<Vec<_>>().join(" "),
    }
}

/// The command without the program's directory, shortened to about `BRIEF_COLUMNS`. If it is too long and an argument
/// is a source file, only the program and that file are shown.
pub fn brief(arguments: &[String]) -> String {
    let Some((program, rest)) = arguments.split_first() else { return String::new() };
    // A title can have a slash anywhere, as in `postgres: 15/main: checkpointer`.
    let is_path = !program.contains(": ") && (!program.contains(' ') || !rest.is_empty());
    let program = program.rsplit_once('/').filter(|_| is_path).map_or(&program[..], |(_, name)| name);
    let line = whole(&[&[program.to_owned()], rest].concat());
    match rest.iter().find(|argument| is_source_file(argument)) {
        Some(source) if width(&line) > BRIEF_COLUMNS => {
            let room = BRIEF_COLUMNS.saturating_sub(width(program) + 5).max(BRIEF_COLUMNS / 2);
            format!("{program} … {} …", truncate_keeping_end(source, room))
        }
        _ => truncate_keeping_start(&line, BRIEF_COLUMNS).into_owned(),
    }
}

pub fn brief_title(title: &[String]) -> String {
    truncate_keeping_start(&whole(title), BRIEF_COLUMNS).into_owned()
}

fn is_source_file(argument: &str) -> bool {
    let has_ending = argument.rsplit_once('.').is_some_and(|(_, ending)| SOURCE_EXTENSIONS.contains(&ending));
    has_ending && !argument.starts_with('-') && !argument.contains(['\n', ';', '&'])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `|` separates the arguments.
    fn brief_of(line: &str) -> String {
        brief(&line.split('|').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn a_long_command_keeps_its_source_file_and_a_title_stays_whole() {
        let compiler = "/usr/lib/gcc/12/cc1plus|-quiet|-I|/usr/include/python3.11|-MF|a.o.d|-D_GNU_SOURCE|src/a b.cpp|-o|a.s";
        assert_eq!(brief_of(compiler), "cc1plus … src/a b.cpp …");
        assert_eq!(brief_of("/bin/sh|-c|sleep 2"), "sh -c 'sleep 2'");
        assert_eq!(brief_of("postgres: 15/main: checkpointer"), "postgres: 15/main: checkpointer");
        assert_eq!(width(&brief_of(&"ld|a.o".repeat(50))), BRIEF_COLUMNS);
    }
}
