//! The markers that the page shows: those of the selected threads and time.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;
use precord_format::{TaskId, Timestamp};

use crate::query::Selection;

/// This many take about 1 MB of the page.
const MOST_MARKERS: usize = 100_000;

pub struct ShownMarker {
    pub thread: TaskId,
    /// In nanoseconds since the start of the recording. It is negative if the marker began before that.
    pub start: i64,
    pub duration: u64,
    pub name: String,
}

pub struct Markers {
    /// In order of start. Of two that start together, the longer comes first, because the other is nested in it.
    pub shown: Vec<ShownMarker>,
    /// How many of the shortest there is no room for.
    pub left_out: usize,
}

impl Markers {
    pub(super) fn of(selection: &Selection, span: &Range<u64>) -> Self {
        let profile = selection.profile;
        let mut threads_by_tid = HashMap::<_, Vec<TaskId>>::default();
        for id in profile.thread_ids() {
            threads_by_tid.entry((profile[id].recording, profile[id].tid)).or_default().push(id);
        }
        let mut shown = Vec::new();
        for (index, recording) in profile.recordings.iter().enumerate() {
            for marker in &recording.markers {
                let end = Timestamp(marker.start.0.saturating_add(marker.duration_ns));
                let time = recording.since_start(marker.start)..recording.since_start(end);
                // A tid can be used again. The marker is of the last thread that had started by its end.
                let threads = threads_by_tid.get(&(index, marker.tid)).into_iter().flatten();
                let started = threads.copied().filter(|id| profile[*id].start <= time.end);
                if let Some(thread) = started.max_by_key(|id| profile[*id].start)
                    && selection.keeps_thread(thread)
                    && time.start < span.end
                    && time.end > span.start
                {
                    let start = marker.start.0.wrapping_sub(recording.origin().0) as i64;
                    shown.push(ShownMarker {
                        thread,
                        start,
                        duration: marker.duration_ns,
                        name: marker.name.clone(),
                    });
                }
            }
        }
        let left_out = shown.len().saturating_sub(MOST_MARKERS);
        shown.sort_by_key(|marker| Reverse(marker.duration));
        shown.truncate(MOST_MARKERS);
        shown.sort_by_key(|marker| marker.start);
        Self { shown, left_out }
    }
}
