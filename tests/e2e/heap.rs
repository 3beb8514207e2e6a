//! Heap profiles of programs with known answers.

use std::collections::BTreeMap;

use crate::answers::find;
use crate::machine::{can_build, has};
use crate::sandbox::Sandbox;

const MIB: u64 = 1 << 20;
pub const EVERY_ALLOCATION: &str = "precord -q --heap-interval 1";

/// The bytes that each function of heap.c leaves in use in the mode `family`.
pub const FAMILY: [(&str, u64); 10] = [
    ("by_malloc", 1001),
    ("by_calloc", 1002),
    ("by_aligned_alloc", 1024),
    ("by_memalign", 1004),
    ("by_valloc", 1005),
    ("by_reallocarray", 1006),
    ("by_posix_memalign", 1007),
    ("by_realloc", 100_000),
    ("by_failed_realloc", 1009),
    ("frees_all", 0),
];

/// The same for heap_new.cpp.
const FORMS_OF_NEW: [(&str, u64); 6] = [
    ("by_new", 1001),
    ("by_new_array", 1002),
    ("by_nothrow_new", 1003),
    ("by_aligned_new", 1024),
    ("by_aligned_new_array", 2048),
    ("deletes_all", 0),
];

impl Sandbox {
    /// Each function's own bytes in `preport ARGUMENTS`.
    #[track_caller]
    pub fn bytes_by_function(&self, arguments: &str) -> BTreeMap<String, u64> {
        let rows = self.csv(&format!("--sort sym {arguments}"));
        rows.iter().map(|row| (row["sym"].to_owned(), row.number("period") as u64)).collect()
    }

    /// A function that has no row has 0 bytes.
    #[track_caller]
    pub fn assert_bytes(&self, arguments: &str, expected: &[(&str, u64)]) {
        let found = self.bytes_by_function(arguments);
        for (function, bytes) in expected {
            assert_eq!(found.get(*function).copied().unwrap_or(0), *bytes, "{function} in {found:#?}");
        }
    }
}

#[test]
fn a_leak_is_found_beside_neighbours_that_allocate_far_more() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("leak.c");
    let summary = sandbox.stderr("precord --heap ./leak 50000");
    let (_, at_end) = summary.split_once("In use at the end").expect(&summary);
    assert!(at_end.lines().nth(1).unwrap().ends_with("MB  leak_session"), "{summary}");

    let rows = sandbox.csv("--event in-use --sort sym");
    let leak = find(&rows, &[("sym", "leak_session")]);
    // The error is two standard deviations.
    assert!(leak.number("period_error") < 5e6, "{leak:?}");
    assert!((leak.number("period") - 50e6).abs() < 2.5 * leak.number("period_error"), "{leak:?}");
    assert!((leak.number("allocations") - leak.number("period") / 1000.0).abs() < 10.0, "{leak:?}");
    sandbox.assert_bytes("--event in-use", &[("churn", 0), ("scratch_buffer", 0)]);
    sandbox.assert_bytes("--event allocated", &[("scratch_buffer", 10 * 40 * MIB)]);
    assert_eq!(sandbox.note("", "unseen_memory"), None);
    assert!(sandbox.csv("--sort sym").iter().any(|row| !["in-use", "allocated"].contains(&&row["event"])));
}

#[test]
fn bytes_are_split_without_bias_at_any_size() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap_split.c");
    // With equal gaps between samples, the last case would have all its samples in one of the functions.
    for (option, sizes) in [
        ("--heap", "16 16"),
        ("--heap", "16 16777216"),
        ("--heap", "16777216 16"),
        ("--heap", "4096 262144"),
        ("--heap-interval 256K", "65536 65536"),
    ] {
        sandbox.ok(&format!("precord -q {option} ./heap_split {sizes} 256"));
        let rows = sandbox.csv("--event allocated --sort sym");
        for (function, bytes) in [("quarter", 64 * MIB), ("three_quarters", 192 * MIB)] {
            let row = find(&rows, &[("sym", function)]);
            let (off, error) = ((row.number("period") - bytes as f64).abs(), row.number("period_error"));
            // Blocks that are nearly sure to be sampled have a tiny error, but one or two can still be missed.
            assert!(off <= 2.5 * error + MIB as f64 && error < 0.2 * bytes as f64, "{sizes}: {row:?}");
        }
    }
}

#[test]
fn the_whole_malloc_family_is_followed_under_each_allocator() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    sandbox.build("heap_new.cpp");
    for allocator in ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let loaded = sandbox.ok(&format!("LD_PRELOAD={allocator} cat /proc/self/maps"));
        needs!(loaded.contains(allocator), "{allocator}");
        let record = format!("LD_PRELOAD={allocator} {EVERY_ALLOCATION}");
        assert!(sandbox.ok(&format!("{record} cat /proc/self/maps")).contains(allocator));

        assert_eq!(sandbox.ok(&format!("{record} ./heap family")), "family is done\n");
        sandbox.assert_bytes("--event in-use", &FAMILY);
        sandbox.assert_bytes("--event allocated", &[("by_realloc", 101_010), ("frees_all", 10_000)]);
        // The allocator's own mappings would add megabytes.
        assert!(sandbox.bytes_by_function("--event in-use").values().sum::<u64>() < 300_000, "{allocator}");

        let alone = sandbox.ok(&format!("LD_PRELOAD={allocator} ./heap_new"));
        assert_eq!(sandbox.ok(&format!("{record} ./heap_new")), alone);
        sandbox.assert_bytes("--event in-use", &FORMS_OF_NEW);
        sandbox.assert_bytes("--event allocated", &[("deletes_all", 7075)]);
    }
}

