//! pstat: exact counts by thread, and the fields that parsers of `perf stat` output expect.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::answers::{Row, find, parse_csv};
use crate::machine::{has_cpus_0_and_1, has_pmu};
use crate::sandbox::{Sandbox, closed_pipe};

/// A command that tells `service.c` to do its work, and runs until the work is done.
pub const RUN_SERVICE: &str = "sh -c 'touch go; until [ -e done ]; do sleep 0.01; done'";

struct Counted {
    /// The standard output of the measured program.
    printed: String,
    rows: Vec<Row>,
}

fn count(sandbox: &Sandbox, arguments: &str) -> Counted {
    let printed = sandbox.ok(&format!("pstat --format csv -o counts.csv {arguments}"));
    Counted { printed, rows: parse_csv(&sandbox.read("counts.csv")) }
}

/// The event's count in each scope (such as a thread or a process), summed over all intervals.
fn by_scope(rows: &[Row], event: &str) -> BTreeMap<String, f64> {
    let mut sums = BTreeMap::new();
    for row in rows.iter().filter(|row| row["event"].starts_with(event)) {
        *sums.entry(row["scope"].to_owned()).or_default() += row.number("value");
    }
    sums
}

#[test]
fn each_thread_gets_its_own_page_faults_with_and_without_intervals() {
    let sandbox = sandbox!(user);
    sandbox.build("faults.c");
    // Under a shell, the threads are the command's grandchildren.
    for arguments in
        ["./faults 12", "-I 20 ./faults 12", "sh -c './faults 12; :'", "-I 20 sh -c './faults 12; :'"]
    {
        let Counted { printed, rows } =
            count(&sandbox, &format!("--per-thread -e page-faults,task-clock {arguments}"));
        let faults = by_scope(&rows, "page-faults");
        assert_eq!(printed.lines().count(), 12);
        for line in printed.lines() {
            let [name, tid, pages] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            // In an interval, a thread may still have had the name that it inherited.
            let own: f64 = faults
                .iter()
                .filter(|(scope, _)| scope.ends_with(&format!("-{tid}")))
                .map(|(_, count)| count)
                .sum();
            let extra_faults = own - pages.parse::<f64>().unwrap();
            assert!(
                faults.contains_key(&format!("{name}-{tid}")) && (0.0..=30.0).contains(&extra_faults),
                "{arguments}: {name} has {own}"
            );
        }
        if !arguments.starts_with("-I") {
            let busiest = &rows[0];
            assert!(busiest["scope"].starts_with("toucher-11-") && busiest.number("share_percent") > 15.0);
        }
    }
}

#[test]
fn threads_that_share_a_cpu_are_not_taken_for_multiplexed() {
    let sandbox = sandbox!(user);
    sandbox.build("relay.c");
    let rows = count(&sandbox, "--per-thread -e page-faults sh -c './relay; :'").rows;
    let runners = rows.iter().filter(|row| row["scope"].starts_with("runner-"));
    let counts: Vec<_> = runners.map(|row| row.number("value")).collect();
    assert!(counts.len() == 2 && counts.iter().all(|count| (2000.0..2030.0).contains(count)), "{rows:?}");
}

#[test]
fn a_parent_that_its_child_outlives_is_not_shown_as_idle() {
    let sandbox = sandbox!(user);
    let parent = "sleep 600 >&- 2>&- & echo $! > child; until grep -q sleep /proc/$!/comm; do :; done";
    let rows = count(&sandbox, &format!("--per-process -e page-faults sh -c '{parent}'")).rows;
    sandbox.ok("kill $(cat child)");
    assert!(rows.len() >= 3 && rows.iter().all(|row| &row["value"] != "0"), "{rows:?}");
}

#[test]
fn threads_without_descriptors_are_not_shown_as_idle() {
    let sandbox = sandbox!();
    let work = "for i in $(seq 60); do sleep 0.5 & done; wait";
    let limit = "ulimit -n $((30 + 4 * $(getconf _NPROCESSORS_ONLN)))";
    let pstat = "pstat --per-process -I 100 -e page-faults --format csv -o counts.csv";
    let stderr = sandbox.stderr(&format!("{limit}; {pstat} sh -c '{work}'"));
    assert!(stderr.contains("ulimit -n"), "{stderr}");
    let rows = parse_csv(&sandbox.read("counts.csv"));
    // The processes that got counters are truly idle while they sleep, so some zeros are correct.
    let idle: Vec<_> = rows.into_iter().filter(|row| &row["value"] == "0").collect();
    assert!(by_scope(&idle, "page-faults").len() < 40, "{idle:?}");
}

