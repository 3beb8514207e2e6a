//! Seeded properties of the byte stream, and its limits.

#![cfg(test)]

use precord_format::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Small, huge and evenly spaced values all take different paths through a column.
fn number() -> impl Strategy<Value = u64> {
    prop_oneof![0..4u64, (0..50u64).prop_map(|n| 7 + n * 1000), any::<u64>(), Just(u64::MAX)]
}

fn id() -> impl Strategy<Value = u32> {
    number().prop_map(|number| number as u32)
}

fn samples() -> impl Strategy<Value = Chunk> {
    let sample = (id(), id(), option::of(id()), number(), number(), id(), id(), number(), number()).prop_map(
        |fields| Sample {
            event: EventId(fields.0),
            task: TaskId(fields.1),
            cpu: fields.2,
            time: Timestamp(fields.3),
            period: fields.4,
            stack: StackId(fields.5),
            flags: SampleFlags(fields.6),
            fields: Fields::default().with(Field::DataAddress, fields.7).with(Field::Span, fields.8),
        },
    );
    vec(sample, 0..200).prop_map(Chunk::Samples)
}

fn frames() -> impl Strategy<Value = Chunk> {
    let frame = (id(), number(), 0..3u64, 0..5u64).prop_map(|(module, offset, kind, method)| Frame {
        module: ModuleId(module),
        offset: FileOffset(offset),
        kind: FrameKind::from_code(kind),
        method: UnwindMethod::from_code(method),
    });
    (0..1000u32, vec(frame, 0..100)).prop_map(|(first, rows)| Chunk::Frames(Table { first, rows }))
}

fn stacks() -> impl Strategy<Value = Chunk> {
    (64..1000u32, vec((id(), id()), 0..100)).prop_map(|(first, rows)| {
        let node = |((back, frame), id): ((u32, u32), u32)| StackNode {
            parent: StackId(id - 1 - back % id),
            frame: FrameId(frame),
        };
        Chunk::Stacks(Table { first, rows: rows.into_iter().zip(first..).map(node).collect() })
    })
}

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..12).prop_map(String::from_iter)
}

fn names() -> impl Strategy<Value = Chunk> {
    let location = (0..4u32, option::of(0..4u32), id());
    let address = (number(), number(), number(), number(), vec(location, 0..4));
    (id(), 0..8u64, option::of(0..11u64), vec(text(), 6), vec(address, 0..30)).prop_map(
        |(module, source, problem, mut strings, rows)| {
            let (mut addresses, mut locations) = (Vec::new(), Vec::new());
            for (offset, since, start, size, chain) in rows {
                let first = locations.len() as u32;
                locations.extend(chain.into_iter().map(|(function, file, line)| Location {
                    function: StringId(function),
                    file: file.map(StringId),
                    line,
                }));
                let symbol = (size > 0).then_some(Symbol { start: FileOffset(start), size });
                addresses.push(AddressName {
                    offset: FileOffset(offset),
                    since: Timestamp(since),
                    symbol,
                    locations: first..locations.len() as u32,
                });
            }
            let (origin, detail) = (strings.remove(0), strings.remove(0));
            let (source, problem) = (NameSource::from_code(source), problem.map(NameProblem::from_code));
            Chunk::Names(Names {
                module: ModuleId(module),
                source,
                origin,
                problem,
                detail,
                strings,
                addresses,
                locations,
            })
        },
    )
}

fn records() -> impl Strategy<Value = Chunk> {
    let bytes = || vec(any::<u8>(), 0..20);
    let task = (id(), id(), number()).prop_map(|(pid, tid, start)| Task {
        pid: Pid(pid),
        tid: Tid(tid),
        start: Timestamp(start),
    });
    let change = (id(), number(), 0..4u64, bytes()).prop_map(|(task, time, kind, name)| TaskChange {
        task: TaskId(task),
        time: Timestamp(time),
        kind: TaskChangeKind::from_code(kind),
        name,
    });
    let module = (0..7u64, bytes(), option::of(bytes()), number(), option::of(number())).prop_map(
        |(kind, path, id, base, modified)| Module {
            build_id: id.map(BuildId),
            base,
            modified,
            code: vec![CodeRange { offset: FileOffset(base / 2), size: base / 3, address: base }],
            ..Module::new(ModuleKind::from_code(kind), path)
        },
    );
    let loss = (number(), 0..7u64, option::of(id()), number()).prop_map(|(time, kind, event, count)| Loss {
        time: Timestamp(time),
        kind: LossKind::from_code(kind),
        event: event.map(EventId),
        count,
    });
    prop_oneof![
        vec(task, 0..9).prop_map(|rows| Chunk::Tasks(Table { first: 3, rows })),
        vec(change, 0..9).prop_map(Chunk::TaskChanges),
        vec(module, 0..9).prop_map(|rows| Chunk::Modules(Table { first: 0, rows })),
        vec(loss, 0..9).prop_map(Chunk::Losses),
        Just(Chunk::End),
    ]
}

type Recording = Vec<(SegmentId, Chunk)>;

fn recording() -> impl Strategy<Value = Recording> {
    vec((id().prop_map(SegmentId), prop_oneof![samples(), frames(), stacks(), names(), records()]), 1..8)
}

/// The bytes, and where each chunk ends.
fn write(recording: &Recording) -> (Vec<u8>, Vec<usize>) {
    let mut writer = Writer::new(Vec::new());
    let write = |(segment, chunk): &(SegmentId, Chunk)| {
        writer.write(*segment, chunk).unwrap();
        writer.flush().unwrap();
        writer.bytes_written() as usize
    };
    let ends = recording.iter().map(write).collect();
    (writer.into_sink(), ends)
}

