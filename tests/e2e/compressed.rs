//! A small compressed perf.data cannot make `preport` use much time, memory or disk.

use std::io::Write;

use crate::sandbox::Sandbox;

// perf's types of record.
const MMAP: u32 = 1;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const UNKNOWN: u32 = 50;
const HEADER_ATTR: u32 = 64;
const COMPRESSED: u32 = 81;

/// A header with the type and the size in bytes, and then the words.
fn record(kind: u32, words: &[u64]) -> Vec<u8> {
    let header = u64::from(kind) | (8 + 8 * words.len() as u64) << 48;
    [header].iter().chain(words).flat_map(|word| word.to_le_bytes()).collect()
}

/// The pid and the tid, as one word.
fn task(pid: u64) -> u64 {
    pid | pid << 32
}

fn sample(address: u64, time: u64) -> Vec<u8> {
    record(SAMPLE, &[address, task(1), time])
}

/// An MMAP record for a page of code in process 1.
fn mapping(address: u64, name: &[u8; 8], time: u64) -> Vec<u8> {
    record(MMAP, &[task(1), address, 4096, 0, u64::from_le_bytes(*name), task(1), time])
}

/// A FORK record for a child of process 1.
fn fork(child: u64, time: u64) -> Vec<u8> {
    let ids = child | 1 << 32;
    record(FORK, &[ids, ids, time, task(child), time])
}

/// A perf.data in pipe mode. Its only event is cpu-clock, whose samples have an address, a task and a time.
fn compressed_file(records: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    const SAMPLE_ID_ALL: u64 = 1 << 18;
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    for record in records {
        encoder.write_all(&record).unwrap();
    }
    let mut file = [&b"PERFILE2"[..], &16u64.to_le_bytes()].concat();
    // The attr: its type and size, config, period, sample_type, read_format and flags.
    file.extend(record(HEADER_ATTR, &[1 | 64 << 32, 0, 1000, 7, 0, SAMPLE_ID_ALL, 0, 0]));
    for part in encoder.finish().unwrap().chunks(60_000) {
        file.extend((u64::from(COMPRESSED) | (8 + part.len() as u64) << 48).to_le_bytes());
        file.extend(part);
    }
    file
}

#[test]
fn files_that_expand_beyond_any_real_one_are_refused() {
    let sandbox = Sandbox::new();
    let assert_refused = |file: Vec<u8>, phrase: &str| {
        sandbox.write("perf.data", file);
        sandbox.fails("ulimit -v 3000000; preport", 1, &["compressed", phrase]);
    };
    let large = record(UNKNOWN, &[&[0; 8000][..], &[task(1), 5]].concat());
    assert_refused(compressed_file(std::iter::repeat_n(large, 4000)), "bytes of records");
    assert_refused(compressed_file(std::iter::repeat_n(sample(4096, 5), 1_200_000)), "records; ");
    assert_refused(compressed_file([record(COMPRESSED, &[0])].into_iter()), "further compressed data");

    let mappings = (1..=4000).map(|page| mapping(page << 13, b"/no/lib\0", 5));
    let forks = (2..20_000).map(|child| fork(child, 6));
    assert_refused(compressed_file(mappings.chain(forks)), "bytes of memory");
}

#[test]
fn a_process_that_has_mapped_code_at_ever_new_addresses_is_read() {
    let sandbox = Sandbox::new();
    let mappings = (1..=200_000).rev().map(|page| mapping(page << 13, b"//anon\0\0", 300_000 - page));
    let samples = [1, 100_000, 200_000].map(|page| sample(page << 13, 400_000));
    sandbox.write("perf.data", compressed_file(mappings.chain(samples)));
    let rows = sandbox.csv("--sort dso");
    assert_eq!((rows.len(), &rows[0]["dso"], &rows[0]["samples"]), (1, "[jit]", "3"));
}
