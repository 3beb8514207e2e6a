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
fn each_timeline_interval_and_time_range_has_the_waits_that_the_program_measured_in_it() {
    for sandbox in user_and_root!() {
        sandbox.build("steady.c");
        let sleeps: Vec<_> = sandbox.ok("precord --off-cpu ./steady 350").lines().map(numbers).collect();
        let origin = start_of_recording(&sandbox);
        // Each sleep is [start, end]. `from` and `to` are in nanoseconds since the start of the recording.
        let slept_ns = |from: f64, to: f64| -> f64 {
            let overlap =
                |sleep: &Vec<f64>| (sleep[1].min(origin + to) - sleep[0].max(origin + from)).max(0.0);
            sleeps.iter().map(overlap).sum()
        };
        // The sleeps that the program measures include entering and leaving the kernel, so the reported waiting time
        // can only be shorter. The reported blocked time, which includes preemption, must come close to those sleeps.
        let intervals = sandbox.csv("timeline -e off-cpu --interval 100ms");
        let by_state = sandbox.csv("-e off-cpu --sort time,state --interval 100ms");
        for interval in &intervals[1..13] {
            let measured_ns = slept_ns(1e9 * interval.number("start"), 1e9 * interval.number("end"));
            let in_interval = by_state.iter().filter(|row| row["time"] == interval["start"]);
            let waiting: f64 = in_interval
                .clone()
                .filter(|row| &row["state"] == "waiting")
                .map(|row| row.number("period"))
                .sum();
            assert!(
                waiting <= measured_ns + 2e6 && interval.number("period") >= measured_ns - 15e6,
                "{measured_ns}: {interval:?}"
            );
            assert_eq!(interval.number("period"), in_interval.map(|row| row.number("period")).sum::<f64>());
        }
        let in_range = &sandbox.csv("threads --time 0.9..1.2")[0];
        assert!(in_range.number("waiting_ns") <= slept_ns(0.9e9, 1.2e9) + 2e6, "{in_range:?}");
        assert_eq!(in_range.number("lifetime_ns"), 300e6);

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
        let (max_wait_ns, ns_since_loss) = (printed[0], printed[1]);
        assert!(sandbox.note("", "lost_records").is_some());
        let threads = sandbox.csv("threads");
        let ping = find(&threads, &[("comm", "ping")]);
        assert!((45e6..=max_wait_ns).contains(&ping.number("waiting_ns")), "{max_wait_ns}: {ping:?}");
        // The main thread sleeps while the records are lost. The recorder then reads its state from /proc.
        let main = sandbox.folded("-e off-cpu --comm lost_switches");
        let waited = main.sum(|stack| !has_stacks || stack.contains(";wait_for_both;"));
        assert!(waited > ns_since_loss / 2.0, "{waited} of {ns_since_loss}");
    }
}

#[test]
fn the_lifetime_of_merged_threads_is_the_sum_of_their_lifetimes() {
    let sandbox = sandbox!();
    sandbox.ok("precord sh -c 'sleep 0.05; timeout 0.3 tail -f /dev/null; sleep 0.05'");
    let (apart, merged) = (sandbox.csv("threads"), sandbox.csv("threads --merge"));
    let lifetimes_ns: Vec<_> =
        apart.iter().filter(|row| &row["comm"] == "sleep").map(|row| row.number("lifetime_ns")).collect();
    assert_eq!(lifetimes_ns.len(), 2);
    assert_eq!(find(&merged, &[("comm", "sleep")]).number("lifetime_ns"), lifetimes_ns[0] + lifetimes_ns[1]);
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
