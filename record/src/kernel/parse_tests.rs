//! The parser against records that are built field by field, as `perf_event.h` lays them out.

use perf_event_open_sys::bindings::*;
use precord_format::{BuildId, LossKind, Pid, Tid, Timestamp};

use super::*;

const THREAD: Thread = Thread { pid: Pid(10), tid: Tid(11) };
const PID_AND_TID: u64 = 11 << 32 | 10;
const TIME: u64 = 5000;
const CPU: u64 = 3;
const ID: u64 = 77;
const BASICS: u32 = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;

fn layout(fields: u32) -> Layout {
    Layout { sample_type: fields.into(), sample_id_all: true, period: 97, ..Layout::default() }
}

fn parser(layout: Layout) -> Parser {
    let mut parser = Parser::default();
    parser.add_source(layout);
    parser
}

fn record(kind: u32, misc: u32, body: &[u64]) -> Vec<u8> {
    let size = 8 + 8 * body.len() as u64;
    let header = size << 48 | u64::from(misc) << 32 | u64::from(kind);
    [header].iter().chain(body).flat_map(|word| word.to_le_bytes()).collect()
}

/// Up to seven bytes of text, with the NUL that ends them.
fn text(text: &str) -> u64 {
    let mut bytes = [0; 8];
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    u64::from_le_bytes(bytes)
}

/// A record other than a sample. Its trailer names another thread than `THREAD`.
fn side_band(kind: u32, misc: u32, body: &[u64]) -> Record {
    let bytes = record(kind, misc, &[body, &[21 << 32 | 20, TIME, CPU, ID]].concat());
    let parser = parser(layout(BASICS));
    assert_eq!(parser.time_of(&bytes), Some(Timestamp(TIME)));
    parser.parse(&bytes).unwrap()
}

fn map(kind: u32, misc: u32, file: &[u64]) -> Map {
    let record =
        side_band(kind, misc, &[&[PID_AND_TID, 0x1000, 0x2000, 0x3000], file, &[text("/bin/a")]].concat());
    assert_eq!(record.thread, THREAD);
    let Body::Map(map) = record.body else { panic!("{record:?}") };
    assert_eq!((map.start, map.length, map.offset, &map.path[..]), (0x1000, 0x2000, 0x3000, &b"/bin/a"[..]));
    *map
}

fn sample(layout: Layout, misc: u32, body: &[u64]) -> RawSample {
    match parser(layout).parse(&record(PERF_RECORD_SAMPLE, misc, body)).unwrap().body {
        Body::Sample(sample) => *sample,
        other => panic!("{other:?}"),
    }
}

/// A sample with every field up to the stack copy, of which 16 bytes of 24 are valid.
fn full_sample() -> (Layout, Vec<u64>) {
    let fields = BASICS
        | PERF_SAMPLE_IP
        | PERF_SAMPLE_ADDR
        | PERF_SAMPLE_STREAM_ID
        | PERF_SAMPLE_PERIOD
        | PERF_SAMPLE_READ
        | PERF_SAMPLE_CALLCHAIN
        | PERF_SAMPLE_RAW
        | PERF_SAMPLE_BRANCH_STACK
        | PERF_SAMPLE_REGS_USER
        | PERF_SAMPLE_STACK_USER;
    let layout = Layout {
        read_format: (PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_ID).into(),
        branch_sample_type: PERF_SAMPLE_BRANCH_HW_INDEX.into(),
        user_registers: 0b101,
        ..layout(fields)
    };
    let fixed = [ID, 0x4000, PID_AND_TID, TIME, 0xda7a, 88, CPU, 1234];
    let readings = [2, 900, 1, ID, 2, ID + 1];
    let call_chain = [2, 0x4000, 0x5000];
    let raw = [0xdead << 32 | 4];
    let branches = [1, 0, 0xf0, 0x70, 0];
    let registers = [PERF_SAMPLE_REGS_ABI_64.into(), 0xa, 0xb];
    let stack = [24, 0x51, 0x52, 0x53, 16];
    (layout, [&fixed[..], &readings, &call_chain, &raw, &branches, &registers, &stack].concat())
}

