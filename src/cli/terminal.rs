//! What the terminal can show.

use std::io::IsTerminal;
use std::os::fd::AsFd;

use precord_report::render::table::Style;

fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term == "dumb")
}

pub fn wants_colour() -> bool {
    !is_dumb() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Whether the stream is a terminal that supports cursor movement.
pub fn is_capable(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && !is_dumb()
}

/// (columns, rows), if it is a terminal.
pub fn size(stream: impl AsFd) -> Option<(usize, usize)> {
    let size =
        terminal_size::terminal_size_of(&stream).map(|(columns, rows)| (columns.0.into(), rows.0.into()));
    size.or(stream.as_fd().is_terminal().then_some((80, 24)))
}

/// The width and colouring for output to `stream`. `COLUMNS` limits the width even for a pipe, as in `preport | less`.
pub fn style(stream: impl AsFd) -> Style {
    let chosen = std::env::var("COLUMNS")
        .ok()
        .and_then(|columns| columns.trim().parse().ok())
        .filter(|columns| *columns >= 20);
    let actual = size(&stream).map(|(columns, _)| columns);
    let columns = chosen.into_iter().chain(actual).min();
    Style { columns, has_colour: actual.is_some() && wants_colour() }
}
