//! Why a recording could not be started or finished.

use super::clock::SHORTEST_PERIOD_NS;
use crate::event::{Cause, NoWakeups, ParseError, Refusal};
use crate::target::TargetError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    EventName(#[from] ParseError),
    #[error(transparent)]
    Wakers(#[from] NoWakeups),
    #[error("{}", Cause::TargetGone)]
    TargetGone,
    #[error(
        "the period of {event} is in nanoseconds, and the kernel's shortest is {SHORTEST_PERIOD_NS}; \
         for {period} samples a second, type -F {period}"
    )]
    PeriodTooShort { event: String, period: u64 },
    #[error("stacks are unwound on x86-64 and aarch64 only; try --call-graph fp")]
    NoUnwinder,
    #[error(
        "a ring of {kib} KiB cannot hold two samples with their stacks; use -m {needed_pages} or more, or a \
         smaller --call-graph dwarf,BYTES"
    )]
    RingTooSmall { kib: usize, needed_pages: usize },
    #[error(
        "cannot lock {kib} KiB of memory for each CPU's ring; raise ulimit -l or kernel.perf_event_mlock_kb, stop \
         this user's other recorders, or ask for less with -m or --call-graph dwarf,8192"
    )]
    LockedMemory { kib: usize },
    /// The workers ended before they were ready, without an error of their own.
    #[error("the recorder did not start")]
    DidNotStart,
    /// The session was dropped without being stopped.
    #[error("the recording was abandoned")]
    Abandoned,
    /// The user stopped waiting, and writes to the output were still blocked.
    #[error("the output takes nothing, so the recording is left unfinished")]
    OutputStalled,
    #[error("cannot write the recording: {0}")]
    Write(#[from] precord_format::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
