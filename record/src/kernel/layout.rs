//! Which fields an event's records have, and where.

use perf_event_open_sys::bindings as abi;

use super::SourceId;

/// The parts of a `perf_event_attr` that decide what its records look like.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    /// A mask of the registers in a sample.
    pub user_registers: u64,
    /// Whether records other than samples end with their thread, time, CPU and id.
    pub sample_id_all: bool,
    /// The period of samples that carry no `PERF_SAMPLE_PERIOD`.
    pub period: u64,
    /// This and `excludes_kernel` are set only for events that have skid.
    pub is_precise: bool,
    pub excludes_kernel: bool,
    /// Set for the output of our BPF program, whose records take the place of this source's samples.
    pub stands_for: Option<SourceId>,
}

impl Layout {
    pub fn of(attr: &abi::perf_event_attr) -> Self {
        Self {
            sample_type: attr.sample_type,
            read_format: attr.read_format,
            branch_sample_type: attr.branch_sample_type,
            user_registers: attr.sample_regs_user,
            sample_id_all: attr.sample_id_all() != 0,
            period: attr.sample_period,
            is_precise: Self::has_skid(attr.type_) && attr.precise_ip() > 0,
            excludes_kernel: Self::has_skid(attr.type_) && attr.exclude_kernel() != 0,
            stands_for: None,
        }
    }

    /// Whether the samples of an event with this `type` come by a counter's interrupt, some instructions late.
    pub fn has_skid(kind: u32) -> bool {
        ![abi::PERF_TYPE_SOFTWARE, abi::PERF_TYPE_TRACEPOINT, abi::PERF_TYPE_BREAKPOINT].contains(&kind)
    }

    pub(super) fn has(&self, field: impl Into<u64>) -> bool {
        self.sample_type & field.into() != 0
    }

    /// How many of these `PERF_SAMPLE_*` fields, each one word long, are in `sample_type`.
    pub(super) fn count_present_fields(&self, fields: impl Into<u64>) -> usize {
        (self.sample_type & fields.into()).count_ones() as usize
    }

    /// The id of the event that a record is of, if records carry one. The kernel puts it at the same place for
    /// all events that share a ring or a file, so any one of their layouts will find it.
    pub(super) fn id_in(&self, record_type: u32, body: &[u8]) -> Option<u64> {
        let words = body.as_chunks().0;
        let has_identifier = self.has(abi::PERF_SAMPLE_IDENTIFIER);
        if !has_identifier && !self.has(abi::PERF_SAMPLE_ID) {
            return None;
        }
        let index = if record_type == abi::PERF_RECORD_SAMPLE {
            let before =
                abi::PERF_SAMPLE_IP | abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_ADDR;
            if has_identifier { 0 } else { self.count_present_fields(before) }
        } else if self.sample_id_all {
            let after = abi::PERF_SAMPLE_STREAM_ID | abi::PERF_SAMPLE_CPU;
            let words_after = if has_identifier { 0 } else { self.count_present_fields(after) };
            words.len().checked_sub(1 + words_after)?
        } else {
            return None;
        };
        words.get(index).copied().map(u64::from_le_bytes)
    }
}
