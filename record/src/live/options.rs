//! What the user has asked to be recorded.

use std::time::Duration;

use precord_format::{CallGraph, Rate};

use crate::event::Group;
use crate::heap::HeapProfiler;

/// The largest stack copy that the kernel allows, because a record's size has 16 bits.
pub const MAX_STACK_BYTES: u32 = 65528;

/// Whether stacks are unwound in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BpfUse {
    Never,
    WherePossible,
    /// As `WherePossible`, but each such stack is copied too, and checked against the full walk.
    Checked,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// The events to sample. Empty for the default event.
    pub groups: Vec<Group>,
    /// `None` for each event's default.
    pub rate: Option<Rate>,
    pub call_graph: CallGraph,
    /// How much of the user stack each sample copies, with `CallGraph::Dwarf`.
    pub stack_bytes: u32,
    pub bpf: BpfUse,
    /// The size of each CPU's ring of samples, if the user chose it.
    pub ring_bytes: Option<usize>,
    /// The number of threads that unwind stacks, if the user chose it.
    pub unwind_threads: Option<u32>,
    /// Whether each sample holds the address of the data that was accessed (`-d`).
    pub data_addresses: bool,
    /// Whether to record blocked time too.
    pub off_cpu: bool,
    /// Whether to record what ends each wait. It needs `off_cpu`.
    pub wakers: bool,
    /// Set to record the heap too. The command must have been given its environment.
    pub heap: Option<HeapProfiler>,
    /// Whether the frames of interpreters are read.
    pub reads_interpreters: bool,
    pub start_paused: bool,
    /// If set, samples older than this are dropped from the recording as it grows.
    pub keep_last: Option<Duration>,
    /// Whether addresses are named at each write, for a reader that follows the recording as it grows.
    pub names_at_each_flush: bool,
    /// The command line to store in the recording's header.
    pub command: Vec<Vec<u8>>,
}
