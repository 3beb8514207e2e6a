//! The terminal itself: taken over, and given back whatever happens.

use std::io;
use std::time::Duration;

use ratatui::crossterm::event::{self, DisableMouseCapture, EnableMouseCapture};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::prelude::{CrosstermBackend, Terminal};

use super::App;

const TICK: Duration = Duration::from_millis(100);

pub struct Screen(Terminal<CrosstermBackend<io::Stdout>>);

fn give_back() {
    if terminal::is_raw_mode_enabled().unwrap_or(false) {
        let _ = execute!(io::stdout(), DisableMouseCapture, LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

impl Screen {
    pub fn take_over() -> io::Result<Self> {
        // A panic's message would vanish with the alternate screen, so that is left first.
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            earlier(panic);
        }));
        let screen = Self(Terminal::new(CrosstermBackend::new(io::stdout()))?);
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture)?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

/// Until the user quits, or `must_end` says so.
pub fn run(app: &mut App, must_end: &dyn Fn() -> bool) -> io::Result<()> {
    let mut screen = Screen::take_over()?;
    let mut is_stale = true;
    while !app.has_quit && !must_end() {
        if is_stale {
            screen.0.draw(|frame| app.draw(frame))?;
        }
        is_stale = false;
        // All that is waiting, so that a key held down does not run on after it is let go.
        while event::poll(if is_stale { Duration::ZERO } else { TICK })? && !app.has_quit {
            app.handle(&event::read()?);
            is_stale = true;
        }
        is_stale |= app.follow().map_err(io::Error::other)?;
    }
    Ok(())
}
