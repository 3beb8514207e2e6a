//! A report's notes each name a problem and a remedy. The remedy must suit the program, and must make the note go away.

use crate::crafted::Crafted;
use crate::machine::has;
use crate::sandbox::Sandbox;

#[derive(Default)]
struct Note {
    percent: f64,
    remedy: String,
}

/// The report's note of this kind. If there is none, the result's `percent` is 0.
fn note(sandbox: &Sandbox, arguments: &str, kind: &str) -> Note {
    let report = sandbox.json(arguments);
    match report["notes"].as_array().unwrap().iter().find(|note| note["kind"] == kind) {
        Some(note) => Note {
            percent: note["percent"].as_f64().unwrap(),
            remedy: note["remedy"].as_str().unwrap().into(),
        },
        None => Note::default(),
    }
}

/// Checks that the note covers most of the samples, and returns the command-line options in its remedy.
#[track_caller]
fn advised_options(sandbox: &Sandbox, arguments: &str, kind: &str) -> String {
    let Note { percent, remedy } = note(sandbox, arguments, kind);
    assert!(percent > 50.0, "{kind}: {percent}%");
    let options = remedy.split([' ', ',']).filter(|word| word.starts_with('-'));
    options.collect::<Vec<_>>().join(" ")
}

/// Records, and removes the perf map that the command may have written.
fn record_runtime(sandbox: &Sandbox, command: &str) {
    sandbox.ok(&format!("precord sh -c 'echo $$ > pid; exec {command}' && rm -f /tmp/perf-$(cat pid).map"));
}

/// A filter for JIT-generated code. It leaves out the runtime's own start-up.
const ONLY_JIT_CODE: &str = "--dso '[jit]'";

#[test]
fn node_is_told_its_own_option_even_under_another_title() {
    needs!(has("node"), "node");
    let sandbox = sandbox!();
    sandbox.copy("workloads/hot.js");
    record_runtime(&sandbox, "node --title=server hot.js");
    let options = advised_options(&sandbox, ONLY_JIT_CODE, "unnamed");
    assert!(!sandbox.ok("preport info").contains("-fasynchronous") && !options.contains("-XX"), "{options}");
    record_runtime(&sandbox, &format!("node {options} hot.js"));
    assert!(note(&sandbox, ONLY_JIT_CODE, "unnamed").percent < 5.0);
}

#[test]
fn java_is_told_all_of_its_options_at_once() {
    needs!(has("java") && has("javac"), "a JDK");
    let sandbox = sandbox!();
    sandbox.copy("workloads/Hot.java");
    sandbox.ok("javac Hot.java");
    record_runtime(&sandbox, "java Hot");
    let options = advised_options(&sandbox, ONLY_JIT_CODE, "unnamed");
    assert!(!sandbox.ok("preport info").contains("-fasynchronous"));
    record_runtime(&sandbox, &format!("java {options} Hot"));
    assert!(
        note(&sandbox, ONLY_JIT_CODE, "unnamed").percent < 5.0
            && note(&sandbox, ONLY_JIT_CODE, "cut_stacks").percent < 5.0
    );
}

#[test]
fn other_generated_code_is_told_only_what_suits_its_runtime() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox!();
    sandbox.build("jit.c");
    // A runtime is recognized by its name, so a copy called `dotnet` is treated as .NET.
    for (name, remedy) in [("jit", "/tmp/perf-PID.map"), ("dotnet", "DOTNET_PerfMapEnabled=1")] {
        sandbox.ok(&format!("cp -n jit {name}; precord ./{name} silent first second"));
        let info = sandbox.ok("preport info");
        assert!(info.contains(remedy) && !info.contains("node") && !info.contains("java"), "{info}");
    }
}

#[test]
fn a_compiler_flag_is_offered_for_missing_tables_and_brings_the_callers() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox!();
    // A function that never returns has no epilogue from which the unwinder could infer its frame's size.
    let spin =
        "void spin(void) { volatile long i[40]; for (i[0] = 0; i[0] < 100000000; i[0]++) {} _Exit(0); }";
    sandbox.write("bare.c", format!("#include <stdlib.h>\n{spin}\nint main(void) {{ spin(); }}"));
    let build =
        "cc -O1 -fno-inline -fomit-frame-pointer -fno-unwind-tables -fno-asynchronous-unwind-tables bare.c";
    sandbox.ok(&format!("{build} && precord -F 4000 ./a.out"));
    let options = advised_options(&sandbox, "--focus spin", "cut_stacks");
    sandbox.ok(&format!("{build} {options} && precord -F 4000 ./a.out"));
    sandbox.folded("").assert_chain(";spin;", ";main;spin;", 95.0);
}

#[test]
fn a_default_release_build_of_rust_is_told_how_to_get_lines() {
    needs!(has("cargo"), "cargo");
    let sandbox = sandbox!();
    sandbox.copy("workloads/chains.rs");
    let package =
        "[package]\nname = 'chains'\nedition = '2024'\n[[bin]]\nname = 'chains'\npath = 'chains.rs'\n";
    sandbox.write("Cargo.toml", package);
    let build_and_record =
        "cargo build -q --offline --release --target-dir out && precord out/release/chains";
    sandbox.ok(build_and_record);
    let Note { percent, remedy } = note(&sandbox, "--dso chains", "no_lines");
    let setting = remedy.split([' ', ',']).find(|word| word.contains('=')).unwrap();
    assert!(percent > 90.0 && sandbox.ok("preport").contains("inlined functions count as their callers"));
    sandbox.ok(&format!("{setting} {build_and_record}"));
    assert_eq!(note(&sandbox, "--dso chains", "no_lines").percent, 0.0);
}

#[test]
fn a_missing_dwo_is_named_in_the_report_and_can_be_supplied() {
    let sandbox = sandbox!();
    sandbox.copy("workloads/chains.c");
    sandbox.ok("cc -O2 -g -gsplit-dwarf -c chains.c && cc -Wl,--build-id -o chains chains.o");
    sandbox.ok("mkdir moved && mv chains.dwo moved && precord ./chains");
    assert!(sandbox.ok("preport").contains("(chains.dwo) is missing"));
    let option = advised_options(&sandbox, "--dso chains", "no_lines");
    assert_eq!(note(&sandbox, &format!("--dso chains {option} moved"), "no_lines").percent, 0.0);
}

#[test]
fn a_note_on_under_half_a_percent_is_only_in_info() {
    for (cut, is_in_report) in [(4, false), (5, true)] {
        let sandbox =
            Crafted::clock().thread(1, "app").run("main", 1000 - cut).without_stack(cut).in_sandbox();
        assert_eq!(sandbox.note("", "no_stack").is_some(), is_in_report);
        assert!(sandbox.note("info", "no_stack").is_some());
    }
}
