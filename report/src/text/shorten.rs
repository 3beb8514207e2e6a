//! Shortens C++ and Rust names to a given width. The least informative parts are dropped first: nested template
//! arguments, parameters, the remaining template arguments, and then the outer scopes.

use std::borrow::Cow;

use super::{truncate_keeping_start, width};
use crate::v8;

pub fn shorten(name: &str, columns: usize) -> Cow<'_, str> {
    if width(name) <= columns {
        return name.into();
    }
    let mut short = String::new();
    // From the most detail to the least: (levels of template arguments to keep, whether to keep the parameters).
    for (depth, keeps_parameters) in [(2, true), (1, true), (1, false), (0, true), (0, false)] {
        short = collapse(name, depth, keeps_parameters);
        if width(&short) <= columns {
            return short.into();
        }
    }
    let short = without_trait(&short);
    let from_scope = top_level_scopes(&short).map(|at| format!("…{}", &short[at..]));
    let mut last = short.clone();
    for candidate in [short.clone()].into_iter().chain(from_scope) {
        // A closure's own name says nothing without the function that it is in.
        if width(&candidate) > columns || !candidate.starts_with("…::{") {
            last = candidate;
        }
        if width(&last) <= columns {
            return last.into();
        }
    }
    truncate_keeping_start(last.trim_start_matches("…::"), columns).into_owned().into()
}

/// A function's scopes and name alone, as someone would type it.
pub fn bare_name(name: &str) -> String {
    let short =
        without_trait(&collapse(name, 0, false)).replace("::<…>", "").replace("<…>", "").replace("(…)", "");
    let short = short.trim_end_matches(" const");
    short.strip_suffix("()").filter(|rest| !rest.ends_with("operator")).unwrap_or(short).into()
}

/// A name for a frame of a flame graph. The most informative part comes last, so a narrow frame can drop the start.
pub fn short_name(name: &str) -> String {
    if let Some((function, script)) = v8::parts(name) {
        let file = script.rsplit('/').next().unwrap_or(script);
        return if function.is_empty() { file.into() } else { format!("{file}:{function}") };
    }
    let bare = bare_name(name);
    enclosing_rust_function(&bare).map(|function| format!("{function}::{{…}}")).unwrap_or(bare)
}

/// `app::run` from `app::run::{{closure}}` or `app::run::{async_block#0}`. `None` if the function is not a closure.
pub fn enclosing_rust_function(name: &str) -> Option<&str> {
    const CLOSURE_PREFIXES: [&str; 3] = ["::{{closure}}", "::{closure#", "::{async_"];
    if !name.contains("::{") {
        return None;
    }
    let scopes: Vec<_> = top_level_scopes(name).collect();
    let is_closure = |at: &usize| CLOSURE_PREFIXES.iter().any(|start| name[*at..].starts_with(start));
    let outermost = scopes.into_iter().rev().take_while(is_closure).last()?;
    Some(&name[..outermost])
}

/// Each character with its position, and `Some(true)` if it opens a bracket or `Some(false)` if it closes one. The `<`
/// and `>` in `operator<<` and `->` are not brackets.
fn with_brackets(name: &str) -> impl Iterator<Item = (usize, char, Option<bool>)> {
    name.char_indices().map(|(at, character)| {
        let before = &name[..at];
        let is_operator = || {
            let symbols = before.trim_end_matches(['<', '>', '=', '-']);
            let so_far = &name[symbols.len()..at + 1];
            symbols.ends_with("operator")
                && ["<<=", ">>=", "<=>", "->*", ">="].iter().any(|operator| operator.starts_with(so_far))
        };
        let opens = match character {
            '<' | '>' if is_in_python_scope(name, at) => None,
            '<' | '>' if is_operator() || character == '>' && before.ends_with('-') => None,
            '<' | '(' => Some(true),
            '>' | ')' => Some(false),
            _ => None,
        };
        (at, character, opens)
    })
}

/// Whether the position is in a part of a Python name such as `<locals>` or `<lambda>`, which is no template.
fn is_in_python_scope(name: &str, at: usize) -> bool {
    let is_word = |character: char| character.is_ascii_lowercase();
    let before = name[..=at].trim_end_matches('>').trim_end_matches(is_word).strip_suffix('<');
    let after = name[at..].trim_start_matches('<').trim_start_matches(is_word).strip_prefix('>');
    before.is_some_and(|before| before.is_empty() || before.ends_with('.'))
        && after.is_some_and(|after| after.is_empty() || after.starts_with('.'))
}

