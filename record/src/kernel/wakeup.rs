//! The data of the tracepoint that fires when a thread is woken.

use precord_format::Tid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WakeupLayout {
    /// The byte offset of the woken thread's tid in the tracepoint's data.
    pub woken_offset: usize,
}

impl WakeupLayout {
    pub fn woken(self, data: &[u8]) -> Option<Tid> {
        Some(Tid(u32::from_ne_bytes(*data.get(self.woken_offset..)?.first_chunk()?)))
    }

    /// Whether the tracepoint fired in the handler of a hardware interrupt.
    pub fn is_in_interrupt(self, data: &[u8]) -> bool {
        const FLAGS_OFFSET: usize = 2;
        const TRACE_FLAG_HARDIRQ: u8 = 0x08;
        data.get(FLAGS_OFFSET).is_some_and(|flags| flags & TRACE_FLAG_HARDIRQ != 0)
    }
}
