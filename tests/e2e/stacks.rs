//! Whole stacks without frame pointers, and function names that remain after the binary is changed or deleted.

use crate::answers::find;
use crate::machine::has;

#[test]
fn a_deep_stack_reaches_its_root_and_recursion_counts_once() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    sandbox.ok("precord ./deep 100 200");
    sandbox.folded("").assert_chain(";leaf;", &format!(";main;{}leaf;", "descend;".repeat(101)), 99.0);
    let total = find(&sandbox.csv("--children --sort sym"), &[("sym", "descend")]).number("total_percent");
    assert!((90.0..=100.0).contains(&total), "{total}");
}

#[test]
fn frame_pointers_and_a_small_copy_reach_main_and_none_keeps_only_the_leaf() {
    let sandbox = sandbox!();
    sandbox.build_with("deep.c", "deep", "cc -O0 -fno-omit-frame-pointer");
    for (how, stack) in [
        ("fp", format!(";main;{}leaf;", "descend;".repeat(41))),
        ("dwarf,1024", ";main;descend;".into()),
        ("none", "deep;[truncated];leaf;".into()),
    ] {
        sandbox.ok(&format!("precord --call-graph {how} ./deep 40 60"));
        let folded = sandbox.folded("");
        assert!(
            folded.sum(|found| found.contains(&stack)) > 0.8 * folded.sum(|_| true),
            "{how}: {:?}",
            folded.0
        );
    }
}

#[test]
fn cpp_has_demangled_names_and_inlined_frames() {
    needs!(has("c++"), "a C++ compiler");
    let sandbox = sandbox!();
    sandbox.build("templates.cpp");
    sandbox.ok("precord ./templates 150");
    let sort = ";main;std::sort<";
    sandbox.folded("").assert_chain("std::__introsort_loop<", sort, 99.0);
    assert_eq!(sandbox.folded("--no-inline").sum(|stack| stack.contains(sort)), 0.0);
    assert!(sandbox.csv("--sort sym").iter().all(|row| !row["sym"].starts_with("_Z")));
}

#[test]
fn python_stacks_are_complete() {
    needs!(has("python3"), "python3");
    let sandbox = sandbox!();
    sandbox.copy("workloads/stdlib_job.py");
    sandbox.ok("precord $(python3 -c 'import sys; print(sys.executable)') stdlib_job.py");
    sandbox.folded("--native").assert_chain("", ";Py_RunMain;", 95.0);
}

#[test]
fn the_report_is_the_same_after_the_binary_is_rebuilt_or_deleted_and_the_file_moved() {
    let sandbox = sandbox!();
    sandbox.build("split.c");
    sandbox.ok("precord ./split 0.3");
    let reports = |file: &str| {
        sandbox.ok(&format!("preport {file} --sort tid,sym,srcline && preport {file} --format folded"))
    };
    let before = reports("");
    assert!(before.contains("compress") && before.contains("split.c:"));
    sandbox.build_with("deep.c", "split", "cc -g");
    assert_eq!(reports(""), before);
    sandbox.ok("rm split; mkdir elsewhere; mv precord.data elsewhere/moved");
    assert_eq!(reports("elsewhere/moved"), before);
}

#[test]
fn a_binary_that_is_deleted_while_it_runs_is_still_named() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    sandbox.ok("precord sh -c './deep 1 200 && rm deep'");
    find(&sandbox.csv(""), &[("dso", "deep"), ("sym", "leaf")]);
}

#[test]
fn without_symbols_names_come_only_from_the_same_build() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    sandbox.ok("precord --no-symbols ./deep 1 100");
    assert_eq!(&sandbox.csv("")[0]["sym"], "leaf");

    sandbox.build_with("deep.c", "deep", "cc -O1 -g -Wl,--build-id");
    assert!(sandbox.csv("--dso deep --no-children").iter().all(|row| row["sym"].starts_with("deep+0x")));
    assert!(sandbox.note("", "unnamed").unwrap().contains("deep has been replaced by another build"));

    sandbox.build_with("deep.c", "deep", "cc -O2 -g -Wl,--build-id=none");
    sandbox.ok("precord --no-symbols ./deep 1 100");
    assert!(sandbox.note("", "unnamed").unwrap().contains("no build id"));
    sandbox.ok("precord ./deep 1 100");
    assert_eq!(&sandbox.csv("")[0]["sym"], "leaf");
}

#[test]
fn a_compiler_unwinds_by_tables_that_are_too_large_to_hold() {
    needs!(has("g++"), "g++");
    let sandbox = sandbox!();
    sandbox.copy("workloads/templates.cpp");
    sandbox.ok("precord g++ -fsyntax-only templates.cpp");
    let folded = sandbox.folded("--comm cc1plus");
    let (whole, all) = (folded.sum(|stack| stack.contains(";__libc_start_main;")), folded.sum(|_| true));
    assert!(whole > 0.8 * all, "{whole} of {all}");
}
