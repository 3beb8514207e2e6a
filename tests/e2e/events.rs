//! Events other than the default, and blocked time.

use crate::answers::find;
use crate::machine::{can_run, has_breakpoints, has_linux, has_pmu, perf_can_sample};
use crate::sandbox::Sandbox;

#[test]
fn faults_are_charged_to_their_code_and_their_memory() {
    let sandbox = sandbox!(user);
    sandbox.build("faults.c");
    sandbox.ok("precord -e page-faults -c 100 -d --call-graph dwarf,1024 ./faults 4");
    // The faults after a thread's last sample on each CPU are in no sample. They are fewer than one period per CPU.
    let faults = find(&sandbox.csv("--sort sym"), &[("sym", "touch_pages")]).number("period");
    assert!((9000.0..=10_100.0).contains(&faults), "{faults}");
    let page = rustix::param::page_size() as u64;
    let pages = sandbox.csv("--sort page,addr,cacheline --symbols touch_pages");
    assert!(
        pages.len() > 30
            && pages.iter().all(|row| row["page"] == row["addr"]
                && u64::from_str_radix(&row["page"][2..], 16).unwrap() % page == 0)
    );
}

#[test]
fn a_breakpoint_counts_each_write() {
    let sandbox = sandbox!();
    needs!(has_breakpoints(), "hardware breakpoints");
    sandbox.build("writes.c");
    sandbox.ok("precord -e mem:0x10000000/8:w --call-graph none ./writes 1234");
    let row = &sandbox.csv("--sort sym")[0];
    assert_eq!((&row["sym"], &row["period"]), ("scribble", "1234"));
    assert!(sandbox.run("pstat -x, -e mem:0x10000000/8:w ./writes 4321").err.starts_with("4321,"));
}

#[test]
fn a_tracepoint_is_sampled_or_says_how_to_mount_tracefs() {
    let sandbox = sandbox!(root);
    let with_tracefs =
        |command: &str| format!("unshare -m sh -c 'mount -t tracefs none /sys/kernel/tracing && {command}'");
    needs!(can_run(&with_tracefs("ls /sys/kernel/tracing/events/sched")), "tracefs in a mount namespace");
    sandbox
        .ok(&with_tracefs("precord -e sched:sched_process_f*k sh -c \"/bin/true; /bin/true; /bin/true; :\""));
    assert!(sandbox.info()["events"][0]["name"] == "sched:sched_process_fork" && sandbox.samples() == 3.0);
    let hidden = "unshare -m sh -c 'mount -t tmpfs none /sys/kernel && precord -e sched:sched_switch true'";
    sandbox.fails(hidden, 2, &["mount -t tracefs"]);
}

#[test]
fn several_events_go_into_one_file() {
    let sandbox = sandbox!();
    sandbox.build("faults.c");
    sandbox.ok(
        "precord --call-graph dwarf,1024 -e 'task-clock, minor-faults/period=50/' -e faults:u ./faults 8",
    );
    let info = sandbox.info();
    let events = info["events"].as_array().unwrap();
    assert_eq!(
        events.iter().map(|event| event["name"].as_str().unwrap()).collect::<Vec<_>>(),
        ["task-clock", "minor-faults/period=50/", "faults:u"]
    );
    assert!(
        events[1..].iter().all(|event| (34_000..37_000).contains(&event["period"].as_u64().unwrap())),
        "{events:?}"
    );
}

#[test]
fn a_leaders_samples_carry_its_groups_counts() {
    let sandbox = sandbox!(root);
    sandbox.build("faults.c");
    needs!(has_linux(6, 12), "Linux 6.12");
    sandbox.ok("precord -e '{cpu-clock,page-faults}:S' ./faults 16");
    let rows = sandbox.csv("--event page-faults --sort comm");
    // What a thread counts after its last sample on each CPU is in no sample.
    let faults = find(&rows, &[("comm", "toucher-15")]).number("period");
    assert!((8000.0..16_100.0).contains(&faults), "{faults}");
}

#[test]
fn events_that_an_ordinary_user_cannot_have_are_refused_with_a_remedy() {
    let sandbox = sandbox!(user);
    for arguments in ["-e context-switches true", "-e cpu-clock:k true"] {
        sandbox.fails(
            &format!("precord {arguments}"),
            1,
            &["perf_event_paranoid is 2", "perf_event_paranoid=1"],
        );
    }
    sandbox.fails("precord -a true", 1, &["whole CPUs", "perf_event_paranoid=0"]);
    sandbox.fails("precord -e cpu-clock -p 1 true", 1, &["another user", "sudo"]);
    sandbox.fails(
        "ulimit -n 600; precord -e $(yes faults | head -600 | paste -sd,) true",
        1,
        &["open files", "ulimit"],
    );
}

