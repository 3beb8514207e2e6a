//! Text from programs and files, made harmless and measured for a terminal.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Control characters, those that reorder or break lines, and those that XML forbids.
pub fn is_harmful(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Spells out harmful characters, as `\n` or `\x1b`.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return text.into();
    }
    let spelled = |character: char| match character {
        '\n' | '\r' | '\t' => character.escape_default().to_string(),
        '\0'..='\u{ff}' if is_harmful(character) => format!("\\x{:02x}", character as u32),
        _ if is_harmful(character) => character.escape_unicode().to_string(),
        _ => character.into(),
    };
    text.chars().map(spelled).collect()
}

pub fn width(text: &str) -> usize {
    text.width()
}

fn fitting(characters: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used <= columns
    };
    characters.take_while(fits).map(char::len_utf8).sum()
}

pub fn keep_start(text: &str, columns: usize) -> Cow<'_, str> {
    match columns {
        _ if width(text) <= columns => text.into(),
        0 => "".into(),
        _ => format!("{}…", &text[..fitting(text.chars(), columns - 1)]).into(),
    }
}

pub fn keep_end(text: &str, columns: usize) -> Cow<'_, str> {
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

/// A word as a shell would take it back.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = |character: char| character.is_alphanumeric() || "%+,-./:=@_".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', "'\\''")).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn harmful_characters_are_spelled_out_and_others_left() {
        assert_eq!(safe("a\x1b[2J\n\u{9b}\u{202e}日本<b>"), "a\\x1b[2J\\n\\x9b\\u{202e}日本<b>");
    }

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(keep_start("日本語です", 6), "日本…");
        assert_eq!(keep_end("日本語です", 7), "…語です");
    }
}
