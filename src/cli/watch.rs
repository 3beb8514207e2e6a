//! Decides when measuring is over, and which status to exit with. It never sends the command a signal.

use std::io;
use std::time::{Duration, Instant};

use precord_format::Exit;
use precord_record::target::Target;
use precord_record::{Child, Ended, Signal, Signals};

/// After a stop signal, measuring goes on for this long, so that a command that got the same signal can exit first.
const GRACE_PERIOD: Duration = Duration::from_millis(500);

/// A signal that asked us to stop.
#[derive(Clone, Copy, Debug)]
pub struct Interruption {
    number: u8,
    from_terminal: bool,
    time: Instant,
}

impl Interruption {
    /// Whether the command has had enough time to exit since the signal, so that we stop waiting for it.
    /// Ctrl-C never ends the wait: the command is still using the terminal, so
    /// the shell must not get it back yet.
    pub fn is_grace_period_over(self) -> bool {
        !self.from_terminal && self.time.elapsed() > 2 * GRACE_PERIOD
    }
}

pub struct Watch<'a> {
    pub signals: &'a Signals,
    pub target: &'a Target,
    child: Option<Child>,
    pub deadline: Option<Instant>,
    pub interruption: Option<Interruption>,
    /// The user has asked twice to stop, so we no longer wait for the command or for symbolizing.
    pub is_hurried: bool,
}

impl<'a> Watch<'a> {
    pub fn new(
        signals: &'a Signals,
        target: &'a Target,
        child: Option<Child>,
        duration: Option<Duration>,
    ) -> Self {
        let deadline = duration.map(|duration| Instant::now() + duration);
        Self { signals, target, child, deadline, interruption: None, is_hurried: false }
    }

    /// How the command ended. `None` if it is still running, or if there is no command.
    pub fn ended(&mut self) -> io::Result<Option<Ended>> {
        match &mut self.child {
            Some(child) => child.ended(),
            None => Ok(None),
        }
    }

    pub fn is_over(&mut self) -> io::Result<bool> {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        Ok(is_late || self.is_hurried || self.ended()?.is_some() || self.target.is_gone())
    }

    /// Waits no longer than the `timeout`, and not past the deadline.
    pub fn wait_for_signal(&self, timeout: Duration) -> io::Result<Option<Signal>> {
        let left =
            self.deadline.map_or(timeout, |deadline| deadline.saturating_duration_since(Instant::now()));
        self.signals.wait(timeout.min(left))
    }

    /// A request to stop brings the deadline forward. Other signals are ignored.
    pub fn note(&mut self, signal: Signal) {
        /// Stop signals this close together count as one request. The `timeout` program and a closing terminal each
        /// send two.
        const SAME_REQUEST_WINDOW: Duration = Duration::from_millis(100);
        const SIGHUP: u8 = 1;
        let Signal::Stop { number, from_terminal } = signal else { return };
        let now = Instant::now();
        let first = *self.interruption.get_or_insert(Interruption { number, from_terminal, time: now });
        self.is_hurried |= now - first.time > SAME_REQUEST_WINDOW && number != SIGHUP;
        let end = if self.child.is_some() { first.time + GRACE_PERIOD } else { first.time };
        self.deadline = Some(self.deadline.map_or(end, |deadline| deadline.min(end)));
    }

    /// Returns a function that tells whether a new request to stop has come since this call. The request that ended the
    /// recording does not also stop the work that follows it.
    pub fn new_stop_request_check(&mut self) -> impl FnMut() -> bool {
        let was_interrupted = self.interruption.is_some();
        move || {
            while let Some(signal) = self.signals.take_pending() {
                self.note(signal);
            }
            self.is_hurried || !was_interrupted && self.interruption.is_some()
        }
    }

    /// Waits for the command to end, and returns the status to exit with. The wait is abandoned soon after a stop
    /// signal that did not come from the terminal. `tell` prints a message.
    pub fn finish(mut self, tell: impl Fn(String)) -> io::Result<u8> {
        let Some(pid) = self.child.as_ref().map(|child| child.pid().0) else { return Ok(0) };
        let mut has_told = false;
        loop {
            if let Some(ended) = self.ended()? {
                return Ok(ended.exit.status());
            }
            let stop = self.interruption.filter(|stop| !stop.from_terminal);
            if let Some(stop) = stop.filter(|stop| stop.is_grace_period_over()) {
                tell(format!("the command (pid {pid}) runs on"));
                return Ok(Exit::Signal(stop.number).status());
            }
            match self.signals.wait(GRACE_PERIOD / 2)? {
                Some(Signal::Suspend) => self.signals.suspend(),
                Some(Signal::Stop { number, from_terminal: false }) => {
                    self.interruption =
                        Some(Interruption { number, from_terminal: false, time: Instant::now() });
                }
                None if stop.is_none() && !has_told => {
                    tell(format!("waiting for the command (pid {pid}) to end"));
                    has_told = true;
                }
                _ => {}
            }
        }
    }
}
