//! perf.data files as simpleperf and newer kernels write them. Each is built here, byte by byte.

use crate::answers::find;
use crate::sandbox::Sandbox;

// Types of record.
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const CALLCHAIN_DEFERRED: u32 = 22;
const HEADER_ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const FEATURE: u32 = 80;
const SIMPLEPERF_KERNEL_SYMBOLS: u32 = 32769;

// Types of event.
const SOFTWARE: u64 = 1;
const TRACEPOINT: u64 = 2;
const RAW: u64 = 4;

// Markers in a call chain.
const USER: u64 = -512i64 as u64;
const USER_DEFERRED: u64 = -640i64 as u64;

const READ: u64 = 1;
const EXECUTE: u64 = 4;
const SECOND: u64 = 1_000_000_000;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A record over 64 KiB has the upper half of its size in the header's `misc`, as simpleperf writes it.
fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    let size = 8 + body.len() as u64;
    [&words(&[u64::from(kind) | size >> 16 << 32 | size << 48]), body].concat()
}

/// The pid and the tid of a thread of process 1, as one word.
fn thread(tid: u64) -> u64 {
    1 | tid << 32
}

fn sample(tid: u64, time: u64, address: u64, chain: &[u64]) -> Vec<u8> {
    record(SAMPLE, &words(&[&[address, thread(tid), time, chain.len() as u64], chain].concat()))
}

fn mapping(time: u64, range: std::ops::Range<u64>, protection: u64, path: &[u8; 8]) -> Vec<u8> {
    let (length, path) = (range.end - range.start, u64::from_le_bytes(*path));
    record(MMAP2, &words(&[thread(1), range.start, length, 0, 0, 0, 0, protection, path, thread(1), time]))
}

/// A perf.data in pipe mode with one event, whose samples have an address, a thread, a time and a call chain.
fn sandbox_with(kind: u64, config: u64, records: &[Vec<u8>]) -> Sandbox {
    const SAMPLE_ID_ALL: u64 = 1 << 18;
    let attr = record(HEADER_ATTR, &words(&[kind | 64 << 32, config, 1, 0x27, 0, SAMPLE_ID_ALL, 0, 0]));
    let sandbox = Sandbox::new();
    sandbox.write("perf.data", [b"PERFILE2".to_vec(), words(&[16]), attr, records.concat()].concat());
    sandbox
}

/// Tracing data that describes one tracepoint, `sched:sched_switch`, whose id is 47.
fn tracing_data() -> Vec<u8> {
    let sized = |text: &str| [&words(&[text.len() as u64]), text.as_bytes()].concat();
    let mut data = b"\x17\x08\x44tracing0.6\0\0\x08\0\x10\0\0".to_vec();
    data.extend([&b"header_page\0"[..], &sized("page"), b"header_event\0", &sized("event")].concat());
    // No events of ftrace's own, and one system with one event.
    data.extend(b"\0\0\0\0\x01\0\0\0sched\0\x01\0\0\0");
    data.extend(sized("name: sched_switch\nID: 47\nformat:\n"));
    data.resize(data.len().next_multiple_of(8), 0);
    data
}

#[test]
fn tracing_data_names_the_event_wherever_its_payload_is() {
    let (data, size) = (tracing_data(), (tracing_data().len() as u32).to_le_bytes());
    let inside = record(TRACING_DATA, &[&size, &data[..]].concat());
    let after = [record(TRACING_DATA, &[size, [0; 4]].concat()), data].concat();
    for tracing_data in [inside, after] {
        let sandbox = sandbox_with(TRACEPOINT, 47, &[tracing_data, sample(1, 5, 0x1000, &[])]);
        find(&sandbox.csv("--sort tid"), &[("event", "sched:sched_switch"), ("samples", "1")]);
        assert_eq!(sandbox.info()["finished"], true);
    }
}

fn simpleperf_meta_info() -> Vec<u8> {
    const META_INFO: u64 = 129;
    let pairs = b"simpleperf_version\x001.0\0event_type_info\0raw-l1d-cache,4,4\0";
    record(FEATURE, &[&words(&[META_INFO]), &pairs[..]].concat())
}

#[test]
fn simpleperfs_names_and_large_records_are_read() {
    let large = record(SIMPLEPERF_KERNEL_SYMBOLS, &[b'x'; 200_000]);
    let sandbox = sandbox_with(RAW, 4, &[simpleperf_meta_info(), large, sample(1, 5, 0x1000, &[])]);
    find(&sandbox.csv("--sort tid"), &[("event", "raw-l1d-cache"), ("samples", "1")]);
    assert_eq!(sandbox.info()["finished"], true);
}

#[test]
fn a_mapping_that_samples_fall_in_is_kept_whatever_its_flags() {
    const SIMPLEPERF_JIT: u64 = 0x4000;
    let mut records = vec![
        mapping(1, 0x1000..0x9000, READ, b"/no/data"),
        mapping(2, 0x3000..0x4000, READ | EXECUTE, b"/no/code"),
        mapping(3, 0xa000..0xa080, SIMPLEPERF_JIT, b"cache:0\0"),
    ];
    records.extend([0x1010, 0x3010, 0x8010, 0xa010, 0xb000].map(|address| sample(1, 5, address, &[])));
    let rows = sandbox_with(SOFTWARE, 0, &records).csv("--sort dso");
    for (binary, samples) in [("data", "2"), ("code", "1"), ("[jit]", "1"), ("[unknown]", "1")] {
        find(&rows, &[("dso", binary), ("samples", samples)]);
    }
}

#[test]
fn the_span_is_that_of_the_samples() {
    let code = |time| mapping(time, 0x1000..0x2000, READ | EXECUTE, b"/no/code");
    let samples = [500, 502].map(|seconds| sample(1, seconds * SECOND, 0x1010, &[])).concat();
    let info = sandbox_with(SOFTWARE, 0, &[code(SECOND), samples, code(900 * SECOND)]).ok("preport info");
    assert!(info.contains("for 2.00 s"), "{info}");
}

#[test]
fn deferred_call_chains_are_joined_by_thread_and_cookie() {
    let deferred = |tid, time, cookie| sample(tid, time, 0x1010, &[USER_DEFERRED, cookie]);
    let user_frames = |tid, time, cookie, caller| {
        record(CALLCHAIN_DEFERRED, &words(&[cookie, 2, 0x1010, caller, thread(tid), time]))
    };
    let records = [
        mapping(1, 0x1000..0x2000, READ | EXECUTE, b"/no/app\0"),
        deferred(1, 10, 7),
        deferred(2, 11, 7),
        deferred(1, 12, 7),
        sample(3, 13, 0x1010, &[USER, 0x1010, 0x1301]),
        user_frames(2, 14, 7, 0x1201),
        user_frames(1, 15, 7, 0x1101),
        // The frames of cookie 8 are lost, and those of cookie 10 come after the end of the file.
        deferred(1, 16, 8),
        deferred(1, 17, 9),
        user_frames(1, 18, 9, 0x1401),
        deferred(1, 19, 10),
    ];
    let folded = sandbox_with(SOFTWARE, 0, &records).folded("");
    let called_from = |caller: &str| folded.sum(|stack| stack.ends_with(&format!("{caller};app+0x10;")));
    let callers = ["app+0x100", "app+0x200", "app+0x300", "app+0x400"];
    assert_eq!(
        (callers.map(called_from), folded.sum(|_| true)),
        ([2.0, 1.0, 1.0, 1.0], 7.0),
        "{:?}",
        folded.0
    );
}
