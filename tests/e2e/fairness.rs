//! Every moment of CPU time has the same chance of a sample, and reports show the time that got no samples.

use precord_format::{CpuTime, LossKind};

use crate::answers::{assert_share, find};
use crate::crafted::{Crafted, MS};
use crate::sandbox::{Sandbox, wait_until};

/// The sampled time in the function and its callees, in nanoseconds.
fn time_in(sandbox: &Sandbox, function: &str) -> f64 {
    sandbox.folded("").sum(|stack| stack.contains(&format!(";{function};")))
}

#[test]
fn short_lived_threads_and_processes_get_their_shares() {
    for sandbox in user_and_root!() {
        sandbox.build("per_request.c");
        for (work, samples) in [
            ("threads 300 800 4300", 1500.0),
            ("threads 2500 300 300", 500.0),
            ("processes 300 800 4300", 1500.0),
        ] {
            let printed =
                sandbox.ok(&format!("precord -e cpu-clock --call-graph dwarf,4096 ./per_request {work}"));
            let truth: Vec<f64> =
                printed.lines().map(|line| line.split_once(' ').unwrap().1.parse().unwrap()).collect();
            let parse = time_in(&sandbox, "parse");
            let respond = time_in(&sandbox, "respond");
            assert_share(
                100.0 * parse / (parse + respond),
                100.0 * truth[0] / (truth[0] + truth[1]),
                samples,
            );
        }
    }
}

#[test]
fn a_loop_synchronized_with_the_sampling_rate_gets_its_shares() {
    for sandbox in user_and_root!() {
        sandbox.build("in_step.c");
        sandbox.ok("precord -e cpu-clock ./in_step 1001.001 1000");
        let first = time_in(&sandbox, "first_half");
        let second = time_in(&sandbox, "second_half");
        assert_share(100.0 * first / (first + second), 50.0, 500.0);
    }
}

/// The periods of the samples, in order.
fn periods(sandbox: &Sandbox) -> Vec<u64> {
    let script = sandbox.ok("preport --format script");
    let headings = script.lines().filter(|line| line.contains(" cpu-clock"));
    headings.map(|line| line.split_whitespace().rev().nth(1).unwrap().parse().unwrap()).collect()
}

#[test]
fn two_periods_take_turns_unless_the_user_gave_one() {
    let sandbox = sandbox!();
    sandbox.build("in_step.c");
    sandbox.ok("precord -e cpu-clock taskset -c 0 ./in_step 1000 500");
    let are_short: Vec<_> = periods(&sandbox).iter().map(|period| *period < MS).collect();
    assert!(are_short.windows(2).filter(|pair| pair[0] != pair[1]).count() >= 3, "{are_short:?}");

    sandbox.build("per_request.c");
    sandbox.ok("precord -e cpu-clock -c 700000 ./per_request threads 50 800 4300");
    let periods = periods(&sandbox);
    assert!(periods.len() > 100 && periods.iter().all(|period| *period == 700_000), "{periods:?}");
}

#[test]
fn a_thread_that_is_seldom_busy_keeps_its_samples_while_it_starts_short_ones() {
    let sandbox = sandbox!(user);
    sandbox.build("mostly_idle.c");
    let check = || {
        let truth = 1e9 * sandbox.read("worked").trim().parse::<f64>().unwrap();
        let share = 100.0 * time_in(&sandbox, "tick") / truth;
        assert!(share > 60.0, "{share}%");
    };
    sandbox.ok("touch go; precord -e cpu-clock ./mostly_idle 90 > worked; rm go");
    check();
    let program = sandbox.start("./mostly_idle 90 > worked");
    let timer = "sh -c 'touch go; until [ -s worked ]; do sleep 0.05; done'";
    wait_until("it runs", || sandbox.run(&format!("grep -q idle /proc/{}/comm", program.pid())).status == 0);
    sandbox.ok(&format!("precord -e cpu-clock -p {} {timer}", program.pid()));
    check();
}

