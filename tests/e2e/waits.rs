//! Waits get their stacks, their reasons and their wakers, and any user gets the first two.

use crate::answers::find;
use crate::sandbox::Sandbox;

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().map(|number| number.parse().unwrap()).collect()
}

fn check_kinds(sandbox: &Sandbox, program: &str) {
    let measured = numbers(&sandbox.ok(&format!("precord --off-cpu ./{program} kinds")));
    let folded = sandbox.folded("-e off-cpu");
    for ((function, reason), expected) in
        [("in_sleep", "sleep"), ("in_mutex", "lock"), ("in_pipe", "pipe")].into_iter().zip(measured)
    {
        let whole =
            folded.sum(|stack| stack.contains(";_start;") && stack.contains(&format!(";{function};")));
        assert!((whole / expected - 1.0).abs() < 0.05, "{function} in {program}: {whole} of {expected}");
        assert_eq!(
            &sandbox.csv(&format!("-e off-cpu --focus {function} --sort reason"))[0]["reason"],
            reason
        );
    }
}

#[test]
fn a_sleep_a_mutex_and_a_pipe_have_their_times_stacks_and_reasons() {
    for sandbox in user_and_root!() {
        sandbox.build("waits.c");
        check_kinds(&sandbox, "waits");

        // The table, `callers` and the trees all charge the wait to one function, which is not plumbing.
        let row = &sandbox.csv("-e off-cpu --focus in_mutex")[0];
        assert!(row["sym"].contains("pthread_mutex_lock") && &row["reason"] == "lock", "{row:?}");
        let bottom_up = sandbox.csv("-e off-cpu --focus in_mutex -g callee");
        assert_eq!(bottom_up[0]["sym"], row["sym"]);
        let callers = sandbox.ok(&format!("preport -e off-cpu --focus in_mutex callers '{}'", &row["sym"]));
        assert!(!callers.contains("futex") && !callers.contains("schedule"), "{callers}");
    }
}

#[test]
fn an_ordinary_user_gets_whole_stacks_through_frames_that_need_the_frame_pointer() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox!(user);
    sandbox.build_with("waits.c", "with_pointers", "cc -O2 -g -fno-omit-frame-pointer -pthread");
    check_kinds(&sandbox, "with_pointers");
}

#[test]
fn short_waits_are_sampled_fairly_and_the_report_says_so() {
    let sandbox = sandbox!(user);
    sandbox.build("waits.c");
    let measured = numbers(&sandbox.ok("precord --off-cpu ./waits short"));
    let folded = sandbox.folded("-e off-cpu");
    let [often, seldom] = [";often;", ";seldom;"].map(|caller| folded.sum(|stack| stack.contains(caller)));
    let expected = measured[0] / (measured[0] + measured[1]);
    assert!((often / (often + seldom) - expected).abs() < 0.08, "{often} and {seldom}, for {expected}");
    assert!(often + seldom > 0.8 * folded.sum(|_| true));
    assert!(sandbox.note("-e off-cpu", "sampled_waits").is_some());
}

#[test]
fn attaching_to_a_deadlock_shows_both_stacks() {
    for sandbox in user_and_root!() {
        sandbox.build("waits.c");
        let stuck = sandbox.start("./waits deadlock");
        sandbox.wait_for_file("stuck");
        sandbox.ok(&format!("precord --off-cpu -p {} --duration 1s", stuck.pid()));
        let folded = sandbox.folded("-e off-cpu");
        for chain in [";forward;take_both;", ";main;backward;take_both;"] {
            let waited = folded.sum(|stack| stack.contains(chain) && !stack.contains("[truncated]"));
            assert!(waited > 0.4 * folded.sum(|_| true), "{chain}");
        }
    }
}

#[test]
fn an_idle_pool_does_not_come_before_a_contended_lock() {
    for sandbox in user_and_root!() {
        sandbox.build("waits.c");
        let summary = sandbox.stderr("precord --off-cpu ./waits pool");
        let first_wait = summary.lines().skip_while(|line| !line.starts_with("Its threads")).nth(1).unwrap();
        assert!(first_wait.contains("pthread_mutex_lock (lock)"), "{summary}");
        assert!(summary.contains("--event wall --no-idle --flamegraph"), "{summary}");

        let rows = sandbox.csv("-e off-cpu");
        assert_eq!((&rows[0]["comm"], &rows[0]["reason"]), ("contender", "lock"));
        assert!(
            rows.iter().any(
                |row| row["sym"].contains("cond_wait") && row.number("period") > rows[0].number("period")
            )
        );
        let busy = sandbox.folded("-e off-cpu --no-idle");
        assert!(busy.sum(|stack| stack.contains("cond_wait")) < 0.05 * busy.sum(|_| true));
    }
}

#[test]
fn a_mostly_idle_program_is_led_to_off_cpu() {
    let sandbox = sandbox!(user);
    assert!(sandbox.stderr("precord sleep 0.3").contains("To see why it waited, record with --off-cpu"));
    sandbox.fails("preport --sort reason", 1, &["--off-cpu"]);
}

#[test]
fn the_waker_of_a_lock_is_the_function_that_held_it() {
    let sandbox = sandbox!(root);
    sandbox.build("waits.c");
    sandbox.ok("precord --wakers ./waits pool");
    let rows = sandbox.csv("-e off-cpu --comm contender --sort reason,waker_sym,waker");
    let lock = find(&rows, &[("reason", "lock")]);
    assert!(&lock["waker_sym"] == "hold_the_lock" && lock["waker"].starts_with("contender-"), "{lock:?}");
    assert_eq!(&find(&rows, &[("reason", "sleep")])["waker"], "[timer]");
}

#[test]
fn a_waker_outside_the_target_is_named_but_is_not_one_of_its_threads() {
    let sandbox = sandbox!(root);
    sandbox.ok("mkfifo pipe");
    let _writer = sandbox.start("sh -c 'exec > pipe; sleep 1.5; echo; sleep 100'");
    sandbox.ok("precord --wakers head -n 1 pipe");
    let rows = sandbox.csv("-e off-cpu --sort reason,waker");
    assert!(&rows[0]["reason"] == "pipe" && rows[0]["waker"].starts_with("sh-"), "{rows:?}");
    assert_eq!(sandbox.csv("threads").len(), 1);
}

#[test]
fn an_ordinary_user_is_told_what_wakers_need() {
    sandbox!(user).fails("precord --wakers true", 1, &["--wakers", "sudo"]);
}
