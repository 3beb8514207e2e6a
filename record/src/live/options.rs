//! What the user has asked to be recorded.

use std::time::Duration;

use precord_format::{CallGraph, Rate};

use crate::event::Group;

/// The most that the kernel copies: a record's size has 16 bits.
pub const MAX_STACK_BYTES: u32 = 65528;

#[derive(Clone, Debug)]
pub struct Options {
    /// Empty for the default event.
    pub groups: Vec<Group>,
    /// `None` for each event's default.
    pub rate: Option<Rate>,
    pub call_graph: CallGraph,
    pub stack_bytes: u32,
    /// The size of each CPU's ring of samples, if the user chose it.
    pub ring_bytes: Option<usize>,
    /// If the user chose it.
    pub unwind_threads: Option<u32>,
    pub data_addresses: bool,
    pub off_cpu: bool,
    pub start_paused: bool,
    pub keep_last: Option<Duration>,
    /// Whether addresses are named at each write, for a reader that follows the recording as it grows.
    pub names_at_each_flush: bool,
    /// For the file's header.
    pub command: Vec<Vec<u8>>,
}
