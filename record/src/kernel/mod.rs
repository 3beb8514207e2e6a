//! The kernel's records, as values. They are the same in a ring and in a perf.data.

mod bytes;
mod detach;
mod order;
mod parse;
mod record;
pub mod running;

pub(crate) use bytes::Bytes;
pub use detach::{DetachWatch, WHY_DETACHED};
pub use order::{Sorter, Timed};
pub use parse::{Layout, Parser, parse_readings};
pub use record::{
    Body, FileIdentity, Map, RawSample, Reading, Record, SourceId, StackBytes, Switch, Thread, UserState,
};
