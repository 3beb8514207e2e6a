//! Stacks that the kernel's copy does not hold, and stacks that begin somewhere else than at a thread's start.

use crate::answers::{Folded, MARK, assert_share, find, without_marks};
use crate::machine::{can_run, has, is_root, paranoid, perf_can_sample};
use crate::sandbox::Sandbox;

const SHAPES: [&str; 4] = ["deep", "large", "untouched", "signal"];

fn with_far_callers(sandbox: Sandbox) -> Sandbox {
    sandbox.build("far_callers.c");
    sandbox
}

/// The percentage of the work whose stacks match.
fn percent_of_work(folded: &Folded, matches: impl Fn(&str) -> bool) -> f64 {
    let is_work = |stack: &str| stack.contains(";spend_turn;");
    100.0 * folded.sum(|stack| is_work(stack) && matches(stack)) / folded.sum(is_work)
}

fn has_the_wrong_caller(stack: &str) -> bool {
    stack.contains(";left;") && stack.contains(";for_right;")
        || stack.contains(";right;") && stack.contains(";for_left;")
}

#[test]
fn a_stack_deeper_than_the_copy_has_every_frame_for_an_ordinary_user() {
    let sandbox = sandbox!().for_ordinary_user();
    sandbox.build("deep.c");
    sandbox.ok("precord ./deep 400 400");
    let whole = format!(";main;{}leaf;", "descend;".repeat(401));
    without_marks(&sandbox.folded("")).assert_chain(";leaf;", &whole, 99.0);
}

#[test]
fn a_recursion_through_pythons_lru_cache_reaches_its_root() {
    needs!(has("python3"), "python3");
    let sandbox = sandbox!();
    sandbox.copy("workloads/recursion.py");
    sandbox.ok("precord $(python3 -c 'import sys; print(sys.executable)') recursion.py");
    sandbox.folded("--native").assert_chain(";_PyEval_EvalFrameDefault;", ";Py_BytesMain;", 99.0);
}

#[test]
fn callers_that_never_change_lose_the_mark() {
    let sandbox = with_far_callers(sandbox!());
    for shape in SHAPES {
        sandbox.ok(&format!("precord ./far_callers {shape} 100000 0 1.5"));
        let folded = sandbox.folded("");
        without_marks(&folded).assert_chain(";spend_turn;", ";main;left;", 99.0);
        // How soon there are enough reads depends on how busy the machine is.
        assert!(percent_of_work(&folded, |stack| !stack.contains(MARK)) > 10.0, "{shape}");
        assert!(sandbox.ok("preport info").contains("read from the running thread"), "{shape}");
    }
}

#[test]
fn callers_that_take_long_turns_each_get_their_share() {
    let sandbox = with_far_callers(sandbox!());
    let left: f64 = sandbox.ok("precord ./far_callers deep 30000 70000 2").trim().parse().unwrap();
    let folded = sandbox.folded("");
    assert_share(percent_of_work(&folded, |stack| stack.contains(";main;left;")), left, sandbox.samples());
    let right = percent_of_work(&folded, |stack| stack.contains(";main;right;"));
    assert_share(right, 100.0 - left, sandbox.samples());
}

#[test]
fn callers_that_take_short_turns_are_never_wrong_without_the_mark() {
    let sandbox = with_far_callers(sandbox!());
    for (shape, turns) in SHAPES.into_iter().zip(["200 200", "700 300", "200 200", "200 200"]) {
        sandbox.ok(&format!("precord ./far_callers {shape} {turns} 0.6"));
        let folded = sandbox.folded("");
        let wrong = percent_of_work(&folded, |stack| has_the_wrong_caller(stack) && !stack.contains(MARK));
        assert!(wrong < 0.5, "{shape}: {wrong}%");
        assert!(percent_of_work(&folded, |stack| stack.contains(";main;")) > 90.0, "{shape}");
    }
}

#[test]
fn the_mark_is_in_every_view_and_export_and_is_counted() {
    let sandbox = with_far_callers(sandbox!());
    sandbox.ok("precord ./far_callers deep 200 200 0.3");
    for view in [
        "--children",
        "callers descend",
        "--format script",
        "--format folded",
        "--my-code --format folded",
        "--show left --format folded",
        "--format svg",
        "--format firefox | gzip -dcf",
        "--format pprof | gzip -dcf | tr -c '[:print:]' '\\n' | grep -o '.unconfirmed.*'",
    ] {
        // Standard error has a note that names the mark too.
        let output = sandbox.ok(&format!("(preport {view}) 2>/dev/null | grep -v '^!'"));
        assert!(output.contains(MARK), "{view}");
    }
    let marked = find(&sandbox.csv("--children --sort sym"), &[("sym", MARK)]).number("total_percent");
    let counted = sandbox.info()["unconfirmed_stacks"].as_f64().unwrap();
    assert_share(100.0 * counted / sandbox.samples(), marked, sandbox.samples());
    assert!(marked > 50.0 && sandbox.note("", "unconfirmed_callers").is_some());
}

