//! What `--heap` refuses, and that the program comes to no harm.

use rustix::process::Signal;

use crate::heap::{EVERY_ALLOCATION, FAMILY};
use crate::machine::{can_build, can_run, has};
use crate::sandbox::{Sandbox, wait_until};

const OWN_ALLOCATOR: &str = "
    #include <stddef.h>
    static char arena[1 << 20], *next = arena;
    void *malloc(size_t size) { return (next += (size + 15) & ~15) - ((size + 15) & ~15); }
    void free(void *block) {}
    int main(void) { return !malloc(1); }";

/// Checks that the program is refused as the command. As a child, it must run as it does alone, and be named in a note.
#[track_caller]
fn assert_refused_or_noted(sandbox: &Sandbox, command: &str, refusal: &str, note: &str) {
    sandbox.fails(&format!("precord --heap ./{command}"), 1, &["cannot record the heap of", refusal]);
    let alone = sandbox.run(&format!("./{command}"));
    let as_child = sandbox.run(&format!("precord -q --heap sh -c './{command}; exit $?'"));
    assert_eq!((as_child.status, as_child.out, as_child.err), (alone.status, alone.out, alone.err));
    let found = sandbox.note("", "remark").unwrap();
    let program = command.split(' ').next().unwrap();
    assert!(
        found.starts_with(&format!("The heap of {program} is missing")) && found.contains(note),
        "{found}"
    );
}

#[test]
fn static_programs_and_linked_allocators_get_a_message() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build_with("heap.c", "static", "cc -O2 -static -pthread");
    assert_refused_or_noted(&sandbox, "static family", "linked statically", "static");
    sandbox.write("own.c", OWN_ALLOCATOR);
    sandbox.ok("cc -fno-builtin -o own own.c");
    assert_refused_or_noted(&sandbox, "own", "an allocator linked into it", "an allocator linked into it");

    // This program's symbol for malloc has an address, but is not a definition.
    sandbox.write(
        "stub.c",
        "#include <stdlib.h>\nint main(void) { void *(*volatile f)(size_t) = malloc; return !f(77); }",
    );
    sandbox.ok(&format!("cc -fno-pic -no-pie -o stub stub.c && {EVERY_ALLOCATION} ./stub"));
    sandbox.assert_bytes("--event in-use", &[("main", 77)]);
}

#[test]
fn a_32_bit_program_is_refused() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    needs!(can_build("cc -m32"), "cc -m32");
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.ok("echo 'int main(void) {}' | cc -m32 -x c -o small -");
    sandbox.fails("precord --heap ./small", 1, &["32-bit"]);
}

#[test]
fn go_gets_a_message() {
    needs!(has("go"), "go");
    let sandbox = sandbox!().with_private_cache();
    sandbox.write("hello.go", "package main\nfunc main() { println(\"hello\") }\n");
    sandbox.ok("go build hello.go");
    assert_refused_or_noted(&sandbox, "hello", "runtime/pprof", "static");
}

#[test]
fn sanitized_programs_are_refused_or_run_unchanged() {
    let sandbox = sandbox!(user).with_private_cache();
    for sanitizer in ["address", "address -static-libasan", "leak"] {
        needs!(can_build(&format!("cc -fsanitize={sanitizer}")), "-fsanitize={sanitizer}");
        sandbox.build_with("heap.c", "checked", &format!("cc -O1 -pthread -fsanitize={sanitizer}"));
        assert_refused_or_noted(&sandbox, "checked globals", "sanitizer", "allocator");
    }
    // The sanitizer must still tell new from malloc.
    sandbox
        .write("wrong.cpp", "#include <cstdlib>\nint main() { int *volatile block = new int; free(block); }");
    let outcome =
        sandbox.run("c++ -w -fsanitize=address -o wrong wrong.cpp && precord -q --heap env ./wrong");
    assert!(outcome.err.contains("alloc-dealloc-mismatch (operator new vs free)"), "{outcome:?}");
}

#[test]
fn a_setuid_program_is_refused_and_a_child_may_change_its_user() {
    let root = sandbox!(root);
    root.build("heap.c");
    let as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    let outcome = root.run(&format!("precord -q --heap {as_nobody} ./heap family"));
    assert_eq!((outcome.status, &outcome.out[..], &outcome.err[..]), (0, "family is done\n", ""));
    assert!(root.note("", "remark").unwrap().contains("as another user"));

    let user = sandbox!(user).with_private_cache();
    user.build("heap.c");
    root.ok(&format!("chmod u+s {}", user.path("heap").display()));
    user.fails("precord --heap ./heap family", 1, &["it is setuid"]);
    let outcome = user.run("precord -q --heap env ./heap family");
    assert_eq!((outcome.status, &outcome.out[..], &outcome.err[..]), (0, "family is done\n", ""));
}

