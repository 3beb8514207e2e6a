//! On a switch between a parent and its child, the kernel may trade their inherited events.

use std::io;
use std::time::{Duration, Instant};

use precord_format::Tid;

use super::dummy_attr;
use crate::sys::event_fd::{EventFd, Scope};

/// An event that is not inherited. The thread makes no trade with the children that it starts while this is open.
pub fn anchor(tid: Tid) -> Option<EventFd> {
    EventFd::open(&dummy_attr(), Scope::Task(tid), None, None).ok()
}

/// A task that is being born while `enable` runs inherits disabled events. It must not trade them to its parent, which
/// would pass them on, and it needs a second pass. Returns when the first was done.
pub fn enable_families(
    heads: impl Iterator<Item = Tid>,
    enable: impl Fn() -> io::Result<()>,
) -> io::Result<Instant> {
    /// Long enough for a fork that is under way to finish.
    const BIRTH: Duration = Duration::from_millis(2);
    let anchors: Vec<_> = heads.map(anchor).collect();
    enable()?;
    let enabled = Instant::now();
    // Events on whole CPUs have no heads, and are not inherited.
    if !anchors.is_empty() {
        std::thread::sleep(BIRTH);
        enable()?;
    }
    Ok(enabled)
}
