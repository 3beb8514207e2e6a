//! Reading perf's recordings, and exporting to other tools' formats.

use std::collections::BTreeMap;
use std::io::Read;

use crate::answers::find;
use crate::crafted::service;
use crate::machine::{has, perf_can_sample};
use crate::sandbox::{Sandbox, wait_until};
use crate::terminal::Terminal;

/// Sorted lines of event, pid, tid, samples and period, with tabs between them.
fn counts_by_thread(sandbox: &Sandbox) -> Vec<String> {
    #[derive(Default)]
    struct Sums {
        samples: u64,
        period: u64,
    }
    let mut by_thread = BTreeMap::<String, Sums>::new();
    for row in sandbox.csv("--sort pid,tid") {
        let sums = by_thread.entry([&row["event"], &row["pid"], &row["tid"]].join("\t")).or_default();
        sums.samples += row["samples"].parse::<u64>().unwrap();
        sums.period += row["period"].parse::<u64>().unwrap();
    }
    by_thread.iter().map(|(thread, sums)| format!("{thread}\t{}\t{}", sums.samples, sums.period)).collect()
}

/// PERF_DATA_SAMPLES names a folder of `NAME.data`, most with a `NAME.expected.tsv` of perf's own counts.
#[test]
fn public_recordings_give_perfs_counts() {
    let folder = std::path::PathBuf::from(std::env::var_os("PERF_DATA_SAMPLES").unwrap_or_default());
    needs!(folder.is_dir(), "a folder of recordings in PERF_DATA_SAMPLES");
    let sandbox = Sandbox::new();
    let mut compared = 0;
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|ending| ending == "data")) {
        sandbox.write("perf.data", std::fs::read(&path).unwrap());
        let found = counts_by_thread(&sandbox);
        assert!(!found.is_empty() && sandbox.info()["finished"] == true, "{path:?}");
        assert_eq!(
            sandbox.ok("cat perf.data | preport - --format folded"),
            sandbox.ok("preport --format folded"),
            "{path:?}"
        );
        if let Ok(expected) = std::fs::read_to_string(path.with_extension("expected.tsv")) {
            let mut expected: Vec<_> = expected.lines().skip(1).collect();
            expected.sort_unstable();
            assert_eq!(found, expected, "{path:?}");
            compared += 1;
        }
    }
    assert!(compared > 0);
}

const PERF: &str = "perf record -q --no-bpf-event -N -F 999 -o perf.data";

#[test]
fn fresh_recordings_give_perf_reports_counts() {
    let sandbox = sandbox!();
    needs!(perf_can_sample("cpu-clock"), "perf");
    sandbox.build("split.c");
    for options in [
        "-e cpu-clock -g",
        "-e cpu-clock --call-graph dwarf",
        "-e cpu-clock -z --call-graph dwarf",
        "-e cpu-clock,task-clock",
        "-e cpu-clock -o - --call-graph dwarf",
    ] {
        let piped = if options.contains("-o -") { "> perf.data" } else { "" };
        sandbox.ok(&format!("rm -f perf.data; {PERF} {options} sh -c './split 0.3 >&2' {piped}"));
        let columns = "--no-inline --no-children -g none -t , --fields sample,sym";
        let perf_counts = sandbox.ok(&format!("perf report -i perf.data --stdio {columns} --dsos split"));
        let perf_counts: Vec<_> = perf_counts
            .lines()
            .filter_map(|line| line.split_once(",[.] "))
            .map(|(samples, name)| (name.trim(), samples.trim()))
            .filter(|(name, _)| ["parse", "compress", "checksum"].contains(name))
            .collect();
        let preport_rows = sandbox.csv("--no-inline --sort sym --dso split --no-children");
        assert!(perf_counts.len() >= 3, "{options}");
        for (name, samples) in perf_counts {
            find(&preport_rows, &[("sym", name), ("samples", samples)]);
        }
        if options.contains("dwarf") {
            sandbox.folded("").assert_chain(";compress;", ";writer;compress;", 99.0);
        }
    }
}

#[test]
fn what_perf_lost_is_counted_once() {
    let sandbox = sandbox!();
    needs!(perf_can_sample("cpu-clock"), "perf");
    sandbox.build("faults.c");
    let work = "sh -c 'kill -STOP $PPID; ./faults 2; kill -CONT $PPID' > /dev/null";
    sandbox.ok(&format!(
        "perf record -q --no-bpf-event -N -e page-faults:u -c 1 -m 8 --call-graph dwarf {work}"
    ));
    let info = sandbox.info();
    let kept = info["samples"].as_u64().unwrap();
    let lost = info["lost_samples"].as_u64().unwrap();
    assert!(lost > 2500 && (3000..4000).contains(&(kept + lost)), "{info}");
    assert!(!sandbox.ok("preport").contains("skipped"));
}

