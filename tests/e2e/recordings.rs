//! Reports of the recordings in testdata/, which need no perf events.

use std::fs;

use crate::sandbox::{Sandbox, closed_pipe, testdata};
use crate::terminal::Terminal;

/// A sandbox whose `precord.data` is a stored recording of the command `./split 1`.
pub fn split() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::copy(testdata("v1/split-x86_64.data"), sandbox.path("precord.data")).unwrap();
    sandbox
}

/// Checks that `found` equals the file `name` in testdata/. With UPDATE_EXPECTED set, the file is rewritten instead.
#[track_caller]
pub fn assert_expected(found: &str, name: &str) {
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        fs::write(testdata(name), found).unwrap();
    }
    let expected = fs::read_to_string(testdata(name)).unwrap();
    assert!(
        found == expected,
        "{name} differs; if that is meant, run with UPDATE_EXPECTED=1. Found:\n{found}"
    );
}

#[test]
fn every_stored_recording_gives_its_expected_reports() {
    let sandbox = Sandbox::new();
    for version in 1..=precord_format::VERSION {
        let files = fs::read_dir(testdata(&format!("v{version}"))).unwrap();
        let files = files.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let names: Vec<_> = files.filter_map(|name| Some(name.strip_suffix(".data")?.to_owned())).collect();
        assert!(!names.is_empty());
        for name in names {
            sandbox.copy(&format!("v{version}/{name}.data"));
            assert_expected(
                &sandbox.ok(&format!("preport {name}.data --sort tid,cpu,dso,sym,srcline --format csv")),
                &format!("v{version}/{name}.csv"),
            );
            assert_expected(
                &sandbox.ok(&format!("preport - --format folded < {name}.data")),
                &format!("v{version}/{name}.folded"),
            );
        }
    }
}

#[test]
fn the_table_groups_by_thread_and_agrees_with_csv_and_json() {
    let sandbox = split();
    let table = sandbox.ok("preport --sort tid,sym");
    let threads: Vec<_> = table.lines().filter_map(|line| Some(line.split_once(" (tid ")?.0)).collect();
    assert_eq!(threads[..3], ["reader", "writer", "janitor"]);

    assert!(
        sandbox
            .ok("preport --sort tid,sym --format csv")
            .starts_with("event,tid,comm,sym,samples,period,self_percent,total_percent\n")
    );
    let (csv, json) = (sandbox.csv("--sort tid,sym"), sandbox.json("--sort tid,sym"));
    let lines: Vec<_> =
        table.lines().filter(|line| line.trim_start().starts_with(char::is_numeric)).collect();
    assert_eq!((lines.len(), json["rows"].as_array().unwrap().len()), (csv.len(), csv.len()));
    for ((line, row), object) in lines.iter().zip(&csv).zip(json["rows"].as_array().unwrap()) {
        let shown: f64 = line.split('%').next().unwrap().trim().parse().unwrap();
        assert!(
            line.ends_with(&row["sym"]) && (shown - row.number("self_percent")).abs() < 0.006,
            "{line} {row:?}"
        );
        assert!(
            object["sym"] == row["sym"]
                && object["period"] == row.number("period")
                && object["total_percent"] == row.number("total_percent")
        );
    }
}

#[test]
fn every_mix_of_keys_adds_up_to_the_whole() {
    let sandbox = split();
    let period = sandbox.info()["events"][0]["period"].as_f64().unwrap();
    for keys in
        ["tid", "pid,cpu", "'Symbol, DSO'", "sym,tid", "comm,tid,srcfile", "time,comm", "host,file,state"]
    {
        assert_eq!(
            sandbox.csv(&format!("-s {keys}")).iter().map(|row| row.number("period")).sum::<f64>(),
            period,
            "{keys}"
        );
    }
    assert_eq!(sandbox.folded("").sum(|_| true), period);
}

#[test]
fn the_flame_graph_is_the_same_each_time_and_has_the_real_unit() {
    let sandbox = split();
    sandbox.ok("preport --flamegraph a.svg && preport --flamegraph b.svg && cmp a.svg b.svg");
    let svg = sandbox.read("a.svg");
    assert!(
        svg.contains("<title>compress (")
            && (svg.contains(" ms, ") || svg.contains(" µs, "))
            && svg.contains("split: cpu-clock")
    );
    sandbox.fails("preport -q --flamegraph precord.data", 1, &["it is a recording"]);
}

#[test]
fn a_timeline_and_a_flame_graph_each_go_to_their_own_file() {
    let sandbox = split();
    sandbox.ok("preport timeline -o timeline.svg --flamegraph flame.svg");
    sandbox.ok("preport --flamegraph alone.svg && cmp flame.svg alone.svg");
    sandbox.ok("preport timeline --svg alone.svg && cmp timeline.svg alone.svg");
}

#[test]
fn tables_fit_the_terminal_and_obey_no_color() {
    let sandbox = split();
    for (variable, has_colour) in [("", true), ("NO_COLOR=1", false)] {
        let mut terminal = Terminal::run(&sandbox, &format!("{variable} preport"), 50, 20);
        assert_eq!(terminal.finish(), Some(0));
        assert!(
            terminal.screen().starts_with("./split 1\n") && terminal.screen().contains("  parse\n"),
            "{}",
            terminal.screen()
        );
        assert!((0..20).all(|row| !terminal.parser.screen().row_wrapped(row)));
        assert_eq!(terminal.written.contains(&0x1b), has_colour);
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = split();
    for format in ["table", "csv", "json", "folded"] {
        let output =
            sandbox.command(&format!("preport -q --format {format}")).stdout(closed_pipe()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn the_error_for_a_file_that_is_not_a_recording_says_what_it_is() {
    let sandbox = Sandbox::new();
    sandbox.write("empty", "");
    sandbox.write("notes", "Dear diary, today the program was slow again.");
    sandbox.fails("preport", 1, &["no precord.data", "precord ./app"]);
    sandbox.fails("preport empty", 1, &["it is empty"]);
    sandbox.fails("preport notes", 1, &["Dear dia"]);
    sandbox.fails("preport .", 1, &["directory"]);
    sandbox.fails("preport missing", 1, &["missing", "No such file"]);
    sandbox.fails("preport --sort symm", 2, &["did you mean sym"]);
}
