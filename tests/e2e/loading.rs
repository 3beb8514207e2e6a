//! Code that is loaded in unusual ways keeps its names and its callers, for root and for an ordinary user.

use crate::answers::find;
use crate::machine::{has, perf_can_sample};
use crate::sandbox::Sandbox;

const CC: &str = "cc -O2 -g -fomit-frame-pointer -fno-toplevel-reorder -Wl,--build-id";
const PERF: &str = "perf record -q --no-bpf-event -N -F 999 -e cpu-clock:u --call-graph dwarf -o perf.data";

fn build_loader_and_plug(sandbox: &Sandbox, options: &str) {
    sandbox.build("loader.c");
    sandbox.build_with("plug.c", "plug.so", &format!("{CC} -shared -fPIC -Wl,-e,plug_entry {options}"));
}

/// Checks that most of the time is in whole stacks with this chain.
#[track_caller]
fn assert_mostly(sandbox: &Sandbox, arguments: &str, chain: &str) {
    let mut folded = sandbox.folded(&format!("{arguments} --no-inline"));
    folded.0.retain(|(stack, _)| !stack.contains("not sampled]"));
    folded.assert_chain("", chain, 80.0);
}

/// The values of `key` that have over a tenth of the samples themselves, sorted.
fn busy(sandbox: &Sandbox, arguments: &str, key: &str) -> Vec<String> {
    let rows = sandbox.csv(&format!("{arguments} --no-children --sort {key}"));
    let all: f64 = rows.iter().map(|row| row.number("samples")).sum();
    let busy = rows.iter().filter(|row| row.number("samples") > all / 10.0);
    let mut values: Vec<_> = busy.map(|row| row[key].to_owned()).collect();
    values.sort();
    values
}

#[test]
fn a_programs_moved_code_keeps_its_names() {
    for sandbox in user_and_root!() {
        sandbox.build_with("moved_code.c", "moved_code", CC);
        for memory in ["anonymous", "memfd"] {
            sandbox.ok(&format!("precord ./moved_code {memory}"));
            assert_mostly(&sandbox, "", ";main;hot_caller;hot_leaf;");
        }
        let running = sandbox.start("./moved_code anonymous wait");
        sandbox.wait_for_file("moved");
        sandbox.ok(&format!("precord -p {} --duration 1s", running.pid()));
        assert_mostly(&sandbox, "", ";main;hot_caller;hot_leaf;");
    }
}

#[test]
fn moved_code_keeps_its_names_in_a_perf_data() {
    let sandbox = sandbox!();
    needs!(perf_can_sample("cpu-clock"), "perf");
    sandbox.build_with("moved_code.c", "moved_code", CC);
    sandbox.ok(&format!("{PERF} ./moved_code anonymous"));
    assert_mostly(&sandbox, "perf.data", ";main;hot_caller;hot_leaf;");
}

#[test]
fn code_keeps_its_names_if_moved_and_not_if_replaced() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    for sandbox in user_and_root!() {
        sandbox.build_with("moved_code.c", "libmoved.so", &format!("{CC} -shared -fPIC"));
        sandbox.ok("cc -o app ./libmoved.so && precord ./app anonymous");
        assert_mostly(&sandbox, "", ";main;hot_caller;hot_leaf;");
        sandbox.build_with("moved_code.c", "moved_code", CC);
        for program in ["app", "moved_code"] {
            sandbox.ok(&format!("precord ./{program} replaced"));
            assert_eq!(busy(&sandbox, "", "dso"), ["[jit]"]);
        }
    }
}

#[test]
fn a_library_without_a_path_is_unwound_and_named() {
    for sandbox in user_and_root!() {
        for options in ["", "-Wl,--build-id=none -Wl,--hash-style=sysv"] {
            build_loader_and_plug(&sandbox, options);
            sandbox.ok("precord ./loader memfd plug.so");
            assert_mostly(&sandbox, "", ";main;plug_entry;plug_leaf;");
            for how in ["unlink", "closed-memfd"] {
                sandbox.ok(&format!("precord ./loader {how} plug.so"));
                // Memory has only the exported symbols.
                let chain =
                    if sandbox.is_root() { ";main;plug_entry;plug_leaf;" } else { ";main;plug_entry;" };
                assert_mostly(&sandbox, "", chain);
                assert_eq!(busy(&sandbox, "", "sym").len(), 1);
                if options.is_empty() {
                    assert_mostly(&sandbox, "--debug-dir .", ";main;plug_entry;plug_leaf;");
                }
            }
        }
    }
}