#[test]
fn a_stack_with_more_frames_than_a_recording_holds_keeps_both_ends() {
    let sandbox = with_far_callers(sandbox!());
    sandbox.ok("precord -F 99 ./far_callers endless 100000 0 0.5");
    let folded = without_marks(&sandbox.folded(""));
    folded.assert_chain(";spend_turn;", ";main;left;endless;plunge;", 95.0);
    folded.assert_chain(";spend_turn;", ";plunge;[frames left out];plunge;", 95.0);
}

#[test]
fn long_waits_have_their_own_callers_at_any_depth_without_the_mark() {
    for sandbox in [sandbox!(), sandbox!().for_ordinary_user()].map(with_far_callers) {
        for shape in SHAPES {
            sandbox.ok(&format!("precord --off-cpu ./far_callers {shape} 250000 250000 0.4 sleep"));
            let folded = sandbox.folded("-e off-cpu");
            let proven = |stack: &str| stack.contains(";main;") && !stack.contains(MARK);
            assert!(percent_of_work(&folded, proven) > 40.0, "{shape}");
            assert_eq!(percent_of_work(&folded, |stack| proven(stack) && has_the_wrong_caller(stack)), 0.0);
        }
    }
}

#[test]
fn short_waits_are_never_wrong_without_the_mark() {
    for sandbox in [sandbox!(), sandbox!().for_ordinary_user()].map(with_far_callers) {
        sandbox.ok("precord --off-cpu ./far_callers deep 700 700 0.7 sleep");
        let folded = sandbox.folded("-e off-cpu");
        assert_eq!(
            percent_of_work(&folded, |stack| has_the_wrong_caller(stack) && !stack.contains(MARK)),
            0.0
        );
    }
}

#[test]
fn short_waits_that_an_ordinary_user_reads_are_copied_whole() {
    needs!(paranoid() > 1 && is_root(), "a user who may not sample the kernel");
    let sandbox = with_far_callers(sandbox!().for_ordinary_user());
    sandbox.ok("precord --off-cpu ./far_callers deep 3000 3000 1.5 sleep");
    let proven = |stack: &str| stack.contains(";main;") && !stack.contains(MARK);
    assert!(percent_of_work(&sandbox.folded("-e off-cpu"), proven) > 50.0);
}

#[test]
fn a_stack_stays_cut_if_its_memory_cannot_be_read_and_the_report_says_why() {
    needs!(perf_can_sample("cpu-clock"), "perf");
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    sandbox.ok("perf record -q --no-bpf-event -o perf.data -e cpu-clock -F 200 --call-graph dwarf,65528 ./deep 400 100");
    let folded = sandbox.folded("perf.data");
    assert_eq!(folded.sum(|stack| stack.contains(";leaf;") && !stack.contains("[truncated];descend;")), 0.0);
    assert!(sandbox.note("perf.data", "cut_stacks").unwrap().contains("deeper than the 64 KiB"));
}

#[test]
fn the_first_function_of_a_context_is_a_root() {
    let sandbox = sandbox!();
    for compiler in ["cc -O2 -g", "cc -O2 -g -static"] {
        sandbox.build_with("coroutine.c", "coroutine", compiler);
        sandbox.ok("precord ./coroutine");
        sandbox.folded("").assert_chain(";spin;", ";body;spin;", 100.0);
    }
}

#[test]
fn the_first_function_of_a_boost_fiber_is_a_root() {
    needs!(can_run("test -e /usr/include/boost/context/fiber.hpp"), "Boost.Context");
    let sandbox = sandbox!();
    sandbox.copy("workloads/fiber.cpp");
    sandbox.ok("c++ -O2 -g fiber.cpp -lboost_context && precord ./a.out");
    sandbox.folded("").assert_chain(";spin;", "fiber_entry<", 100.0);
}

#[test]
fn a_jvm_without_flags_has_whole_stacks_and_the_user_is_told_in_time_how_to_name_them() {
    needs!(has("java") && has("javac") && has("jcmd"), "a JDK");
    let sandbox = sandbox!().for_ordinary_user();
    sandbox.copy("workloads/Phases.java");
    sandbox.ok("javac Phases.java");
    let java = sandbox.start("java Phases");
    sandbox.wait_for_file("started");
    // The timer runs the command that precord prints.
    let timer = "until grep -qo jcmd.* told; do sleep 0.1; done; sleep 2; $(grep -o jcmd.* told)";
    let pid = java.pid();
    sandbox.ok(&format!("precord -p {pid} timeout 120 sh -c '{timer}' 2> told; rm /tmp/perf-{pid}.map"));
    let folded = sandbox.folded("--comm java");
    folded.assert_chain("", ";JavaMain;", 95.0);
    for (callee, other_caller) in
        [("Phases.hash(", "Phases.concatenating("), ("Phases.concatenate(", "Phases.hashing(")]
    {
        assert_eq!(folded.sum(|stack| stack.contains(callee) && stack.contains(other_caller)), 0.0);
    }
    folded.assert_chain("Phases.", ";JavaCalls::call_helper", 95.0);
}
