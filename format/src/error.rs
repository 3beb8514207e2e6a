use std::io;

use crate::VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty")]
    Empty,
    #[error("it is not a precord recording (it starts with \"{}\")", .0.escape_ascii())]
    NotARecording(Vec<u8>),
    #[error("it ends inside its header, so nothing was recorded")]
    CutHeader,
    #[error("it has format version {0} and this release reads version {VERSION}; upgrade precord-tools")]
    NewerVersion(u32),
    #[error("it needs chunks of kind {0}, which this release does not know; upgrade precord-tools")]
    UnknownRequiredChunk(u16),
    #[error("it is over the limit of {limit} {what}")]
    OverLimit { what: &'static str, limit: usize },
    #[error("a chunk is malformed: {0}")]
    Malformed(String),
}

impl Error {
    pub(crate) fn malformed(what: impl ToString) -> Self {
        Self::Malformed(what.to_string())
    }

    pub(crate) fn check(found: usize, limit: usize, what: &'static str) -> Result<(), Self> {
        if found > limit { Err(Self::OverLimit { what, limit }) } else { Ok(()) }
    }
}
