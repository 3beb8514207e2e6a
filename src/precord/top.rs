//! `precord --top`: the terminal UI, fed as the samples are taken.

use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow, bail};
use precord_record::sample::Sink;
use precord_report::profile::{Feed, Profile};
use precord_report::symbols::{CodeFinder, Symbolizer};
use precord_report::tui::{self, App, Model};

use crate::cli::terminal;

/// What the command would have written over the screen. It is shown afterwards.
pub struct HeldOutput(File);

impl HeldOutput {
    /// With the command's streams that are to be replaced: those that are the terminal.
    pub fn new() -> Result<(Self, [Option<OwnedFd>; 3])> {
        if !terminal::is_capable(io::stdout()) {
            bail!("--top needs a terminal; for plain text, type `precord -o - ... | preport --follow -`");
        }
        let held = tempfile::tempfile()?;
        let instead = |is_terminal: bool, file: &File| {
            is_terminal.then(|| file.as_fd().try_clone_to_owned()).transpose()
        };
        let input = instead(io::stdin().is_terminal(), &File::open("/dev/null")?)?;
        let streams = [input, instead(true, &held)?, instead(io::stderr().is_terminal(), &held)?];
        Ok((Self(held), streams))
    }

    pub fn show(mut self) -> io::Result<()> {
        self.0.rewind()?;
        io::copy(&mut self.0, &mut io::stdout()).and_then(|_| io::stdout().flush())
    }
}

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

/// Everything for the screen, before it is shown.
pub struct Pending(Model);

pub fn prepare(name: &str, file: Box<dyn Sink>) -> Result<(Pending, Box<dyn Sink>)> {
    let ((reader, screen), mut profile) = (io::pipe()?, Profile::default());
    let feed = Feed::open(
        &mut profile,
        if name == "/dev/null" { "FILE" } else { name },
        Box::new(reader),
        None,
        Symbolizer::new(Arc::default()),
    );
    let finder = CodeFinder { search: Arc::default(), source_directories: Vec::new() };
    Ok((
        Pending(Model::new(profile, Default::default(), finder, Some(feed))?),
        Box::new(Tee { screen, file }),
    ))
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
            let mut app = App::new(self.0, terminal::wants_colour());
            tui::run(&mut app, &|| flag.load(Ordering::Relaxed)).map(|()| app.saved)
        });
        Top { must_end, thread: Some(thread) }
    }
}

impl Top {
    pub fn has_quit(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Gives the terminal back.
    pub fn close(&mut self) -> Result<()> {
        self.must_end.store(true, Ordering::Relaxed);
        let Some(thread) = self.thread.take() else { return Ok(()) };
        thread
            .join()
            .map_err(|_| anyhow!("the screen has failed"))??
            .iter()
            .for_each(|command| say!("{command}"));
        Ok(())
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        let _ = self.close();
    }
}
