//! The views, filters and exports of a heap profile.

use precord_format::{ChunkKind, Item, Reader};

use crate::answers::find;
use crate::heap::EVERY_ALLOCATION;
use crate::machine::{SYSTEM_PYTHON, has};
use crate::sandbox::Sandbox;

const LOAD: u64 = 60 << 20;
const SERVE: u64 = 20 << 20;

/// In precord.data, `load` holds its bytes and frees them. Then `serve` allocates its own, and keeps them.
fn record_phases(sandbox: Sandbox) -> Sandbox {
    let sandbox = sandbox.with_private_cache();
    sandbox.build("heap.c");
    sandbox.ok(&format!("{EVERY_ALLOCATION} ./heap phases"));
    sandbox
}

#[test]
fn in_use_is_of_the_end_the_peak_or_a_time() {
    let sandbox = record_phases(sandbox!(user));
    sandbox.assert_bytes("--event in-use", &[("load", 0), ("serve", SERVE)]);
    sandbox.assert_bytes("--event in-use --at peak", &[("load", LOAD), ("serve", 0)]);
    sandbox.assert_bytes("--event in-use --at 0", &[("load", 0), ("serve", 0)]);

    let steps = sandbox.csv("timeline --interval 10ms");
    let curve = |name: &'static str| steps.iter().filter(move |row| &row["event"] == name);
    for (bytes, expected) in
        [(LOAD, [("load", LOAD), ("serve", 0)]), (SERVE, [("load", 0), ("serve", SERVE)])]
    {
        let phase: Vec<_> = curve("live-heap").filter(|row| row.number("period") == bytes as f64).collect();
        assert!(phase.len() >= 25, "{steps:?}");
        sandbox.assert_bytes(&format!("--event in-use --at {}", &phase[phase.len() / 2]["start"]), &expected);
    }
    let most_resident = curve("resident").map(|row| row.number("period")).fold(0.0, f64::max);
    assert!((1.0..1.1).contains(&(most_resident / LOAD as f64)), "{most_resident}");
    assert!(sandbox.ok("preport timeline").contains("live-heap  62.9 MB"));
    assert!(sandbox.ok("preport timeline --format svg").contains("live-heap, up to 62.9 MB"));

    assert!(sandbox.note("--event allocated --at peak", "moment_in_use").unwrap().contains("no effect"));
    assert_eq!(sandbox.note("--event in-use", "moment_in_use"), None);
    sandbox.fails("preport --at 1h", 1, &["--at 3600 is after the end"]);
    sandbox.fails("preport --at top", 2, &["end, peak, or a time"]);
    sandbox.ok("precord -q true");
    for option in ["--at peak", "--event in-use", "--sort size"] {
        sandbox.fails(&format!("preport {option}"), 1, &["record with --heap"]);
    }
}

#[test]
fn a_heap_that_is_freed_at_exit_points_to_its_peak_and_the_shim_has_one_name() {
    needs!(has(SYSTEM_PYTHON), "python3");
    let sandbox = sandbox!(user).with_private_cache();
    let script = "held = [bytes(1000) for _ in range(50_000)]";
    sandbox.ok(&format!("{EVERY_ALLOCATION} -F 4000 {SYSTEM_PYTHON} -c '{script}'"));
    assert!(sandbox.note("--event in-use", "moment_in_use").unwrap().contains("hides its leaks"));
    assert_eq!(sandbox.note("--event in-use --at peak", "moment_in_use"), None);
    let rows = sandbox.csv("--sort dso,sym");
    let of_shim: Vec<_> = rows.iter().filter(|row| row["dso"].starts_with("libprecord-heap")).collect();
    assert!(matches!(&of_shim[..], [row] if &row["sym"] == "[heap sampling]"), "{of_shim:?}");
}

