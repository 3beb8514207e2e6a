//! Reads the markers that a program writes for samply.
//!
//! The program announces a file named `marker-PID.txt` or `marker-PID-TID.txt` by mapping it. Each line of the file is
//! `START END NAME`. The times are nanoseconds of `CLOCK_MONOTONIC`, which is the recording's clock too.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use precord_format::{Chunk, Error, Marker, Remark, Tid, Timestamp};

use super::Recorder;
use crate::kernel::{Map, Thread};

/// Each open file takes a descriptor, and the recorder needs most of those for binaries.
const MOST_OPEN_FILES: usize = 500;
/// The limit on the text of all files together. It is over a million markers.
const MOST_BYTES: u64 = 64 << 20;
const LONGEST_NAME_CHARS: usize = 200;
const MARKERS_PER_CHUNK: usize = 8192;

pub fn is_marker_file(map: &Map) -> bool {
    let name = file_name(map);
    name.starts_with(b"marker-") && name.ends_with(b".txt")
}

fn file_name(map: &Map) -> &[u8] {
    map.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
}

struct MarkerFile {
    file: Arc<File>,
    /// The device and the inode.
    identity: (u64, u64),
    /// The thread that mapped the file. The markers are shown as that thread's, as samply shows them.
    tid: Tid,
    /// When this thread has exited, nothing more is written to the file.
    last_writer: Tid,
    /// The position of the first line that has not been read.
    position: u64,
}

#[derive(Default)]
pub struct MarkerFiles {
    open: Vec<MarkerFile>,
    bytes_read: u64,
    /// Why markers are missing. Only the first reason is kept.
    problem: Option<&'static str>,
    has_reported_problem: bool,
}

impl Recorder {
    pub(super) fn follow_marker_file(&mut self, thread: Thread, map: &Map, time: Timestamp) {
        // The markers of a perf.data are left out, because perf's default clock is not theirs.
        let is_live = self.tasks.binaries.locator.current_time().is_some();
        if is_live && self.settings.share.has(thread.tid) {
            // This puts the thread in the recording even if it gets no sample.
            self.tasks.get(thread, time).state.id(&mut self.segment);
            let file = self.tasks.binaries.locator.announced_file(thread, map);
            self.marker_files.follow(thread, map, file);
        }
    }

    pub(super) fn write_markers(&mut self) -> Result<(), Error> {
        let markers = self.marker_files.read(|tid| self.tasks.is_living(tid));
        for rows in markers.chunks(MARKERS_PER_CHUNK) {
            self.write(Chunk::Markers(rows.to_vec()))?;
        }
        if let Some(remark) = self.marker_files.take_remark() {
            self.remark(remark);
        }
        Ok(())
    }
}

impl MarkerFiles {
    /// Starts to follow the file that `thread` has mapped. `file` is `None` if it could not be opened.
    fn follow(&mut self, thread: Thread, map: &Map, file: Option<Arc<File>>) {
        let Some((metadata, file)) = file.and_then(|file| Some((file.metadata().ok()?, file))) else {
            self.problem.get_or_insert("a file of markers was deleted, or could not be opened");
            return;
        };
        let identity = (metadata.dev(), metadata.ino());
        if self.open.iter().any(|open| open.identity == identity) {
            return;
        }
        if self.open.len() == MOST_OPEN_FILES {
            self.problem.get_or_insert("over 500 files of markers were in use at once");
            return;
        }
        let is_of_one_thread = file_name(map).iter().filter(|byte| **byte == b'-').count() > 1;
        let last_writer = if is_of_one_thread { thread.tid } else { Tid(thread.pid.0) };
        self.open.push(MarkerFile { file, identity, tid: thread.tid, last_writer, position: 0 });
    }

    /// The markers that have been written since the last call. It closes the files whose writers have exited.
    fn read(&mut self, is_living: impl Fn(Tid) -> bool) -> Vec<Marker> {
        let mut markers = Vec::new();
        for open in &mut self.open {
            let unread = open.file.metadata().map_or(0, |file| file.len().saturating_sub(open.position));
            let room = MOST_BYTES - self.bytes_read;
            let mut text = vec![0; unread.min(room) as usize];
            let length = open.file.read_at(&mut text, open.position).unwrap_or(0);
            // A last line without its newline may be only partly written, so it is left for the next call.
            let whole = text[..length].iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            let is_finished = !is_living(open.last_writer) && unread <= room;
            let used = if is_finished { length } else { whole };
            let lines = String::from_utf8_lossy(&text[..used]);
            markers.extend(lines.lines().filter_map(|line| parse(line, open.tid)));
            open.position += used as u64;
            self.bytes_read += used as u64;
            if unread > room {
                self.problem.get_or_insert("the files of markers grew past 64 MiB");
                self.bytes_read = MOST_BYTES;
            }
        }
        self.open.retain(|open| is_living(open.last_writer));
        markers
    }

    /// A remark that markers are missing. It is given once.
    fn take_remark(&mut self) -> Option<Remark> {
        let problem = self.problem.filter(|_| !self.has_reported_problem)?;
        self.has_reported_problem = true;
        Some(Remark { is_doubt: true, text: format!("Some markers are missing, because {problem}") })
    }
}

fn parse(line: &str, tid: Tid) -> Option<Marker> {
    // A program that writes through its mapping makes the file long beforehand, which fills it with NULs.
    let mut words = line.trim_start_matches('\u{feff}').trim_end_matches('\0').splitn(3, ' ');
    let start: u64 = words.next()?.parse().ok()?;
    let end: u64 = words.next()?.parse().ok()?;
    let name = words.next().filter(|name| !name.is_empty())?;
    Some(Marker {
        tid,
        start: Timestamp(start),
        duration_ns: end.checked_sub(start)?,
        name: name.chars().take(LONGEST_NAME_CHARS).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_two_times_and_a_name_that_may_have_spaces() {
        let marker = parse("1000 1500 GET /a b", Tid(7)).expect("the line is well formed");
        assert_eq!((marker.start, marker.duration_ns, &marker.name[..]), (Timestamp(1000), 500, "GET /a b"));
        for line in ["", "1000 1500", "1000 1500 ", "1.5 2 a", "-1 2 a", "1500 1000 backwards"] {
            assert_eq!(parse(line, Tid(7)), None, "{line}");
        }
    }
}
