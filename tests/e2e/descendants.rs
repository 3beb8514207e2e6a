//! `-p` on a parent whose children do the work, and counters that the kernel detaches from a child.

use crate::answers::{find, parse_csv};
use crate::sandbox::{Background, Sandbox, wait_until};

/// A shell that waits for two busy children, whose pids are in the files `first` and `second`.
fn start_parent(sandbox: &Sandbox, first_child: &str) -> Background {
    sandbox.build("deep.c");
    sandbox.ok("cp deep other");
    let parent = sandbox.start(&format!(
        "sh -c '{first_child} & echo $! > first; ./other 1 999999 & echo $! > second; wait'"
    ));
    let both_run = "grep -q deep /proc/$(cat first)/comm && grep -q other /proc/$(cat second)/comm";
    wait_until("both run", || sandbox.run(both_run).status == 0);
    parent
}

fn sampled_programs(sandbox: &Sandbox) -> Vec<String> {
    let mut names: Vec<_> = sandbox.csv("--sort comm").iter().map(|row| row["comm"].to_owned()).collect();
    names.retain(|name| !name.starts_with('['));
    names.sort();
    names
}

/// A command that runs until the growing recording has samples of both children.
const UNTIL_BOTH_ARE_SAMPLED: &str =
    "sh -c 'until preport --sort comm 2>&1 | grep -c \"deep$\\|other$\" | grep -q 2; do sleep 0.1; done'";

#[test]
fn a_running_parents_descendants_are_watched_unless_the_user_says_otherwise() {
    let sandbox = sandbox!(user);
    let parent = start_parent(&sandbox, "./deep 1 999999");
    let stderr = sandbox.stderr(&format!("precord -p {} {UNTIL_BOTH_ARE_SAMPLED}", parent.pid()));
    assert!(stderr.contains("(sh) and 2 descendants"), "{stderr}");
    assert_eq!(sampled_programs(&sandbox), ["deep", "other"]);
    let cpu_time = |options: &str| {
        let command =
            format!("pstat --format csv -o - -e task-clock {options} -p {} sleep 0.3", parent.pid());
        parse_csv(&sandbox.ok(&command))[0].number("value")
    };
    assert!(cpu_time("") > 0.0 && cpu_time("--no-descendants") == 0.0);
}

#[test]
fn several_pids_can_be_separate_arguments() {
    let sandbox = sandbox!(user);
    let _parent = start_parent(&sandbox, "./deep 1 999999");
    sandbox.ok(&format!("precord -p $(cat first second) -F 500 {UNTIL_BOTH_ARE_SAMPLED}"));
    assert_eq!(sampled_programs(&sandbox), ["deep", "other"]);
    assert_eq!(sandbox.info()["events"][0]["frequency"], 500);
    assert!(sandbox.run("pstat -p $(cat first second) --duration 10ms").err.contains("Counts for processes"));
    assert!(sandbox.run("pstat -p $(cat first) -- 12345").err.contains("cannot run \"12345\""));
}

#[test]
fn the_recorder_is_no_descendant_of_its_own_target() {
    let stderr = sandbox!().run("pstat -p $$ sleep 0.01; :").err;
    assert!(stderr.contains("(sh):") && !stderr.contains("descendant"), "{stderr}");
}

#[test]
fn the_number_of_descendants_that_may_not_be_watched_is_reported() {
    let (root, sandbox) = (sandbox!(root), sandbox!(user));
    sandbox.build("deep.c");
    root.ok(&format!(
        "cd {}; mkdir secret; cp deep secret/; chmod 711 secret/deep",
        sandbox.path("").display()
    ));
    let parent = start_parent(&sandbox, "secret/deep 1 999999");
    for program in ["precord", "pstat"] {
        let stderr = sandbox.stderr(&format!("{program} -p {} sleep 0.01", parent.pid()));
        assert!(
            stderr.contains("and 1 descendant")
                && stderr.contains("1 of the target's descendants is left out"),
            "{stderr}"
        );
    }
}

#[test]
fn counts_that_lack_a_detached_program_are_marked_in_every_format() {
    // The kernel detaches the counters from a process that executes a file which the user may not read.
    let (root, sandbox) = (sandbox!(root), sandbox!(user));
    sandbox.build("deep.c");
    root.ok(&format!("cd {}; cp deep secret; chmod 711 secret", sandbox.path("").display()));
    let count = |options: &str| {
        sandbox.stderr(&format!("pstat -e task-clock {options} sh -c './deep 1 20; ./secret 1 20; :'"))
    };
    for options in ["", "--wide", "-r 2"] {
        let table = count(options);
        assert!(
            table.contains(">=")
                && table.contains("secret was not counted")
                && !table.contains("CPUs utilized"),
            "{table}"
        );
    }
    for options in ["-x,", "-j", "--format csv", "--wide -x,", "--wide -j"] {
        assert!(count(options).contains("<not counted>"), "{options}");
    }
    let rows = parse_csv(&count("--per-process --format csv"));
    let of = |name: &str| rows.iter().find(|row| row["scope"].starts_with(name)).unwrap();
    assert!(of("deep-").number("value") > 0.0 && of("secret-")["note"].starts_with("at least"), "{rows:?}");

    let rows = parse_csv(&sandbox.run("pstat -I 10 --format csv -e task-clock ./secret 1 200").err);
    assert!(rows.len() > 2 && rows.iter().all(|row| &row["value"] == "<not counted>"), "{rows:?}");
    let whole = parse_csv(&sandbox.run("pstat --format csv -e task-clock sh -c './deep 1 20; :'").err);
    assert!(find(&whole, &[("note", "")]).number("value") > 0.0);
}
