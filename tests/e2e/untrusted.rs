//! Files and text that cannot be trusted, and what a recording must not reveal.

use precord_format::{Chunk, FrameId, SegmentId, StackId, StackNode, Table, Writer};

use crate::crafted::{Crafted, MS, service};
use crate::sandbox::Sandbox;

const VIEWS: [&str; 9] = [
    "",
    "info",
    "threads",
    "timeline",
    "-g",
    "--format script",
    "--format firefox",
    "--format pprof",
    "--format svg",
];

#[test]
fn a_cut_or_damaged_file_says_so_and_reports_the_rest() {
    let (sandbox, whole) = (Sandbox::new(), service().bytes());
    let mut most_samples = 0.0;
    for at in (16..whole.len()).step_by(41) {
        sandbox.write("precord.data", &whole[..at]);
        assert!(sandbox.note("", "unfinished").is_some() && sandbox.samples() >= most_samples, "cut at {at}");
        most_samples = sandbox.samples();

        let mut flipped = whole.clone();
        flipped[at] ^= 0x10;
        sandbox.write("precord.data", flipped);
        assert!(sandbox.note("", "damaged").is_some() && sandbox.samples() >= 1500.0, "flipped at {at}");
        sandbox.ok(&format!("preport {} > /dev/null", VIEWS[at % VIEWS.len()]));
    }
    assert_eq!(most_samples, 2000.0);
}

#[test]
fn small_files_that_need_much_memory_are_refused_under_a_memory_cap() {
    let sandbox = Sandbox::new();
    let file_of = |segments: u32, parent: fn(u32) -> u32| {
        let mut writer = Writer::new(Vec::new());
        let rows: Vec<_> =
            (64..60_000).map(|id| StackNode { parent: StackId(parent(id)), frame: FrameId(0) }).collect();
        for segment in 0..segments {
            writer
                .write(SegmentId(segment), &Chunk::Stacks(Table { first: 64, rows: rows.clone() }))
                .unwrap();
        }
        writer.flush().unwrap();
        writer.into_sink()
    };
    sandbox.write("deep", file_of(1, |id| id - 1));
    sandbox.write("wide", file_of(400, |_| 1));
    sandbox.fails("ulimit -v 1000000; preport deep", 1, &["limit of 10000 frames"]);
    sandbox.fails("ulimit -v 1000000; preport wide", 1, &["limit of 1000 bytes of memory"]);
}

#[test]
fn paths_in_a_recording_never_cause_a_pipe_to_be_opened_or_a_file_to_be_packed() {
    let sandbox = Sandbox::new();
    let mut crafted = service();
    crafted.path = sandbox.path("secret").to_str().unwrap().into();
    sandbox.write("precord.data", crafted.bytes());
    sandbox.ok("mkfifo secret secret.c");
    // Opening either pipe would block for ever.
    sandbox.ok("timeout 60 preport annotate --asm hash && timeout 60 preport annotate hash");
    sandbox.ok("rm secret.c");
    sandbox.write("secret.c", "password\n".repeat(100));
    assert!(sandbox.ok("preport annotate hash").contains("password"));
    sandbox.ok("preport pack --with-code -o packed && rm secret.c");
    assert!(!sandbox.ok("preport annotate hash packed").contains("password"));
}

fn can_mislead_a_terminal(character: char) -> bool {
    const RIGHT_TO_LEFT_OVERRIDE: char = '\u{202e}';
    character == RIGHT_TO_LEFT_OVERRIDE || (character.is_control() && character != '\n' && character != '\t')
}

