//! A failure during recording loses as little data as possible, and never harms the recorded program.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::answers::find;
use crate::machine::{can_run, has};
use crate::sandbox::{Sandbox, wait_until};

/// Runs `deep` until there is a file "stop", and then creates "survived".
const PROGRAM: &str = "sh -c 'until [ -e stop ]; do ./deep 1 50 > /dev/null; done; touch survived'";

fn assert_program_survives(sandbox: &Sandbox) {
    sandbox.write("stop", "");
    sandbox.wait_for_file("survived");
}

#[test]
fn a_signal_finishes_the_file_and_even_sigkill_leaves_one_that_reports() {
    for (signal, status) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::HUP, Some(129)), (Signal::KILL, None)]
    {
        let sandbox = sandbox!();
        sandbox.build("deep.c");
        let mut recorder = sandbox.start(&format!("precord -q {PROGRAM}"));
        sandbox.wait_for_samples("precord.data", 100);
        recorder.signal(signal);
        assert_eq!(recorder.wait(), status);
        assert_eq!(
            (&sandbox.csv("")[0]["sym"], sandbox.info()["finished"].as_bool()),
            ("leaf", Some(status.is_some()))
        );
        assert_program_survives(&sandbox);
    }
}

#[test]
fn a_second_ctrl_c_skips_the_names_and_leaves_a_finished_file() {
    needs!(has("python3") && has("objcopy"), "python3 and objcopy");
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    sandbox.ok("objcopy --only-keep-debug deep slow.debug && objcopy -S --add-gnu-debuglink=slow.debug deep");
    // A lease on the debug file blocks the recorder when it opens the file. The lease's holder then gets SIGIO.
    let hold = [
        "import fcntl, signal",
        "signal.signal(signal.SIGIO, lambda *_: open('asked', 'w'))",
        "file = open('slow.debug', 'r+')",
        "fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)",
        "open('held', 'w')",
        "while True: signal.pause()",
    ];
    sandbox.write("hold.py", hold.join("\n"));
    let holder = sandbox.start("python3 hold.py");
    wait_until("it holds the lease", || sandbox.path("held").exists());
    let mut recorder = sandbox.start(&format!("precord -q {PROGRAM}"));
    wait_until("there are samples", || {
        sandbox.path("precord.data").metadata().is_ok_and(|file| file.len() > 2000)
    });
    recorder.signal(Signal::INT);
    wait_until("it is naming", || sandbox.path("asked").exists());
    // The recorder treats two signals in quick succession as one, so repeat SIGINT every two seconds. That interval
    // is longer than the time that the recorder waits for its command after a signal.
    let mut last_press = Instant::now();
    wait_until("it gives up on the names", || {
        if last_press.elapsed() > Duration::from_secs(2) {
            recorder.signal(Signal::INT);
            last_press = Instant::now();
        }
        recorder.0.try_wait().unwrap().is_some()
    });
    assert_eq!(recorder.wait(), Some(130));
    drop(holder);
    assert_program_survives(&sandbox);
    assert_eq!((&sandbox.csv("")[0]["sym"], sandbox.info()["finished"].as_bool()), ("leaf", Some(true)));
    sandbox.ok("rm deep slow.debug");
    assert!(sandbox.csv("")[0]["sym"].starts_with("deep+0x"));
}

#[test]
fn a_full_disk_is_an_error_that_keeps_what_was_written() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    let mut recorder = sandbox.start(&format!("sh -c \"ulimit -f 16; exec precord -q {PROGRAM} 2> errors\""));
    wait_until("the file is full", || sandbox.read("errors").contains("cannot write the recording"));
    assert_program_survives(&sandbox);
    assert_eq!(recorder.wait(), Some(1));
    assert!(sandbox.samples() > 0.0 && sandbox.note("", "unfinished").is_some());
}

#[test]
fn a_closed_pipe_is_an_error_and_the_program_runs_on() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    let _recorder =
        sandbox.start(&format!("sh -c \"precord -q -o - {PROGRAM} 2> errors | head -c 1 > /dev/null\""));
    wait_until("it notices", || sandbox.read("errors").contains("Broken pipe"));
    assert_program_survives(&sandbox);
}

#[test]
fn a_second_recorder_leaves_the_first_ones_file_alone() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    let mut first = sandbox.start(&format!("precord -q {PROGRAM}"));
    sandbox.wait_for_samples("precord.data", 1);
    sandbox.fails("precord true", 1, &["another recorder", "-o"]);
    assert_program_survives(&sandbox);
    assert!(first.wait() == Some(0) && sandbox.info()["finished"] == true);
}

