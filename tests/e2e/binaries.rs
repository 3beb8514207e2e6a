//! The recorder closes a program's files once the program no longer uses them, and still names its samples.

use std::fs;

use precord_format::Chunk;

use crate::answers::find;
use crate::machine::can_run;
use crate::sandbox::{Background, Sandbox, wait_until};

/// A shell command that appends 2 MB to the file named after it.
/// The recorder copies a small binary, but must keep a large one open.
const APPEND_2_MB: &str = "head -c 2000000 /dev/zero >>";

/// Shell functions for a script that the recorder has started.
const SHELL_FUNCTIONS: &str = r#"
recorder_holds() { ls -l /proc/$PPID/fd 2> /dev/null | grep -q "/$1"; }
# Field 14 is the user time, in hundredths of a second.
wait_for_50_ms_of_cpu() { until [ $(cut -d ' ' -f 14 /proc/$1/stat) -ge 5 ]; do sleep 0.01; done; }
"#;

/// The files that a process has open or mapped.
fn files_of(process: &Background) -> String {
    let directory = format!("/proc/{}", process.pid());
    let mut files = fs::read_to_string(format!("{directory}/maps")).unwrap();
    for entry in fs::read_dir(format!("{directory}/fd")).unwrap().flatten() {
        files += &format!("{}\n", fs::read_link(entry.path()).unwrap_or_default().display());
    }
    files
}

/// Records a script, and returns once the script has run. The recording goes on until `finish`.
fn record(sandbox: &Sandbox, options: &str, script: &str) -> Background {
    sandbox.write(
        "script",
        format!("set -e\n{SHELL_FUNCTIONS}\n{script}\ntouch ran\nuntil [ -e stop ]; do sleep 0.05; done\n"),
    );
    let recorder = sandbox.start(&format!("precord -q {options} sh script"));
    sandbox.wait_for_file("ran");
    recorder
}

fn finish(sandbox: &Sandbox, mut recorder: Background) {
    sandbox.write("stop", "");
    assert_eq!(recorder.wait(), Some(0));
    sandbox.ok("rm ran stop");
}

#[test]
fn a_deleted_binary_is_closed_while_the_recording_goes_on_and_keeps_its_names() {
    for sandbox in &user_and_root!() {
        sandbox.build("deep.c");
        // The file is closed after each run. By the third, the recorder has its debug information cached.
        let script = format!(
            "cat deep > gone; chmod +x gone; {APPEND_2_MB} gone
            for depth in 1 2 3; do
                ./gone $depth 999999 &
                until recorder_holds gone; do sleep 0.01; done
                wait_for_50_ms_of_cpu $!
                kill $!; wait
                while recorder_holds gone; do sleep 0.01; done
            done
            rm gone"
        );
        for options in ["", "-o - > precord.data"] {
            let recorder = record(sandbox, options, &script);
            wait_until("it has let go", || !files_of(&recorder).contains("/gone"));
            finish(sandbox, recorder);
            sandbox.folded("--dso gone").assert_chain("", ";main;descend;descend;", 95.0);
        }
    }
}

#[test]
fn a_file_system_can_be_unmounted_once_its_programs_have_exited() {
    let sandbox = sandbox!(root);
    needs!(can_run("unshare -m true"), "a mount namespace");
    sandbox.build("deep.c");
    sandbox.ok("objcopy --only-keep-debug deep deep.debug && objcopy -S --add-gnu-debuglink=deep.debug deep");
    sandbox.ok(&format!("mkdir disk; {APPEND_2_MB} deep"));
    // When writing to a pipe, the recorder looks up symbols every second, so it has the debug file open too.
    sandbox.write(
        "script",
        "mount -t tmpfs none disk; mv deep deep.debug disk; disk/deep 1 200\n\
         timeout 60 sh -c 'until umount disk; do sleep 0.05; done'",
    );
    sandbox.ok("unshare -m precord -o - sh -e script > precord.data");
    sandbox.folded("--dso deep").assert_chain("", ";main;descend;descend;leaf;", 95.0);
}

