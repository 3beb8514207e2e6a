//! Unwinding in the kernel gives the stacks and samples that copies give.

use crate::answers::find;
use crate::machine::{can_run, has, has_bpf};
use crate::sandbox::{Sandbox, wait_until};

/// A sandbox for a test that needs BPF.
macro_rules! sandbox_with_bpf {
    () => {{
        let sandbox = sandbox!(root);
        needs!(has_bpf(), "Linux 6.4 with BTF");
        sandbox
    }};
}

/// Which way the stacks came, as `preport info` says.
#[derive(Debug)]
struct Ways {
    walked: u64,
    cut: u64,
    copied: u64,
}

/// The numbers in the line of `preport info` that has these words.
#[track_caller]
fn numbers_in_info<const N: usize>(sandbox: &Sandbox, words: &str) -> [u64; N] {
    let info = sandbox.ok("preport info");
    let line = info.lines().find(|line| line.contains(words)).unwrap_or_else(|| panic!("{info}"));
    let numbers: Vec<_> = line.split([' ', '(']).filter_map(|word| word.parse().ok()).collect();
    numbers.try_into().unwrap_or_else(|_| panic!("{line}"))
}

#[track_caller]
fn ways(sandbox: &Sandbox) -> Ways {
    let [walked, cut, copied] = numbers_in_info(sandbox, "BPF unwound");
    Ways { walked, cut, copied }
}

#[track_caller]
fn assert_mostly_walked(sandbox: &Sandbox) {
    let ways = ways(sandbox);
    assert!(ways.walked > ways.copied && ways.cut == 0, "{ways:?}");
}

/// For a recording with `--check-bpf`. Where BPF is off, there is nothing to check.
#[track_caller]
pub fn assert_no_difference(sandbox: &Sandbox) {
    if sandbox.is_root() && has_bpf() {
        assert_eq!(numbers_in_info(sandbox, "were checked"), [ways(sandbox).walked, 0]);
    }
}

#[track_caller]
fn assert_off(sandbox: &Sandbox, why: &str) {
    let info = sandbox.ok("preport info");
    assert!(info.contains(&format!("BPF: off, because {why}")) && !info.contains("BPF unwound"), "{info}");
}

fn assert_deep_stacks(sandbox: &Sandbox) {
    let chain = format!(";main;{}leaf;", "descend;".repeat(41));
    sandbox.folded("").assert_chain(";leaf;", &chain, 100.0);
}

#[test]
fn stacks_and_periods_are_right_with_and_without_the_check() {
    let sandbox = sandbox_with_bpf!();
    sandbox.build("deep.c");
    for options in ["", "--unwind-threads 2", "-e cpu-clock:u -c 700000", "--check-bpf"] {
        sandbox.ok(&format!("precord {options} ./deep 40 600"));
        assert_mostly_walked(&sandbox);
        assert_deep_stacks(&sandbox);
        let event = &sandbox.info()["events"][0];
        let sampled_share = event["period"].as_f64().unwrap() / event["count"].as_f64().unwrap();
        assert!((0.7..1.05).contains(&sampled_share), "{options}: {event}");
    }
    assert_no_difference(&sandbox);
}

#[test]
fn info_says_why_it_is_off() {
    let sandbox = sandbox_with_bpf!();
    sandbox.ok("precord --no-bpf true");
    assert_off(&sandbox, "--no-bpf was given");
    sandbox.ok("precord -d -e page-faults true");
    assert_off(&sandbox, "it cannot pass on all");

    let sandbox = sandbox!(user);
    assert_eq!(sandbox.stderr("precord -q true"), "");
    assert_off(&sandbox, "it needs root");
}

#[test]
fn waits_keep_their_kernel_frames() {
    let sandbox = sandbox_with_bpf!();
    sandbox.build("pingpong.c");
    for option in ["", "--check-bpf"] {
        sandbox.ok(&format!("precord --off-cpu {option} ./pingpong 200000"));
        assert_mostly_walked(&sandbox);
        let folded = sandbox.folded("--event off-cpu");
        folded.assert_chain(";player;", ";start_thread;player;", 100.0);
        folded.assert_chain(";player;", "schedule;", 95.0);
    }
    assert_no_difference(&sandbox);
}

#[test]
fn each_sample_is_kept_or_counted_as_lost() {
    let sandbox = sandbox_with_bpf!();
    sandbox.build("pingpong.c");
    // The recorder is stopped once it has taught the rules, so the ring fills with the records of BPF.
    let script = "./pingpong 300000 & sleep 0.5; kill -STOP $PPID; sleep 0.3; kill -CONT $PPID; wait";
    sandbox.ok(&format!("precord -e context-switches -c 1 -m 512K sh -c '{script}'"));
    let info = sandbox.info();
    let [kept, lost] = ["samples", "lost_samples"].map(|name| info[name].as_u64().unwrap());
    assert!(ways(&sandbox).walked > 0 && lost > 0, "{info}");
    assert_eq!(kept + lost, info["events"][0]["count"]);
}

