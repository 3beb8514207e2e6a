//! `precord --top`: the terminal UI, fed as the samples are taken.

use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow, bail};
use precord_record::recorder::Sink;
use precord_report::code::CodeFinder;
use precord_report::profile::{Feed, LiveInput};
use precord_report::query::Query;
use precord_report::symbols::Symbolizer;
use precord_report::tui::{self, App};
use precord_report::view::explorer::Explorer;

use crate::cli::terminal;

/// The command's output, held in a temporary file so that it does not overwrite the UI. It is printed after the UI
/// closes.
pub struct HeldOutput(File);

impl HeldOutput {
    /// Also returns replacements for the command's stdin, stdout and stderr. A stream that is not the terminal gets
    /// `None`.
    pub fn new() -> Result<(Self, [Option<OwnedFd>; 3])> {
        if !terminal::is_capable(io::stdout()) {
            bail!("--top needs a terminal; for plain text, type `precord -o - ... | preport --follow -`");
        }
        let held = tempfile::tempfile()?;
        let replace_if = |is_terminal: bool, file: &File| {
            is_terminal.then(|| file.as_fd().try_clone_to_owned()).transpose()
        };
        let input = replace_if(io::stdin().is_terminal(), &File::open("/dev/null")?)?;
        let streams = [input, replace_if(true, &held)?, replace_if(io::stderr().is_terminal(), &held)?];
        Ok((Self(held), streams))
    }

    pub fn show(mut self) -> io::Result<()> {
        self.0.rewind()?;
        io::copy(&mut self.0, &mut io::stdout()).and_then(|_| io::stdout().flush())
    }
}

/// Sends the recording to the screen as well as to its file.
struct Tee {
    screen: PipeWriter,
    file: Box<dyn Sink>,
}

impl Write for Tee {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        // Once the user has quit, only the file is still to be finished.
        let _ = self.screen.write_all(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Sink for Tee {
    fn drop_segments_before(&mut self, first_kept: precord_format::SegmentId) -> io::Result<()> {
        self.file.drop_segments_before(first_kept)
    }
}

/// The UI's state, before the UI is started.
pub struct Pending(Explorer);

pub fn prepare(name: &str, file: Box<dyn Sink>) -> Result<(Pending, Box<dyn Sink>)> {
    let (reader, screen) = io::pipe()?;
    // The UI prints `preport` commands with this name in them. If no file is being saved, they show a placeholder.
    let name = if name == "/dev/null" { "FILE" } else { name };
    let input = LiveInput { name: name.into(), stream: Box::new(reader), file: None };
    let feed = Feed::open(input, Symbolizer::new(Arc::default()));
    Ok((Pending(Explorer::of_feed(feed, Query::default())), Box::new(Tee { screen, file })))
}

pub struct Top {
    must_end: Arc<AtomicBool>,
    thread: Option<JoinHandle<io::Result<Vec<String>>>>,
}

impl Pending {
    pub fn show(self) -> Top {
        let must_end = Arc::new(AtomicBool::new(false));
        let flag = must_end.clone();
        let thread = std::thread::spawn(move || {
            let mut app = App::new(self.0, CodeFinder::default(), terminal::wants_colour());
            tui::run(&mut app, &|| flag.load(Ordering::Relaxed)).map(|()| app.saved)
        });
        Top { must_end, thread: Some(thread) }
    }
}

impl Top {
    pub fn has_quit(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Ends the UI, restores the terminal, and prints the command for each flame graph that was saved.
    pub fn close(&mut self) -> Result<()> {
        self.must_end.store(true, Ordering::Relaxed);
        let Some(thread) = self.thread.take() else { return Ok(()) };
        let saved = thread.join().map_err(|_| anyhow!("the screen has failed"))??;
        for command in saved {
            say!("{command}");
        }
        Ok(())
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