#[test]
fn a_containers_files_are_closed_while_another_runs_the_same_binaries() {
    let sandbox = sandbox!(root);
    needs!(can_run("unshare -m true"), "a mount namespace");
    sandbox.build("deep.c");
    sandbox.ok(&format!("mkdir box; {APPEND_2_MB} deep"));
    sandbox.write(
        "container",
        "mount -t tmpfs none box; cp -p deep box
        stat -c %d box > device$1; echo $$ > pid$1
        exec box/deep 1 999999",
    );
    let start = |n| {
        format!(
            "unshare -m sh container {n} & until [ -s pid{n} ]; do sleep 0.05; done; wait_for_50_ms_of_cpu $!"
        )
    };
    let recorder = record(&sandbox, "", &format!("{}\n{}", start(1), start(2)));
    // Each container has a file system of its own, which its device number identifies.
    let holds = |container: u32| {
        let devices =
            sandbox.run(&format!("stat -Lc %d /proc/{0}/fd/* /proc/{0}/fd/*/$PWD/box", recorder.pid())).out;
        devices.lines().any(|device| device == sandbox.read(&format!("device{container}")).trim())
    };
    wait_until("it has opened the first", || holds(1));
    sandbox.ok("kill $(cat pid1)");
    wait_until("it has moved to the second", || !holds(1) && holds(2));
    sandbox.ok("kill $(cat pid2)");
    wait_until("it has let go of both", || !holds(2));
    finish(&sandbox, recorder);
    sandbox.ok("rm deep");
    sandbox.folded("--dso deep").assert_chain("", ";main;descend;descend;leaf;", 95.0);
}

#[test]
fn the_files_of_a_jit_are_closed_when_it_exits() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    for sandbox in &user_and_root!() {
        sandbox.build("jit.c");
        let script = "./jit map a b > map & ./jit dump c d > dump; wait; rm $(cat map dump)";
        let recorder = record(sandbox, "", script);
        wait_until("it has let go", || {
            let files = files_of(&recorder);
            !files.contains("/perf-") && !files.contains("/jit-")
        });
        finish(sandbox, recorder);
        let rows = sandbox.csv("--sort sym");
        for name in ["a", "b", "c", "d"] {
            assert!(find(&rows, &[("sym", name)]).number("total_percent") > 5.0);
        }
    }
}

#[test]
fn files_are_closed_even_if_the_record_of_the_exit_is_lost() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    sandbox.ok(&format!("{APPEND_2_MB} deep"));
    // While the recorder is stopped, 700 short processes fill its ring. The exit of `deep` then finds no room.
    let script = "taskset -pc 0 $$ > /dev/null; ./deep 1 999999 & until recorder_holds deep; do :; done\n\
                  kill -STOP $PPID; for i in $(seq 700); do /bin/true; done; kill $!; wait; kill -CONT $PPID";
    let recorder = record(&sandbox, "", script);
    wait_until("it has let go", || !files_of(&recorder).contains("/deep"));
    finish(&sandbox, recorder);
    assert!(sandbox.note("", "lost_records").is_some());
}

#[test]
fn more_libraries_than_open_files_are_all_named_and_unwound() {
    for sandbox in &user_and_root!() {
        sandbox.build("libraries.c");
        sandbox.build_with("libraries.c", "library", "cc -O2 -shared -fPIC -DLIBRARY -Wl,--build-id");
        let library = fs::read(sandbox.path("library")).unwrap();
        for number in 0..2000 {
            sandbox.write(&format!("lib{number}.so"), &library);
        }
        sandbox.ok("ulimit -n 1024; precord -e cpu-clock ./libraries 2000; rm lib*.so");
        let rows = sandbox.csv("--sort dso,sym --no-children");
        let of_libraries =
            rows.iter().filter(|row| row["dso"].trim_start_matches("lib").starts_with(char::is_numeric));
        let (named, unnamed): (Vec<_>, Vec<_>) = of_libraries.partition(|row| !row["sym"].contains("+0x"));
        // Start-up code has no symbol with a size.
        assert!(named.len() > 200 && unnamed.len() < named.len() / 50, "{} and {unnamed:?}", named.len());
        sandbox.folded("").assert_chain(";work;", ";main;work;", 99.0);
    }
}

