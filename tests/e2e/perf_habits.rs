//! Command lines that people type from habit with perf.

use crate::crafted::service;

#[test]
fn perfs_ways_to_report_give_the_same_as_ours() {
    let sandbox = service().in_sandbox();
    sandbox.ok("gzip -k precord.data && echo 'a file, but no recording' > report");
    for (habit, ours) in [
        ("report --stdio -i precord.data", ""),
        ("report --no-inline --inline", ""),
        ("script --comm app", "--format script --comm app"),
        ("report --header-only -i precord.data", "info"),
        ("--sort overhead,sym", "--sort sym"),
        ("-s overhead", ""),
        ("precord.data.gz", ""),
        ("- < precord.data.gz", ""),
    ] {
        assert_eq!(
            sandbox.ok(&format!("preport {habit}")),
            sandbox.ok(&format!("preport {ours}")),
            "{habit}"
        );
    }
    sandbox.fails("preport --flamegraph precord.data.gz", 1, &["it is a recording"]);
    assert_eq!(sandbox.ok("head -c -4 precord.data.gz | preport -"), sandbox.ok("preport"));
    sandbox.fails("preport -k vmlinux", 2, &["leave out -k", "preport pack"]);
    assert_eq!(sandbox.ok("cp precord.data script && preport script"), sandbox.ok("preport"));
}

#[test]
fn perfs_ways_to_record_work() {
    let sandbox = sandbox!();
    sandbox.build("split.c");
    let messages = sandbox.stderr("precord record -g -z -k mono -s -F 499 -- ./split 0.2");
    assert!(messages.contains("pstat --per-thread"), "{messages}");
    assert!(sandbox.ok("preport").contains("499 Hz"));
    sandbox.fails("precord -k realtime ./split", 2, &["leave out -k"]);
}

#[test]
fn thread_names_take_wildcards_and_regular_expressions() {
    let sandbox = service().in_sandbox();
    for (pattern, threads) in [
        ("worker-*", "worker-1 worker-2"),
        ("*-?,app", "worker-1 app worker-2"),
        ("worker-[2-9]", "worker-2"),
        ("^(app|clean)", "app cleaner"),
        ("work.*1", "worker-1"),
    ] {
        let rows = sandbox.csv(&format!("--sort comm --comm '{pattern}'"));
        assert_eq!(rows.iter().map(|row| &row["comm"]).collect::<Vec<_>>().join(" "), threads, "{pattern}");
    }
    sandbox.fails("preport --comm worker", 1, &["no thread is called", "worker-1"]);
    sandbox.fails("preport --comm 'apps*'", 1, &["no thread is called"]);
}