#[test]
fn thousands_of_short_threads_are_all_counted() {
    let sandbox = sandbox!(user);
    sandbox.build("swarm.c");
    let rows = count(&sandbox, "--per-thread -e page-faults,task-clock ./swarm 4000").rows;
    let threads: Vec<_> = rows
        .iter()
        .filter(|row| row["scope"].starts_with("mayfly-") && row["event"].starts_with("page-faults"))
        .collect();
    assert_eq!(threads.len(), 4000);
    assert!(threads.iter().all(|row| (10.0..40.0).contains(&row.number("value"))));
}

#[test]
fn intervals_add_up_to_the_totals() {
    let sandbox = sandbox!();
    sandbox.build("faults.c");
    let rows =
        count(&sandbox, "--per-process -I 10 --summary -e page-faults sh -c './faults 6; ./faults 8; :'")
            .rows;
    let (totals, intervals): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row["time"].is_empty());
    assert_eq!(
        by_scope(&totals, "page-faults").values().sum::<f64>(),
        by_scope(&intervals, "page-faults").values().sum::<f64>()
    );
    let busiest: Vec<_> = totals
        .iter()
        .map(|row| (row["scope"].split('-').next().unwrap(), (row.number("value") / 1000.0).floor()))
        .collect();
    assert_eq!(busiest, [("faults", 36.0), ("faults", 21.0), ("sh", 0.0)]);
}

#[test]
fn attaching_includes_threads_that_start_later() {
    let sandbox = sandbox!(user);
    sandbox.build("service.c");
    let service = sandbox.start("./service 20 quiet > touchers");
    sandbox.wait_for_file("ready");
    let rows =
        count(&sandbox, &format!("--per-thread -e page-faults -p {} {RUN_SERVICE}", service.pid())).rows;
    let workers: Vec<_> = rows.iter().filter(|row| row["scope"].starts_with("worker-")).collect();
    assert_eq!(workers.len(), 28);
    assert!(workers.iter().all(|row| (100.0..130.0).contains(&row.number("value"))), "{workers:?}");
    assert_eq!(rows.len(), 29);
}

#[test]
fn an_ordinary_user_gets_true_context_switches() {
    let sandbox = sandbox!(user);
    sandbox.build("pingpong.c");
    let Counted { printed, rows } = count(&sandbox, "--per-thread -e context-switches ./pingpong 1000");
    assert_eq!(printed.lines().count(), 2);
    for line in printed.lines().map(|line| line.split(' ').collect::<Vec<_>>()) {
        let row = rows
            .iter()
            .find(|row| row["scope"].starts_with(line[0]) && !row["scope"].starts_with("pingpong"))
            .unwrap();
        assert!(
            (0.0..20.0).contains(&(row.number("value") - line[1].parse::<f64>().unwrap())),
            "{line:?} {row:?}"
        );
    }
}

#[test]
fn an_ordinary_user_gets_true_migrations() {
    needs!(has_cpus_0_and_1(), "CPUs 0 and 1");
    let sandbox = sandbox!(user);
    let hops = "taskset -c 0 taskset -c 1 taskset -c 0 taskset -c 1 true";
    assert!(
        (3.0..=6.0).contains(&count(&sandbox, &format!("-e cpu-migrations {hops}")).rows[0].number("value"))
    );
}

#[test]
fn an_ordinary_user_gets_the_switches_of_a_running_program() {
    let sandbox = sandbox!(user);
    sandbox.build("service.c");
    let service = sandbox.start("./service 20 quiet > touchers");
    sandbox.wait_for_file("ready");
    let rows = count(&sandbox, &format!("-e context-switches -p {} {RUN_SERVICE}", service.pid())).rows;
    // Each of the service's 28 workers sleeps once.
    assert!(rows[0].number("value") >= 28.0, "{rows:?}");
}