#[test]
fn every_field_of_a_sample_is_found() {
    let (layout, body) = full_sample();
    let bytes = record(PERF_RECORD_SAMPLE, 0, &body);
    let parsed = parser(layout).parse(&bytes).unwrap();
    assert_eq!((parsed.thread, parsed.time, parsed.cpu), (THREAD, Timestamp(TIME), Some(3)));
    assert_eq!(parser(layout).time_of(&bytes), Some(Timestamp(TIME)));

    let sample = sample(layout, 0, &body);
    assert_eq!((sample.id, sample.ip, sample.data_address, sample.period), (ID, 0x4000, 0xda7a, 1234));
    let reading = |value, id| Reading { value, id, enabled: 900, ..Reading::default() };
    assert_eq!(sample.readings, [reading(1, ID), reading(2, ID + 1)]);
    assert_eq!(sample.call_chain, [0x4000, 0x5000]);
    let user = sample.user.unwrap();
    assert_eq!(user.registers, [0xa, 0xb]);
    assert_eq!((user.stack.word(8), user.stack.word(16)), (Some(0x52), None));
    assert!(!user.stack_copy_reached_limit && !user.is_32_bit);
}

#[test]
fn a_sample_that_is_cut_anywhere_or_has_an_impossible_length_is_refused() {
    let (layout, body) = full_sample();
    let bytes = record(PERF_RECORD_SAMPLE, 0, &body);
    for length in 0..bytes.len() {
        assert!(parser(layout).parse(&bytes[..length]).is_none(), "cut at {length}");
    }
    // The lengths of the readings, call chain, raw data, branches, stack copy, and its valid part.
    for index in [8, 14, 17, 18, 26, 30] {
        let mut body = body.clone();
        body[index] = u64::MAX;
        assert!(parser(layout).parse(&record(PERF_RECORD_SAMPLE, 0, &body)).is_none(), "word {index}");
    }
}

#[test]
fn registers_and_stack_may_be_absent() {
    let layout = Layout { user_registers: 1, ..layout(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER) };
    assert!(sample(layout, 0, &[PERF_SAMPLE_REGS_ABI_NONE.into(), 0]).user.is_none());
    let user = sample(layout, 0, &[PERF_SAMPLE_REGS_ABI_32.into(), 0xa, 0]).user.unwrap();
    assert_eq!((user.is_32_bit, user.stack.size(), user.stack_copy_reached_limit), (true, 0, false));
    assert!(
        sample(layout, 0, &[PERF_SAMPLE_REGS_ABI_64.into(), 0xa, 8, 0x51, 8])
            .user
            .unwrap()
            .stack_copy_reached_limit
    );
}

#[test]
fn what_a_sample_does_not_state_comes_from_its_event() {
    let layout = Layout { excludes_kernel: true, ..layout(PERF_SAMPLE_IP) };
    let in_user = sample(layout, PERF_RECORD_MISC_USER, &[0x4000]);
    assert_eq!(in_user.period, 97);
    assert!(!in_user.in_kernel && !in_user.has_skidded_into_kernel && !in_user.is_precise);
    let skidded = sample(layout, PERF_RECORD_MISC_KERNEL | PERF_RECORD_MISC_EXACT_IP, &[u64::MAX]);
    assert!(skidded.in_kernel && skidded.has_skidded_into_kernel && skidded.is_precise);
}

#[test]
fn a_record_goes_to_the_event_whose_id_it_carries() {
    let with_id = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CPU;
    let cases = [
        (BASICS, [ID, PID_AND_TID, TIME, CPU], [PID_AND_TID, TIME, CPU, ID]),
        (with_id, [PID_AND_TID, TIME, ID, CPU], [PID_AND_TID, TIME, ID, CPU]),
    ];
    for (fields, body, trailer) in cases {
        let sample = record(PERF_RECORD_SAMPLE, 0, &body);
        let switch = record(PERF_RECORD_SWITCH, 0, &trailer);
        let mut parser = parser(layout(fields));
        let second = parser.add_source(layout(fields));
        let later = parser.add_source(layout(fields));
        assert!(parser.parse(&sample).is_none());
        assert_eq!(parser.parse(&switch).unwrap().source, SourceId(0));

        parser.set_source_of_later_events(later);
        assert_eq!(parser.parse(&sample).unwrap().source, later);

        parser.add_id(ID, second);
        assert_eq!(parser.parse(&sample).unwrap().source, second);
        assert_eq!(parser.parse(&switch).unwrap().source, second);
    }
}