#[test]
fn special_characters_are_escaped_in_every_output() {
    let names = [
        "a,\"b\";c",
        "two\nlines",
        "\x1b[2J\u{9b}",
        "<script>&",
        "=cmd|calc",
        "# 日本\u{202e}",
        "worker 1",
        "x_[k]",
    ];
    let mut crafted = Crafted::clock().thread(1, b"cut \xe6\x97");
    for (name, tid) in names.into_iter().zip(2..) {
        crafted = crafted.run("main", 10).thread(tid, name).sample(0, &["main", name], 10, MS);
    }
    let sandbox = crafted.in_sandbox();
    for view in [
        "",
        "-s tid,sym",
        "info",
        "threads",
        "timeline",
        "-g",
        "callers main",
        "diff precord.data precord.data",
    ] {
        let mut formats = vec!["table", "csv", "json", "svg"];
        if view.is_empty() {
            formats.extend(["folded", "script", "firefox"]);
        }
        for format in formats {
            let text = sandbox.ok(&format!("preport {view} --format {format}"));
            assert!(!text.is_empty() && !text.contains(can_mislead_a_terminal), "{view} {format}");
            if format == "svg" {
                assert!(!text.contains("<script>") && !text.contains("&<"), "{view}");
            }
        }
    }
    let (json, csv) = (sandbox.json("-s sym"), sandbox.csv("-s comm,sym"));
    assert!(names.iter().all(|name| json["rows"].as_array().unwrap().iter().any(|row| row["sym"] == *name)));
    for shown in ["a,\"b\";c", "two\\nlines", "'=cmd|calc", "cut \u{fffd}"] {
        assert!(csv.iter().any(|row| &row["comm"] == shown), "{shown}");
    }
    let folded = sandbox.folded("");
    assert!(
        folded.0.iter().all(|(stack, _)| stack.matches(';').count() <= 3 && !stack.starts_with('#'))
            && folded.sum(|_| true) == 160e6
    );
    let svg = sandbox.ok("preport --format svg");
    for shown in ["a,&quot;b&quot;;c", "worker 1", "x_[k]", "&lt;script&gt;&amp;"] {
        assert!(svg.contains(&format!("<title>{shown} (10,000 µs, 6.25%)")), "{shown}");
    }
}

#[test]
fn pstat_keeps_a_threads_name_in_its_field() {
    let sandbox = sandbox!();
    // The name starts like a spreadsheet formula, and has a comma, a quote and an escape character.
    sandbox.write("rename", r#"printf '=a,"\033' > /proc/$$/comm"#);
    let in_csv = r#""'=a,""\x1b-"#;
    let in_table = r#"=a,"\x1b-"#;
    let in_json = r#""=a,\"\u001b-"#;
    for (format, shown) in [
        ("-x,", in_csv),
        ("--format csv", in_csv),
        ("--wide -x,", in_csv),
        ("", in_table),
        ("--wide", in_table),
        ("-j", in_json),
    ] {
        let counts = sandbox.stderr(&format!("pstat --per-thread -e task-clock {format} sh rename"));
        assert!(counts.contains(shown) && !counts.contains('\x1b'), "{format}: {counts}");
    }
}

#[test]
fn a_recording_holds_neither_stack_memory_nor_the_environment() {
    let sandbox = sandbox!();
    let spin = "for (long i = 0; i < 100000000; i++) stack[i % 4096] = \"hunter22\"[i % 8];";
    sandbox.write("secret.c", format!("int main(void) {{ volatile char stack[4096]; {spin} return 0; }}"));
    for how in ["dwarf", "fp"] {
        sandbox
            .ok(&format!("cc -O1 -o secret secret.c && TOKEN=hunter22 precord --call-graph {how} ./secret"));
        let contents = format!("{:?}", sandbox.chunks());
        // The secret as text, as a list of bytes, and as one 64-bit word.
        let spellings = [
            "hunter22".into(),
            format!("{:?}", b"hunter22").replace(['[', ']'], ""),
            u64::from_le_bytes(*b"hunter22").to_string(),
        ];
        assert!(
            sandbox.samples() > 10.0
                && contents.contains("main")
                && !spellings.iter().any(|secret| contents.contains(secret))
        );
    }
}

#[test]
fn root_does_not_write_through_another_users_link() {
    let sandbox = sandbox!(root);
    sandbox.ok("precord -o good true; mkdir real; echo precious > real/file");
    sandbox.ok("ln -s real/file link; ln -s real folder; chown -h 61999 link folder");
    for command in [
        "precord -o link true",
        "precord -o folder/file true",
        "preport good -o link",
        "preport pack good -o link",
        "pstat -o link true",
    ] {
        sandbox.fails(command, 1, &["symbolic link of another user"]);
    }
    assert_eq!(sandbox.read("real/file"), "precious\n");
    assert_eq!(
        sandbox.ok("SUDO_UID=61999 SUDO_GID=61999 precord true; stat -c '%u %a' precord.data"),
        "61999 600\n"
    );
}

#[test]
fn a_name_that_would_take_forever_to_demangle_stays_mangled() {
    let sandbox = sandbox!();
    let name = format!("_Z1f{}", "IzIL1aInILVN1b".repeat(20));
    sandbox.build_with("deep.c", "deep", &format!("cc -O2 -Dleaf={name}"));
    sandbox.ok("precord ./deep 1 100");
    sandbox.folded("").assert_chain(&format!(";{name};"), ";main;descend;", 99.0);
}