#[test]
fn options_that_cannot_work_with_heap_say_why() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.fails("precord --heap -p $$", 2, &["has to start the program"]);
    sandbox.fails("precord --heap -p $$ sleep 1", 2, &["has to start the program"]);
    sandbox.fails("precord -e in-use true", 2, &["--heap records in-use"]);
    sandbox.fails("precord --heap-interval 0 true", 2, &["at least 1"]);
    sandbox.fails("precord --heap --simulate true", 2, &["--simulate"]);
}

#[test]
fn the_shim_is_kept_only_where_nobody_else_can_replace_it() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.fails(
        "XDG_CACHE_HOME=$PWD/shared precord --heap true",
        1,
        &["other users can write", "XDG_CACHE_HOME"],
    );
    assert!(!sandbox.path("shared").exists());
    sandbox.fails("XDG_CACHE_HOME=\"$XDG_CACHE_HOME/a b\" precord --heap true", 1, &["a space"]);

    let shim = sandbox.ok("precord -q --heap printenv LD_PRELOAD");
    let shim = shim.trim();
    assert_eq!(sandbox.ok(&format!("stat -c %a {shim} $(dirname {shim})")), "644\n700\n");
    // A damaged copy is replaced.
    assert_eq!(sandbox.stderr(&format!("echo > {shim}; precord -q --heap true")), "");
}

#[test]
fn a_noexec_folder_is_refused_before_the_command_runs() {
    needs!(can_run("unshare -m mount -t tmpfs none ."), "mount namespaces");
    let sandbox = sandbox!(root).with_private_cache();
    let mount = "mount -t tmpfs -o noexec,mode=755 none /var/cache";
    let script =
        format!("unshare -m sh -c '{mount}; XDG_CACHE_HOME=/var/cache/home precord --heap echo ran'");
    sandbox.fails(&script, 1, &["mounted with noexec"]);
}

#[test]
fn a_child_that_outlives_the_recording_can_still_start_programs() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    let later = "while [ ! -e go ]; do sleep 0.01; done; ./heap threads > out 2>&1; mv out result";
    let _group =
        sandbox.start(&format!("sh -c \"{EVERY_ALLOCATION} sh -c '({later}) &'; touch go; sleep 600\""));
    sandbox.wait_for_file("result");
    assert_eq!(sandbox.read("result"), "threads is done\n");
}

#[test]
fn a_program_in_another_pid_namespace_is_noted() {
    needs!(can_run("unshare -pf true"), "pid namespaces");
    let sandbox = sandbox!(root);
    sandbox.build("heap.c");
    sandbox.ok(&format!("{EVERY_ALLOCATION} unshare -pf ./heap family"));
    sandbox.assert_bytes("--event allocated", &FAMILY.map(|(function, _)| (function, 0)));
    assert!(sandbox.note("", "remark").unwrap().starts_with("The heap of heap is missing"));
}

#[test]
fn the_program_runs_on_when_the_recorder_is_killed() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    let mut recorder = sandbox.start(&format!("{EVERY_ALLOCATION} ./heap stall > out 2>&1"));
    sandbox.wait_for_file("allocated");
    recorder.signal(Signal::KILL);
    recorder.wait();
    sandbox.ok("rm allocated");
    sandbox.wait_for_file("freed");
    sandbox.ok("rm freed");
    wait_until("the program ends", || sandbox.read("out") == "stall is done\n");
}

#[test]
fn frees_that_are_lost_while_the_recorder_is_stopped_are_not_leaks() {
    let sandbox = sandbox!(user).with_private_cache();
    sandbox.build("heap.c");
    let mut recorder = sandbox.start(&format!("{EVERY_ALLOCATION} ./heap stall > out"));
    sandbox.wait_for_file("allocated");
    recorder.signal(Signal::STOP);
    sandbox.ok("rm allocated");
    sandbox.wait_for_file("freed");
    recorder.signal(Signal::CONT);
    sandbox.ok("rm freed");
    assert_eq!(recorder.wait(), Some(0));

    assert!(sandbox.bytes_by_function("--event allocated")["hold_during_stall"] > 7_000_000);
    sandbox.assert_bytes("--event in-use", &[("hold_during_stall", 0)]);
    assert!(sandbox.note("--event in-use", "lost_frees").is_some());
    assert!(sandbox.note("--event in-use", "lost_samples").unwrap().contains("the recorder stalled"));
}
