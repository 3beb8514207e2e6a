//! Switches the terminal to raw mode and the alternate screen, and restores it on exit, on a panic or on a signal.

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ratatui::crossterm::event::{self, DisableMouseCapture, EnableMouseCapture, Event};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::prelude::{CrosstermBackend, Terminal};

use super::App;
use crate::sys::signals;

const TICK: Duration = Duration::from_millis(100);

/// The `Terminal` is never dropped, because its `Drop` would panic on a terminal that has hung up.
pub struct Screen(ManuallyDrop<Terminal<CrosstermBackend<io::Stdout>>>);

fn leave_screen(out: &mut impl io::Write) -> io::Result<()> {
    execute!(out, DisableMouseCapture, LeaveAlternateScreen, cursor::Show)
}

fn restore_terminal() {
    if terminal::is_raw_mode_enabled().unwrap_or(false) {
        let _ = leave_screen(&mut io::stdout());
        let _ = terminal::disable_raw_mode();
    }
    signals::stop_guarding_terminal();
}

impl Screen {
    pub fn take_over() -> io::Result<Self> {
        // Leave the alternate screen before a panic's message is printed, or the message would vanish with that screen.
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore_terminal();
            previous_hook(panic);
        }));
        let screen = Self(ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?));
        let mut escapes = Vec::new();
        leave_screen(&mut escapes)?;
        signals::guard_terminal(escapes);
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture)?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore_terminal();
    }
}

/// Reads input events on a separate thread, because crossterm never returns once the terminal has hung up, as when ssh
/// drops. The thread ends when `is_wanted` has no strong reference left.
fn read_events(is_wanted: Weak<()>) -> Receiver<io::Result<Event>> {
    let (sender, events) = mpsc::channel();
    std::thread::spawn(move || {
        while is_wanted.strong_count() > 0 {
            let event = match event::poll(TICK) {
                Ok(false) => continue,
                ready => ready.and_then(|_| event::read()),
            };
            if sender.send(event).is_err() {
                break;
            }
        }
    });
    events
}

/// Runs the UI until the user quits, the terminal hangs up, or `must_end` returns true.
pub fn run(app: &mut App, must_end: &dyn Fn() -> bool) -> io::Result<()> {
    let mut screen = Screen::take_over()?;
    let while_running = Arc::new(());
    let events = read_events(Arc::downgrade(&while_running));
    let mut needs_redraw = true;
    while !app.has_quit && !must_end() && io::stdout().is_terminal() {
        if needs_redraw {
            screen.0.draw(|frame| app.draw(frame))?;
        }
        needs_redraw = false;
        // Handle every waiting event before drawing, so that a key held down stops acting as soon as it is released.
        while !app.has_quit
            && let Ok(event) = events.recv_timeout(if needs_redraw { Duration::ZERO } else { TICK })
        {
            app.handle(&event?);
            needs_redraw = true;
        }
        needs_redraw |= app.poll().map_err(io::Error::other)?;
    }
    Ok(())
}
