//! A bar for naming addresses, which appears only if that takes long.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use precord_format::Module;
use precord_report::render::text::safe;
use precord_report::symbols::Progress;

const PATIENCE: Duration = Duration::from_millis(400);

#[derive(Clone)]
pub struct NamingBar {
    bar: ProgressBar,
    is_shown: Arc<AtomicBool>,
}

impl NamingBar {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("reading symbols [{bar:20}] {pos}/{len} {elapsed} {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        Self { bar: ProgressBar::hidden().with_style(style), is_shown: Arc::default() }
    }

    /// Lets the bar appear while `work` runs.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let (done, wait) = mpsc::channel::<()>();
        let result = std::thread::scope(|scope| {
            // Without a thread there is no bar, and the work is done all the same.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                let mut patience = PATIENCE;
                while wait.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
                    if !self.is_shown.swap(true, Ordering::Relaxed) {
                        self.bar.set_draw_target(ProgressDrawTarget::stderr());
                    }
                    self.bar.tick();
                    patience = PATIENCE / 4;
                }
            });
            let _ends_the_thread = done;
            work()
        });
        self.bar.finish_and_clear();
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
        result
    }
}

impl Progress for NamingBar {
    fn begin(&self, addresses: usize) {
        self.bar.reset();
        self.bar.set_length(addresses as u64);
    }

    fn working_on(&self, module: &Module) {
        let name = module.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        self.bar.set_message(safe(&String::from_utf8_lossy(name)).into_owned());
    }

    fn downloaded(&self, bytes: u64) {
        self.bar.set_message(format!("downloading: {}", precord_report::render::units::bytes(bytes)));
    }

    fn advance(&self, addresses: usize) {
        self.bar.inc(addresses as u64);
    }
}
