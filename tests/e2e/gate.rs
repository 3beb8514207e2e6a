//! `preport diff --fail-above`: which changes pass, which fail, and how the verdict names what was compared.

use precord_format::CpuTime;

use crate::answers::find;
use crate::crafted::{Crafted, MS};
use crate::sandbox::{Outcome, Sandbox};

fn app() -> Crafted {
    Crafted::clock().thread(1, "app")
}

fn sandbox_with(old: Crafted, new: Crafted) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("old", old.bytes());
    sandbox.write("new", new.bytes());
    sandbox
}

fn gate(old: Crafted, new: Crafted, options: &str) -> Outcome {
    sandbox_with(old, new).run(&format!("preport diff old new --fail-above 10 {options}"))
}

#[track_caller]
fn assert_verdict(outcome: &Outcome, status: i32, phrase: &str) {
    assert!(outcome.status == status && outcome.err.contains(phrase), "{outcome:?}");
}

#[test]
fn growth_that_is_spread_over_many_functions_fails() {
    let even = |each| (0..31).fold(app(), |all, step| all.run(&format!("main>step{step}"), each));
    assert_verdict(&gate(even(40), even(80), ""), 3, "the total of cpu-clock grew by at least 1.0");
    assert_verdict(&gate(even(40), even(44), ""), 0, "judged the total of cpu-clock");
    assert_verdict(&gate(even(40), even(80), "--normalize"), 0, "judged cpu-clock in each row");
}

#[test]
fn a_rename_passes_unless_it_costs_more() {
    let with = |name: &str, cost| app().run("main>other", 1000).run(&format!("main>{name}"), cost);
    for options in ["", "--children", "--normalize"] {
        assert_verdict(&gate(with("parse", 1000), with("parse_v2", 1000), options), 0, "passed");
    }
    assert_verdict(&gate(with("parse", 1000), with("parse_v2", 2000), ""), 3, "the total of cpu-clock");
}

#[test]
fn a_function_that_grows_fails_even_if_another_shrinks() {
    let with = |parse, hash| app().run("main>parse", parse).run("main>hash", hash);
    assert_verdict(&gate(with(1000, 2000), with(2000, 1000), ""), 3, "parse grew");
    // `parse` is not a new function: the old recording has it, although only as a caller.
    assert_verdict(&gate(app().run("parse>hash", 2000), app().run("parse", 2000), ""), 3, "parse grew");
}

/// Adds a second of samples and `kernel_ms` of unsampled time, as recorded by a user who may not sample the kernel.
fn with_kernel_time(crafted: Crafted, kernel_ms: u64) -> Crafted {
    let mut crafted = crafted.thread(1, "app").run("main", 1000);
    crafted.refuse_kernel(CpuTime { user_ns: 1000 * MS, kernel_ns: kernel_ms * MS });
    crafted
}

#[test]
fn time_without_samples_counts_in_the_total() {
    let clock = |kernel_ms| with_kernel_time(Crafted::clock(), kernel_ms);
    let outcome = gate(clock(0), clock(3000), "");
    assert_verdict(&outcome, 3, "the total of cpu-clock");
    assert!(outcome.out.contains("1.00 s → 4.00 s") && outcome.out.contains("0 → 3.00 s has no samples"));
    assert_verdict(&gate(clock(3000), clock(3000), ""), 0, "passed");
    // With a filter, unsampled time is ignored, because it is unknown how much of it the filter would keep.
    assert_verdict(&gate(clock(0), clock(3000), "--focus main"), 0, "passed");
    // Unsampled time is also ignored if one of the files has no counted total.
    assert_verdict(&gate(app().run("main", 1000), clock(3000), ""), 0, "passed");

    let cycles = |kernel_ms| with_kernel_time(Crafted::of(&["cycles"]), kernel_ms);
    assert_verdict(&gate(cycles(0), cycles(3000), ""), 3, "the total of CPU time");
    assert_verdict(&gate(cycles(0), cycles(0), ""), 0, "the total of cycles, and the total of CPU time");
}

#[test]
fn every_shared_event_is_shown_and_one_is_judged() {
    let (clock, faults, misses) = ("cpu-clock", "page-faults", "cache-misses");
    let old = Crafted::of(&[misses, clock, faults]).thread(1, "app").sample(0, &["main"], 500, 1);
    let old = old.sample(1, &["main"], 1000, MS).sample(2, &["main"], 500, 10);
    let new = Crafted::of(&[clock, faults]).thread(1, "app").run("main", 1000).sample(1, &["main"], 2000, 10);
    let sandbox = sandbox_with(old, new);

    let outcome = sandbox.run("preport diff old new --fail-above 10");
    assert_verdict(&outcome, 0, "judged the total of cpu-clock");
    for line in
        ["elapsed: 2.00 s → 3.00 s (+50.0%)", "cpu-clock: 1.00 s → 1.00 s", "page-faults: 5,000 → 20,000"]
    {
        assert!(outcome.out.contains(line) && !outcome.out.contains("cache-misses"), "{}", outcome.out);
    }
    let outcome = sandbox.run("preport diff old new --fail-above 10 -e page-faults --format json");
    assert_verdict(&outcome, 3, "the total of page-faults");
    let json: serde_json::Value = serde_json::from_str(&outcome.out).unwrap();
    assert_eq!(json["gate"]["above_limit"], serde_json::json!(["the total of page-faults", "main"]));
    assert_eq!([&json["totals"][0]["change"], &json["totals"][1]["change"]], [15_000, 0]);
    sandbox.fails("preport diff old new --fail-above 10 -e cpu-clock,page-faults", 2, &["one event"]);
}

#[test]
fn a_few_heavy_samples_are_as_uncertain_as_they_would_be_alone() {
    // Both functions go from 200 to 300 ms. For `mixed` that is ten more heavy samples, which may be chance.
    let with = |heavy, light| {
        let mixed = app().sample(0, &["mixed"], heavy, 10 * MS).sample(0, &["mixed"], 1000, MS / 10);
        mixed.sample(0, &["light"], light, MS / 10)
    };
    let sandbox = sandbox_with(with(10, 2000), with(20, 3000));
    let rows = sandbox.csv("diff old new");
    let significance = |name| &find(&rows, &[("sym", name)])["significant"];
    assert_eq!([significance("mixed"), significance("light")], ["false", "true"]);
    let svg = sandbox.ok("preport diff old new --format svg");
    assert!(svg.contains("mixed [200 ms → 300 ms, within noise]") && svg.contains("light [200 ms → 300 ms]"));
}

#[test]
fn an_ordinary_users_program_fails_for_new_time_in_the_kernel() {
    let sandbox = sandbox!(user);
    sandbox.build("two_modes.c");
    sandbox.ok("precord -o old ./two_modes 300 0 && precord -o new ./two_modes 300 1000");
    assert_verdict(&sandbox.run("preport diff old new --fail-above 10"), 3, "the total of");
}
