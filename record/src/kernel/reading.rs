//! A counter's value and times, as `read`, a sample or a `PERF_RECORD_READ` gives them.

use perf_event_open_sys::bindings as abi;

use super::Bytes;

/// A field that the event's `read_format` does not ask for is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub value: u64,
    /// For how many nanoseconds the event was enabled.
    pub enabled: u64,
    /// For how many of those it was on a counter.
    pub running: u64,
    pub id: u64,
    /// How many of its records did not fit the ring.
    pub lost: u64,
}

/// The sum over an event and its inherited copies, living and dead: one reading, or one for each member if it was
/// opened to be read as a group. `None` for a pinned event that the kernel has stopped.
#[cfg(target_os = "linux")]
pub(crate) fn read_event(event: &crate::sys::event_fd::EventFd) -> Option<Vec<Reading>> {
    let mut buffer = [0; 4096];
    let bytes = event.read(&mut buffer).ok()?;
    take_readings(event.read_format(), &mut Bytes(bytes))
}

pub(super) fn take_readings(read_format: u64, bytes: &mut Bytes) -> Option<Vec<Reading>> {
    let has = |flag: u32| read_format & u64::from(flag) != 0;
    // A group starts with the number of its members, where a single event has its value.
    let first_word = bytes.u64()?;
    let enabled = bytes.u64_if(has(abi::PERF_FORMAT_TOTAL_TIME_ENABLED))?;
    let running = bytes.u64_if(has(abi::PERF_FORMAT_TOTAL_TIME_RUNNING))?;
    let take_reading = |value, bytes: &mut Bytes| {
        let id = bytes.u64_if(has(abi::PERF_FORMAT_ID))?;
        let lost = bytes.u64_if(has(abi::PERF_FORMAT_LOST))?;
        Some(Reading { value, enabled, running, id, lost })
    };
    if has(abi::PERF_FORMAT_GROUP) {
        (0..first_word).map(|_| take_reading(bytes.u64()?, bytes)).collect()
    } else {
        Some(vec![take_reading(first_word, bytes)?])
    }
}
