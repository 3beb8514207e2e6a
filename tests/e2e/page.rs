//! The HTML page. Most of these tests make recordings, and then run a file of tests/browser on them in Chromium.

use std::path::Path;

use crate::crafted::{Crafted, MS, on_a_runtime, service};
use crate::machine::has;
use crate::sandbox::{Sandbox, wait_until};

/// Runs tests/browser/NAME.test.js in the sandbox.
fn run_in_browser(sandbox: &Sandbox, name: &str) {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    needs!(has("chromium") && has("node"), "chromium and node");
    needs!(project.join("node_modules/playwright-core").exists(), "the packages that `npm ci` installs");
    let mut node = sandbox.command("node --test-reporter spec \"$TESTS\"");
    node.env("TESTS", project.join(format!("tests/browser/{name}.test.js")));
    let output = node.env("PREPORT", env!("CARGO_BIN_EXE_preport")).output().unwrap();
    let text = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{}", text.concat());
}

#[test]
fn each_control_of_the_page_works_by_mouse_and_by_keyboard() {
    let sandbox = service().in_sandbox();
    let two_events = Crafted::of(&["cpu-clock", "page-faults"]).thread(100, "app");
    sandbox
        .write("events.data", two_events.run("main>spin", 50).sample(1, &["main", "touch"], 30, 7).bytes());
    let mut crowd = Crafted::clock();
    for number in 0..200 {
        crowd = crowd.thread(1000 + number, format!("pool-{number}")).run(&format!("job_{number}"), 2);
    }
    sandbox.write("crowd.data", crowd.bytes());
    let runtime = "std::start>std::spawn>std::poll>std::call";
    let tasks = Crafted::clock().thread(100, "app").run(&format!("{runtime}>serve"), 300);
    sandbox.write("runtime.data", tasks.run("std::start>std::park", 100).bytes());
    let misses = Crafted::of(&["cache-misses"]).simulated().thread(100, "app");
    sandbox.write("simulated.data", misses.sample(0, &["main", "chase"], 1, 2_500_000).bytes());
    run_in_browser(&sandbox, "controls");
}

#[test]
fn the_page_of_a_diff_has_the_changes_and_their_intervals() {
    let sandbox = Sandbox::new();
    for (name, parse, hash) in [("old.data", 400, 900), ("new.data", 800, 500)] {
        let crafted = Crafted::of(&["cpu-clock", "page-faults"]).thread(100, "app");
        let crafted = crafted.run("main>parse", parse).run("main>hash", hash).run("main>log", 100);
        sandbox.write(name, crafted.sample(1, &["main", "touch"], parse, 1).bytes());
    }
    run_in_browser(&sandbox, "diff");
}

#[test]
fn the_page_has_the_numbers_and_the_markers_of_a_real_recording() {
    let sandbox = sandbox!();
    sandbox.build("markers.c");
    sandbox.ok(
        "precord -q -e cpu-clock,page-faults/period=1,name=faults/ --off-cpu ./markers && rm marker-*.txt",
    );
    sandbox.write("service.data", service().bytes());
    run_in_browser(&sandbox, "numbers");
    run_in_browser(&sandbox, "markers");
}

#[test]
fn the_page_draws_the_live_heap_and_names_its_holders() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    sandbox.ok("precord -q --heap ./heap phases");
    run_in_browser(&sandbox, "heap");
}

#[test]
fn the_page_draws_the_tree_of_processes_and_says_why_they_waited() {
    let sandbox = sandbox!();
    sandbox.write("job.sh", "sleep 0.01 &\nwait\n(sleep 0.5; true) &\nsleep 0.02\nwait\n");
    sandbox.ok("precord -q -e cpu-clock --off-cpu sh job.sh");
    run_in_browser(&sandbox, "processes");
}

#[test]
fn the_script_of_the_svg_zooms_opens_folds_and_searches() {
    run_in_browser(&on_a_runtime().in_sandbox(), "flamegraph");
}