#[test]
fn every_view_and_export_has_the_bytes() {
    let sandbox = record_phases(sandbox!(user));
    for (arguments, expected) in [
        ("", "in-use at the end: 2 samples, 21.0 MB in 2 allocations"),
        ("--at peak --children", "62.9 MB"),
        ("-g --event allocated", "load"),
        ("callers serve", "21.0 MB"),
        ("annotate serve", "malloc(20 * MIB)"),
        ("threads", "100% serve"),
        ("processes", "allocated"),
        ("info", "allocated, user space only: 3 samples, for 83.9 MB"),
        ("--sort size --event allocated", "67,108,864"),
        ("--focus load --event in-use", "the filters keep 0.0% (0 B)"),
        ("--format folded --at peak --no-inline", ";main;load 62914560\n"),
        ("--format svg", "20,972 kB"),
        ("--format script --event in-use", "20971520 in-use"),
        ("--format firefox", "\"weightType\":\"bytes\""),
    ] {
        let output = sandbox.ok(&format!("preport {arguments}"));
        assert!(output.contains(expected), "preport {arguments}: {output}");
    }
    assert_eq!(sandbox.json("")["events"][0]["unit"], "bytes");
    sandbox.ok("preport pack -o packed.data");
    sandbox.assert_bytes("--event in-use packed.data", &[("load", 0), ("serve", SERVE)]);
    sandbox.assert_bytes("--event in-use --at peak packed.data precord.data", &[("load", 2 * LOAD)]);
}

#[test]
fn pprof_gets_its_usual_heap_types() {
    needs!(has("go"), "go");
    let sandbox = sandbox!().with_private_cache();
    sandbox.build("heap.c");
    sandbox.ok(&format!("{EVERY_ALLOCATION} ./heap threads && preport -o heap.pb.gz"));
    for (option, expected) in [
        ("-unit B", "400000B"),
        ("-inuse_objects", "4000"),
        ("-alloc_space -unit B", "4000000B"),
        ("-alloc_objects", "40000"),
    ] {
        let top = sandbox.ok(&format!("go tool pprof -top {option} heap.pb.gz"));
        let row = top.lines().find(|line| line.ends_with(" produce")).expect(&top);
        assert_eq!(row.split_whitespace().next(), Some(expected), "{top}");
    }
}

#[test]
fn a_diff_finds_a_leak_that_has_grown_and_accepts_an_empty_heap() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("leak.c");
    for (name, requests) in [("none", 0), ("small", 5000), ("again", 5000), ("large", 10_000)] {
        sandbox.ok(&format!("precord -q --heap -o {name}.data ./leak {requests}"));
    }
    let rows = sandbox.csv("diff small.data large.data");
    let leak = find(&rows, &[("event", "in-use"), ("sym", "leak_session")]);
    assert!((3e6..7e6).contains(&leak.number("change")) && leak.number("change_low") > 0.0, "{leak:?}");
    for (files, status) in [("small large", 3), ("small again", 0), ("small none", 0), ("none small", 3)] {
        let files = files.replace(' ', ".data ");
        let outcome = sandbox.run(&format!("preport diff --event in-use --fail-above 20 {files}.data"));
        assert_eq!(outcome.status, status, "{files}: {outcome:?}");
    }
}

#[test]
fn a_damaged_file_shows_no_freed_block_as_in_use() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    sandbox.ok(&format!("{EVERY_ALLOCATION} ./heap threads"));
    let whole = std::fs::read(sandbox.path("precord.data")).unwrap();
    let mut reader = Reader::new(&whole[..]).unwrap();
    let mut damaged = whole.clone();
    while let Some(Item::Chunk(packed)) = reader.next_item().unwrap() {
        if packed.kind == ChunkKind::Heap {
            damaged[packed.position as usize + packed.size_in_file() - 1] ^= 1;
        }
    }
    sandbox.write("damaged.data", damaged);
    sandbox.assert_bytes("--event allocated damaged.data", &[("produce", 4_000_000)]);
    sandbox.assert_bytes("--event in-use damaged.data", &[("produce", 0)]);
    assert!(sandbox.note("damaged.data", "lost_frees").is_some());
}