#[test]
fn a_binary_that_is_overwritten_keeps_its_names_or_says_why_not() {
    for sandbox in &user_and_root!() {
        for (build_id, is_large, output, overwrite) in [
            ("sha1", false, "-o - > precord.data", "cp new app"),
            ("sha1", false, "", ": > app"),
            ("none", false, "", "cp new app"),
            ("sha1", true, "-o - > precord.data", ": > app"),
            ("none", true, "", "cp new app"),
        ] {
            for version in ["old", "new"] {
                let compiler = format!("cc -O2 -g -DVERSION={version} -Wl,--build-id={build_id}");
                sandbox.build_with("rebuilt.c", version, &compiler);
            }
            let pad = if is_large { APPEND_2_MB } else { ": >>" };
            sandbox.ok(&format!("cp old app; {pad} app"));
            // The first run's symbols are looked up before the second run, so the binary is cached when it changes.
            let script = format!(
                "./app first 100; until [ -e go ]; do sleep 0.05; done; ./app second 300; {overwrite}"
            );
            sandbox.ok("rm -f go precord.data");
            let mut recorder = sandbox.start(&format!("precord -q -e cpu-clock {output} sh -c '{script}'"));
            sandbox.wait_for_samples("precord.data", 20);
            wait_until("it has closed the binary", || !files_of(&recorder).contains("/app"));
            sandbox.write("go", "");
            assert_eq!(recorder.wait(), Some(0));
            let rows = sandbox.csv("--dso app --sort sym --no-children");
            let case = format!("{build_id} {is_large} {output} {overwrite}: {rows:?}");
            let is_right = |name: &str| {
                ["old_", "app+0x", "now_ms", "main", "clock_gettime@", "[plt]", "_start"]
                    .iter()
                    .any(|start| name.starts_with(start))
            };
            assert!(rows.iter().all(|row| is_right(&row["sym"])), "{case}");
            // On a busy machine, the recorder may read a large binary's symbols before the binary is overwritten.
            if is_large && &rows[0]["sym"] != "old_second" {
                let note = sandbox.note("", "unnamed");
                assert!(note.is_some_and(|note| note.contains("replaced by another build")), "{case}");
            } else {
                assert_eq!(&rows[0]["sym"], "old_second", "{case}");
            }
        }
    }
}

#[test]
fn two_builds_modified_in_the_same_second_without_build_ids_keep_their_own_names() {
    let sandbox = sandbox!();
    for version in ["old", "new"] {
        sandbox.build_with("rebuilt.c", version, &format!("cc -O2 -DVERSION={version} -Wl,--build-id=none"));
    }
    let run = |version, time| format!("cp {version} app; touch -d @{time} app; ./app first 300");
    sandbox.ok(&format!("precord -e cpu-clock sh -c '{}; {}'", run("old", "1000.1"), run("new", "1000.2")));
    let rows = sandbox.csv("--sort sym");
    for name in ["old_first", "new_first"] {
        assert!(find(&rows, &[("sym", name)]).number("self_percent") > 30.0);
    }
}

#[test]
fn a_thread_that_is_renamed_all_the_time_keeps_only_the_names_that_matter() {
    let sandbox = sandbox!();
    let rename = "while [ $((i += 1)) -le 30000 ]; do printf request-$i > /proc/self/comm; done";
    sandbox.ok(&format!("precord -e cpu-clock sh -c '{rename}'"));
    assert_eq!(&sandbox.csv("threads")[0]["comm"], "request-30000");
    let mut names = 0;
    for chunk in sandbox.chunks() {
        if let Chunk::TaskChanges(changes) = chunk {
            names += changes.len();
        }
    }
    // The recorder may keep one name per millisecond, one per sample, and a few per write to the file.
    let max_names = sandbox.info()["duration_ns"].as_f64().unwrap() / 1e6 + sandbox.samples() + 50.0;
    assert!(names as f64 <= max_names, "{names} names");
    assert!(sandbox.csv("--sort comm").len() as f64 > 0.8 * sandbox.samples());
}

#[test]
fn mappings_that_are_gone_are_forgotten() {
    for sandbox in &user_and_root!() {
        sandbox.build("churn.c");
        let printed = sandbox.ok("precord -e cpu-clock ./churn 400000");
        let kib: Vec<i64> = printed.lines().map(|line| line.parse().unwrap()).collect();
        // `churn` prints the recorder's memory use after each half of its mappings.
        // If the recorder kept the second half's mappings, it would grow by 12 MB.
        assert!(kib[0] > 0 && kib[1] - kib[0] < 8000, "{kib:?}");
        sandbox.folded("").assert_chain(";afterwards;", ";main;afterwards;", 99.0);
    }
}