#[test]
fn hostile_names_stay_text_in_the_page() {
    const MARKUP: &str = "</script><img src=x onerror=alert(1)><!--";
    let mut crafted = Crafted::of(&[MARKUP, "__proto__"]).thread(101, "<b>&amp;</b>");
    crafted.path = format!("/nowhere/{}", MARKUP.replace('/', ""));
    for name in [MARKUP, "a\x1b[2J\u{202e}b", "__proto__", "#view=source&x=%zz", &"long".repeat(4000)] {
        crafted = crafted.sample(0, &["main", name], 10, MS);
    }
    run_in_browser(&crafted.in_sandbox(), "hostile");
}

/// The JSON in the page that preport writes with these options.
fn data_in_page(sandbox: &Sandbox, options: &str) -> String {
    let between_tags = r#"sed -n 's|^<script id="data"[^>]*>\(.*\)</script>|\1|p'"#;
    sandbox.ok(&format!("preport --format html {options} | {between_tags} | base64 -d | gunzip"))
}

#[test]
fn the_page_has_arguments_and_titles_only_when_asked() {
    let mut crafted = service().thread(100, "npm run hunter2").run("main", 1);
    crafted.arguments = vec!["--customer=acme".into()];
    let sandbox = crafted.in_sandbox();
    for secret in ["acme", "hunter2"] {
        assert!(!data_in_page(&sandbox, "").contains(secret), "{secret}");
        assert!(data_in_page(&sandbox, "--with-args").contains(secret), "{secret}");
    }
}

#[test]
fn the_page_has_source_only_when_asked_or_packed() {
    let sandbox = sandbox!(user);
    sandbox.build("markers.c");
    sandbox.ok("precord -q ./markers");
    let has_source = |options| data_in_page(&sandbox, options).contains("spin(300)");
    sandbox.copy("workloads/markers.c");
    sandbox.ok("preport pack --with-code --source-dir . -o packed.data");
    assert!(
        !has_source("--source-dir .")
            && has_source("--with-code --source-dir .")
            && has_source("packed.data")
    );
}

#[test]
fn markers_on_another_clock_are_pointed_out() {
    needs!(has("python3"), "python3");
    let sandbox = sandbox!();
    let script = r#"
import mmap, time
markers = open("marker-1.txt", "w+", buffering=1)
markers.write(f"{time.time_ns()} {time.time_ns()} on the wall clock\r\n")
mapping = mmap.mmap(markers.fileno(), 0, prot=mmap.PROT_READ | mmap.PROT_EXEC)
sum(range(5_000_000))
"#;
    sandbox.write("job.py", script);
    sandbox.ok("precord -q python3 job.py");
    assert!(sandbox.stderr("preport -o page.html").contains("CLOCK_MONOTONIC"));
}

#[test]
fn open_gives_the_page_to_the_desktops_browser() {
    let sandbox = service().in_sandbox();
    sandbox.ok(r#"printf '#!/bin/sh\ncp "$1" opened\n' > .bin/xdg-open && chmod +x .bin/xdg-open"#);
    for (arguments, page) in [
        ("--open", "preport.html"),
        ("--open -o 'my page.HTM'", "my page.HTM"),
        ("diff precord.data precord.data --open", "preport.html"),
    ] {
        assert_eq!(sandbox.ok(&format!("rm -f opened && preport {arguments}")), "");
        wait_until("the page is opened", || sandbox.read("opened") == sandbox.read(page));
        assert!(sandbox.read(page).starts_with("<!doctype html>"), "{arguments}");
    }
    sandbox.fails(
        "preport=$(command -v preport); PATH=/nowhere $preport --open",
        1,
        &["wrote preport.html", "xdg-open"],
    );
    for arguments in ["--open -o out.csv", "threads --open", "--open -o -"] {
        sandbox.fails(&format!("preport {arguments}"), 2, &["--open"]);
    }
    sandbox.fails("preport --with-code", 2, &["-o report.html"]);
}
