//! A progress bar for symbolizing addresses, which appears only if that takes long.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use precord_format::Module;
use precord_report::symbols::{Debuginfod, Progress};
use precord_report::text::escape_for_terminal;
use precord_report::text::units::bytes;

/// How long the work goes on before the bar appears.
const DELAY: Duration = Duration::from_millis(400);
/// If standard error is not a terminal, no bar is drawn. Instead one line is printed if a debuginfod server is still
/// being waited for after this time.
const DELAY_IN_A_LOG: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct NamingBar {
    bar: ProgressBar,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .progress_chars("=> ")
}

impl NamingBar {
    pub fn new() -> Self {
        Self { bar: ProgressBar::hidden() }
    }

    /// Lets the bar appear while `work` runs.
    pub fn show_during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.during_downloads(None, work)
    }

    /// Like `show_during`, for work that may wait for downloads by this debuginfod `client`.
    pub fn during_downloads<T>(&self, client: Option<&Debuginfod>, work: impl FnOnce() -> T) -> T {
        let (done, wait) = mpsc::channel::<()>();
        let result = std::thread::scope(|scope| {
            // If the thread cannot be started, the work runs without a bar.
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || self.draw_until(&wait, client));
            let _ends_the_thread = done;
            work()
        });
        self.bar.finish_and_clear();
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
        result
    }

    fn draw_until(&self, done: &mpsc::Receiver<()>, client: Option<&Debuginfod>) {
        let is_over = |timeout| done.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout);
        let started = Instant::now();
        if is_over(DELAY) {
            return;
        }
        self.bar.set_draw_target(ProgressDrawTarget::stderr());
        let mut needs_log_line = !io::stderr().is_terminal();
        loop {
            let activity = client.map(Debuginfod::activity).unwrap_or_default();
            if let Some(server) = activity.servers.first() {
                self.bar.set_style(style("debuginfod (Ctrl-C skips it) {elapsed} {prefix}"));
                self.bar.set_prefix(format!(
                    "{} from {}",
                    bytes(activity.received_bytes),
                    escape_for_terminal(server)
                ));
                if needs_log_line && started.elapsed() > DELAY_IN_A_LOG {
                    say!("preport: waiting for debuginfod server {server}");
                    needs_log_line = false;
                }
            } else {
                self.bar.set_style(style("reading symbols [{bar:20}] {pos}/{len} {elapsed} {wide_msg}"));
            }
            self.bar.tick();
            if is_over(DELAY / 4) {
                return;
            }
        }
    }
}

impl Progress for NamingBar {
    fn begin(&self, addresses: usize) {
        self.bar.reset();
        self.bar.set_length(addresses as u64);
    }

    fn working_on(&self, module: &Module) {
        let name = module.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        self.bar.set_message(escape_for_terminal(&String::from_utf8_lossy(name)).into_owned());
    }

    fn advance(&self, addresses: usize) {
        self.bar.inc(addresses as u64);
    }
}
