//! Text for people. This file escapes untrusted text from programs and files, and fits text to a terminal's width.
//!
//! `units` writes numbers, and `shorten` fits the long names of C++ and Rust functions into a column.
//! `command_line` does the same for the arguments of a process.
//! `suggestion` offers names in place of one that was mistyped.

pub mod command_line;
mod shorten;
mod suggestion;
pub mod units;

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub use shorten::{bare_name, enclosing_rust_function, short_name, shorten};
pub use suggestion::Suggestion;

/// How a column's text is cut when the terminal is narrow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// The text is cut only if narrowing the other columns is not enough.
    Whole,
    KeepStart,
    KeepEnd,
    /// The text is a function's name, and is cut by `shorten`.
    Function,
}

/// True for control characters, Unicode's line separators and bidirectional controls, and characters that XML forbids.
pub fn needs_escaping(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Replaces each character that `needs_escaping` with an escape sequence, such as `\n` or `\x1b`.
pub fn escape_for_terminal(text: &str) -> Cow<'_, str> {
    if is_printable_ascii(text) || !text.contains(needs_escaping) {
        return text.into();
    }
    let spelled = |character: char| match character {
        '\n' | '\r' | '\t' => character.escape_default().to_string(),
        '\0'..='\u{ff}' if needs_escaping(character) => format!("\\x{:02x}", character as u32),
        _ if needs_escaping(character) => character.escape_unicode().to_string(),
        _ => character.into(),
    };
    text.chars().map(spelled).collect()
}

/// For the text of an element, or the value of an attribute in double quotes.
pub fn escape_for_xml(text: &str) -> String {
    escape_for_terminal(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

pub fn width(text: &str) -> usize {
    if is_printable_ascii(text) { text.len() } else { text.width() }
}

/// Nearly all names are, and C++'s are long. Without an early exit, the check is vectorized.
fn is_printable_ascii(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'))
}

/// The length in bytes of the longest prefix of `characters` that fits in `columns`.
fn fitting(characters: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used <= columns
    };
    characters.take_while(fits).map(char::len_utf8).sum()
}

pub fn truncate_keeping_start(text: &str, columns: usize) -> Cow<'_, str> {
    match columns {
        _ if width(text) <= columns => text.into(),
        0 => "".into(),
        _ => format!("{}…", &text[..fitting(text.chars(), columns - 1)]).into(),
    }
}

pub fn truncate_keeping_end(text: &str, columns: usize) -> Cow<'_, str> {
    match columns {
        _ if width(text) <= columns => text.into(),
        0 => "".into(),
        _ => format!("…{}", &text[text.len() - fitting(text.chars().rev(), columns - 1)..]).into(),
    }
}

/// Breaks at spaces. A word that is too long gets a line to itself, whole, so that it can be copied.
pub fn wrap(text: &str, columns: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| width(line) + 1 + width(word) <= columns) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}

/// Quotes a word for a shell, if it needs quoting.
pub fn quote_for_shell(word: &str) -> Cow<'_, str> {
    let is_plain = |character: char| character.is_alphanumeric() || "%+,-./:=@_".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', "'\\''")).into()
    }
}

/// The name of an enum's variant, such as `CutStacks`, as words with a separator between them.
pub fn lowercase_words(variant: impl std::fmt::Debug, separator: char) -> String {
    let mut words = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_uppercase() && !words.is_empty() {
            words.push(separator);
        }
        words.extend(letter.to_lowercase());
    }
    words
}

/// The name of an enum's variant in snake case, for CSV and JSON.
pub fn snake_case(variant: impl std::fmt::Debug) -> String {
    lowercase_words(variant, '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn harmful_characters_are_spelled_out_and_others_left() {
        assert_eq!(
            escape_for_terminal("a\x1b[2J\n\u{9b}\u{202e}日本<b>"),
            "a\\x1b[2J\\n\\x9b\\u{202e}日本<b>"
        );
    }

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(truncate_keeping_start("日本語です", 6), "日本…");
        assert_eq!(truncate_keeping_end("日本語です", 7), "…語です");
    }
}
