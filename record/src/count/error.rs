//! Why counting could not be started.

use crate::event::{Cause, Refusal};
use crate::rings::OpenError;
use crate::target::TargetError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error("{}", Cause::TargetGone)]
    TargetGone,
    #[error("threads are counted wherever they run; use -C with -A, or leave it out")]
    ThreadsOnChosenCpus,
    #[error(
        "cannot lock a page of memory for each CPU's records; raise ulimit -l or kernel.perf_event_mlock_kb, or stop \
         this user's other profilers"
    )]
    LockedMemory,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<OpenError> for Error {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Refused(refusal) => Self::Refused(refusal),
            OpenError::LockedMemory => Self::LockedMemory,
            OpenError::Io(error) => Self::Io(error),
        }
    }
}
