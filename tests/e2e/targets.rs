//! What to record (running processes, containers, the whole machine), and when to start and stop.

use rustix::process::Signal;

use crate::answers::find;
use crate::counting::RUN_SERVICE;
use crate::machine::{can_run, has_cpus_0_and_1};
use crate::sandbox::{Background, Sandbox, wait_until};
use crate::terminal::Terminal;

/// Starts a command that runs `deep`, and returns once `deep` has loaded libc.
pub fn start_deep(sandbox: &Sandbox, command: &str) -> Background {
    let program = sandbox.start(command);
    let has_started = format!("grep -q deep /proc/{0}/comm && grep -q libc /proc/{0}/maps", program.pid());
    wait_until("it runs", || sandbox.run(&has_started).status == 0);
    program
}

pub fn record_until_sampled(sandbox: &Sandbox, arguments: &str) {
    // An earlier recording's samples would end the wait at once.
    sandbox.ok("rm -f precord.data");
    let mut recorder = sandbox.start(&format!("precord -q {arguments}"));
    sandbox.wait_for_samples("precord.data", 50);
    recorder.signal(Signal::INT);
    assert_eq!(recorder.wait(), Some(0));
}

#[test]
fn threads_that_start_during_an_attach_are_neither_missed_nor_sampled_twice() {
    let sandbox = sandbox!(root);
    sandbox.build("service.c");
    let mut service = sandbox.start("./service 1000 > touchers");
    sandbox.wait_for_file("ready");
    let options = "-e page-faults -c 1 --call-graph none -m 32M";
    sandbox.ok(&format!("precord {options} -p {} {RUN_SERVICE}", service.pid()));
    let rows = sandbox.csv("--sort tid --symbols touch_hundred");
    assert_eq!(rows.len().to_string(), sandbox.read("touchers").trim());
    assert!(rows.iter().all(|row| &row["comm"] == "worker" && &row["samples"] == "100"));
    assert!(service.0.try_wait().unwrap().is_none());
}

#[test]
fn a_deleted_executable_is_named_even_for_an_ordinary_user() {
    let sandbox = sandbox!(user);
    sandbox.build("deep.c");
    let program = start_deep(&sandbox, "./deep 3 999999");
    sandbox.ok("rm deep; cp /bin/true deep");
    record_until_sampled(&sandbox, &format!("-t {}", program.pid()));
    sandbox.folded("").assert_chain("", ";main;descend;descend;descend;descend;leaf;", 90.0);
}

#[test]
fn a_deleted_library_is_named_even_for_an_ordinary_user() {
    for sandbox in user_and_root!() {
        sandbox.build_with("deep.c", "libdeep.so", "cc -O2 -shared -fPIC -Wl,--build-id");
        sandbox.ok("cc -o deep -L. -ldeep -Wl,-rpath,$PWD");
        let program = start_deep(&sandbox, "./deep 3 999999");
        sandbox.ok("rm libdeep.so");
        record_until_sampled(&sandbox, &format!("-p {}", program.pid()));
        assert_eq!(&sandbox.csv("")[0]["sym"], "leaf");
    }
}

#[test]
fn a_program_in_its_own_namespaces_is_named_from_outside() {
    let sandbox = sandbox!(root);
    needs!(can_run("unshare -mpf true"), "mount and pid namespaces");
    sandbox.build("deep.c");
    // Outside the mount namespace, box/app is a different program.
    sandbox.ok("mkdir box; cp /bin/true box/app");
    let inside = "unshare -mpf sh -c 'mount -t tmpfs none box; cp deep box/app; exec box/app 2 $0'";
    sandbox.ok(&format!("precord {inside} 300"));
    sandbox.folded("--comm app").assert_chain(";leaf;", ";main;descend;descend;descend;leaf;", 99.0);
}

#[test]
fn the_whole_machine_names_short_lived_processes() {
    let sandbox = sandbox!(root);
    sandbox.build("deep.c");
    sandbox.ok("mv deep mayfly-process");
    sandbox.ok("precord -a -e cpu-clock sh -c 'for i in $(seq 200); do ./mayfly-process 1 2; done'");
    let rows = sandbox.csv("--comm mayfly-process --sort dso,sym");
    assert!(find(&rows, &[("dso", "mayfly-process"), ("sym", "leaf")]).number("samples") > 50.0);
    assert!(rows.iter().all(|row| &row["dso"] != "[unknown]"), "{rows:?}");
}

#[test]
fn chosen_cpus_leave_out_the_rest() {
    let sandbox = sandbox!(root);
    sandbox.build("deep.c");
    needs!(has_cpus_0_and_1(), "CPUs 0 and 1");
    sandbox.ok("taskset -c 1 precord -e cpu-clock -C 1 ./deep 1 50");
    assert!(sandbox.csv("--sort cpu").iter().all(|row| &row["cpu"] == "1"));
    find(&sandbox.csv(""), &[("comm", "deep"), ("sym", "leaf")]);
}