/// The chunks, and how many bytes were damaged.
fn read(bytes: &[u8]) -> Result<(Recording, usize), Error> {
    let (mut reader, mut decoder) = (Reader::new(bytes)?, Decoder::default());
    let (mut chunks, mut damaged) = (Vec::new(), 0);
    while let Some(item) = reader.next_item()? {
        match item {
            Item::Chunk(packed) => chunks.push((packed.segment, decoder.decode(&packed)?)),
            Item::Damage { bytes } => damaged += bytes,
        }
    }
    Ok((chunks, damaged))
}

/// A chunk with right checksums, as the specification lays it out.
fn forged(kind: u16, flags: u16, raw: &[u8], claimed_raw_bytes: usize) -> Vec<u8> {
    let stored = zstd::bulk::compress(raw, 1).unwrap();
    let words = [
        u32::from(kind) | u32::from(flags) << 16,
        0,
        stored.len() as u32,
        claimed_raw_bytes as u32,
        crc32fast::hash(&stored),
    ];
    let header: Vec<_> =
        [0xf7, b'P', b'R', 0xc5].into_iter().chain(words.into_iter().flat_map(u32::to_le_bytes)).collect();
    [&header[..], &crc32fast::hash(&header).to_le_bytes(), &stored].concat()
}

fn file(chunk: &[u8]) -> Vec<u8> {
    [b"PRECORD\0\x01\0\0\0\xfe\xff\xff\xff", chunk, &forged(14, 1, &[], 0)].concat()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_is_written_is_read(recording in recording()) {
        prop_assert_eq!(read(&write(&recording).0).unwrap(), (recording, 0));
    }

    #[test]
    fn a_cut_file_gives_its_whole_chunks(recording in recording(), at: prop::sample::Index) {
        let (bytes, ends) = write(&recording);
        let at = 16 + at.index(bytes.len() - 16);
        let whole = ends.iter().filter(|end| **end <= at).count();
        prop_assert_eq!(read(&bytes[..at]).unwrap(), (recording[..whole].to_vec(), 0));
    }

    #[test]
    fn a_flipped_bit_costs_its_own_chunk_and_no_other(mut recording in recording(), at: prop::sample::Index, bit in 0..8) {
        let (mut bytes, ends) = write(&recording);
        let at = at.index(bytes.len());
        bytes[at] ^= 1u8 << bit;
        if at >= 16 {
            recording.remove(ends.iter().filter(|end| **end <= at).count());
        }
        let (found, damaged) = read(&bytes).unwrap();
        prop_assert_eq!(found, recording);
        prop_assert!(damaged > 0);
    }

    #[test]
    fn a_payload_that_decodes_can_be_written_again(kind in 1..20u16, flags in 0..4u16, raw in vec(prop_oneof![0..4u8, any::<u8>()], 0..80)) {
        if let Ok((chunks, _)) = read(&file(&forged(kind, flags, &raw, raw.len()))) {
            prop_assert_eq!(read(&write(&chunks).0).unwrap().0, chunks);
        }
    }
}

#[test]
fn later_releases_can_add_optional_chunks_fields_and_codes() {
    assert_eq!(read(&file(&forged(999, 0, b"new", 3))).unwrap().0, [(SegmentId(0), Chunk::End)]);
    assert!(matches!(read(&file(&forged(999, 1, b"new", 3))), Err(Error::UnknownRequiredChunk(999))));

    let one_loss_of_kind_77_and_more = [1, 5, 77, 0, 9, 0xaa, 0xbb];
    let loss = Loss { time: Timestamp(5), kind: LossKind::Other, event: None, count: 9 };
    assert_eq!(
        read(&file(&forged(9, 1, &one_loss_of_kind_77_and_more, 7))).unwrap().0[0].1,
        Chunk::Losses(vec![loss])
    );
}

#[test]
fn a_row_can_grow_without_a_new_version() {
    let two_losses_with_more_fields = [2, 6, 5, 77, 0, 9, 0xaa, 0xbb, 5, 6, 77, 0, 3, 0xcc];
    let loss = |time, count| Loss { time: Timestamp(time), kind: LossKind::Other, event: None, count };
    assert_eq!(
        read(&file(&forged(9, 3, &two_losses_with_more_fields, 14))).unwrap().0[0].1,
        Chunk::Losses(vec![loss(5, 9), loss(6, 3)])
    );
}

#[test]
fn a_newer_format_says_which_version_it_needs() {
    let error = read(b"PRECORD\0\x07\0\0\0\xf8\xff\xff\xff").unwrap_err().to_string();
    assert!(error.contains("version 7") && error.contains("upgrade"), "{error}");
}

#[test]
fn sizes_over_the_limits_are_refused_before_they_are_allocated() {
    let terabyte = [0xfd, 0, 0, 0, 0, 0, 1, 0, 0];
    let billion_rows = [0xfc, 0, 0, 0, 0x40, 0];
    let huge_first_id = [0xfc, 0, 0, 0, 0x40, 0];
    for chunk in [
        forged(8, 1, &[], 1 << 31),
        forged(9, 1, &terabyte, 9),
        forged(8, 1, &billion_rows, 6),
        forged(3, 1, &huge_first_id, 6),
    ] {
        assert!(matches!(read(&file(&chunk)), Err(Error::OverLimit { .. })));
    }
    let bomb = forged(11, 0, &vec![0; 1 << 20], 100);
    assert!(matches!(read(&file(&bomb)), Err(Error::Malformed(_))));
}
