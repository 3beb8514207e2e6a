//! `--simulate` counts exactly what callgrind counts, and gives it to the right threads, callers and processes.

use crate::answers::{Row, find, parse_csv};
use crate::machine::{has, has_pmu};
use crate::sandbox::{Sandbox, wait_until};
use crate::terminal::Terminal;

macro_rules! simulating_sandbox {
    () => {{
        needs!(has("valgrind"), "valgrind");
        Sandbox::new()
    }};
}

fn total(sandbox: &Sandbox, file: &str) -> f64 {
    sandbox.json(&format!("info {file}"))["events"][0]["period"].as_f64().unwrap()
}

#[test]
fn cache_misses_are_split_between_threads_and_inlined_callers_for_an_ordinary_user() {
    let sandbox = simulating_sandbox!().for_ordinary_user().with_copies_of_the_programs();
    sandbox.build("two_chasers.c");
    sandbox
        .ok("mkdir 'tmp 100%' && TMPDIR=\"$PWD/tmp 100%\" precord --simulate -e cache-misses ./two_chasers");
    assert_eq!(sandbox.ok("ls -A 'tmp 100%'"), "");

    let rows = sandbox.csv("--sort tid,sym");
    let chases: Vec<_> = rows.iter().filter(|row| &row["sym"] == "chase").collect();
    let [second_thread, first_thread] = chases[..] else { panic!("{chases:?}") };
    assert!(second_thread.number("self_percent") + first_thread.number("self_percent") > 90.0);
    assert!((second_thread.number("period") / first_thread.number("period") - 2.0).abs() < 0.05);

    let folded = sandbox.folded("");
    let under = |caller: &str| folded.sum(|stack| stack.contains(&format!(";work;{caller};chase;")));
    // The short walk comes first, and finds a little of the array still in the cache.
    assert!((3.0..3.3).contains(&(under("long_walk") / under("short_walk"))));
    assert_eq!(folded.sum(|stack| stack.contains("[truncated]") || stack.contains("[jit]")), 0.0);

    let annotated = sandbox.ok("preport annotate chase");
    let line = annotated.lines().find(|line| line.contains("cell = cell->next")).unwrap();
    assert!(line.starts_with("92."), "{annotated}");

    sandbox.ok("precord --simulate --caches llc=64M -o large.data -e cache-misses ./two_chasers");
    assert!(total(&sandbox, "large.data") < total(&sandbox, "precord.data") / 10.0);
    sandbox.fails("preport diff precord.data large.data", 1, &["LLC=8M/16", "LLC=64M/16", "nor compared"]);
}

#[test]
fn work_around_forks_and_execs_counts_once() {
    let sandbox = simulating_sandbox!();
    sandbox.build("fork_exec.c");
    sandbox.ok("precord --simulate -e instructions ./fork_exec");
    let rows = sandbox.csv("--sort sym,tid,pid");
    let row_of = |function: &str| -> &Row {
        assert_eq!(rows.iter().filter(|row| &row["sym"] == function).count(), 1, "{function}");
        find(&rows, &[("sym", function)])
    };
    let main = row_of("before_fork");
    for function in
        ["in_thread", "in_waiting_thread", "in_child", "in_childs_thread", "before_exec", "after_exec"]
    {
        let row = row_of(function);
        assert_eq!(row["period"], main["period"], "{function}");
        assert_eq!(row["pid"] == main["pid"], !function.contains("child"), "{function}");
        assert_eq!(row["tid"] == main["tid"], function.contains("exec"), "{function}");
    }
    assert!(sandbox.csv("--sort comm").iter().any(|row| &row["comm"] == "sh"));
    assert_eq!(sandbox.note("", "remark"), None);
}

#[test]
fn totals_equal_callgrinds_own_and_a_regression_of_one_percent_fails_the_gate() {
    let sandbox = simulating_sandbox!();
    sandbox.build("fork_exec.c");
    for (file, turns) in [("a", 2_000_000), ("b", 2_000_000), ("c", 2_025_000)] {
        sandbox.ok(&format!("precord --simulate -e instructions -o {file}.data ./fork_exec {turns}"));
    }
    // The dynamic loader's work depends on the environment, so this run gets the variable that precord sets.
    sandbox
        .ok("VALGRIND_LAUNCHER=/ valgrind -q --tool=callgrind --callgrind-out-file=own ./fork_exec 2000000");
    let own: f64 = sandbox.read("own").split("totals: ").nth(1).unwrap().trim().parse().unwrap();
    assert_eq!([total(&sandbox, "a.data"), total(&sandbox, "b.data")], [own, own]);
    sandbox.ok("preport diff --fail-above 0 a.data b.data");
    assert_eq!(sandbox.run("preport diff --fail-above 0.5 a.data c.data").status, 3);
    sandbox.ok("preport diff --fail-above 1.5 a.data c.data");
}

#[test]
fn pstat_counts_each_thread_and_works_out_the_metrics() {
    let sandbox = simulating_sandbox!();
    sandbox.build("two_chasers.c");
    let rows = parse_csv(&sandbox.ok("pstat --simulate --per-thread --format csv -o - ./two_chasers"));
    let misses: Vec<_> = rows.iter().filter(|row| &row["event"] == "cache-misses").collect();
    let [second, first, main] = misses[..] else { panic!("{rows:?}") };
    // Each step misses, and so does the first write to each cell.
    for (row, expected) in [(first, (4 << 19) + (1 << 18)), (second, (8 << 19) + (1 << 18))] {
        assert!((row.number("value") / f64::from(expected) - 1.0).abs() < 0.03, "{row:?}");
        assert!(row.number("metric_value") > 95.0 && &row["note"] == "simulated", "{row:?}");
    }
    assert!(main.number("value") < 10_000.0);

    let table = sandbox.stderr("pstat --simulate -e branches,branch-misses true");
    assert!(table.contains("true (simulated)") && table.contains("of all branches"), "{table}");
    assert!(!table.contains("elapsed"), "{table}");
}