#[test]
fn pointer_chasing_takes_most_cache_misses() {
    let sandbox = sandbox!();
    needs!(has_pmu() && perf_can_sample("cache-misses:u"), "a PMU that samples cache-misses");
    sandbox.build("chase.c");
    sandbox.ok("precord -e cache-misses:u ./chase");
    assert!(find(&sandbox.csv("--sort sym"), &[("sym", "chase")]).number("self_percent") > 80.0);
}

/// Records `blocker`. Returns the nanoseconds that it measured in `take_a_nap`, `wait_for_mutex` and `compute`.
fn record_blocker(sandbox: &Sandbox) -> Vec<f64> {
    sandbox.build("blocker.c");
    sandbox
        .ok("precord --off-cpu ./blocker")
        .lines()
        .map(|line| 1e9 * line.split_once(' ').unwrap().1.parse::<f64>().unwrap())
        .collect()
}

#[test]
fn blocked_time_is_charged_to_the_stack_that_blocked() {
    let sandbox = sandbox!(root);
    let truth = record_blocker(&sandbox);
    let wall = sandbox.folded("--event wall --comm sleeper");
    for (function, truth) in [";take_a_nap;", ";wait_for_mutex;"].iter().zip(&truth) {
        let (all, waiting) = (
            wall.sum(|stack| stack.contains(function)),
            wall.sum(|stack| stack.contains(function) && stack.ends_with(";[waiting];")),
        );
        assert!(
            (all / truth - 1.0).abs() < 0.05 && waiting > 0.5 * all,
            "{function}: {waiting} of {all}, not {truth}"
        );
    }
    assert_eq!(wall.sum(|stack| stack.contains(";compute;") && stack.ends_with(";[waiting];")), 0.0);
    let rows = sandbox.csv("--event off-cpu --sort sym");
    let filtered_period =
        sandbox.folded(&format!("--event off-cpu --symbols '{}'", &rows[0]["sym"])).sum(|_| true);
    assert_eq!(filtered_period, rows[0].number("period"));
    let running = sandbox.folded("--event cpu-clock").sum(|stack| stack.contains(";compute;"));
    assert!(
        running > 0.5 * truth[2]
            && sandbox.folded("--event wall").sum(|stack| stack.contains(";compute;")) >= running
    );
}

#[test]
fn wall_time_needs_a_clock() {
    let sandbox = sandbox!(user);
    sandbox.ok("precord -e page-faults --off-cpu true");
    sandbox.fails("preport --event wall", 1, &["not in nanoseconds"]);
}

#[test]
fn a_long_wait_is_spread_over_its_intervals_and_a_longer_one_fails_a_diff() {
    let sandbox = sandbox!();
    sandbox.ok("precord --off-cpu -o old sleep 0.3 && precord --off-cpu sleep 0.9");
    let intervals = sandbox.csv("--event off-cpu --sort time --interval 100ms");
    assert!(
        intervals.len() >= 9 && intervals.iter().all(|interval| interval.number("period") <= 1.5e8),
        "{intervals:?}"
    );
    for event in ["off-cpu", "wall"] {
        let status = |files| sandbox.run(&format!("preport diff {files} -e {event} --fail-above 20")).status;
        assert_eq!(status("old precord.data"), 3);
        assert_eq!(status("old old"), 0);
    }
}

#[test]
fn a_storm_of_switches_does_not_flood_the_file() {
    let sandbox = sandbox!(root);
    sandbox.build("pingpong.c");
    sandbox.ok("precord --off-cpu ./pingpong 50000");
    let info = sandbox.info();
    assert!(
        info["events"][1]["samples"].as_f64().unwrap()
            < 1000.0 + 1e-5 * info["duration_ns"].as_f64().unwrap()
            && info["events"][0]["samples"].as_u64().unwrap() > 0,
        "{info}"
    );
    assert!(
        sandbox
            .folded("--event off-cpu")
            .sum(|stack| stack.starts_with("ping;") && stack.contains(";player;"))
            > 0.0
    );
}
