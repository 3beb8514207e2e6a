//! A line of progress on the terminal's last row. Scrolling is confined to the rows above it, so the command's output
//! never overwrites it.

use std::io::{self, Write};
use std::os::fd::AsFd;

use precord_report::text::truncate_keeping_start;

use super::terminal;

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";

#[derive(Default)]
pub struct StatusLine {
    /// The terminal's (columns, rows), while the status line occupies the last row.
    shown_at_size: Option<(usize, usize)>,
}

/// Writes `text` in one call, so that the terminal does not interleave it with the command's output.
fn send(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

impl StatusLine {
    pub fn show(&mut self, text: &str) {
        let is_free =
            terminal::is_capable(io::stderr()) && precord_record::is_free_to_draw_on(io::stderr().as_fd());
        let size = terminal::size(io::stderr()).filter(|(_, rows)| is_free && *rows > 2);
        if size != self.shown_at_size {
            self.hide();
        }
        let Some((columns, rows)) = size else { return };
        // Move the cursor down and up again, which scrolls if it is on the last row. A vertical tab is used because a
        // newline would reset the cursor's column.
        let make_room = if self.shown_at_size.replace((columns, rows)).is_none() { "\x0b\x1b[A" } else { "" };
        let text = truncate_keeping_start(text, columns - 1);
        let last_scrolling_row = rows - 1;
        // Confine scrolling to the rows above, go to the last row, erase it, and write.
        send(&format!(
            "{make_room}{SAVE_CURSOR}\x1b[1;{last_scrolling_row}r\x1b[{rows};1H\x1b[2K{text}{RESTORE_CURSOR}"
        ));
    }

    pub fn hide(&mut self) {
        if let Some((_, rows)) = self.shown_at_size.take() {
            // After a resize, that row may hold the program's output.
            let is_still_there = terminal::size(io::stderr()).is_some_and(|(_, now)| now >= rows);
            let erase = if is_still_there { format!("\x1b[{rows};1H\x1b[2K") } else { String::new() };
            send(&format!("{SAVE_CURSOR}\x1b[r{erase}{RESTORE_CURSOR}"));
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.hide();
    }
}
