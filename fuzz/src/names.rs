//! Fuzz targets for the files in which JIT runtimes name their generated code: perf maps and jitdumps.

use precord_format::{FileOffset, Timestamp};
use precord_report::symbols::jit::History;

/// The addresses to find names for. Some are inside the code that the seeds describe.
const WANTED: [FileOffset; 5] =
    [FileOffset(0), FileOffset(0x1010), FileOffset(0x1020), FileOffset(0x2008), FileOffset(u64::MAX)];

fn check(read: impl FnOnce(&mut History)) {
    let mut history = History::new(&WANTED);
    read(&mut history);
    for (offset, spans) in WANTED.iter().zip(&history.spans) {
        assert!(spans.is_sorted_by(|earlier, later| earlier.since < later.since));
        assert!(spans.iter().all(|span| offset.0 - span.symbol.start.0 < span.symbol.size));
    }
}

pub fn perf_map(bytes: &[u8]) {
    // The file's length in bytes at two times of the recording. The reader dates each line from these.
    let lengths_over_time = [(Timestamp(5), 12), (Timestamp(9), 40)];
    check(|history| history.read_map(bytes, &lengths_over_time));
}

pub fn jitdump(bytes: &[u8]) {
    check(|history| _ = history.read_dump(bytes));
}