#[test]
fn a_cgroup_leaves_out_the_rest() {
    let sandbox = sandbox!(root);
    sandbox.build("deep.c");
    let name = format!("precord-test-{}", std::process::id());
    let made = sandbox.run(&format!(
        "cd $(awk '$3 == \"cgroup2\" {{print $2; exit}}' /proc/mounts) && mkdir {name} && echo $PWD/{name}"
    ));
    needs!(made.status == 0, "a writable cgroup2 hierarchy");
    let group = made.out.trim();
    sandbox.write(
        "work",
        format!("./deep 1 50; cp deep inside; echo $$ > {group}/cgroup.procs; exec ./inside 1 50"),
    );
    let outcome = sandbox.run(&format!("precord -e cpu-clock -G {name} sh work"));
    std::fs::remove_dir(group).unwrap();
    assert_eq!(outcome.status, 0, "{outcome:?}");
    let rows = sandbox.csv("--sort comm --symbols leaf");
    assert_eq!(rows.iter().map(|row| &row["comm"]).collect::<Vec<_>>(), ["inside"]);
}

#[test]
fn sampling_waits_for_its_signal_and_pauses_on_another() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    sandbox.ok("for name in before during after; do cp deep $name; done");
    let program =
        "for name in before during after; do ./$name 1 50 > /dev/null; echo $name ran; read go; done";
    // On a terminal, the status line shows when a signal has taken effect.
    let mut terminal =
        Terminal::run(&sandbox, &format!("exec precord --delay -1 sh -c '{program}'"), 120, 24);
    terminal.wait_for("before ran");
    terminal.signal(Signal::USR2);
    terminal.wait_for("Ctrl-C stops");
    terminal.type_in("\n");
    terminal.wait_for("during ran");
    terminal.signal(Signal::USR1);
    terminal.wait_for("paused (SIGUSR2 resumes)");
    terminal.type_in("\n\n");
    assert_eq!(terminal.finish(), Some(0));
    assert_eq!(
        sandbox.csv("--sort comm --symbols leaf").iter().map(|row| &row["comm"]).collect::<Vec<_>>(),
        ["during"]
    );
}

#[test]
fn a_duration_ends_the_recording_and_not_the_program() {
    let sandbox = sandbox!();
    let wait_for_the_end =
        "until preport info --format json | grep -q \"^  .finished.: true\"; do sleep 0.05; done; exit 5";
    assert_eq!(
        sandbox.run(&format!("precord --delay 10ms --duration 100ms sh -c '{wait_for_the_end}'")).status,
        5
    );
}

#[test]
fn keep_last_drops_the_beginning_and_keeps_the_names() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    sandbox.ok("cp deep early; mv deep late");
    // This test needs a real sleep. A busy machine only makes the samples of `early` older, so they are still dropped.
    sandbox.ok("precord --keep-last 1s sh -c './early 1 50; sleep 2; ./late 1 50' && rm late");
    assert_eq!(
        sandbox.csv("--sort comm --symbols leaf").iter().map(|row| &row["comm"]).collect::<Vec<_>>(),
        ["late"]
    );
    assert!(
        sandbox.info()["finished"] == true && sandbox.info()["recordings"][0]["segments"].as_u64() > Some(2)
    );
    assert!(!sandbox.ok("ls -A").contains(".precord"));
}

#[test]
fn a_recording_goes_through_a_pipe_and_the_programs_output_stays_out_of_it() {
    let sandbox = sandbox!();
    sandbox.build("split.c");
    let outcome = sandbox.run("precord -o - ./split 0.3 | cat > precord.data; rm split");
    assert!(
        outcome.err.contains("compress 0.") && sandbox.info()["recordings"][0]["damaged_bytes"] == 0,
        "{outcome:?}"
    );
    find(&sandbox.csv(""), &[("comm", "writer"), ("sym", "compress")]);
}

#[test]
fn several_unwinding_threads_give_the_same_counts_as_one() {
    let sandbox = sandbox!(root);
    sandbox.build("faults.c");
    // All the samples take 8 MB. They fit in one ring, so none is lost however late the recorder runs.
    let options = "-e page-faults:u -c 1 --call-graph dwarf,1024 -m 16M";
    for threads in [1, 3] {
        sandbox
            .ok(&format!("precord --unwind-threads {threads} {options} sh -c './faults 2; exec ./faults 2'"));
        let info = sandbox.info();
        assert_eq!(info["recordings"][0]["segments"], threads);
        assert_eq!(info["lost_samples"], 0);
        // Two processes, each with a main thread and two others.
        assert_eq!(info["threads"], 6);
        let rows = sandbox.csv("--sort tid,sym --symbols touch_pages --no-children");
        let counts: Vec<_> = rows.iter().map(|row| format!("{} {}", &row["comm"], &row["samples"])).collect();
        assert_eq!(counts, ["toucher-1 2000", "toucher-1 2000", "toucher-0 1000", "toucher-0 1000"]);
        sandbox.folded("").assert_chain(";touch_pages;", ";toucher;touch_pages;", 100.0);
    }
}