#[test]
fn a_mapping_is_known_by_inode_or_build_id() {
    let by_inode = map(PERF_RECORD_MMAP2, 0, &[2 << 32 | 8, 99, 0, 5]);
    assert_eq!(by_inode.identity, FileIdentity::Inode { device: (8, 2), inode: 99 });
    let by_build_id = map(PERF_RECORD_MMAP2, PERF_RECORD_MISC_MMAP_BUILD_ID, &[0x030201 << 32 | 3, 0, 0, 5]);
    assert_eq!(by_build_id.identity, FileIdentity::BuildId(BuildId(vec![1, 2, 3])));
    assert_eq!(map(PERF_RECORD_MMAP, 0, &[]).identity, FileIdentity::Unknown);
}

#[test]
fn a_mapping_is_code_by_its_protection_or_else_by_its_header() {
    let is_code = |misc, protection| map(PERF_RECORD_MMAP2, misc, &[0, 0, 0, protection]).executable;
    assert!(is_code(0, 5) && is_code(0, 0));
    assert!(!is_code(0, 3) && !is_code(PERF_RECORD_MISC_MMAP_DATA, 0));
    assert!(!map(PERF_RECORD_MMAP, PERF_RECORD_MISC_MMAP_DATA, &[]).executable);
}

#[test]
fn task_records_are_of_the_thread_in_their_body() {
    let pids_and_tids = [1 << 32 | 10, 2 << 32 | 11, TIME];
    let fork = side_band(PERF_RECORD_FORK, 0, &pids_and_tids);
    assert!(matches!(fork.body, Body::Fork { parent: Thread { pid: Pid(1), tid: Tid(2) } }));
    let exit = side_band(PERF_RECORD_EXIT, 0, &pids_and_tids);
    assert!(matches!(exit.body, Body::Exit));
    let exec = side_band(PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, &[PID_AND_TID, text("make")]);
    assert!(matches!(&exec.body, Body::Name { name, exec: true } if name == b"make"));
    let rename = side_band(PERF_RECORD_COMM, 0, &[PID_AND_TID, text("pool")]);
    assert!(matches!(rename.body, Body::Name { exec: false, .. }));
    let counts = side_band(PERF_RECORD_READ, 0, &[PID_AND_TID, 42]);
    assert!(matches!(&counts.body, Body::Counts(readings) if readings[0].value == 42));
    for record in [fork, exit, exec, rename, counts] {
        assert_eq!((record.thread, record.cpu), (THREAD, Some(3)));
    }
    assert!(matches!(
        side_band(PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC, &pids_and_tids).body,
        Body::Tick
    ));
}

#[test]
fn a_switch_says_why_the_thread_left() {
    let out = PERF_RECORD_MISC_SWITCH_OUT;
    let preempted = out | PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
    for (misc, expected) in [(0, Switch::In), (out, Switch::Waits), (preempted, Switch::Preempted)] {
        let record = side_band(PERF_RECORD_SWITCH, misc, &[]);
        assert!(matches!(record.body, Body::Switch(switch) if switch == expected));
        assert_eq!(record.thread.tid, Tid(21));
    }
}

#[test]
fn each_kind_of_loss_is_told_apart() {
    let body = |kind, words: &[u64]| side_band(kind, 0, words).body;
    assert!(matches!(body(PERF_RECORD_LOST, &[ID, 6]), Body::Lost { kind: LossKind::RingFull, count: 6 }));
    assert!(matches!(body(PERF_RECORD_LOST_SAMPLES, &[7]), Body::Lost { kind: LossKind::Skipped, count: 7 }));
    assert!(matches!(
        body(PERF_RECORD_THROTTLE, &[TIME, ID, ID]),
        Body::Lost { kind: LossKind::Throttled, count: 1 }
    ));
    assert!(matches!(body(1000, &[]), Body::Other(1000)));
}

#[test]
fn a_bpf_program_is_a_mapping_that_keeps_its_name() {
    let loaded = side_band(PERF_RECORD_KSYMBOL, 0, &[0xff00, 1 << 32 | 64, text("filter")]);
    assert!(matches!(loaded.body, Body::Map(map) if map.path == b"[bpf]/filter" && map.length == 64));
    let unloaded = side_band(PERF_RECORD_KSYMBOL, 0, &[0xff00, 1 << 48 | 1 << 32 | 64, text("filter")]);
    assert!(matches!(unloaded.body, Body::Other(PERF_RECORD_KSYMBOL)));
}
