//! `cargo precord`, on the workspace in testdata/workloads/store.

use crate::answers::find;
use crate::sandbox::{Sandbox, testdata};

/// cargo is in its owner's home, so these tests don't run as another user.
fn workspace() -> Sandbox {
    let sandbox = Sandbox::new();
    let source = testdata("workloads/store");
    sandbox.ok(&format!(
        "cp -r '{}'/. . && for m in Cargo cart/Cargo; do mv $m.toml.in $m.toml; done",
        source.display()
    ));
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_cargo-precord"), sandbox.path(".bin/cargo-precord"))
        .unwrap();
    sandbox
}

/// A script that runs cargo with none of the settings of the cargo that runs this test.
fn cargo(variables: &str, arguments: &str) -> String {
    let others = "-u CARGO_TARGET_DIR -u CARGO_ENCODED_RUSTFLAGS -u RUSTFLAGS -u CARGO_PKG_NAME";
    format!("env {others} CARGO_HOME=$PWD/home {variables} cargo {arguments}")
}

/// Checks that `cart::total`, which is inlined, has nearly all the time. A compiler would have far more.
#[track_caller]
fn assert_only_the_program_is_recorded(sandbox: &Sandbox) {
    let rows = sandbox.csv("--my-code --sort sym");
    assert!(find(&rows, &[("sym", "cart::total")]).number("self_percent") > 60.0, "{rows:#?}");
    let threads = sandbox.ok("preport threads --format csv");
    assert!(!threads.contains("rustc") && !threads.contains(",cargo,"), "{threads}");
}

#[test]
fn run_gives_the_program_its_arguments_features_and_environment() {
    let sandbox = workspace();
    sandbox.ok("mkdir .cargo");
    let settings = "[env]\nSHELF = 'top'\n[target.'cfg(unix)']\nrunner = ['false']\n";
    sandbox.write(".cargo/config.toml", settings);
    let outcome = sandbox.run(&cargo("", "precord run --release -F sale -F 1999 -- -o 'a b'"));
    assert_eq!(outcome.status, 2, "{outcome:?}");
    for line in [r#"arguments ["-o", "a b"], sale true, debug false"#, "SHELF=top", "CARGO_PKG_NAME=store"] {
        assert!(outcome.out.lines().any(|printed| printed == line), "{line}: {outcome:?}");
    }
    assert!(!outcome.out.contains("_RUNNER=") && !outcome.out.contains("CARGO_PRECORD"), "{outcome:?}");
    assert!(
        outcome.err.contains("%  cart::total") && outcome.err.contains("preport --my-code"),
        "{outcome:?}"
    );
    assert!(sandbox.ok("preport").contains("1,999 Hz"));
    assert_only_the_program_is_recorded(&sandbox);
}

#[test]
fn the_usual_release_build_is_left_alone() {
    let sandbox = workspace();
    sandbox.ok(&cargo("", "build --release"));
    sandbox.ok(&cargo("RUSTFLAGS='-C strip=symbols'", "precord run --example visit"));
    assert_only_the_program_is_recorded(&sandbox);
    assert!(!sandbox.stderr(&cargo("", "build --release")).contains("Compiling"));
}

#[test]
fn a_build_script_can_use_cargo_run() {
    let sandbox = workspace();
    sandbox.ok("mkdir -p tool/src");
    sandbox.write("tool/Cargo.toml", "[package]\nname = 'tool'\nedition = '2024'\n[workspace]\n");
    sandbox.write("tool/src/main.rs", r#"fn main() { std::fs::write("../generated", "by tool").unwrap() }"#);
    let run_tool = r#"std::process::Command::new(env!("CARGO")).arg("run").current_dir("tool").status()"#;
    let check = r#"assert!(std::fs::exists("generated").unwrap())"#;
    sandbox.write("build.rs", format!("fn main() {{ {run_tool}.unwrap(); {check} }}"));
    sandbox.ok(&cargo("", "precord run"));
    assert_only_the_program_is_recorded(&sandbox);
}

#[test]
fn another_profile_keeps_its_own_settings() {
    assert!(workspace().ok(&cargo("", "precord run --profile dev --duration 10ms")).contains("debug true"));
}

#[test]
fn several_test_binaries_make_one_recording() {
    let sandbox = workspace();
    let output = sandbox.ok(&cargo("", "precord test --workspace"));
    assert_eq!(output.matches("test result: ok").count(), 3, "{output}");
    assert_only_the_program_is_recorded(&sandbox);
    let rows = sandbox.csv("--my-code --sort sym");
    find(&rows, &[("sym", "cart::in_the_library")]);
    find(&rows, &[("sym", "outside::outside_the_library")]);

    sandbox.ok(&cargo("", "precord test -p cart --test outside -o one.data"));
    assert!(!sandbox.ok("preport one.data").contains("in_the_library"));
    assert!(!sandbox.ok(&cargo("", "precord test -p cart outside")).contains("in_the_library"));
}

#[test]
fn a_failed_test_stops_the_others_unless_told_not_to() {
    let sandbox = workspace();
    for (option, goes_on) in [("", false), ("--no-fail-fast", true)] {
        let outcome = sandbox.run(&cargo("FAIL_IN_LIBRARY=1", &format!("precord test -p cart {option}")));
        assert_eq!(
            (outcome.status, outcome.out.contains("outside_the_library")),
            (101, goes_on),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_benchmark_is_told_that_it_is_one() {
    let sandbox = workspace();
    sandbox.ok(&cargo("", "precord bench"));
    assert_only_the_program_is_recorded(&sandbox);
}

#[test]
fn a_git_dependency_is_not_the_users_code() {
    let sandbox = workspace();
    let commit = "git init -q && git add . && git -c user.name=t -c user.email=t commit -qm cart";
    sandbox.ok(&format!("mv cart upstream && cd upstream && {commit}"));
    let from_git = format!("git = 'file://{}'", sandbox.path("upstream").display());
    sandbox.write("Cargo.toml", sandbox.read("Cargo.toml").replace("path = \"cart\"", &from_git));
    sandbox.ok(&cargo("", "precord run"));
    let rows = sandbox.csv("--my-code --sort sym");
    assert_eq!(rows[0]["sym"], *"store::main");
    assert_eq!(find(&rows, &[("sym", "cart::total")]).number("self_percent"), 0.0);
}

#[test]
fn mistakes_are_reported_and_the_last_recording_stays() {
    let sandbox = workspace();
    sandbox.write("precord.data", "earlier");
    sandbox.fails(&cargo("", "precord build"), 2, &["cargo precord run"]);
    sandbox.fails(&cargo("", "precord test --doc"), 2, &["doctests", "--example"]);
    sandbox.fails(&cargo("", "precord run --duration soon"), 2, &["--duration"]);
    assert!(sandbox.ok(&cargo("", "precord run --help")).contains("cargo precord test"));
    sandbox.write("src/main.rs", "fn main() { undefined() }");
    let outcome = sandbox.run(&cargo("", "precord run"));
    assert!(outcome.status == 101 && outcome.err.contains("cannot find function"), "{outcome:?}");
    assert_eq!(sandbox.read("precord.data"), "earlier");
}
