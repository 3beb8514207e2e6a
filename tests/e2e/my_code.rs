//! `--my-code` and `--show`: exact numbers on a crafted recording, and whose code is whose in real programs.

use crate::answers::find;
use crate::crafted::{Crafted, on_a_runtime};
use crate::machine::{can_build, has};
use crate::sandbox::Sandbox;

/// The functions in `rt` are in the program's own source file, so they have to be named as libraries.
const MY_CODE: &str = "--not-mine '^rt::'";

fn server() -> Sandbox {
    Crafted::clock()
        .thread(100, "app")
        .run("rt::start>rt::poll>serve::{{closure}}>record>rt::lock>rt::spin", 30)
        .run("rt::start>rt::poll>serve::{{closure}}>record", 10)
        .run("rt::start>walk>rt::each>walk::{{closure}}>walk>hash", 40)
        .run("rt::start>rt::poll>rt::steal", 20)
        .in_sandbox()
}

#[test]
fn stacks_keep_the_users_functions_and_the_first_library_call() {
    let folded = server().ok(&format!("preport {MY_CODE} --format folded | sort"));
    let expected = "app;rt::steal 20000000\napp;serve;record 10000000\n\
        app;serve;record;rt::lock 30000000\napp;walk;hash 40000000\n";
    assert_eq!(folded, expected);
}

#[test]
fn a_table_charges_a_library_call_to_its_caller() {
    let sandbox = server();
    let rows = sandbox.csv(&format!("{MY_CODE} --sort sym"));
    for (function, own, total) in [("record", 40.0, 40.0), ("rt::lock", 0.0, 30.0), ("serve", 0.0, 40.0)] {
        let row = find(&rows, &[("sym", function)]);
        assert_eq!((row.number("self_percent"), row.number("total_percent")), (own, total), "{function}");
    }
    assert_eq!(rows.iter().map(|row| row.number("self_percent")).sum::<f64>(), 100.0);
    let heading = sandbox.ok(&format!("preport {MY_CODE}"));
    assert!(heading.contains("my code: nowhere/; 20.0% of stacks have none of it"), "{heading}");
}

#[test]
fn every_view_and_export_leaves_out_the_runtime() {
    let sandbox = server();
    for view in [
        "-g",
        "-g callee",
        "threads",
        "callers serve",
        "--focus '^serve$'",
        "diff precord.data precord.data",
        "--format svg",
        "--format script",
        "--format firefox",
        "--format pprof | gzip -d",
    ] {
        let output = sandbox.ok(&format!("preport {MY_CODE} {view}"));
        let has_runtime = ["rt::poll", "rt::spin", "{{closure}}"].iter().any(|name| output.contains(name));
        assert!(output.contains("record") && !has_runtime, "{view}: {output}");
    }
    let lines = sandbox.csv(&format!("{MY_CODE} annotate record"));
    assert_eq!(lines[0].number("self_percent"), 40.0);
}

/// The graph that the file opens on, and the rest of the file.
fn folded_and_whole_graph(svg: &str) -> (&str, &str) {
    svg.split_once(r#"<g id="all" class="graph" display="none""#).unwrap()
}

#[test]
fn a_flame_graph_opens_with_long_runs_of_library_frames_folded_and_merged() {
    let sandbox = on_a_runtime().in_sandbox();
    for view in ["", "diff precord.data precord.data"] {
        let svg = sandbox.ok(&format!("preport {view} --format svg"));
        let (folded, whole) = folded_and_whole_graph(&svg);
        assert_eq!(folded.matches("<title>serve").count(), 1, "{folded}");
        assert_eq!(whole.matches("<title>serve").count(), 2);
        assert!(folded.contains("(600 ms, 60.00%)") && !folded.contains("std::join"), "{folded}");
        assert!(folded.contains("<title>std::sort") && folded.contains("<title>std::idle"), "{folded}");
    }
    assert!(!sandbox.ok("preport --reverse --format svg").contains("[library frames]"));
}

#[test]
fn show_keeps_only_the_functions_that_match() {
    let sandbox = server();
    let folded = sandbox.ok("preport --show 'start|record' --format folded | sort");
    assert_eq!(folded, "app;rt::start 60000000\napp;rt::start;record 40000000\n");
    sandbox.fails("preport --show recrod", 1, &["no function matches --show", "record"]);
}

#[test]
fn a_program_of_the_system_is_the_users_only_if_named() {
    let mut recording = Crafted::clock().thread(100, "app").run("main>work", 10);
    recording.path = "/usr/bin/app".into();
    let sandbox = recording.in_sandbox();
    sandbox.fails("preport --my-code", 1, &["--mine REGEX"]);
    assert_eq!(sandbox.ok("preport --mine app --format folded"), "app;main;work 10000000\n");
    assert_eq!(sandbox.ok("preport --mine '^main$' --format folded"), "app;main;work 10000000\n");
    assert_eq!(sandbox.csv("--mine '^main$' --sort sym")[0]["sym"], *"main");
}

/// Checks the stacks after the binary is gone, as on another machine.
fn assert_own_chain(source: &str, compiler: &str, among: &str, chain: &str) {
    let sandbox = sandbox!();
    sandbox.build_with(source, "app", compiler);
    sandbox.ok("precord ./app && rm app");
    sandbox.folded("--my-code").assert_chain(among, chain, 97.0);
}

#[test]
fn rust_is_told_from_its_toolchain_with_and_without_debug_information() {
    needs!(has("rustc"), "rustc");
    let chain = "app;chains::main;chains::outer;chains::task;chains::generic";
    assert_own_chain("chains.rs", "rustc --edition 2024 -O -g", "spin", chain);
    assert_own_chain("chains.rs", "rustc --edition 2024 -O", "spin", "app;chains::main;chains::outer;");
}

#[test]
fn a_callback_from_the_c_library_stands_on_its_caller() {
    for compiler in ["cc -O2 -g", "cc -O2", "cc -O2 -g -static"] {
        assert_own_chain("chains.c", compiler, ";compare;", "app;main;outer;middle;sorter;compare;");
    }
}

#[test]
fn inlined_headers_and_lambdas_count_as_the_function_that_uses_them() {
    let sandbox = sandbox!();
    for compiler in ["g++ -O2 -g", "clang++ -O2 -g", "g++ -O2"] {
        needs!(can_build(compiler), "`{compiler}` to work");
        sandbox.build_with("templates.cpp", "app", compiler);
        sandbox.ok("precord ./app");
        let busiest = &sandbox.csv("--my-code --sort sym")[0];
        assert!(
            busiest["sym"] == *"main" && busiest.number("self_percent") > 90.0,
            "{compiler}: {busiest:?}"
        );
    }
}

#[test]
fn go_is_told_from_its_runtime_with_and_without_trimmed_paths() {
    needs!(has("go"), "go");
    for compiler in ["go build", "go build -trimpath"] {
        assert_own_chain("chains.go", compiler, "spin", "app;main.main;main.outer;main.middle;main.spin;");
    }
}

#[test]
fn a_script_is_told_from_node() {
    needs!(has("node"), "node");
    let sandbox = sandbox!();
    sandbox.copy("workloads/hot.js");
    sandbox.ok("precord node --perf-prof hot.js");
    let folded = sandbox.folded("--my-code");
    assert!(folded.sum(|stack| stack.contains("crunch")) > 0.0);
    assert_eq!(folded.sum(|stack| stack.contains("node::Start") && stack.contains("crunch")), 0.0);
}