#[test]
fn new_works_in_a_library_that_a_c_program_loads() {
    needs!(has("python3"), "python3");
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build_with("heap_new.cpp", "libforms.so", "c++ -O2 -g -shared -fPIC");
    let load = "/usr/bin/python3 -c 'import ctypes; ctypes.CDLL(\"./libforms.so\").use_every_form()'";
    assert_eq!(sandbox.ok(&format!("{EVERY_ALLOCATION} {load}")), "bad_alloc after 1 call of the handler\n");
    sandbox.assert_bytes("--event in-use", &FORMS_OF_NEW);
}

#[test]
fn rusts_allocations_are_charged_to_the_callers_of_its_allocator() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build_with("heap.rs", "heap_rust", "rustc -O -g --edition 2021");
    let summary = sandbox.stderr("precord --heap-interval 1 ./heap_rust");
    assert!(summary.contains("3.00 MB  heap::leaks") && summary.contains("preport --my-code"), "{summary}");
    sandbox.assert_bytes("--event in-use --my-code", &[("heap::leaks", 3_000_000), ("heap::grows", 0)]);
    let rows = sandbox.csv("--event allocated --sort sym");
    assert!(rows[0]["sym"].contains("alloc::raw_vec::"), "{:?}", rows[0]);
}

#[test]
fn pythons_allocations_are_charged_to_its_functions() {
    needs!(has("python3"), "python3");
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.copy("workloads/leak.py");
    sandbox.ok("precord -q --heap /usr/bin/python3 leak.py");
    let rows = sandbox.csv("--event in-use --at peak --sort sym");
    assert_eq!(&rows[0]["sym"], "leak_session");
    assert!((rows[0].number("period") - 50e6).abs() < 10e6, "{:?}", rows[0]);
}

#[test]
fn frees_on_other_threads_count() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    sandbox.ok(&format!("{EVERY_ALLOCATION} ./heap threads"));
    sandbox.assert_bytes("--event allocated", &[("produce", 4_000_000)]);
    let rows = sandbox.csv("--event in-use --sort tid,sym --symbols produce --no-children");
    let by_thread: Vec<_> = rows.iter().map(|row| (&row["period"], &row["allocations"])).collect();
    assert_eq!(by_thread, [("100000", "1000"); 4]);
}

#[test]
fn a_child_has_a_heap_of_its_own_and_exec_ends_it() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    sandbox.ok(&format!("{EVERY_ALLOCATION} ./heap processes"));
    sandbox.assert_bytes("--event in-use", &[("in_parent", 5000), ("in_child", 6000), ("before_exec", 0)]);
    sandbox.assert_bytes("--event in-use", &FAMILY);
    sandbox.assert_bytes("--event allocated", &[("before_exec", 7000)]);
    // The first child has exited by then.
    sandbox.assert_bytes(
        "--event in-use --at peak",
        &[("in_parent", 5000), ("in_child", 0), ("by_realloc", 100_000)],
    );
    assert_eq!(sandbox.note("", "remark"), None);
}

#[test]
fn large_mappings_count_until_they_are_unmapped() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    sandbox.ok("precord -q --heap ./heap mappings");
    let in_use =
        [("map_and_keep", 3), ("map_and_unmap", 0), ("map_and_trim", 6), ("map_and_grow", 9), ("reserve", 0)];
    sandbox.assert_bytes("--event in-use", &in_use.map(|(function, mebibytes)| (function, mebibytes * MIB)));
    sandbox.assert_bytes("--event allocated", &[("map_and_unmap", 4 * MIB), ("map_and_trim", 8 * MIB)]);
}

#[test]
fn stacks_are_whole_when_deep_and_in_a_coroutine() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    sandbox.ok(&format!("{EVERY_ALLOCATION} ./heap stacks"));
    let stacks = sandbox.folded("--event in-use");
    let deep = format!(";main;stacks;{}", "descend;".repeat(121));
    assert_eq!(stacks.sum(|stack| stack.ends_with(&deep) && !stack.contains('[')), 2000.0, "{:?}", stacks.0);
    assert_eq!(
        stacks.sum(|stack| stack.ends_with(";in_coroutine;") && !stack.contains("[truncated]")),
        3000.0
    );
}

#[test]
fn the_same_shim_works_with_musl() {
    needs!(can_build("musl-gcc"), "musl-gcc");
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build_with("heap.c", "heap", "musl-gcc -O2 -g");
    assert_eq!(sandbox.ok(&format!("{EVERY_ALLOCATION} ./heap family")), "family is done\n");
    sandbox.assert_bytes("--event in-use", &FAMILY);
}

#[test]
fn memory_that_is_not_heap_gets_a_note() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    sandbox.ok("precord -q --heap ./heap globals");
    let note = sandbox.note("--event in-use", "unseen_memory").unwrap();
    assert!(note.starts_with("Up to 10") && note.contains("MB were resident"), "{note}");
}