/// A recording with 300 ms of sampled user time, and 700 ms of kernel time that has no samples.
fn mostly_in_the_kernel() -> Crafted {
    let mut crafted = Crafted::clock().thread(100, "app").run("main>parse", 300);
    crafted.refuse_kernel(CpuTime { user_ns: 300 * MS, kernel_ns: 700 * MS });
    crafted
}

#[test]
fn time_without_samples_is_a_row_of_the_table_and_the_flame_graph() {
    let sandbox = mostly_in_the_kernel().in_sandbox();
    for keys in ["sym", "tid,sym", "comm,dso,sym"] {
        let rows = sandbox.csv(&format!("--sort {keys}"));
        let share = |name| find(&rows, &[("sym", name)]).number("self_percent");
        assert_eq!([share("parse"), share("[kernel, not sampled]")], [30.0, 70.0], "{keys}");
    }
    assert_eq!(sandbox.json("")["events"][0]["unsampled_period"], 700 * MS);
    assert!(sandbox.ok("preport").contains("70.00%"));
    let svg = sandbox.ok("preport --format svg");
    assert!(svg.contains("[kernel, not sampled] (700 ms, 70.00%)") && svg.contains("parse (300 ms, 30.00%)"));
    // With a filter or in other views, the unsampled time gets a note instead of a row.
    for arguments in ["--tid 100", "--sort time", "threads", "callers parse"] {
        let report = sandbox.json(arguments);
        assert!(!report["rows"].to_string().contains("not sampled"), "{arguments}");
        assert!(sandbox.note(arguments, "kernel_not_sampled").unwrap().starts_with("70.0%"), "{arguments}");
    }
}

#[test]
fn unsampled_time_gets_a_note_beside_a_loss_and_is_not_blamed_on_one_long_thread() {
    let mut crafted = Crafted::clock().thread(100, "app").run("main>parse", 500);
    crafted.count(1000 * MS);
    crafted.lose(LossKind::RingFull, 100);
    let sandbox = crafted.in_sandbox();
    assert_eq!(sandbox.note("", "unsampled").unwrap(), "40.0% of the CPU time got no samples; ");
    assert_eq!(find(&sandbox.csv("--sort sym"), &[("sym", "[not sampled]")]).number("self_percent"), 50.0);
}

#[test]
fn unsampled_time_gets_a_note_for_wall_time_and_in_a_trimmed_recording() {
    let sandbox = sandbox!();
    sandbox.build("per_request.c");
    // The period is fixed at 50 ms, so none of the 2 ms threads lives long enough for a sample.
    sandbox.ok("precord --off-cpu -c 50000000 --keep-last 100ms ./per_request threads 400 0 2000");
    for arguments in ["", "--event wall"] {
        let note = sandbox.note(arguments, "unsampled").unwrap();
        assert!(note.contains("whole run's CPU time") && note.contains("short threads"), "{note}");
    }
}

#[test]
fn losses_are_judged_by_their_weight() {
    let note_for = |counted| {
        let mut crafted = Crafted::of(&["cycles"]).thread(100, "app").sample(0, &["main"], 100, MS);
        crafted.count(counted);
        crafted.lose(LossKind::RingFull, 25);
        crafted.in_sandbox().note("", "lost_samples")
    };
    assert_eq!(note_for(102 * MS), None);
    assert!(note_for(200 * MS).unwrap().starts_with("25 samples (20.0%) were lost"));
}

#[test]
fn off_cpu_is_advised_for_an_idle_program_and_shows_its_wait() {
    let sandbox = sandbox!();
    sandbox.ok("precord sleep 0.3");
    let note = sandbox.note("", "few_samples").unwrap();
    assert!(note.contains("--off-cpu") && !note.contains("longer"), "{note}");
    sandbox.ok("precord --off-cpu sleep 0.3");
    assert!(sandbox.csv("--event off-cpu --sort comm")[0].number("period") > 250e6);
}