#[test]
fn lines_have_perfs_fields_in_perfs_order() {
    let sandbox = sandbox!(root);
    let counter =
        ["counter-value", "unit", "event", "event-runtime", "pcnt-running", "metric-value", "metric-unit"];
    let with_variance = [&counter[..3], &["variance"], &counter[3..]].concat();
    for (mode, before, counter) in [
        ("", &[][..], &counter[..]),
        ("-I 1000", &["interval"], &counter),
        ("-a -A", &["cpu"], &counter),
        ("-a --per-core", &["core", "aggregate-number"], &counter),
        ("-a --per-socket -I 1000", &["interval", "socket", "aggregate-number"], &counter),
        ("--per-thread", &["thread"], &counter),
        ("-r 2", &[], &with_variance),
    ] {
        let run = |format| {
            let counts = sandbox.stderr(&format!("pstat {format} {mode} -e task-clock sleep 0.01"));
            counts.lines().next().unwrap().to_owned()
        };
        let object: Value = serde_json::from_str(&run("-j")).unwrap();
        assert_eq!(
            object.as_object().unwrap().keys().collect::<Vec<_>>(),
            [before, counter].concat(),
            "{mode}"
        );
        let line = run("-x,");
        let fields: Vec<_> = line.split(',').collect();
        assert_eq!(fields.len(), before.len() + counter.len(), "{mode}: {line}");
        assert_eq!(fields[before.len() + 1..][..2], ["msec", "task-clock"], "{mode}: {line}");
        assert_eq!(
            (fields[fields.len() - 3], fields[fields.len() - 1]),
            ("100.00", "CPUs utilized"),
            "{mode}: {line}"
        );
    }
}

#[test]
fn metrics_come_in_every_output() {
    let sandbox = sandbox!();
    sandbox.build("faults.c");
    // The program faults a little over 10,000 times. The offset gives a number that is nowhere else in the output.
    let metric = "--metric 'offset=page-faults/1e3 + 701 - 2' ./faults 4";
    let rows = count(&sandbox, metric).rows;
    assert!((709.0..709.5).contains(&find(&rows, &[("metric", "offset")]).number("metric_value")));
    let wide_rows = count(&sandbox, &format!("--wide {metric}")).rows;
    assert!((709.0..709.5).contains(&wide_rows[0].number("offset")));
    for output in ["", "-x,", "-j", "-I 10s", "--per-process", "--wide", "--metric-only -j", "-r 2"] {
        let text = sandbox.stderr(&format!("pstat {output} {metric}"));
        assert!(text.contains("offset") && text.contains("709."), "{output}: {text}");
    }
}

#[test]
fn what_cannot_be_counted_says_so_and_why() {
    needs!(!has_pmu(), "a machine without a PMU");
    let sandbox = sandbox!();
    let table = sandbox.run("pstat true").err;
    assert!(
        table.lines().any(|line| line.contains("<not supported>") && line.ends_with("cycles")),
        "{table}"
    );
    assert!(table.matches("exposes no PMU").count() == 1 && !table.contains("insn per cycle"), "{table}");
    assert_eq!(sandbox.run("pstat -x, -e cycles true").err, "<not supported>,,cycles,0,100.00,,\n");
    assert!(
        sandbox
            .ok("pstat --list")
            .lines()
            .any(|line| line.starts_with("bus-cycles") && line.contains(" no "))
    );
    assert_eq!(sandbox.ok("pstat --list"), sandbox.ok("precord --list"));
}

#[test]
fn hardware_counters_give_ipc() {
    needs!(has_pmu(), "a PMU");
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    let rows = count(&sandbox, "-e cycles,instructions ./deep 1 100").rows;
    let instructions = find(&rows, &[("metric", "IPC")]);
    assert!(
        instructions.number("value") > 2e8 && (0.05..10.0).contains(&instructions.number("metric_value"))
    );
}

#[test]
fn mistakes_get_one_line_and_the_status_is_the_commands() {
    let sandbox = sandbox!();
    sandbox.write("counts", "earlier\n");
    sandbox.fails("pstat -e page-fautls true", 2, &["did you mean page-faults?"]);
    sandbox.fails("pstat -p 2147483647", 1, &["no process 2147483647"]);
    sandbox.fails("pstat -I 0 true", 2, &["at least 1 ms"]);
    sandbox.fails("pstat --metric x=cycles-instructions true", 2, &["cycles-instructions", "spaces"]);
    sandbox.fails("pstat -o counts no-such-program", 127, &["not found"]);
    assert_eq!(sandbox.run("pstat -x, -e cs -o counts --append sh -c 'exit 7'").status, 7);
    assert!(sandbox.read("counts").starts_with("earlier\n") && sandbox.read("counts").lines().count() == 2);
    assert_eq!(sandbox.run("pstat sh -c 'kill $$'").status, 143);
    let mut unread = sandbox.command("pstat -e cs -I 10 -o - sh -c 'sleep 0.05; exit 7'");
    assert_eq!(unread.stdout(closed_pipe()).output().unwrap().status.code(), Some(7));
}