#[test]
fn a_perf_data_is_packed_small_and_never_named_by_another_build() {
    let sandbox = sandbox!();
    needs!(perf_can_sample("cpu-clock"), "perf");
    sandbox.build("deep.c");
    sandbox.ok(&format!("{PERF} -e cpu-clock --call-graph dwarf ./deep 2 300"));
    sandbox.ok(&format!("{PERF} -e cpu-clock -o - ./deep 2 50 > piped"));
    sandbox.ok("preport pack -o packed");
    let size = |name| sandbox.path(name).metadata().unwrap().len();
    assert!(
        size("packed") * 50 < size("perf.data") && sandbox.ok("preport info").contains("records skipped: ")
    );
    sandbox.ok("mkdir old; mv deep old");
    sandbox.build_with("deep.c", "deep", "cc -O1 -g -Wl,--build-id");
    let top = |arguments| sandbox.csv(arguments)[0]["sym"].to_owned();
    assert!(top("perf.data").starts_with("deep+0x") && top("piped").starts_with("deep+0x"));
    assert_eq!([top("packed"), top("perf.data --symfs old")], ["leaf"; 2]);
}

#[test]
fn a_recording_whose_perf_was_killed_is_read_as_far_as_it_goes() {
    let sandbox = sandbox!();
    needs!(perf_can_sample("cpu-clock"), "perf");
    sandbox.build("deep.c");
    let perf = sandbox.start(&format!("{PERF} -e cpu-clock --call-graph dwarf ./deep 2 999999"));
    wait_until("perf has written", || {
        sandbox.path("perf.data").metadata().is_ok_and(|file| file.len() > 1 << 20)
    });
    drop(perf);
    assert!(sandbox.info()["finished"] == false && sandbox.note("", "unfinished").is_some());
    sandbox.folded("").assert_chain(";leaf;", ";main;descend;", 99.0);
}

#[test]
fn perf_data_that_cannot_be_read_says_what_it_is() {
    let sandbox = Sandbox::new();
    sandbox.write("big", [&b"2ELIFREP"[..], &[0; 200]].concat());
    sandbox.write("cut", b"PERFILE2\x68\0\0\0\0\0\0\0\x01");
    sandbox.fails("preport big", 1, &["big-endian"]);
    sandbox.fails("preport cut", 1, &["perf.data", "header"]);
}

#[test]
fn pprof_is_gzipped_and_is_not_written_to_a_terminal() {
    let sandbox = service().in_sandbox();
    sandbox.ok("preport --format pprof -o profile.pb.gz");
    let mut raw = Vec::new();
    flate2::read::GzDecoder::new(&std::fs::read(sandbox.path("profile.pb.gz")).unwrap()[..])
        .read_to_end(&mut raw)
        .unwrap();
    assert!(raw.windows(11).any(|bytes| bytes == b"nanoseconds"));
    let mut terminal = Terminal::run(&sandbox, "preport --format pprof", 120, 10);
    assert!(terminal.finish() == Some(1) && terminal.screen().contains("-o"));
}

#[test]
fn pprof_reads_our_numbers() {
    needs!(has("go"), "go");
    let sandbox = service().in_sandbox();
    sandbox.ok("preport --format pprof -o profile.pb.gz");
    let words = |arguments: &str| {
        sandbox
            .ok(&format!("go tool pprof -unit ms {arguments} profile.pb.gz"))
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    let top = words("-top");
    assert!(
        top.contains("of 2000ms total")
            && top.contains("900ms 45.00% hash")
            && top.contains("700ms 35.00% walk"),
        "{top}"
    );
    assert!(words("-top -lines -tagfocus thread=worker-2").contains("300ms 15.00% hash /nowhere/app.c:70"));
}

#[test]
fn inferno_folds_our_script_into_our_own_stacks() {
    use inferno::collapse::Collapse;
    let sandbox = crate::recordings::split();
    let mut folded = Vec::new();
    inferno::collapse::perf::Folder::default()
        .collapse(sandbox.ok("preport --format script").as_bytes(), &mut folded)
        .unwrap();
    let sorted = |text: &str| text.lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(sorted(&String::from_utf8(folded).unwrap()), sorted(&sandbox.ok("preport --format folded")));
}

#[test]
fn the_firefox_tables_are_consistent_and_hold_our_numbers() {
    let sandbox = service().in_sandbox();
    let profile: serde_json::Value = serde_json::from_str(&sandbox.ok("preport --format firefox")).unwrap();
    let mut by_function = BTreeMap::<_, f64>::new();
    for thread in profile["threads"].as_array().unwrap() {
        for name in ["samples", "stackTable", "frameTable", "funcTable", "resourceTable"] {
            let table = thread[name].as_object().unwrap();
            let mut columns = table.values().filter_map(|column| column.as_array());
            assert!(columns.all(|column| column.len() == table["length"]), "{name}");
        }
        let index = |value: &serde_json::Value| value.as_u64().unwrap() as usize;
        let samples = &thread["samples"];
        for sample in 0..index(&samples["length"]) {
            let stack = index(&samples["stack"][sample]);
            let frame = index(&thread["stackTable"]["frame"][stack]);
            let function = index(&thread["frameTable"]["func"][frame]);
            let name = thread["stringArray"][index(&thread["funcTable"]["name"][function])].as_str().unwrap();
            *by_function.entry(name).or_default() += samples["weight"][sample].as_f64().unwrap();
        }
    }
    assert_eq!(
        by_function,
        [("hash", 900.0), ("parse", 600.0), ("read", 100.0), ("sweep", 300.0), ("walk", 100.0)].into()
    );
}