/// Replaces with `…` the text inside more than `depth` levels of template brackets. Does the same to the parameters
/// unless `keeps_parameters` is set.
fn collapse(name: &str, depth: usize, keeps_parameters: bool) -> String {
    let mut out = String::new();
    // For each open bracket, whether it counts towards the depth.
    let mut open = Vec::new();
    let mut hidden_from = None;
    for (at, character, opens) in with_brackets(name) {
        if opens == Some(false) {
            open.pop();
            hidden_from = hidden_from.filter(|level| *level < open.len());
        }
        if hidden_from.is_none() {
            out.push(character);
        }
        if opens == Some(true) {
            // Rust's `<Type as Trait>::` and `<impl ...>::` are scopes, not arguments.
            let is_scope = at == 0
                || name[at..].starts_with("<impl ")
                || name[at..].starts_with("(anonymous")
                || name[at..].starts_with("(*");
            let is_hidden = match character {
                _ if is_scope || name[at..].starts_with("()") => false,
                '<' => open.iter().filter(|counts| **counts).count() >= depth,
                _ => !keeps_parameters,
            };
            if is_hidden && hidden_from.is_none() {
                hidden_from = Some(open.len());
                out.push('…');
            }
            open.push(character == '<' && !is_scope);
        }
    }
    out
}

/// `<Type as Trait>::method` to `Type::method`.
fn without_trait(name: &str) -> String {
    let inner = name.strip_prefix('<').and_then(|_| {
        let end = top_level_scopes(name).next()?;
        let inside = name.get(1..end - 1)?;
        Some(format!("{}{}", inside.split(" as ").next()?, &name[end..]))
    });
    inner.unwrap_or_else(|| name.into())
}

/// The byte offset of each `::` outside all brackets, except the `::` of a collapsed turbofish, `::<…>`.
fn top_level_scopes(name: &str) -> impl Iterator<Item = usize> {
    let mut depth = 0usize;
    with_brackets(name).filter_map(move |(at, _, opens)| {
        depth = depth.saturating_add_signed(opens.map_or(0, |opens| if opens { 1 } else { -1 }));
        (depth == 0 && name[at..].starts_with("::") && !name[at..].starts_with("::<…")).then_some(at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CPP: &str = "std::vector<std::pair<int, std::less<int> > >::push_back(std::pair<int, long> const&)";
    const RUST: &str = "<alloc::vec::Vec<T,A> as core::iter::traits::collect::Extend<T>>::extend";

    #[test]
    fn the_function_name_is_the_last_part_to_be_dropped() {
        for (name, columns, short) in [
            (CPP, 200, CPP),
            (CPP, 70, "std::vector<std::pair<…> >::push_back(std::pair<int, long> const&)"),
            (CPP, 40, "std::vector<std::pair<…> >::push_back(…)"),
            (CPP, 30, "std::vector<…>::push_back(…)"),
            (CPP, 26, "…::vector<…>::push_back(…)"),
            (CPP, 16, "…::push_back(…)"),
            (CPP, 6, "push_…"),
            (RUST, 30, "alloc::vec::Vec<…>::extend"),
            (
                "std::operator<< <std::char_traits<char> >(std::ostream&, char const*)",
                24,
                "std::operator<< <…>(…)",
            ),
            ("a::b::run::{{closure}}", 20, "…::run::{{closure}}"),
            ("a_plain_name_in_c", 8, "a_plain…"),
        ] {
            assert_eq!(shorten(name, columns), short);
        }
    }

    #[test]
    fn nothing_is_ever_wider_than_its_room() {
        for name in [CPP, RUST, "<<<日本語>)::)::(", "<::", "operator->() const", ""] {
            for columns in 0..90 {
                assert!(width(&shorten(name, columns)) <= columns, "{name} in {columns}");
            }
        }
    }

    #[test]
    fn a_short_name_ends_with_the_function() {
        let names = [CPP, "app::run::{{closure}}::{{closure}}", "JS:*run /app/a.js:2:16", "[waiting]"];
        assert_eq!(
            names.map(short_name),
            ["std::vector::push_back", "app::run::{…}", "a.js:run", "[waiting]"]
        );
    }

    #[test]
    fn bare_names_are_what_people_type() {
        let names = [CPP, RUST, "f::operator()(int) const", "ns::run() const"].map(bare_name);
        assert_eq!(names, ["std::vector::push_back", "alloc::vec::Vec::extend", "f::operator()", "ns::run"]);
    }
}
