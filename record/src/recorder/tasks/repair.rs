//! Makes up for records of mappings and names that were lost, or never sent.

use precord_format::Timestamp;

use super::{Tasks, ThreadContext};
use crate::kernel::Thread;
use crate::recorder::address_space::AddressSpace;
use crate::recorder::segment::Segment;

/// How soon /proc is asked again about a process whose samples lie outside its mappings.
const RETRY_NS: u64 = 1_000_000_000;

impl ThreadContext<'_> {
    /// A quick check that spares nearly every sample the look-ups in `Tasks::repair_from_proc`.
    /// `gaps` and `is_live` are those of `Tasks`.
    pub fn may_need_repair(&self, gaps: u32, is_live: bool, address: Option<u64>) -> bool {
        let can_find_more_maps = is_live || !self.process.data_maps.is_empty();
        self.state.gaps_seen != gaps
            || self.process.gaps_seen != gaps
            || can_find_more_maps && address.is_some_and(|address| self.process.space.find(address).is_none())
    }
}

impl Tasks {
    /// Notes that task records were lost. `repair_from_proc` then checks each task against /proc before its next
    /// sample.
    pub fn note_lost_task_records(&mut self) {
        self.gaps += 1;
    }

    /// Call this before a sample is unwound. It reads from /proc the mappings and names whose records were lost or
    /// never sent.
    pub fn repair_from_proc(
        &mut self,
        thread: Thread,
        address: Option<u64>,
        now: Timestamp,
        segment: &mut Segment,
    ) {
        if let Some(address) = address {
            self.take_data_for_code(thread, address, now);
        }
        let gaps = self.gaps;
        let ThreadContext { state, process, .. } = self.get(thread, now);
        let may_have_lost_rename = std::mem::replace(&mut state.gaps_seen, gaps) != gaps && !state.has_exited;
        let may_have_lost_maps = std::mem::replace(&mut process.gaps_seen, gaps) != gaps;
        let is_address_unmapped = address.is_some_and(|address| process.space.find(address).is_none())
            && process.maps_last_read.is_none_or(|then| now.0.saturating_sub(then.0) > RETRY_NS);
        if may_have_lost_maps || is_address_unmapped {
            process.maps_last_read = Some(now);
            if may_have_lost_maps {
                // A lost record may have been an exec. If /proc cannot refill the mappings, missing names are better
                // than the previous program's names.
                process.space = AddressSpace::default();
            }
            for map in self.binaries.locator.current_maps(thread).unwrap_or_default() {
                self.map(thread, &map, now);
            }
        }
        if may_have_lost_rename && let Some(name) = self.binaries.locator.current_name(thread) {
            self.rename(thread, name, false, now, segment);
        }
    }
}
