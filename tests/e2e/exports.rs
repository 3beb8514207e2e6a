//! Files that are made for other tools and other people: their names, their size, and what private data they reveal.

use std::io::Read;

use crate::crafted::{Crafted, MS, service};
use crate::machine::perf_can_sample;
use crate::sandbox::Sandbox;

/// The file's contents as text, decompressed if the file is gzipped.
fn contents(sandbox: &Sandbox, name: &str) -> String {
    let bytes = std::fs::read(sandbox.path(name)).unwrap();
    let mut unzipped = Vec::new();
    let is_gzip = flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut unzipped).is_ok();
    String::from_utf8_lossy(if is_gzip { &unzipped } else { &bytes }).into_owned()
}

#[test]
fn a_file_extension_selects_its_format_or_is_refused() {
    let sandbox = service().in_sandbox();
    for (name, format) in
        [("a.pb.gz", "pprof"), ("a.PROF", "pprof"), ("a.collapsed", "folded"), ("a.v2", "table")]
    {
        sandbox.ok(&format!("preport -o {name} && preport --format {format} | cmp - {name}"));
    }
    for (arguments, phrase) in [
        ("-o out.pdf", ".html or .svg"),
        ("diff precord.data precord.data -o out.png", ".svg"),
        ("-o out.json.gz", "compressor"),
        ("threads -o out.pb.gz", "table, csv or json"),
    ] {
        sandbox.fails(&format!("preport {arguments}"), 2, &[phrase]);
    }
    assert_eq!(sandbox.ok("find . -name 'out.*'"), "");
}

#[test]
fn firefoxs_tables_give_back_each_threads_stacks() {
    let sandbox = service().in_sandbox();
    let profile: serde_json::Value = serde_json::from_str(&sandbox.ok("preport --format firefox")).unwrap();
    let mut found = std::collections::BTreeMap::new();
    for thread in profile["threads"].as_array().unwrap() {
        let at = |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
        for sample in 0..thread["samples"]["length"].as_u64().unwrap() {
            let rows =
                std::iter::successors(at("samples", "stack", sample), |row| at("stackTable", "prefix", *row));
            let name = |row| {
                let function = at("frameTable", "func", at("stackTable", "frame", row)?)?;
                thread["stringArray"][at("funcTable", "name", function)? as usize].as_str()
            };
            let mut names: Vec<_> =
                rows.map(|row| name(row).unwrap()).chain(thread["name"].as_str()).collect();
            names.reverse();
            let weight = thread["samples"]["weight"][sample as usize].as_f64().unwrap();
            *found.entry(names.join(";") + ";").or_insert(0.0) += weight * MS as f64;
        }
    }
    assert_eq!(found, sandbox.folded("").0.into_iter().collect());
}

/// Runs `preport` with its memory limited to 500 MB, and returns the last bytes of its output.
#[track_caller]
fn within_500_mb(sandbox: &Sandbox, arguments: &str) -> String {
    sandbox.ok(&format!("ulimit -d 500000; preport {arguments} > out && tail -c 20 out"))
}

#[test]
fn a_long_name_at_every_depth_costs_little_memory() {
    let name = "f".repeat(16_000);
    let sandbox = Crafted::clock().thread(1, "app").recurse(&name, 1500).in_sandbox();
    for view in ["", "--reverse", "diff precord.data precord.data"] {
        assert!(within_500_mb(&sandbox, &format!("{view} --format svg")).contains("</svg>"));
    }
    assert!(within_500_mb(&sandbox, "--format firefox").ends_with("]}\n"));
    within_500_mb(&sandbox, "--format pprof");
    assert!(contents(&sandbox, "out").contains(&name));
}

#[test]
fn a_profile_over_the_frame_limit_is_refused_before_the_output_is_touched() {
    let stack = ["f"; 9000];
    let mut copies = Crafted::clock().thread(0, "app").sample(0, &stack, 1, MS);
    for tid in 1..=2000 {
        copies = copies.thread(tid, format!("thread{tid}")).repeat_last_sample();
    }
    let sandbox = copies.in_sandbox();
    for view in ["--format svg", "--format folded", "--format firefox", "-g"] {
        sandbox.fails(&format!("ulimit -d 500000; preport {view}"), 1, &["limit of 16,000,000 frames"]);
    }
    sandbox.write("kept.svg", "earlier");
    sandbox.fails("preport -o kept.svg", 1, &["limit of 16,000,000 frames", "--time"]);
    assert_eq!(sandbox.read("kept.svg"), "earlier");
    assert!(within_500_mb(&sandbox, "--format svg --split none").contains("</svg>"));
}

/// The outputs that people pass on to others.
const EXPORTS_FOR_SHARING: [&str; 7] = [
    "--format svg",
    "--format pprof",
    "--format firefox",
    "--format folded",
    "--format script",
    "timeline --format svg",
    "diff precord.data precord.data --format svg",
];

#[test]
fn shared_files_name_only_the_program_unless_asked() {
    let mut crafted =
        Crafted::clock().thread(100, "app serve acme").run("main", 50).thread(101, "GC Thread").run("gc", 50);
    crafted.arguments = vec!["--customer=acme".into()];
    let sandbox = crafted.in_sandbox();
    for export in EXPORTS_FOR_SHARING {
        sandbox.ok(&format!("preport {export} > plain && preport {export} --with-args > full"));
        let plain = contents(&sandbox, "plain");
        let full = contents(&sandbox, "full");
        assert!(plain.contains("app") && plain.contains("GC Thread") && !plain.contains("acme"), "{export}");
        assert!(full.contains("app serve acme"), "{export}");
    }
    assert!(sandbox.ok("preport --format svg --with-args").contains("/nowhere/app --customer=acme"));
    assert!(sandbox.ok("preport").starts_with("/nowhere/app --customer=acme\n"));
}

#[test]
fn recordings_and_counts_mask_secrets_but_the_program_gets_them() {
    let sandbox = sandbox!();
    // The script prints its first argument, puts the password in its thread name, and runs long enough to be sampled.
    let job = r#"
        echo "$1"
        printf 'j pwd=%s' "${1#*=}" > /proc/$$/comm
        while [ $((i += 1)) -lt 30000 ]; do :; done"#;
    sandbox.write("job", job);
    let command = "sh job --password=hunter22 https://me:hunter22@example.org";
    assert_eq!(sandbox.ok(&format!("precord {command}")), "--password=hunter22\n");
    let shown = sandbox.ok("preport; preport info --format json; preport --with-args --format firefox");
    assert!(shown.contains("--password=***") && shown.contains("j pwd=***") && !shown.contains("hunter"));
    let counts = sandbox.run(&format!("pstat -e task-clock {command}")).err;
    assert!(counts.contains("--password=***") && !counts.contains("hunter"), "{counts}");
}

#[test]
fn a_perf_data_is_masked_and_shared_by_its_programs_name() {
    needs!(perf_can_sample("cpu-clock"), "perf");
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    sandbox.ok("perf record -q -e cpu-clock --no-bpf-event -o perf.data ./deep 1 '50 --token=hunter22'");
    let shown = sandbox.ok("preport pack perf.data -o packed && preport info packed && preport perf.data");
    assert!(shown.contains("--token=***") && !shown.contains("hunter"), "{shown}");
    assert!(sandbox.ok("preport perf.data --format svg").contains(">./deep: cpu-clock"));
}