#[test]
fn threads_are_found_across_pid_namespaces() {
    let sandbox = sandbox_with_bpf!();
    needs!(can_run("unshare -pf --mount-proc true"), "a pid namespace");
    sandbox.build("deep.c");
    sandbox.ok("unshare -pf --mount-proc precord ./deep 40 600");
    assert_mostly_walked(&sandbox);
    assert_deep_stacks(&sandbox);
    // From a namespace that is not the machine's first, the threads of one below it have their stacks copied.
    sandbox.ok("unshare -pf --mount-proc precord unshare -pf ./deep 40 100");
    assert_eq!(ways(&sandbox).walked, 0);
    assert_deep_stacks(&sandbox);
}

#[test]
fn a_stack_through_a_replaced_library_is_right_or_cut() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = sandbox_with_bpf!();
    sandbox.build_with("replaced.c", "replaced", "cc -O2 -Wl,--no-as-needed -ldl");
    sandbox.build_with("replaced.c", "a.so", "cc -shared -fPIC -DFRAME=136 -DNAME=in_a");
    sandbox.build_with("replaced.c", "b.so", "cc -shared -fPIC -DFRAME=264 -DNAME=in_b");
    let mut cut = 0;
    // Each library runs for about a tenth of a second, and then for about a millisecond.
    for rounds_and_steps in ["3 300000000", "300 3000000"] {
        sandbox.ok(&format!("precord --check-bpf -F 4000 ./replaced {rounds_and_steps} ./a.so ./b.so"));
        assert_no_difference(&sandbox);
        cut += ways(&sandbox).cut;
        let folded = sandbox.folded("");
        for library in ["a", "b"] {
            let function = format!(";in_{library};");
            let is_right = |stack: &str| {
                stack.contains(&format!(";main;calls_{library}{function}"))
                    || stack.contains(&format!("[truncated]{function}"))
            };
            assert_eq!(
                folded.sum(|stack| stack.contains(&function) && !is_right(stack)),
                0.0,
                "{:?}",
                folded.0
            );
            // After the first cut, the process's stacks are copied.
            folded.assert_chain(&function, ";main;", 50.0);
        }
    }
    assert!(cut > 0, "no stale rule was used, so this test proves nothing");
}

#[test]
fn programs_at_one_address_keep_their_own_stacks_across_exec() {
    let sandbox = sandbox_with_bpf!();
    needs!(can_run("setarch -R true"), "setarch -R");
    for (name, options) in [("first", "-O2"), ("other", "-O1 -fno-omit-frame-pointer")] {
        sandbox.build_with("deep.c", name, &format!("cc {options} -no-pie -Dleaf={name}_leaf"));
    }
    let busy_shell = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done";
    sandbox.ok(&format!(
        "precord --check-bpf setarch -R sh -c './first 3 200; {busy_shell}; exec ./other 3 200'"
    ));
    assert_no_difference(&sandbox);
    assert!(ways(&sandbox).walked > 0);
    for name in ["first", "other"] {
        find(&sandbox.csv("--sort dso,sym"), &[("dso", name), ("sym", &format!("{name}_leaf"))]);
        let chain = format!(";main;descend;descend;descend;descend;{name}_leaf;");
        sandbox.folded("").assert_chain(&format!(";{name}_leaf;"), &chain, 100.0);
    }
}

#[test]
fn a_program_that_loads_python_late_gets_its_python_frames() {
    let sandbox = sandbox_with_bpf!();
    needs!(has("/usr/bin/python3-config"), "python3-dev");
    sandbox.build_with("loads_python.c", "loads_python", "cc -O2 -Wl,--no-as-needed -ldl");
    sandbox.ok("precord ./loads_python $(/usr/bin/python3-config --configdir)/libpython3*.so");
    assert!(ways(&sandbox).walked > 0);
    sandbox.folded("").assert_chain(";called_back;", ";script;", 95.0);
}

#[test]
fn nothing_stays_loaded_after_a_kill() {
    let sandbox = sandbox_with_bpf!();
    sandbox.build("deep.c");
    sandbox.build("is_loaded.c");
    let mut recorder = sandbox.start("precord -q ./deep 1 1000000");
    sandbox.wait_for_samples("precord.data", 200);
    // Each descriptor of a map or a program shows its id.
    let ids = sandbox.ok(&format!("grep -hE '^(map|prog)_id' /proc/{}/fdinfo/* | tr -d :", recorder.pid()));
    let count_loaded = || sandbox.ok(&format!("./is_loaded {}", ids.replace('\n', " "))).lines().count();
    assert!(ids.contains("prog_id") && count_loaded() == ids.lines().count(), "{ids}");
    recorder.signal(rustix::process::Signal::KILL);
    recorder.wait();
    // The target lives on. A map is freed only after the programs that use it, so this covers the walker too.
    wait_until("the kernel has freed them", || count_loaded() == 0);
}