#[test]
fn under_overload_every_sample_is_either_kept_or_counted_as_lost() {
    let sandbox = sandbox!();
    sandbox.build("faults.c");
    let stopped_meanwhile =
        "RECORD sh -c './faults 4; kill -STOP $PPID; ./faults 8; kill -CONT $PPID; ./faults 4'";
    // The program runs until the recorder is blocked in a write to the pipe, and then floods it with samples.
    sandbox.write(
        "flood",
        "until grep -qs pipe_w /proc/$PPID/task/*/wchan; do ./faults 3; done; ./faults 12; touch done",
    );
    // The pipe has room for one more page, and nothing reads it until the program has ended.
    let stalled_output = "{ head -c 61440 /dev/zero; RECORD -o - sh flood; } | \
                          { until [ -e done ]; do sleep 0.05; done; tail -c +61441 > precord.data; }";
    for script in ["RECORD -m 32 ./faults 8", stopped_meanwhile, stalled_output] {
        sandbox.ok(&script.replace("RECORD", "precord -e page-faults -c 1"));
        let info = sandbox.info();
        let kept = info["samples"].as_u64().unwrap();
        let lost = info["lost_samples"].as_u64().unwrap();
        let counted = info["events"][0]["count"].as_u64().unwrap();
        assert!(lost > 0 && kept + lost == counted, "{script}: {kept} + {lost} is not {counted}");
        assert!(sandbox.note("", "lost_samples").unwrap().contains("raise -c"));
    }
    // The kernel reports a loss only when it writes the next record. None follows here, so the ring has no LOST record.
    sandbox.ok("precord -e page-faults -c 1 -m 32 sh -c 'kill -STOP $PPID; echo $$ > pid; exec ./faults 4' & \
                until grep -qs '^State:.Z' /proc/$(cat pid)/status; do sleep 0.05; done; kill -CONT $!; wait");
    let report = sandbox.ok("preport");
    assert!(report.contains("ring was full") && !report.contains("skipped"), "{report}");
}

#[test]
fn lost_mapping_records_are_repaired_from_proc() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    // The short processes fill the rings of task records, so the records of the exec of `deep` are lost.
    let flood = "for i in $(seq 1500); do /bin/true; done";
    let resume =
        "(until grep -q libc /proc/$$/maps && grep -q deep /proc/$$/comm; do :; done; kill -CONT $PPID) &";
    sandbox
        .ok(&format!("taskset -c 0 precord sh -c 'kill -STOP $PPID; {flood}; {resume} exec ./deep 1 600'"));
    assert!(sandbox.note("", "lost_records").is_some());
    sandbox.folded("--comm deep").assert_chain(";leaf;", ";main;descend;descend;leaf;", 99.0);
}

#[test]
fn ten_thousand_threads_and_a_chain_of_execs() {
    let sandbox = sandbox!();
    sandbox.build("swarm.c");
    sandbox.ok("precord env env sh -c 'exec env ./swarm 10000 0'");
    assert_eq!(&find(&sandbox.csv("threads --merge"), &[("comm", "mayfly")])["threads"], "10000");
    assert!(sandbox.csv("--sort dso").iter().all(|row| &row["dso"] != "[unknown]"));
}

#[test]
fn a_reused_pid_is_another_process() {
    let sandbox = sandbox!(root);
    needs!(
        can_run("unshare -pf --mount-proc sh -c 'echo 9 > /proc/sys/kernel/ns_last_pid'"),
        "a pid namespace"
    );
    sandbox.build("deep.c");
    let twice = "for name in deep other; do echo 499 > /proc/sys/kernel/ns_last_pid; ./$name 1 60; done";
    sandbox.ok(&format!("cp deep other; unshare -pf --mount-proc precord sh -c '{twice}'"));
    let rows = sandbox.csv("--sort tid,dso --symbols leaf --no-children");
    assert!(
        rows.len() == 2 && rows.iter().all(|row| &row["tid"] == "500" && row["comm"] == row["dso"]),
        "{rows:?}"
    );
}

#[test]
fn a_setuid_program_is_explained() {
    let (root, sandbox) = (sandbox!(root), sandbox!(user));
    sandbox.build("deep.c");
    let honours_setuid =
        "grep -q 'NoNewPrivs:.0' /proc/self/status && findmnt -no OPTIONS -T . | grep -qv nosuid";
    needs!(can_run(honours_setuid), "a temporary directory that honours setuid");
    root.ok(&format!("chmod u+s {}", sandbox.path("deep").display()));
    sandbox.ok("precord ./deep 1 300");
    assert!(sandbox.samples() < 50.0);
    assert!(sandbox.note("", "remark").unwrap().contains("deep stopped as it started: it is setuid"));
    assert!(sandbox.run("pstat ./deep 1 300").err.contains("setuid"));
}

#[test]
fn a_child_that_outlives_the_command_is_explained_and_runs_on() {
    let sandbox = sandbox!(user);
    sandbox.ok("precord sh -c '(until [ -e stop ]; do sleep 0.05; done; touch survived) > /dev/null 2>&1 &'");
    assert!(sandbox.note("", "remark").unwrap().contains("ran on"));
    assert_program_survives(&sandbox);
}
