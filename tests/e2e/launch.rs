//! A launched program runs as it would without the profiler. However it ends, the recording is finished.

use std::os::unix::fs::PermissionsExt;

use crate::machine::has_pmu;
use crate::terminal::Terminal;

#[test]
fn streams_and_exit_status_are_the_programs_own() {
    let sandbox = sandbox!();
    let outcome = sandbox.run("echo in | precord -q sh -c 'cat; echo err >&2; exit 7'");
    assert_eq!((outcome.status, &outcome.out[..], &outcome.err[..]), (7, "in\n", "err\n"));
    assert_eq!(sandbox.info()["finished"], true);

    assert_eq!(sandbox.run("precord sh -c 'ulimit -c 0; kill -SEGV $$'").status, 139);
    assert_eq!(sandbox.info()["finished"], true);
}

#[test]
fn the_program_inherits_nothing_from_the_recorder() {
    let sandbox = sandbox!();
    let look = "sh -c 'grep -E \"^Sig(Blk|Ign)\" /proc/self/status
        ls /proc/self/fd; ulimit -n; ulimit -l; nice; env | sort'";
    assert_eq!(
        sandbox.ok(&format!("ulimit -Sn 500; precord {look}")),
        sandbox.ok(&format!("ulimit -Sn 500; {look}"))
    );
}

#[test]
fn an_ignored_sigpipe_and_closed_streams_reach_the_program() {
    /// The bit of SIGPIPE in the signal masks of /proc/PID/status.
    const SIGPIPE: u64 = 1 << 12;
    for sandbox in user_and_root!() {
        sandbox.write(
            "look",
            "for n in 0 1 2; do [ -e /proc/$$/fd/$n ] || closed=$closed$n; done\n\
             echo $closed $(grep SigIgn /proc/$$/status) > seen",
        );
        for tool in ["precord", "pstat"] {
            let look = |trap: &str, redirections: &str| {
                sandbox.ok(&format!("{trap} {tool} sh -c '. ./look' {redirections}"));
                let seen = sandbox.read("seen");
                let (closed, mask) = seen.split_once("SigIgn:").unwrap();
                (closed.trim().to_owned(), u64::from_str_radix(mask.trim(), 16).unwrap() & SIGPIPE != 0)
            };
            assert_eq!(look("", ""), (String::new(), false), "{tool}");
            assert_eq!(look("trap '' PIPE;", "<&-"), ("0".into(), true), "{tool}");
            assert_eq!(look("", "<&- >&- 2>&-"), ("012".into(), false), "{tool}");
        }
    }
}

#[test]
fn an_earlier_recording_is_kept_and_is_not_touched_by_a_failure() {
    let sandbox = sandbox!();
    sandbox.write("precord.data", "earlier");
    sandbox.write("not-in-path", "true");
    sandbox.fails("precord -q no-such-program", 127, &["no-such-program", "not found"]);
    sandbox.fails("precord -q not-in-path", 127, &["type ./not-in-path"]);
    sandbox.fails("precord -q ./not-in-path", 126, &["Permission denied"]);
    sandbox.fails("precord -e cylces touch ran", 2, &["did you mean cycles?"]);
    sandbox.fails("precord -F 0 touch ran", 2, &["at least 1"]);
    sandbox.fails("precord -e cpu-clock -F 100M touch ran", 1, &["perf_event_max_sample_rate", "try -F"]);
    sandbox.fails("precord -o missing/file touch ran", 1, &["missing/file", "No such file"]);
    sandbox.fails("precord -m 1 touch ran", 1, &["cannot hold two samples"]);
    sandbox.fails("precord", 2, &["precord ./app"]);
    assert_eq!(
        (sandbox.ok("ls -A"), sandbox.read("precord.data")),
        (".bin\nnot-in-path\nprecord.data\n".into(), "earlier".into())
    );

    sandbox.ok("umask 0; precord true");
    assert_eq!(sandbox.read("precord.data.old"), "earlier");
    assert_eq!(sandbox.path("precord.data").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn only_the_default_event_falls_back() {
    needs!(!has_pmu(), "a machine without a PMU");
    let sandbox = sandbox!();
    for event in ["cycles", "cache-misses"] {
        sandbox.fails(
            &format!("precord -e {event} touch ran"),
            1,
            &[event, "exposes no PMU", "-e cpu-clock"],
        );
    }
    assert!(!sandbox.path("ran").exists());
    assert!(sandbox.run("precord true").err.contains("cpu-clock instead of cycles"));
    assert_eq!(sandbox.info()["events"][0]["name"], "cpu-clock");
}

#[test]
fn ctrl_c_finishes_the_file_and_the_status_line_is_erased() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    let program = "seq 30; printf half; read go; echo a line; exec ./deep 1 999999";
    let mut terminal =
        Terminal::run(&sandbox, &format!("exec precord -e cpu-clock sh -c '{program}'"), 80, 24);
    terminal.wait_for("half");
    let screen = terminal.wait_for(" samples");
    assert!(
        screen.lines().last().unwrap().starts_with("precord: ") && screen.contains("29\n30\nhalf\n"),
        "{screen}"
    );
    terminal.type_in(" \n");
    sandbox.wait_for_samples("precord.data", 200);
    terminal.type_in("\x03");
    assert_eq!(terminal.finish(), Some(130));

    let screen = terminal.screen();
    assert!(screen.contains("30\nhalf\na line\n") && !screen.contains("Ctrl-C stops"), "{screen}");
    assert!(
        [" lost", "complete stacks", "%  leaf", "Next: preport"].iter().all(|text| screen.contains(text)),
        "{screen}"
    );
    assert_eq!(sandbox.info()["finished"], true);
}
