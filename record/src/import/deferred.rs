//! Joins call chains that the kernel wrote in two parts, as it does for `perf record --call-graph fp,defer`.
//!
//! Such a sample has only the kernel's frames, then a marker and a number called a cookie. When the thread returns to
//! user space, a record with the same cookie brings the user frames. It serves all samples of that stay in the kernel.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;
use precord_format::{Tid, limits};

use crate::kernel::{Body, Bytes, Record};

/// A thread can sleep in the kernel for any time. Past this much memory, the oldest sample goes without its user frames.
const MOST_QUEUED_BYTES: usize = 256 << 20;

/// The samples of one thread that wait for their user frames.
struct Incomplete {
    cookie: u64,
    /// Their places in the queue, counted from the first record that was ever in it.
    places: Vec<usize>,
}

/// Keeps the records in order, so all that follow an incomplete sample wait with it.
#[derive(Default)]
pub struct DeferredChains {
    queue: VecDeque<Record>,
    queued_bytes: usize,
    /// How many records have left the queue.
    released: usize,
    incomplete: HashMap<Tid, Incomplete>,
    /// The user frames of complete samples, by place. They are copied into a sample only as it leaves the queue.
    user_frames: HashMap<usize, Rc<[u64]>>,
}

/// Roughly the bytes that a record takes while it waits.
pub fn memory_of(record: &Record) -> usize {
    let uncounted = match &record.body {
        Body::Name { name, .. } => name.len(),
        Body::Counts(readings) => size_of_val(&readings[..]),
        Body::Sample(sample) => size_of_val(&sample.readings[..]) + sample.tracepoint_data.len(),
        _ => 0,
    };
    record.size_in_memory().max(size_of::<Record>()) + uncounted
}

fn cookie_of(record: &Record) -> Option<u64> {
    let Body::Sample(sample) = &record.body else { return None };
    let [.., abi::PERF_CONTEXT_USER_DEFERRED, cookie] = sample.call_chain[..] else { return None };
    Some(cookie)
}

/// The cookie and the frames of a `PERF_RECORD_CALLCHAIN_DEFERRED`.
fn parse_user_frames(record: &[u8]) -> Option<(u64, Rc<[u64]>)> {
    let mut bytes = Bytes(record);
    let (_header, cookie, depth) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
    Some((cookie, bytes.each_word(depth)?.take(limits::STACK_DEPTH).collect()))
}

impl DeferredChains {
    /// Whether the record must be given to `push`. In most files, none must.
    #[inline]
    pub fn must_see(&self, record: &Record) -> bool {
        !self.queue.is_empty()
            || cookie_of(record).is_some()
            || matches!(record.body, Body::Other(abi::PERF_RECORD_CALLCHAIN_DEFERRED))
    }

    /// `bytes` are those that the record was parsed from.
    pub fn push(&mut self, record: Record, bytes: &[u8]) {
        let tid = record.thread.tid;
        if let Body::Other(abi::PERF_RECORD_CALLCHAIN_DEFERRED) = record.body {
            return self.join(tid, bytes);
        }
        if let Some(cookie) = cookie_of(&record) {
            let incomplete = self.incomplete.entry(tid).or_insert(Incomplete { cookie, places: Vec::new() });
            // The thread has been back in user space, so the record of its earlier frames was lost.
            if incomplete.cookie != cookie {
                *incomplete = Incomplete { cookie, places: Vec::new() };
            }
            incomplete.places.push(self.released + self.queue.len());
        } else if let Body::Exit = record.body {
            self.incomplete.remove(&tid);
        }
        self.queued_bytes += memory_of(&record);
        self.queue.push_back(record);
    }

    fn join(&mut self, tid: Tid, bytes: &[u8]) {
        let Some((cookie, frames)) = parse_user_frames(bytes) else { return };
        if let Entry::Occupied(incomplete) = self.incomplete.entry(tid)
            && incomplete.get().cookie == cookie
        {
            for place in incomplete.remove().places {
                self.queued_bytes += size_of_val(&frames[..]);
                self.user_frames.insert(place, frames.clone());
            }
        }
    }

    /// The next record, unless it still waits for its user frames.
    pub fn pop(&mut self) -> Option<Record> {
        let tid = self.queue.front()?.thread.tid;
        if self.incomplete.get(&tid).is_some_and(|incomplete| incomplete.places[0] == self.released) {
            if self.queued_bytes <= MOST_QUEUED_BYTES {
                return None;
            }
            self.incomplete.remove(&tid);
        }
        let mut record = self.queue.pop_front()?;
        let frames = self.user_frames.remove(&self.released).unwrap_or_default();
        self.released += 1;
        self.queued_bytes -= memory_of(&record) + size_of_val(&frames[..]);
        if cookie_of(&record).is_some()
            && let Body::Sample(sample) = &mut record.body
        {
            sample.call_chain.truncate(sample.call_chain.len() - 2);
            sample.call_chain.push(abi::PERF_CONTEXT_USER);
            sample.call_chain.extend_from_slice(&frames);
        }
        Some(record)
    }

    /// Call this at the end of the file.
    pub fn give_up_all(&mut self) {
        self.incomplete.clear();
    }
}
