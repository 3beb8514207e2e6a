//! One workload, built with many compilers, linkers and options, gives the same call chains.

use crate::answers::find;
use crate::bpf::assert_no_difference;
use crate::machine::{can_build, can_run, has, has_breakpoints};
use crate::sandbox::Sandbox;

/// Checks a recording of `chains.c`: each busy function has the callers that it has in the source code.
pub fn assert_chains(sandbox: &Sandbox, arguments: &str, has_inlines: bool) {
    let folded = sandbox.folded(arguments);
    let start = ";main;outer;middle;";
    folded.assert_chain(";spin;", start, 99.0);
    folded.assert_chain(
        ";plain;",
        if has_inlines { ";middle;plain;inlined;spin;" } else { ";middle;plain;spin;" },
        97.0,
    );
    folded.assert_chain(";handler;", &format!("{start}interrupted;"), 99.0);
    folded.assert_chain(";realigned;", &format!("{start}realigned;spin;"), 97.0);
    folded.assert_chain(";compare;", &format!("{start}sorter;"), 99.0);
    folded.assert_chain("clock_gettime", &format!("{start}clocked;"), 99.0);
    folded.assert_chain(";unlikely", &format!("{start}unlikely;"), 99.0);
}

fn record_chains(sandbox: &Sandbox) {
    sandbox.ok("precord -F 2000 --check-bpf ./chains");
    assert_no_difference(sandbox);
}

fn check(compiler: &str) {
    let sandbox = sandbox!();
    needs!(can_build(compiler), "`{compiler}` to work");
    sandbox.build_with("chains.c", "chains", &format!("{compiler} -O2 -fomit-frame-pointer"));
    record_chains(&sandbox);
    assert_chains(&sandbox, "", compiler.contains(" -g"));
}

macro_rules! matrix {
    ($($name:ident: $compiler:literal,)*) => {$(
        #[test]
        fn $name() {
            check($compiler);
        }
    )*};
}

matrix! {
    gcc_pie_dwarf_5: "gcc -gdwarf-5 -pie -fPIE",
    gcc_no_pie_dwarf_4: "gcc -gdwarf-4 -no-pie -fno-PIE",
    gcc_without_debug_info: "gcc",
    gcc_static_without_eh_frame_hdr: "gcc -g -static -Wl,--no-eh-frame-hdr",
    gcc_lto: "gcc -g -flto",
    gcc_mold: "gcc -g -fuse-ld=mold",
    gcc_debug_frame_alone: "gcc -g -fno-asynchronous-unwind-tables -fno-unwind-tables",
    gcc_compressed_sections: "gcc -g -gz=zlib",
    clang_lld_dwarf_5: "clang -gdwarf-5 -fuse-ld=lld",
    clang_dwarf_4: "clang -gdwarf-4",
    musl_static: "musl-gcc -g -static",
    musl_dynamic: "musl-gcc -g",
}

#[test]
fn without_tables_or_frame_pointers_a_stack_is_right_or_says_that_it_is_cut() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox!();
    sandbox.build_with(
        "chains.c",
        "chains",
        "cc -O2 -fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables",
    );
    record_chains(&sandbox);
    let folded = sandbox.folded("");
    folded.assert_chain(";plain;", ";main;outer;middle;plain;spin;", 97.0);
    folded.assert_chain(";compare;", ";main;outer;middle;sorter;", 97.0);
    let is_wrong = |stack: &str| !stack.contains("[truncated]") && !stack.contains(";main;outer;middle;");
    assert_eq!(folded.sum(|stack| stack.contains(";spin;") && is_wrong(stack)), 0.0);
}

#[test]
fn rust_in_both_manglings_with_lto_and_async() {
    needs!(has("rustc"), "rustc");
    let sandbox = sandbox!();
    for options in ["-g", "-g -C symbol-mangling-version=v0 -C lto", "-C debuginfo=line-tables-only"] {
        sandbox.build_with(
            "chains.rs",
            "chains",
            &format!("rustc --edition 2024 --crate-name chains -O {options}"),
        );
        record_chains(&sandbox);
        let folded = sandbox.folded("");
        let chains = if options.contains("line-tables") {
            [";chains::main;chains::outer;chains.rs::{async", ";chains.rs::inlined;chains::spin;"]
        } else {
            [";chains::main;chains::outer;chains::task::{", ";chains::inlined;chains::spin;"]
        };
        for chain in chains {
            folded.assert_chain(";chains::spin;", chain, 99.0);
        }
        if options.contains("v0") {
            sandbox.ok("preport --flamegraph flame.svg");
            assert!(sandbox.read("flame.svg").contains("<title>chains::generic::&lt;[u8; 4]&gt; ("));
        }
    }
}

