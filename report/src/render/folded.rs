//! `comm;outermost;...;innermost PERIOD`, one line for each distinct stack.

use std::io::{self, Write};

use super::text::safe;
use crate::view::Tree;
use crate::view::stacks::{Kind, Label, Stacks};

/// At the end of a line, that would be read as a second count.
fn ends_in_number(name: &str) -> bool {
    name.rsplit_once(' ')
        .is_some_and(|(_, last)| last.chars().all(|digit| digit.is_ascii_digit() || digit == '.'))
}

/// The format has no escapes, so what its readers would take for syntax is replaced.
fn frame(label: &Label) -> String {
    let mut name = safe(&label.name).replace(';', ":");
    // A thread's name is last only in reversed stacks.
    if label.kind != Kind::Thread && ends_in_number(&name) {
        name.push('_');
    }
    if name.trim().is_empty() || label.kind == Kind::Thread && name.starts_with('#') {
        name.insert(0, '_');
    }
    name
}

pub fn write(out: &mut dyn Write, stacks: &Stacks) -> io::Result<()> {
    let names: Vec<_> = stacks.labels.all.iter().map(frame).collect();
    let name = |branch: usize| &names[stacks.tree.branches[branch].label as usize];
    let mut line = String::new();
    // (branch, the length of the line before it).
    let mut pending = vec![(Tree::ROOT, 0)];
    while let Some((branch, length)) = pending.pop() {
        line.truncate(length);
        if branch != Tree::ROOT {
            line.extend([if length > 0 { ";" } else { "" }, name(branch)]);
        }
        let own = stacks.tree.branches[branch].own;
        if own.samples > 0 {
            let guard = if ends_in_number(name(branch)) { "_" } else { "" };
            writeln!(out, "{line}{guard} {}", own.period)?;
        }
        let first = pending.len();
        pending.extend(stacks.tree.children(branch).map(|child| (child, line.len())));
        pending[first..]
            .sort_unstable_by_key(|(child, _)| std::cmp::Reverse((name(*child), stacks.label(*child))));
    }
    Ok(())
}
