//! Debug information that is outside the binary, compressed or damaged.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use crate::machine::{can_build, has};
use crate::sandbox::{Sandbox, wait_until};
use crate::terminal::Terminal;
use crate::toolchains::assert_chains;

/// Builds `chains`, runs the shell command `rearrange` on its debug information, records it, and checks its stacks.
fn check(tools: &[&str], compiler: &str, rearrange: &str, has_inlines: bool) {
    needs!(tools.iter().all(|tool| has(tool)), "{}", tools.join(" and "));
    let sandbox = sandbox!();
    needs!(can_build(compiler), "`{compiler}` to work");
    sandbox.copy("workloads/chains.c");
    sandbox.ok(&format!("{compiler} -O2 -c chains.c && {compiler} -o chains chains.o"));
    sandbox.ok(rearrange);
    sandbox.ok("precord -F 2000 ./chains");
    assert_chains(&sandbox, "", has_inlines);
}

const SPLIT_OFF: &str = "objcopy --only-keep-debug chains chains.debug && strip chains";

#[test]
fn a_debuglink_is_followed_and_checked_by_its_crc() {
    // The right file goes into `.debug`, and a wrong one takes its place beside the binary.
    let link = format!(
        "{SPLIT_OFF} && objcopy --add-gnu-debuglink=chains.debug chains &&
        mkdir .debug && mv chains.debug .debug && cp /bin/true chains.debug"
    );
    check(&["objcopy"], "cc -g -Wl,--build-id=none", &link, true);
}

#[test]
fn sections_compressed_with_zstd() {
    check(&["objcopy"], "cc -g", "objcopy --compress-debug-sections=zstd chains", true);
}

#[test]
fn dwarf_that_dwz_moved_to_a_common_file() {
    check(
        &["dwz"],
        "cc -g",
        "cp chains twin && dwz -m common -M common chains twin && readelf -S chains | grep -q altlink",
        true,
    );
}

#[test]
fn split_dwarf_in_dwo_files() {
    check(&[], "cc -g -gsplit-dwarf", "test -e chains.dwo", true);
}

#[test]
fn lambdas_keep_their_scopes_with_and_without_split_dwarf() {
    needs!(has("g++"), "g++");
    let sandbox = sandbox!();
    sandbox.copy("workloads/lambdas.cpp");
    for option in ["", "-gsplit-dwarf"] {
        sandbox.ok(&format!("g++ -O2 -g {option} lambdas.cpp -o lambdas && precord -F 2000 ./lambdas"));
        let rows = sandbox.csv("--sort sym --dso lambdas --no-children");
        let lambdas = rows.iter().filter(|row| row["sym"].starts_with("run::{unnamed type#"));
        assert_eq!(lambdas.count(), 2, "{option}: {rows:?}");
    }
}

#[test]
fn split_dwarf_in_a_package() {
    check(&["llvm-dwp"], "clang -g -gsplit-dwarf", "llvm-dwp -e chains -o chains.dwp && rm chains.dwo", true);
}

#[test]
fn mini_debug_info() {
    let embed = "objcopy --only-keep-debug chains mini && strip -g mini && xz mini &&
        strip chains && objcopy --add-section .gnu_debugdata=mini.xz chains";
    check(&["objcopy", "xz"], "cc -g", embed, false);
}

/// Records a stripped `chains`, and then deletes the binary. Its debug file stays in `debug/`.
fn record_stripped_and_delete(sandbox: &Sandbox) {
    // lld gives code an address that differs from its file offset. The debug file alone does not give the difference.
    let linker = if can_build("cc -fuse-ld=lld") { "-fuse-ld=lld" } else { "" };
    sandbox.build_with("chains.c", "chains", &format!("cc -O2 -g -Wl,--build-id {linker}"));
    sandbox.ok(&format!("{SPLIT_OFF} && mkdir debug && mv chains.debug debug/any-name"));
    sandbox.ok("precord -F 2000 ./chains && rm chains");
}

#[test]
fn a_stripped_binary_is_named_later_elsewhere_and_packed_with_its_names() {
    let sandbox = sandbox!();
    record_stripped_and_delete(&sandbox);
    let unnamed = sandbox.csv("--dso chains --no-children");
    assert!(
        unnamed.len() < 12
            && unnamed.iter().all(|row| row["sym"].starts_with("chains+0x") || row["sym"].contains("plt")),
        "{unnamed:?}"
    );
    assert!(sandbox.ok("preport info").contains("is stripped; pass --debug-dir"));

    assert_chains(&sandbox, "--debug-dir debug", true);
    let id = sandbox.info()["binaries"][0]["build_id"].as_str().unwrap().to_owned();
    sandbox.ok(&format!(
        "d=root/usr/lib/debug/.build-id/{}; mkdir -p $d && cp debug/any-name $d/{}.debug",
        &id[..2],
        &id[2..]
    ));
    assert_chains(&sandbox, "--symfs root", true);

    sandbox.ok("preport pack precord.data --debug-dir debug -o packed && rm -r debug root");
    assert_chains(&sandbox, "packed", true);
    assert!(sandbox.csv("packed --sort srcline")[0]["srcline"].contains("chains.c:"));
}

