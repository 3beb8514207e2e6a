use bincode::{Decode, Encode};

use crate::{Tid, Timestamp};

/// A range of time that the program itself has named, such as the handling of one request.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Marker {
    /// The thread that announced the file of markers. It need not have a task in the marker's segment.
    pub tid: Tid,
    pub start: Timestamp,
    pub duration_ns: u64,
    pub name: String,
}