#[test]
fn every_output_says_simulated_and_none_has_time() {
    let sandbox = simulating_sandbox!();
    assert!(sandbox.stderr("precord --simulate true").contains("simulated"));
    for arguments in [
        "",
        "info",
        "threads",
        "callers exit",
        "diff precord.data precord.data",
        "--format json",
        "--format folded",
        "--format script",
        "--format svg",
        "--format firefox",
        "--format pprof | gunzip",
    ] {
        assert!(sandbox.ok(&format!("preport -q {arguments}")).contains("simulated"), "{arguments}");
    }
    for arguments in ["timeline", "--time 0..1", "--sort time"] {
        sandbox.fails(&format!("preport {arguments}"), 1, &["has no time"]);
    }
    sandbox.copy("v2/split-x86_64.data");
    sandbox.fails("preport diff precord.data split-*.data", 1, &["is simulated", "64.data is measured"]);
}

#[test]
fn the_program_keeps_its_streams_and_status_and_a_crash_leaves_a_file() {
    let sandbox = simulating_sandbox!();
    let outcome =
        sandbox.run("echo in | precord -q --simulate sh -c 'read x; echo $x; echo err >&2; exit 7'");
    assert_eq!((outcome.status, &outcome.out[..], &outcome.err[..]), (7, "in\n", "err\n"));
    assert_eq!(
        sandbox.run("precord --simulate -o crash.data sh -c 'ulimit -c 0; kill -SEGV $$'").status,
        139
    );
    assert!(total(&sandbox, "crash.data") > 0.0);
}

#[test]
fn a_script_runs_on_after_its_signal_handler_and_sigterm_keeps_the_counts() {
    let sandbox = simulating_sandbox!();
    let mut recorder =
        sandbox.start("precord --simulate sh -c 'cat /dev/null; : > started; while :; do :; done'");
    sandbox.wait_for_file("started");
    recorder.signal(rustix::process::Signal::TERM);
    assert_eq!(recorder.wait(), Some(143));
    assert_eq!(sandbox.csv("-e instructions --sort comm").len(), 2);
    assert_eq!(sandbox.note("", "remark"), None);
}

#[test]
fn ctrl_c_keeps_the_counts() {
    let sandbox = simulating_sandbox!();
    let mut terminal =
        Terminal::run(&sandbox, "exec precord --simulate sh -c ': > started; while :; do :; done'", 100, 24);
    sandbox.wait_for_file("started");
    terminal.wait_for("precord: simulating");
    terminal.type_in("\x03");
    assert_eq!(terminal.finish(), Some(130));
    assert!(total(&sandbox, "precord.data") > 0.0);
    assert_eq!(sandbox.note("", "remark"), None);
}

#[test]
fn missing_counts_are_told_and_a_daemon_is_left_working() {
    let sandbox = simulating_sandbox!();
    sandbox.write("precord.data", "earlier");
    sandbox.ok("mkdir tmp && mkfifo go");
    let _killed = sandbox.start("precord --simulate sh -c 'echo $$ > pid; read x < go' 2> err");
    wait_until("it has started", || sandbox.read("pid").ends_with('\n'));
    sandbox.ok("kill -KILL $(cat pid)");
    wait_until("it has failed", || sandbox.read("err").contains("killed before valgrind could write"));
    assert_eq!(sandbox.read("precord.data"), "earlier");

    sandbox.ok("TMPDIR=$PWD/tmp precord --simulate sh -c '(read x < go; touch done) > /dev/null 2>&1 &'");
    assert!(sandbox.note("", "remark").unwrap().contains("is still running"));
    sandbox.ok("echo > go");
    sandbox.wait_for_file("done");
    wait_until("valgrind's files are removed", || sandbox.ok("ls -A tmp").is_empty());
}

#[test]
fn what_cannot_be_simulated_is_refused_by_name() {
    let sandbox = simulating_sandbox!();
    sandbox.fails(
        "precord --simulate -e instructions,cycles true",
        2,
        &["cycles cannot be", "branch-misses"],
    );
    sandbox.fails("precord --simulate -e instructions:k true", 2, &["instructions:k", "kernel"]);
    sandbox.fails("precord --simulate --off-cpu true", 2, &["--simulate", "--off-cpu"]);
    sandbox.fails("precord --simulate -p 1", 2, &["--simulate", "--pid"]);
    sandbox.fails("precord --simulate --caches LLC=8 true", 2, &["needs a unit"]);
    sandbox.fails("precord --simulate no-such-program", 127, &["no-such-program", "not found"]);
    sandbox.fails("PATH=$PWD/.bin precord --simulate /bin/true", 1, &["apt install valgrind"]);
}

#[test]
fn valgrinds_own_failure_is_an_error() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = simulating_sandbox!();
    sandbox.write("wide.c", "int main(void) { __asm__(\"vpaddd %zmm0, %zmm0, %zmm0\"); }");
    let outcome = sandbox.run("ulimit -c 0; cc -o wide wide.c && precord -q --simulate ./wide");
    assert!(outcome.status != 0 && outcome.err.contains("without AVX-512"), "{outcome:?}");
}

#[test]
fn a_machine_without_a_pmu_is_told_the_command() {
    needs!(!has_pmu(), "a machine without a PMU");
    let command = "type: precord --simulate -e cache-misses -o x.data echo 'a b'";
    sandbox!().fails("precord -e cache-misses -o x.data echo 'a b'", 1, &["no PMU", command]);
}
