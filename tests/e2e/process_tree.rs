//! Each process's parent, command, title and exit status, and the chain that decided when the whole ended.

use crate::answers::{Row, find};
use crate::machine::{has, has_linux};
use crate::sandbox::{Background, Sandbox};

/// A command that ends once the growing recording has a process with this text. The brackets keep grep from finding
/// itself.
fn until_recorded(text: &str) -> String {
    let (first, rest) = text.split_at(1);
    format!("until preport processes --format csv 2>&1 | grep -q '[{first}]{rest}'; do sleep 0.1; done")
}

fn names_on_chain(rows: &[Row]) -> Vec<&str> {
    rows.iter().filter(|row| &row["is_critical"] == "true").map(|row| &row["comm"]).collect()
}

#[test]
fn a_build_shows_its_source_files_and_what_it_waited_for() {
    needs!(has("make"), "make");
    let sandbox = sandbox!(user);
    sandbox.copy("workloads/templates.cpp");
    sandbox.write(
        "Makefile",
        "last: a b\n\tsleep 0.5\na:\n\tsleep 0.2\nb:\n\tg++ -fsyntax-only templates.cpp\n",
    );
    sandbox.ok("precord -q --off-cpu -e cpu-clock make -s -j2");
    let rows = sandbox.csv("processes");
    let (make, driver) = (&rows[0], find(&rows, &[("comm", "g++")]));
    let (compiler, sleep) = (find(&rows, &[("comm", "cc1plus")]), find(&rows, &[("command", "sleep 0.5")]));
    assert_eq!((&make["command"], &make["exit"]), ("make -s -j2", "0"));
    assert!(compiler["command"].contains(" templates.cpp ") && &compiler["depth"] == "2", "{compiler:?}");
    assert_eq!((&compiler["ppid"], &driver["ppid"]), (&driver["pid"], &make["pid"]));
    assert!(compiler.number("cpu_ns") > 10.0 * sleep.number("cpu_ns"), "{rows:?}");
    assert!(sleep.number("wall_ns") >= 500e6 && sleep.number("blocked_ns") >= 499e6, "{sleep:?}");

    // Of the two that ran side by side, only the one that ended later held up the build.
    let beside = find(&rows, &[("comm", "sleep")]);
    let is_compiler_later = driver.number("end") > beside.number("end");
    let expected = if is_compiler_later {
        vec!["make", "g++", "cc1plus", "sleep"]
    } else {
        vec!["make", "sleep", "sleep"]
    };
    assert_eq!(names_on_chain(&rows), expected);
    let on_chain: f64 = rows.iter().filter_map(|row| row["critical_ns"].parse::<f64>().ok()).sum();
    assert_eq!(on_chain, make.number("wall_ns"));

    for view in ["processes", "timeline", "--sort pid"] {
        let text = sandbox.ok(&format!("preport {view}"));
        assert!(text.contains("cc1plus … templates.cpp …") && text.contains("sleep 0.5"), "{text}");
    }
    assert!(sandbox.ok("preport --sort pid --format csv").starts_with("event,pid,samples,"));
    assert!(sandbox.csv("--sort pid").iter().all(|row| !row["pid"].is_empty()));
    let picture = sandbox.ok("preport timeline --format svg");
    assert!(picture.contains("cc1plus") && picture.contains("Red is") && !picture.contains("templates.cpp"));
    assert!(sandbox.ok("preport timeline --format svg --with-args").contains("templates.cpp"));
    assert!(sandbox.info().to_string().contains("\"processor\""));
}

#[test]
fn exit_statuses_are_right_or_unknown() {
    let sandbox = sandbox!(user);
    sandbox.write("fail", until_recorded("sh fail") + "; exit 3\n");
    sandbox.write("die", until_recorded("sh die") + "; kill -9 $$\n");
    sandbox
        .run("precord -q sh -c 'sh fail & sh die & for i in $(seq 50); do /bin/false; done; wait; exit 7'");
    let rows = sandbox.csv("processes");
    assert_eq!(&rows[0]["exit"], "7");
    for (command, exit) in [("sh fail", "3"), ("sh die", "signal 9")] {
        let found = &find(&rows, &[("command", command)])["exit"];
        assert!(found == exit || found == "unknown" && !has_linux(6, 15), "{rows:?}");
    }
    let brief: Vec<_> = rows.iter().filter(|row| &row["comm"] == "false").collect();
    let is_right = |row: &&Row| {
        ["1", "unknown"].contains(&&row["exit"])
            && ["/bin/false", ""].contains(&&row["command"])
            && row["ppid"] == rows[0]["pid"]
    };
    assert!(brief.len() == 50 && brief.iter().all(is_right), "{brief:?}");
}

