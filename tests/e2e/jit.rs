//! Generated code: its names over time, and its native callers and callees.

use crate::answers::{Row, assert_share, find};
use crate::machine::{can_run, has};
use crate::sandbox::Sandbox;

/// Records, and removes the perf map or jitdump whose path the workload prints.
fn record_jit(sandbox: &Sandbox, command: &str) {
    sandbox.build("jit.c");
    sandbox.ok(&format!("rm \"$(precord {command})\""));
}

#[test]
fn code_that_is_replaced_has_the_name_that_was_current_at_each_sample() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox!();
    for kind in ["map", "dump"] {
        record_jit(&sandbox, &format!("./jit {kind} first 'second one'"));
        let rows = sandbox.csv("--sort dso,sym");
        assert_share(
            find(&rows, &[("dso", "[jit]"), ("sym", "first")]).number("total_percent"),
            33.3,
            sandbox.samples(),
        );
        assert_share(find(&rows, &[("sym", "second one")]).number("total_percent"), 66.7, sandbox.samples());
        sandbox.folded("").assert_chain(";second one;callback;", ";main;enter;second one;callback;", 99.0);
    }
}

#[test]
fn a_map_is_found_by_the_pid_that_the_process_sees() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox!(root);
    needs!(can_run("unshare -mpf true"), "mount and pid namespaces");
    sandbox.build("jit.c");
    sandbox.ok("precord unshare -mpf sh -c 'mount -t tmpfs none /tmp; ./jit map first second; :'");
    find(&sandbox.csv(""), &[("sym", "second")]);
}

#[test]
fn another_users_map_is_ignored() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox!(root);
    let plant = "echo 0 ffffffffffff planted > fake; chown 61999 fake
        mv fake /tmp/perf-$$.map; echo /tmp/perf-$$.map";
    record_jit(&sandbox, &format!("sh -c '{plant}; exec ./jit silent first second > /dev/null'"));
    assert!(sandbox.csv("--dso '[jit]' --no-children").iter().all(|row| row["sym"].starts_with("[jit]+0x")));
}

#[test]
fn node_shows_its_functions_under_its_native_frames() {
    needs!(has("node"), "node");
    let sandbox = sandbox!();
    sandbox.copy("workloads/hot.js");
    for option in ["--perf-basic-prof", "--perf-prof"] {
        sandbox.ok(&format!(
            "precord sh -c 'echo $$ > pid; exec node {option} hot.js'; rm -f /tmp/perf-$(cat pid).map"
        ));
        sandbox.folded("").assert_chain("crunch", ";node::Start(int, char**);", 97.0);
    }
}

#[test]
fn nodes_samples_are_on_the_line_of_its_loop() {
    needs!(has("node"), "node");
    let sandbox = sandbox!();
    sandbox.copy("workloads/hot.js");
    sandbox.ok("precord node --perf-prof hot.js");
    let rows = sandbox.csv("--sort sym,srcline --no-children");
    let samples_at = |place: &str| -> f64 {
        let is_there = |row: &&Row| row["sym"].contains("crunch") && row["srcline"].ends_with(place);
        rows.iter().filter(is_there).map(|row| row.number("samples")).sum()
    };
    assert!(samples_at("/hot.js:4") > 0.9 * samples_at(""), "{:#?}", &rows[..5]);
}

#[test]
fn java_shows_its_methods_under_its_native_frames() {
    needs!(has("java") && has("javac"), "a JDK");
    let sandbox = sandbox!();
    sandbox.copy("workloads/Hot.java");
    let java = "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit Hot";
    sandbox.ok(&format!(
        "javac Hot.java && precord sh -c 'echo $$ > pid; exec {java}'; rm -f /tmp/perf-$(cat pid).map"
    ));
    sandbox.folded("").assert_chain("Hot.crunch", ";JavaMain;", 97.0);
}
