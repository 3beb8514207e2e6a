//! A function that takes 40% of the time is reported as 40%, for root and for an ordinary user.

use crate::answers::{assert_share, find};
use crate::sandbox::{Sandbox, wait_until};

/// `split` prints the CPU time of each function in each thread, which the report must match.
/// Its lines are `THREAD TID FUNCTION SECONDS`. `prefix` is shell code to run before the recorder.
fn check_split(sandbox: &Sandbox, prefix: &str) {
    sandbox.build("split.c");
    let printed = sandbox.ok(&format!("{prefix} precord -e cpu-clock ./split 1.5"));
    let truth: Vec<Vec<_>> = printed.lines().map(|line| line.split(' ').collect()).collect();
    let seconds = |line: &[&str]| line[3].parse::<f64>().unwrap();
    let all: f64 = truth.iter().map(|line| seconds(line)).sum();
    let rows = sandbox.csv("--sort tid,sym");
    assert_eq!(truth.len(), 5);
    for line in &truth {
        let row = find(&rows, &[("comm", line[0]), ("tid", line[1]), ("sym", line[2])]);
        assert_share(row.number("total_percent"), 100.0 * seconds(line) / all, sandbox.samples());
    }
}

#[test]
fn threads_and_functions_get_their_shares_as_root() {
    check_split(&sandbox!(root), "");
}

#[test]
fn threads_and_functions_get_their_shares_as_an_ordinary_user_with_little_locked_memory() {
    check_split(&sandbox!(user).with_the_whole_allowance(), "ulimit -l 64;");
}

#[test]
fn kernel_frames_have_the_programs_frames_as_callers() {
    let sandbox = sandbox!(root);
    sandbox.build("faults.c");
    sandbox.ok("precord -e cpu-clock ./faults 16");
    let folded = sandbox.folded("--dso '[kernel]'");
    folded.assert_chain(";handle_mm_fault;", ";toucher;touch_pages;", 90.0);
}

#[test]
fn an_ordinary_user_is_told_how_much_time_was_in_the_kernel() {
    let sandbox = sandbox!(user);
    sandbox.build("faults.c");
    sandbox.ok("precord ./faults 16");
    let note = sandbox.note("", "kernel_not_sampled").unwrap();
    assert!(note.contains("% of the CPU time") && note.contains("perf_event_paranoid=1"), "{note}");
}

#[test]
fn kernel_time_of_a_child_that_still_runs_gets_a_note() {
    let sandbox = sandbox!(user);
    let busy_in_the_kernel = "dd if=/dev/zero of=/dev/null bs=1M";
    let _recorder =
        sandbox.start(&format!("precord -q -e cpu-clock --duration 1s sh -c '{busy_in_the_kernel}; :'"));
    wait_until("the recording is finished", || {
        sandbox.run("preport info --format json").out.contains("\n  \"finished\": true")
    });
    assert!(sandbox.note("", "kernel_not_sampled").is_some() && sandbox.info()["kernel_ns"].is_null());
}

#[test]
fn children_are_followed_through_fork_and_exec() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    let subshell = "(while [ $((i += 1)) -lt 60000 ]; do :; done)";
    sandbox.ok(&format!("cp deep other; precord sh -c './deep 1 100; (exec ./other 1 100); {subshell}; :'"));
    let rows = sandbox.csv("--sort pid,comm,dso,sym");
    let pids =
        ["deep", "other"].map(|name| &find(&rows, &[("comm", name), ("dso", name), ("sym", "leaf")])["pid"]);
    assert_ne!(pids[0], pids[1]);
    // The subshell never calls exec, so all its mappings are inherited.
    assert!(rows.iter().any(|row| &row["comm"] == "sh") && rows.iter().all(|row| &row["dso"] != "[unknown]"));
}

#[test]
fn a_thread_that_calls_exec_ends_there() {
    let sandbox = sandbox!();
    sandbox.build("relay.c");
    sandbox.ok("precord --off-cpu ./relay sleep 1");
    let rows = sandbox.csv("threads");
    let lifetime = |name| find(&rows, &[("comm", name)]).number("lifetime_ns");
    assert!(lifetime("successor") < lifetime("sleep"), "{rows:?}");
}

#[test]
fn a_parent_of_many_short_tasks_keeps_its_samples() {
    let sandbox = sandbox!();
    // On one CPU, the kernel switches directly between parent and child. Each child exits within one sampling period.
    let work = "for i in $(seq 1500); do for ((x = 0; x < 200; x++)); do :; done; (:); done; times";
    let times = sandbox.ok(&format!(
        "precord -e cpu-clock -F 200 taskset -c 0 sh -c \"bash -c '{}'; :\"",
        work.replace('$', "\\$")
    ));
    let user_seconds: f64 = times.split(['m', 's']).nth(1).unwrap().parse().unwrap();
    let sampled = sandbox.csv("--sort tid")[0].number("period") / 1e9;
    assert!(sampled > 0.5 * user_seconds, "{sampled} s of {times}");
}

#[test]
fn threads_too_short_to_be_sampled_are_noticed() {
    let sandbox = sandbox!();
    sandbox.build("swarm.c");
    sandbox.ok("precord -F 10 -e cpu-clock ./swarm 1500 1000");
    assert!(sandbox.note("", "unsampled").unwrap().contains("raise -F"));
}
