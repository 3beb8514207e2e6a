//! Each view, on a recording whose answers are known exactly.

use crate::answers::{Row, find, parse_csv};
use crate::crafted::{Crafted, MS, service};
use crate::machine::has;
use crate::sandbox::{Sandbox, closed_pipe};

/// Returns the report's CSV rows. Checks that JSON has the same rows, and that the table shows each `name_column`.
#[track_caller]
fn rows(sandbox: &Sandbox, arguments: &str, name_column: &str) -> Vec<Row> {
    let (csv, json, table) =
        (sandbox.csv(arguments), sandbox.json(arguments), sandbox.ok(&format!("preport {arguments}")));
    assert_eq!(json["rows"].as_array().unwrap().len(), csv.len());
    for (row, object) in csv.iter().zip(json["rows"].as_array().unwrap()) {
        for (column, text) in &row.0 {
            let is_same = match &object[column] {
                serde_json::Value::Null => text.is_empty(),
                serde_json::Value::Number(number) => number.as_f64() == text.parse().ok(),
                other => other.to_string().trim_matches('"') == text,
            };
            assert!(is_same, "{column}: {row:?} {object}");
        }
        assert!(table.contains(&row[name_column]), "{row:?}\n{table}");
    }
    csv
}

/// The named columns of each row, joined by spaces.
fn columns(rows: &[Row], names: &[&str]) -> Vec<String> {
    rows.iter().map(|row| names.iter().map(|name| &row[*name]).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn filters_mean_the_same_in_every_view() {
    let sandbox = service().in_sandbox();
    for (filter, milliseconds) in [
        ("--tid 102", 600),
        ("--pid 100 --comms 'worker-1, worker-2'", 1200),
        ("--cpu 1", 1200),
        ("--time 0.45s..700ms", 250),
        ("--time 1.9..", 100),
        ("--focus '^(walk|read)$'", 800),
        ("--ignore work --dsos app", 500),
        ("--symbols hash,read", 1000),
        ("--hide 'hash|parse' -S walk", 700),
    ] {
        let sum = |view: &str, column| {
            sandbox.csv(&format!("{view} {filter}")).iter().map(|row| row.number(column)).sum::<f64>()
        };
        let found = [
            sum("", "period"),
            sum("threads", "running_ns"),
            sum("timeline", "period"),
            sandbox.folded(filter).sum(|_| true),
        ];
        assert_eq!(found, [(milliseconds * MS) as f64; 4], "{filter}");
        assert!(
            sandbox
                .ok(&format!("preport {filter}"))
                .contains(&format!("the filters keep {:.1}%", milliseconds as f64 / 20.0))
        );
    }
}

#[test]
fn perf_reports_options_and_row_limits_work() {
    let sandbox = service().in_sandbox();
    assert_eq!(
        columns(&rows(&sandbox, "--stdio -n --no-children -s symbol --top 2", "sym"), &["sym", "samples"]),
        ["hash 900", "parse 600"]
    );
    assert_eq!(
        columns(&rows(&sandbox, "--children -s sym --percent-limit 35%", "sym"), &["sym", "total_percent"]),
        ["work 75.0000", "hash 45.0000", "walk 35.0000"]
    );
    assert_eq!(
        columns(&rows(&sandbox, "-s time --interval 1s", "event"), &["time", "samples"]),
        ["0 1000", "1 1000"]
    );
    assert_eq!(&rows(&sandbox, "-s srcline", "srcline")[0]["srcline"], "/nowhere/app.c:70");
    assert_eq!(&sandbox.csv("--tid 100 --percentage relative -s sym")[0]["self_percent"], "80.0000");
    assert!(sandbox.ok("preport --header").contains("Machine   alpha"));
}

#[test]
fn callers_and_callees_count_recursion_once() {
    let sandbox = service().in_sandbox();
    let of =
        |name| columns(&rows(&sandbox, &format!("callers {name}"), "sym"), &["relation", "sym", "samples"]);
    assert_eq!(of("parse"), ["caller load 400", "caller work 200", "total parse 600", "self parse 600"]);
    assert_eq!(of("walk"), ["caller work 700", "total walk 700", "self walk 100", "callee hash 600"]);
}

#[test]
fn call_trees_go_down_and_up() {
    let sandbox = service().in_sandbox();
    let tree =
        |arguments| columns(&rows(&sandbox, arguments, "sym"), &["depth", "sym", "repeats", "samples"]);
    assert_eq!(
        tree("-g caller --comm worker-1"),
        ["0 worker-1 1 900", "1 work 1 900", "2 walk 3 700", "5 hash 1 600", "2 parse 1 200"]
    );
    assert_eq!(tree("-g graph,25,callee"), ["0 hash 1 900", "1 walk 3 600", "4 work 1 600", "0 parse 1 600"]);
    assert!(sandbox.ok("preport -g precord.data").contains("├─walk ×3"));

    let mut twigs = service();
    for twig in 0..50 {
        twigs = twigs.run(&format!("work>sweep>twig{twig}"), 1);
    }
    let twigs = twigs.in_sandbox();
    for (arguments, rows, is_pruned) in
        [("-g", 16, true), ("-g --top 30", 16, true), ("-g --top 0", 66, false)]
    {
        assert_eq!(twigs.csv(arguments).len(), rows, "{arguments}");
        assert_eq!(twigs.note(arguments, "pruned").is_some(), is_pruned, "{arguments}");
    }
    assert!(twigs.ok("preport -g --top 3").contains("further rows are left out"));
    assert!(twigs.ok("preport -g").contains("under 1% are"));
    assert!(twigs.ok("preport -g --comm worker-1").contains("under 1% of this tree are"));
    let mut even = Crafted::clock().thread(1, "app");
    for leaf in 0..50 {
        even = even.run(&format!("main>leaf{leaf}"), 2);
    }
    assert_eq!(even.in_sandbox().csv("-g callee --top 10").len(), 10);
}

#[test]
fn a_reused_tid_is_another_thread_and_pools_merge() {
    let sandbox = service().in_sandbox();
    let threads = columns(
        &rows(&sandbox, "threads", "comm"),
        &["tid", "comm", "start", "cpu-clock_percent", "top_functions"],
    );
    assert_eq!(
        threads[..2],
        ["101 worker-1 0.5 45.0000 67% hash, 22% parse, 11% walk", "100 app 0 25.0000 80% parse, 20% read"]
    );
    assert_eq!(threads[2..], ["102 worker-2 1.4 15.0000 100% hash", "102 cleaner 1.7 15.0000 100% sweep"]);
    assert_eq!(
        columns(&rows(&sandbox, "threads --merge", "comm"), &["comm", "threads", "imbalance"]),
        ["worker-* 2 1.5000", "app 1 ", "cleaner 1 "]
    );
}

#[test]
fn events_stand_side_by_side_with_the_ratios_that_their_samples_support() {
    let crafted = Crafted::of(&["cycles", "instructions"]).thread(1, "app");
    let crafted = crafted
        .sample(0, &["slow"], 300, 1000)
        .sample(1, &["slow"], 50, 3000)
        .sample(0, &["rare"], 100, 1000)
        .sample(1, &["rare"], 5, 3000);
    let sandbox = crafted.in_sandbox();
    assert_eq!(
        columns(
            &rows(&sandbox, "--group -s sym", "sym"),
            &["sym", "cycles_percent", "instructions_period", "IPC"]
        ),
        ["slow 75.0000 150000 0.5000", "rare 25.0000 15000 "]
    );
    assert!(sandbox.ok("preport").contains("cycles  instructions   IPC"));
    for apart in ["--sort time", "--sort tid,sym", "-n"] {
        assert!(!sandbox.ok(&format!("preport {apart}")).contains("IPC"), "{apart}");
    }
    assert_eq!(
        columns(&sandbox.csv("-s sym"), &["event", "sym"]),
        ["cycles slow", "cycles rare", "instructions slow", "instructions rare"]
    );
    assert_eq!(sandbox.folded("--event INSTRUCTIONS").sum(|_| true), 165_000.0);
}

#[test]
fn the_timeline_finds_the_slow_stretch() {
    let mut crafted = Crafted::clock().thread(1, "<b>app").run("idle", 10);
    crafted.now = 1200 * MS;
    let mut crafted = crafted.run("stall", 300);
    crafted.now = 2000 * MS;
    let sandbox = crafted.in_sandbox();
    assert_eq!(
        columns(&rows(&sandbox, "timeline --interval 500ms", "comm"), &["start", "end", "samples"]),
        ["0 0.5 10", "0.5 1 0", "1 1.5 300", "1.5 2 0"]
    );
    let text = sandbox.ok("preport timeline --interval 100ms");
    assert!(text.contains("▁···········███·····") && text.contains("--time 1.2..1.5"), "{text}");
    assert!(sandbox.ok("preport timeline --format svg").contains("&lt;b&gt;app-1"));
}

#[test]
fn annotate_shows_lines_and_instructions_and_packs_them_only_when_asked() {
    let sandbox = sandbox!();
    sandbox.copy("workloads/deep.c");
    sandbox.ok("touch -d yesterday deep.c; cc -O2 -g -Wl,--build-id -o deep deep.c && precord ./deep 1 150");
    // In deep.c, lines 9 to 11 are the loop in `leaf`, and line 19 is the call in `descend`.
    let in_the_loop = |rows: &[Row]| {
        rows.iter()
            .filter(|row| ["9", "10", "11"].contains(&&row["line"]))
            .map(|row| row.number("self_percent"))
            .sum::<f64>()
    };
    for arguments in ["annotate leaf", "annotate --asm leaf"] {
        assert!(in_the_loop(&sandbox.csv(arguments)) > 80.0, "{arguments}");
    }
    assert!(find(&sandbox.csv("annotate descend"), &[("line", "19")]).number("total_percent") > 80.0);
    assert!(
        find(&sandbox.csv("annotate descend --hide leaf"), &[("line", "19")]).number("self_percent") > 80.0
    );
    let both =
        |file: &str| sandbox.ok(&format!("preport annotate leaf {file}; preport annotate --asm leaf {file}"));
    let before = both("");
    assert!(
        before.contains("x = x * 6364136223846793005UL + 1;")
            && (before.contains("mul") || before.contains("madd"))
            && !before.contains("newer")
    );

    sandbox.ok("preport pack --with-code -o with && preport pack -o without && touch -d tomorrow deep.c");
    assert!(sandbox.note("annotate leaf", "stale_source").is_some());
    sandbox.ok("mkdir moved; mv deep.c moved; rm deep");
    assert_eq!(both("with"), before);
    assert!(
        !both("without").contains("6364136223846793005UL")
            && in_the_loop(&sandbox.csv("annotate leaf without")) > 80.0
    );
    assert!(sandbox.ok("preport annotate leaf without --source-dir moved").contains("6364136223846793005UL"));
}

#[test]
fn flame_graphs_split_reverse_and_name_their_filters() {
    let sandbox = service().in_sandbox();
    let svg = |arguments: &str| sandbox.ok(&format!("preport --format svg {arguments}"));
    assert!(
        svg("--split tid").contains("<title>cleaner-102 (300 ms, 15.00%)")
            && !svg("--split none").contains("cleaner")
    );
    assert!(svg("--reverse").contains("<title>hash (900 ms, 45.00%)"));
    assert!(svg("--focus work").contains(">/nowhere/app: cpu-clock --focus work<"));
}

/// A recording with the given times in `parse` and `hash`, and the given sampling period. All are in milliseconds.
fn version(parse: u64, hash: u64, period: u64) -> Vec<u8> {
    let crafted =
        Crafted::clock().thread(1, "app").sample(0, &["main", "parse"], parse / period, period * MS);
    crafted.sample(0, &["main", "hash"], hash / period, period * MS).bytes()
}

#[test]
fn diff_compares_absolute_cost_whatever_the_rate() {
    let sandbox = Sandbox::new();
    for (name, bytes) in [
        ("old", version(2000, 2000, 1)),
        ("coarse", version(2040, 1980, 4)),
        ("new", version(3000, 2010, 1)),
        ("gone", version(2000, 0, 1)),
    ] {
        sandbox.write(name, bytes);
    }
    let of = |arguments: &str| {
        columns(
            &rows(&sandbox, &format!("diff {arguments}"), "sym"),
            &["sym", "change_percent", "significant"],
        )
    };
    assert_eq!(of("old coarse"), ["parse 1.0000 false", "hash -0.5000 false"]);
    assert_eq!(of("-i old -i coarse"), of("old coarse"));
    sandbox.fails("preport diff -i old new", 2, &["which is the old"]);
    assert_eq!(of("old new"), ["parse 25.0000 true", "hash 0.2500 false"]);
    assert!(of("old new --normalize").contains(&"hash -9.8802 true".into()));
    assert_eq!(of("old,new gone,coarse")[0], "hash -22.5305 false");
    assert!(
        sandbox.note("diff old new", "single_runs").is_some()
            && sandbox.note("diff old old --vs new new", "single_runs").is_none()
    );

    for (arguments, status) in
        [("old new --fail-above 10", 3), ("old new --fail-above 24", 0), ("new old --fail-above 0", 0)]
    {
        assert_eq!(sandbox.run(&format!("preport diff {arguments}")).status, status, "{arguments}");
    }
    assert!(
        sandbox.ok("preport diff old gone --flamegraph -").contains("<title>hash [2.00 s → 0] (2,000 ms")
    );
    sandbox.write("faults", Crafted::of(&["page-faults"]).thread(1, "app").run("main", 9).bytes());
    sandbox.fails("preport diff old faults", 1, &["page-faults", "cpu-clock", "different events"]);
}

#[test]
fn diff_skips_an_event_without_samples_and_fails_even_if_nobody_reads_it() {
    let sandbox = Sandbox::new();
    for (name, samples) in [("old", 1000), ("new", 2000)] {
        let hybrid = Crafted::of(&["atom/cycles/", "core/cycles/"]).thread(1, "app");
        sandbox.write(name, hybrid.sample(1, &["parse"], samples, 1000).bytes());
    }
    let status =
        sandbox.command("preport diff old new --fail-above 10 2> /dev/null").stdout(closed_pipe()).status();
    assert_eq!(status.unwrap().code(), Some(3));
}

#[test]
fn a_threads_number_is_not_taken_for_a_count_in_reversed_stacks() {
    let sandbox = Crafted::clock().thread(1, "Worker 1").run("main>parse", 2).in_sandbox();
    let folded = ["", "--reverse"].map(|option| sandbox.ok(&format!("preport -q --format folded {option}")));
    assert_eq!(folded, ["Worker 1;main;parse 2000000\n", "parse;main;Worker 1_ 2000000\n"]);
}

#[test]
fn several_files_merge() {
    let sandbox = service().in_sandbox();
    let mut other = Crafted::clock().thread(100, "app").run("main>load>parse", 2000);
    other.host = "beta".into();
    sandbox.write("other", other.bytes());
    assert_eq!(
        columns(
            &rows(&sandbox, "precord.data other -s host,file", "file"),
            &["host", "file", "self_percent"]
        ),
        ["alpha precord.data 50.0000", "beta other 50.0000"]
    );
    assert_eq!(
        &parse_csv(&sandbox.ok("preport -i other - --format csv < precord.data"))[0]["samples"],
        "2400"
    );
}

#[test]
fn a_query_that_matches_nothing_gets_one_line_with_the_near_matches() {
    let sandbox = service().in_sandbox();
    for (arguments, status, phrase) in [
        ("callers prase", 1, "did you mean parse?"),
        ("annotate Hash", 1, "did you mean hash?"),
        ("--tid 103", 1, "102 (worker-2)"),
        ("--comm wroker-1", 1, "did you mean worker-1"),
        ("--dso libc", 1, "there are: app"),
        ("--event cycles", 1, "cpu-clock"),
        ("--focus 'parse('", 2, "unclosed group"),
        ("--focus prase", 1, "did you mean parse?"),
        ("--time 5..6", 1, "0..1.999"),
        ("--time 100..200ms", 2, "100s or 100ms"),
        ("--time 2..1", 2, "ends before it starts"),
        ("--tid 100 --comm cleaner", 1, "no sample is left by --tid 100 --comm cleaner"),
        ("--sort addr", 1, "record with -d"),
    ] {
        sandbox.fails(&format!("preport {arguments}"), status, &[phrase]);
    }
}

#[test]
fn pprof_has_a_period_and_type_names_that_pyroscope_takes() {
    needs!(has("go"), "go");
    let events = ["cpu-clock:u", "cache-misses:u", "cache-misses/u/"];
    let sandbox = Crafted::of(&events).thread(1, "app").run("main>parse", 5).in_sandbox();
    let raw = sandbox.ok("preport --format pprof -o out && HOME=$PWD go tool pprof -raw out");
    for line in [
        "PeriodType: cpu nanoseconds\nPeriod: 1000000\n",
        "cpu/nanoseconds[dflt] cache_misses_u/count cache_misses_u_3/count",
    ] {
        assert!(raw.contains(line), "{raw}");
    }
}
