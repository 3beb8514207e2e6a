//! pstat as vmstat: times, switches, memory and I/O, against what the kernel tells the workload itself.

use crate::answers::{Row, find, parse_csv};
use crate::counting::RUN_SERVICE;
use crate::sandbox::Sandbox;

const MIB: f64 = 1024.0 * 1024.0;

/// Checks the rows of `-I --summary --wide --usage` against the file that `usage.c` wrote.
#[track_caller]
fn assert_agrees_with_workload(sandbox: &Sandbox) {
    let told: Vec<f64> = sandbox.read("done").split_whitespace().map(|word| word.parse().unwrap()).collect();
    let [user_ms, system_ms, waits, written] = told[..] else { panic!("{told:?}") };
    let rows = parse_csv(&sandbox.read("counts"));
    let (total, intervals) = rows.split_last().unwrap();
    let sum = |column| intervals.iter().map(|row| row.number(column)).sum::<f64>();
    for column in ["user_time", "system_time", "voluntary-switches", "involuntary-switches", "disk-writes"] {
        assert_eq!(sum(column), total.number(column), "{column}");
    }
    // /proc has times in ticks of 10 ms, and the parent itself uses a little. A child counted twice would add 100 ms.
    assert!((sum("user_time") / 1e6 - user_ms).abs() < 40.0, "{user_ms}: {total:?}");
    assert!((sum("system_time") / 1e6 - system_ms).abs() < 40.0, "{system_ms}: {total:?}");
    // A child's last switch, as it exits, has no record. The parent has waits of its own.
    assert!(sum("voluntary-switches") >= waits - 10.0, "{waits}: {total:?}");
    assert!((0.0..MIB / 2.0).contains(&(sum("disk-writes") - written)), "{written}: {total:?}");
    assert!((40.0..60.0).contains(&(total.number("resident-memory") / MIB)), "{total:?}");
}

#[test]
fn children_that_come_and_go_are_counted_once() {
    for sandbox in user_and_root!() {
        sandbox.build("usage.c");
        let pstat = "pstat --usage --summary --wide --format csv -o counts";
        for interval in [10, 300] {
            sandbox.ok(&format!("touch go; {pstat} -I {interval} sh -c './usage 5; :'"));
            assert_agrees_with_workload(&sandbox);
        }
        sandbox.ok("rm go done");
        let service = sandbox.start("./usage 5 stay");
        sandbox.ok(&format!("{pstat} -I 10 -p {} {RUN_SERVICE}", service.pid()));
        assert_agrees_with_workload(&sandbox);
    }
}

#[test]
fn a_running_target_is_charged_only_for_the_time_that_is_watched() {
    let sandbox = sandbox!(user);
    sandbox.build("usage.c");
    sandbox.write("go", "");
    let service = sandbox.start("./usage 2 stay");
    sandbox.wait_for_file("done");
    for option in ["-p", "-t"] {
        let counts =
            sandbox.ok(&format!("pstat --usage --wide --format csv -o - {option} {} true", service.pid()));
        let row = &parse_csv(&counts)[0];
        assert!(row.number("user_time") < 50e6 && row.number("disk-writes") == 0.0, "{row:?}");
        assert!((0.1..10.0).contains(&(row.number("resident-memory") / MIB)), "{row:?}");
    }
}

#[test]
fn two_programs_on_one_cpu_preempt_each_other() {
    let sandbox = sandbox!(user);
    sandbox.build("split.c");
    let script = "taskset -c $(cut -d' ' -f39 /proc/self/stat) sh -c './split 0.05 & ./split 0.05; wait'";
    let events = "cs,voluntary-switches,involuntary-switches";
    sandbox.ok(&format!("pstat --wide --format csv -o counts -e {events} {script}"));
    let row = &parse_csv(&sandbox.read("counts"))[0];
    assert!(row.number("involuntary-switches") >= 5.0, "{row:?}");
    assert_eq!(row.number("cs"), row.number("voluntary-switches") + row.number("involuntary-switches"));
}

#[test]
fn perfs_times_are_in_nanoseconds_and_what_cannot_be_had_says_why() {
    let sandbox = sandbox!(user);
    let count = |options: &str| -> Vec<Row> {
        parse_csv(
            &sandbox.ok(&format!("pstat --format csv -o - -e duration_time,user_time {options} sleep 0.05")),
        )
    };
    let rows = count("");
    let elapsed = find(&rows, &[("event", "duration_time"), ("unit", "ns")]).number("value");
    assert!(elapsed >= 50e6 && find(&rows, &[("event", "user_time")]).number("value") < elapsed / 2.0);
    let rows = count("--per-thread");
    assert!(
        find(&rows, &[("event", "user_time"), ("value", "<not supported>")])["note"].contains("not divided")
    );
    sandbox.fails("precord -e user_time true", 1, &["count it with pstat"]);
}

#[test]
fn memory_is_known_after_the_main_thread_has_exited() {
    let sandbox = sandbox!(user);
    sandbox.build("main_exits.c");
    let program = sandbox.start("./main_exits");
    sandbox.wait_for_file("ready");
    sandbox.ok(&format!("pstat --usage --wide --format csv -o counts --duration 10ms -p {}", program.pid()));
    let total = &parse_csv(&sandbox.read("counts"))[0];
    assert!((50.0..60.0).contains(&(total.number("resident-memory") / MIB)), "{total:?}");
}