#[test]
fn go_with_its_scheduler_and_garbage_collector_stripped_or_not() {
    needs!(has("go"), "go");
    let sandbox = sandbox!();
    for options in [
        "",
        "-ldflags='-s -w'",
        "-ldflags='-s -w' -buildmode=pie",
        "-ldflags=-linkmode=external -buildmode=pie",
    ] {
        sandbox.build_with("chains.go", "chains", &format!("go build {options}"));
        record_chains(&sandbox);
        let folded = sandbox.folded("");
        folded.assert_chain(";main.spin;", ";main.outer;main.middle;main.spin;", 99.0);
        folded.assert_chain("", "", 95.0);
    }
}

#[test]
fn a_32_bit_program_is_named() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox!();
    needs!(can_build("gcc -m32"), "gcc -m32, and a kernel that runs its programs");
    sandbox.build_with("deep.c", "deep", "gcc -m32 -O2 -g");
    sandbox.ok("precord ./deep 1 100");
    assert!(
        &sandbox.csv("")[0]["sym"] == "leaf" && sandbox.note("", "cut_stacks").unwrap().contains("32-bit")
    );
}

#[test]
fn stubs_are_named_after_their_targets_with_every_linker() {
    let sandbox = sandbox!();
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    needs!(has_breakpoints(), "hardware breakpoints");
    let call_often = "#include <pthread.h>\nint main(void) { for (long i = 0; i < 10; i++) \
                      __asm__ volatile(\"\" : : \"r\"(pthread_getspecific(0))); }";
    sandbox.write("stub.c", call_often);
    for linker in ["", "-fcf-protection -Wl,-z,ibtplt", "-fuse-ld=lld", "-fuse-ld=mold"] {
        needs!(can_build(&format!("cc {linker}")), "`cc {linker}` to work");
        sandbox.ok(&format!("cc -O1 -no-pie {linker} -o stub stub.c"));
        // Sample with a breakpoint. A stub is one jump, and on some processors a timer interrupt never lands on it.
        let stub = sandbox
            .ok("objdump --disassemble=main --no-show-raw-insn stub | awk '$2 ~ /^call/ { print $3; exit }'");
        sandbox.ok(&format!("precord -e mem:0x{}:x ./stub", stub.trim()));
        sandbox.folded("").assert_chain("", ";main;pthread_getspecific@plt;", 100.0);
    }
}

#[test]
fn libraries_that_take_turns_at_one_address_keep_their_own_names() {
    let sandbox = sandbox!();
    sandbox.build_with("plugins.c", "plugins", "cc -Wl,--no-as-needed -ldl");
    for name in ["first", "other"] {
        sandbox.build_with(
            "deep.c",
            &format!("{name}.so"),
            &format!("cc -O2 -shared -fPIC -Dleaf={name}_leaf"),
        );
    }
    let printed = sandbox.stderr("precord -q ./plugins ./first.so ./other.so");
    let addresses: Vec<_> = printed.lines().collect();
    assert_eq!(addresses[0], addresses[1]);
    let rows = sandbox.csv("--sort dso,sym");
    for name in ["first", "other"] {
        assert!(
            find(&rows, &[("dso", &format!("{name}.so")), ("sym", &format!("{name}_leaf"))])
                .number("self_percent")
                > 20.0
        );
    }
}

#[test]
fn bpf_programs_are_named_whether_loaded_before_or_during() {
    let sandbox = sandbox!(root);
    sandbox.build("bpf.c");
    needs!(
        sandbox.run("touch stop; ./bpf").status == 0
            && can_run("grep -q 1 /proc/sys/net/core/bpf_jit_kallsyms"),
        "a kernel that compiles BPF"
    );
    let is_busy_on_top = || sandbox.csv("--sort sym")[0]["sym"].ends_with("_busy");
    sandbox.ok("precord ./bpf; rm stop ready");
    assert!(is_busy_on_top());
    let program = sandbox.start("./bpf");
    sandbox.wait_for_file("ready");
    crate::targets::record_until_sampled(&sandbox, &format!("-p {}", program.pid()));
    assert!(is_busy_on_top());
}
