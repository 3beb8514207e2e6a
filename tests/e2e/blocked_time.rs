//! Blocked time is placed at the time of the wait, and never includes time on the CPU.

use precord_format::Chunk;

use crate::answers::find;
use crate::crafted::{Crafted, MS};
use crate::sandbox::Sandbox;

fn numbers(line: &str) -> Vec<f64> {
    line.split_whitespace().map(|number| number.parse().unwrap()).collect()
}

/// In nanoseconds of CLOCK_MONOTONIC, which the workloads print too.
fn start_of_recording(sandbox: &Sandbox) -> f64 {
    let Chunk::Run(run) = sandbox.chunks().remove(0) else { panic!("the first chunk is not the run") };
    run.start.0 as f64
}

#[test]
fn each_step_and_window_has_the_waits_that_the_program_saw_in_it() {
    for sandbox in user_and_root!() {
        sandbox.build("steady.c");
        let sleeps: Vec<_> = sandbox.ok("precord --off-cpu ./steady 350").lines().map(numbers).collect();
        let origin = start_of_recording(&sandbox);
        let slept = |from: f64, to: f64| -> f64 {
            let overlap =
                |sleep: &Vec<f64>| (sleep[1].min(origin + to) - sleep[0].max(origin + from)).max(0.0);
            sleeps.iter().map(overlap).sum()
        };
        // The program's sleeps include its way into and out of the kernel, so our waiting time can only be less.
        // All our blocked time, which includes preemption, must come close to them.
        let steps = sandbox.csv("timeline -e off-cpu --interval 100ms");
        let by_state = sandbox.csv("-e off-cpu --sort time,state --interval 100ms");
        for step in &steps[1..13] {
            let truth = slept(1e9 * step.number("start"), 1e9 * step.number("end"));
            let in_step = by_state.iter().filter(|row| row["time"] == step["start"]);
            let waiting: f64 = in_step
                .clone()
                .filter(|row| &row["state"] == "waiting")
                .map(|row| row.number("period"))
                .sum();
            assert!(waiting <= truth + 2e6 && step.number("period") >= truth - 15e6, "{truth}: {step:?}");
            assert_eq!(step.number("period"), in_step.map(|row| row.number("period")).sum::<f64>());
        }
        let window = &sandbox.csv("threads --time 0.9..1.2")[0];
        assert!(window.number("waiting_ns") <= slept(0.9e9, 1.2e9) + 2e6, "{window:?}");
        assert_eq!(window.number("lifetime_ns"), 300e6);

        for view in ["-e off-cpu", "-e wall", "timeline -e off-cpu", "info"] {
            let text = sandbox.ok(&format!("preport {view}"));
            let line =
                text.lines().find(|line| line.contains("off-cpu") || line.starts_with("wall")).unwrap();
            assert!(!line.contains("sample"), "{view}: {line}");
        }
    }
}

#[test]
fn running_time_is_not_charged_as_waiting_after_switches_are_lost() {
    for sandbox in user_and_root!() {
        let has_stacks = sandbox.is_root();
        sandbox.build("lost_switches.c");
        let printed = numbers(&sandbox.ok("precord --off-cpu taskset -c 0 ./lost_switches"));
        let (could_wait, after_the_loss) = (printed[0], printed[1]);
        assert!(sandbox.note("", "lost_records").is_some());
        let threads = sandbox.csv("threads");
        let ping = find(&threads, &[("comm", "ping")]);
        assert!((45e6..=could_wait).contains(&ping.number("waiting_ns")), "{could_wait}: {ping:?}");
        // The main thread sleeps through the loss, and is found again in /proc.
        let main = sandbox.folded("-e off-cpu --comm lost_switches");
        let waited = main.sum(|stack| !has_stacks || stack.contains(";wait_for_both;"));
        assert!(waited > after_the_loss / 2.0, "{waited} of {after_the_loss}");
    }
}

#[test]
fn merged_threads_have_lived_the_sum_of_their_lives() {
    let sandbox = sandbox!();
    sandbox.ok("precord sh -c 'sleep 0.05; timeout 0.3 tail -f /dev/null; sleep 0.05'");
    let (apart, merged) = (sandbox.csv("threads"), sandbox.csv("threads --merge"));
    let lives: Vec<_> =
        apart.iter().filter(|row| &row["comm"] == "sleep").map(|row| row.number("lifetime_ns")).collect();
    assert_eq!(lives.len(), 2);
    assert_eq!(find(&merged, &[("comm", "sleep")]).number("lifetime_ns"), lives[0] + lives[1]);
}

#[test]
fn a_timeline_has_the_threads_without_samples_unless_a_filter_leaves_them_out() {
    let mut crafted = Crafted::clock().thread(1, "waiter").thread(2, "worker").run("work", 100);
    crafted.now = 200 * MS;
    let sandbox = crafted.in_sandbox();
    for view in ["timeline", "timeline --format svg", "timeline --format csv", "timeline --time 0.05.."] {
        assert!(sandbox.ok(&format!("preport {view}")).contains("waiter"), "{view}");
    }
    for filter in ["--tid 2", "--comm worker", "--focus work"] {
        assert!(!sandbox.ok(&format!("preport timeline {filter}")).contains("waiter"), "{filter}");
    }
}
