//! `comm;outermost;...;innermost PERIOD`, one line for each distinct stack.

use std::io::{self, Write};

use crate::text::escape_for_terminal;
use crate::view::stacks::{Kind, Label, Stacks};
use crate::view::{Answer, Tree};

/// A number at the end of a line's last name would be read as a second count.
fn ends_in_number(name: &str) -> bool {
    name.rsplit_once(' ')
        .is_some_and(|(_, last)| last.chars().all(|digit| digit.is_ascii_digit() || digit == '.'))
}

/// The format has no escapes, so text that a parser would mistake for syntax is changed.
fn frame(label: &Label) -> String {
    let mut name = escape_for_terminal(&label.name).replace(';', ":");
    // A thread's name is last only in reversed stacks. `write` appends the `_` to it in that case.
    if label.kind != Kind::Thread && ends_in_number(&name) {
        name.push('_');
    }
    if name.trim().is_empty() || label.kind == Kind::Thread && name.starts_with('#') {
        name.insert(0, '_');
    }
    name
}

pub fn write(out: &mut dyn Write, answer: &Answer<Stacks>) -> io::Result<()> {
    let stacks = &answer.view;
    let names: Vec<_> = stacks.labels.all.iter().map(frame).collect();
    let name = |branch: usize| &names[stacks.tree.branches[branch].label as usize];
    // Holds references to the names rather than the line's text, which repeats a name at each depth and so could be far
    // larger than the tree.
    let mut callers = Vec::<&str>::new();
    // (branch, how many callers it has).
    let mut pending = vec![(Tree::ROOT, 0)];
    while let Some((branch, depth)) = pending.pop() {
        callers.truncate(depth);
        let own = stacks.tree.branches[branch].own;
        if own.samples > 0 {
            for (depth, caller) in callers.iter().enumerate() {
                out.write_all(caller.as_bytes())?;
                out.write_all(b";")?;
                // The format has no heading, so a frame after the thread's name marks simulated counts.
                if depth == 0 && answer.measure().is_simulated {
                    out.write_all(b"[simulated];")?;
                }
            }
            let suffix = if ends_in_number(name(branch)) { "_" } else { "" };
            writeln!(out, "{}{suffix} {}", name(branch), own.period)?;
        }
        if branch != Tree::ROOT {
            callers.push(name(branch));
        }
        let first = pending.len();
        pending.extend(stacks.tree.children(branch).map(|child| (child, callers.len())));
        pending[first..]
            .sort_unstable_by_key(|(child, _)| std::cmp::Reverse((name(*child), stacks.label(*child))));
    }
    Ok(())
}