#[test]
fn a_child_that_is_never_waited_for_has_its_status_on_any_kernel() {
    let sandbox = sandbox!(user);
    // `timeout` waits only for its own child, and not for the one that it took over from the shell.
    sandbox.write("wait", until_recorded(",77,false"));
    sandbox.write(
        "script",
        "sh -c 'until grep -q timeout /proc/$PPID/comm; do :; done; exit 77' &\nexec timeout 60 sh wait\n",
    );
    sandbox.ok("precord -q sh script");
    assert_eq!(&sandbox.csv("processes")[1]["exit"], "77");
}

#[test]
fn a_childs_secrets_are_masked() {
    let sandbox = sandbox!(user);
    sandbox.write("app", until_recorded("app --password"));
    sandbox.write("script", "sh app --password hunter2 -v\n:\n");
    sandbox.ok("precord -q sh script");
    assert_eq!(&sandbox.csv("processes")[1]["command"], "sh app --password '***' -v");
}

#[test]
fn overwritten_arguments_give_away_no_secret_and_no_variable() {
    let sandbox = sandbox!(user);
    sandbox.build("overwrites.c");
    sandbox.write("wait", until_recorded("xxxx"));
    sandbox.ok("timeout 60 precord -q env -i PLACE=attic PATH=\"$PATH\" ./overwrites db://me:hunter2@host");
    let table = sandbox.ok("preport processes --format csv");
    assert!(
        table.contains("//me '***' host") && !table.contains("hunter2") && !table.contains("attic"),
        "{table}"
    );
}

#[test]
fn a_shell_that_becomes_its_last_command_shows_both() {
    let sandbox = sandbox!(user);
    sandbox.write("wait", until_recorded("sh wait"));
    sandbox.write("script", format!("{}\nexec sh wait\n", until_recorded("sh script")));
    sandbox.ok("timeout 60 precord -q sh script");
    assert!(sandbox.ok("preport processes").contains("sh → sh wait"));
}

/// Starts a server with two children that have titles. The second is born once there is a file `go`.
fn start_server(sandbox: &Sandbox) -> Background {
    sandbox.build("titles.c");
    let server = sandbox.start("./titles --with-room-for-a-longer-title-than-this-is");
    sandbox.wait_for_file("ready");
    server
}

#[test]
fn a_running_servers_processes_are_known_by_their_titles() {
    for sandbox in user_and_root!() {
        let server = start_server(&sandbox);
        sandbox.write("script", format!("touch go; {}", until_recorded("server: client")));
        sandbox.ok(&format!("timeout 60 precord -q --unwind-threads 2 -p {} sh script", server.pid()));
        let rows = sandbox.csv("processes");
        let [parent, old, new] = &rows[..] else { panic!("{rows:?}") };
        assert_eq!(
            (&old["command"], &old["ppid"], &old["exit"]),
            ("server: writer", &parent["pid"], "running")
        );
        assert_eq!((&new["command"], &new["title"]), (&parent["command"], "server: client token=***"));
        assert!(!old["age_ns"].is_empty() && new["age_ns"].is_empty() && names_on_chain(&rows).is_empty());
    }
}

#[test]
fn idle_processes_are_still_known_after_their_segment_was_dropped() {
    let sandbox = sandbox!(user);
    let server = start_server(&sandbox);
    sandbox.ok(&format!("precord -q --keep-last 200ms -p {} sleep 1", server.pid()));
    let rows = sandbox.csv("processes");
    // Only the first segment has the ages.
    assert_eq!((&rows[1]["command"], &rows[1]["depth"], &rows[1]["age_ns"]), ("server: writer", "1", ""));
}