#[test]
fn debuginfod_serves_names_and_the_cache_keeps_them() {
    needs!(has("debuginfod"), "debuginfod");
    let sandbox = sandbox!();
    record_stripped_and_delete(&sandbox);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = sandbox.start(&format!("debuginfod -p {port} -d :memory: -F debug > server.log 2>&1"));
    let report = format!("DEBUGINFOD_URLS='ima:ignore http://127.0.0.1:{port}/' preport --format csv");
    wait_until("the server has the file", || {
        sandbox.run(&format!("rm -rf cache; {report}")).out.contains(",spin,")
    });
    drop(server);
    assert!(sandbox.ok(&report).contains(",spin,") && !sandbox.ok("preport --format csv").contains(",spin,"));
}

#[test]
fn a_server_that_hangs_or_sends_the_wrong_file_causes_only_a_warning() {
    let sandbox = sandbox!();
    record_stripped_and_delete(&sandbox);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let liar = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = format!("http://{} http://{}", silent.local_addr().unwrap(), liar.local_addr().unwrap());
    let other_program = std::fs::read("/bin/sh").unwrap();
    std::thread::spawn(move || {
        for mut client in liar.incoming().flatten() {
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                other_program.len()
            );
            let _ = client
                .read(&mut [0; 4096])
                .and_then(|_| client.write_all(&[head.as_bytes(), &other_program].concat()));
        }
    });
    let outcome = sandbox
        .run(&format!("DEBUGINFOD_TIMEOUT=2 DEBUGINFOD_RETRY_LIMIT=0 DEBUGINFOD_URLS='{urls}' preport -q"));
    assert!(outcome.status == 0 && outcome.out.contains("chains+0x"), "{outcome:?}");
    assert!(
        outcome.err.lines().count() == 2
            && outcome.err.contains("stalled for 2 s")
            && outcome.err.contains("not of build"),
        "{outcome:?}"
    );
    assert_eq!(sandbox.ok("find cache -type f"), "");
}

/// The URL of a server that has the debug file of `record_stripped_and_delete`, but fails the first requests for it.
fn unreliable_server(sandbox: &Sandbox, mut failures: u32) -> String {
    let id = sandbox.info()["binaries"][0]["build_id"].as_str().unwrap().to_owned();
    let file = std::fs::read(sandbox.path("debug/any-name")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) = if !request.contains(&id) {
                ("404 Not Found", &[][..])
            } else if failures > 0 {
                failures -= 1;
                ("503 Service Unavailable", &[][..])
            } else {
                ("200 OK", &file[..])
            };
            let head =
                format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            let _ = client.write_all(&[head.as_bytes(), body].concat());
        }
    });
    url
}

#[test]
fn a_request_that_fails_is_tried_again_within_the_limits() {
    let sandbox = sandbox!();
    record_stripped_and_delete(&sandbox);
    for (settings, failures, warning) in [
        ("DEBUGINFOD_TIMEOUT=0", 2, None),
        ("", 3, Some("503")),
        ("DEBUGINFOD_RETRY_LIMIT=3", 3, None),
        ("DEBUGINFOD_RETRY_LIMIT=0", 1, Some("503")),
        ("DEBUGINFOD_MAXSIZE=100", 0, Some("over 100 bytes")),
    ] {
        let url = unreliable_server(&sandbox, failures);
        let outcome = sandbox.run(&format!("rm -rf cache; {settings} DEBUGINFOD_URLS={url} preport"));
        assert_eq!(outcome.out.contains(" spin\n"), warning.is_none(), "{settings}: {outcome:?}");
        assert!(warning.is_none_or(|warning| outcome.err.contains(warning)), "{settings}: {outcome:?}");
    }
}

#[test]
fn ctrl_c_skips_a_server_and_otherwise_ends_the_program() {
    let sandbox = sandbox!();
    record_stripped_and_delete(&sandbox);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let skip = |arguments: &str| {
        let script = format!("DEBUGINFOD_URLS={url} exec preport {arguments}");
        let mut terminal = Terminal::run(&sandbox, &script, 150, 50);
        assert!(terminal.wait_for(&url).contains("Ctrl-C skips it"));
        terminal.type_in("\x03");
        terminal.wait_for("skipped debuginfod");
        terminal
    };
    let mut terminal = skip("");
    terminal.wait_for("chains+0x");
    assert_eq!(terminal.finish(), Some(0));
    assert_eq!(sandbox.ok("find cache -type f"), "");

    // Opening a pipe that nobody reads blocks for ever. The second Ctrl-C arrives then, and must kill the program.
    sandbox.ok("mkfifo unread");
    let mut terminal = skip("-o unread");
    terminal.type_in("\x03");
    assert_eq!(terminal.finish(), None);
}

#[test]
fn the_recorder_asks_no_server() {
    let sandbox = sandbox!();
    sandbox.build_with("deep.c", "deep", "cc -O2 -s -Wl,--build-id");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    sandbox.ok(&format!("DEBUGINFOD_URLS=http://{} precord ./deep 1 50", server.local_addr().unwrap()));
    assert!(server.accept().is_err());
}

#[test]
fn damaged_dwarf_costs_only_its_own_lines() {
    let sandbox = sandbox!();
    sandbox.build("deep.c");
    sandbox.write("noise", (0..3000u32).map(|n| (n * n / 7 + 200) as u8).collect::<Vec<_>>());
    for section in ["info", "abbrev", "line"] {
        sandbox.ok(&format!(
            "objcopy --update-section .debug_{section}=noise deep damaged && precord ./damaged 1 60"
        ));
        sandbox.folded("").assert_chain(";leaf;", ";main;descend;descend;leaf;", 99.0);
        assert!(
            sandbox.ok("preport info").contains("have no source lines: ")
                && sandbox.ok("preport info").contains("DWARF"),
            "{section}"
        );
    }
}