#[test]
fn a_library_inside_another_file_is_read_at_its_offset() {
    const START: usize = 1 << 20;
    for sandbox in user_and_root!() {
        build_loader_and_plug(&sandbox, "");
        for before in [b"PK".to_vec(), std::fs::read(sandbox.path("loader")).unwrap()] {
            let mut archive = before;
            archive.resize(START, 0);
            archive.extend(std::fs::read(sandbox.path("plug.so")).unwrap());
            sandbox.write("app.apk", archive);
            for options in ["", "--no-symbols"] {
                sandbox.ok(&format!("precord {options} ./loader archive:{START} app.apk"));
                assert_mostly(&sandbox, "", ";main;plug_entry;plug_leaf;");
                assert_eq!(busy(&sandbox, "", "dso"), ["app.apk"]);
            }
        }
    }
}

#[test]
fn a_small_program_can_load_an_appended_library_late() {
    const START: usize = 64 << 10;
    let sandbox = sandbox!(user);
    build_loader_and_plug(&sandbox, "");
    sandbox.ok(&format!("cp loader app && truncate -s {START} app && cat plug.so >> app"));
    sandbox.ok(&format!("precord ./app late:{START} app"));
    assert!(sandbox.folded("--no-inline").sum(|stack| stack.contains(";main;plug_entry;plug_leaf;")) > 0.0);
}

#[test]
fn binaries_without_section_headers_are_unwound_and_named() {
    const SECTION_TABLE_OFFSET: std::ops::Range<usize> = 40..48;
    for sandbox in user_and_root!() {
        for is_cut_off in [false, true] {
            build_loader_and_plug(&sandbox, "");
            let mut library = std::fs::read(sandbox.path("plug.so")).unwrap();
            if is_cut_off {
                library.truncate(library.len() - 100);
            } else {
                library[SECTION_TABLE_OFFSET].fill(0);
            }
            sandbox.write("plug.so", library);
            for options in ["", "--no-symbols"] {
                sandbox.ok(&format!("precord {options} ./loader plain ./plug.so"));
                assert_mostly(&sandbox, "", ";main;plug_entry;plug.so+0x");
                assert_eq!(busy(&sandbox, "", "sym").len(), 1);
            }
        }
    }
}

/// Each place for generated code, and the binary that a report shows for it.
const HOMES: [(&str, &str); 4] =
    [("anonymous", "[jit]"), ("memfd", "[jit]"), ("file", "code.bin"), ("deleted", "code.bin")];

#[test]
fn generated_code_keeps_its_files_path_and_is_one_row_if_unnamed() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    for sandbox in user_and_root!() {
        sandbox.build("jit_homes.c");
        for (home, binary) in HOMES {
            sandbox.ok(&format!("precord ./jit_homes {home} unlisted"));
            assert_eq!(busy(&sandbox, "", "dso"), [binary]);
            assert_eq!(busy(&sandbox, "", "sym").len(), 1, "{home}");
            assert_mostly(&sandbox, "", &format!(";main;{binary}+0x"));
        }
    }
}

#[test]
fn generated_code_counts_the_same_from_a_perf_data() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox!();
    needs!(perf_can_sample("cpu-clock"), "perf");
    sandbox.build("jit_homes.c");
    for (home, binary) in HOMES {
        for (recorder, file) in [("precord", "precord.data"), (PERF, "perf.data")] {
            let maps = sandbox.ok(&format!("{recorder} ./jit_homes {home} listed"));
            let rows = sandbox.csv(&format!("{file} --no-children --sort dso,sym"));
            let names = busy(&sandbox, file, "sym");
            sandbox.ok(&format!("rm {maps}"));
            find(&rows, &[("dso", binary), ("sym", "made_first")]);
            assert_eq!(names.len(), 2, "{recorder} {home}: {names:?}");
        }
    }
}

#[test]
fn a_child_has_its_parents_jit_names_and_its_own() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    for sandbox in user_and_root!() {
        sandbox.build("jit_homes.c");
        for home in ["anonymous", "file"] {
            sandbox.ok(&format!("rm $(precord ./jit_homes {home} forked)"));
            assert_eq!(busy(&sandbox, "", "sym"), ["made_first", "made_in_child"]);
        }
    }
}

#[test]
fn a_javascript_function_is_one_row_across_tiers() {
    needs!(has("node"), "node");
    let sandbox = sandbox!();
    sandbox.copy("workloads/hot.js");
    sandbox.ok(
        "precord sh -c 'echo $$ > pid; exec node --perf-basic-prof --interpreted-frames-native-stack hot.js'",
    );
    sandbox.ok("rm -f /tmp/perf-$(cat pid).map");
    let rows = sandbox.csv("--sort sym");
    let names: Vec<_> = rows.iter().map(|row| &row["sym"]).filter(|name| name.contains("crunch")).collect();
    assert!(names.len() == 1 && names[0].starts_with("JS:crunch "), "{names:?}");
}
