//! Python frames in the views, and in the ways that a program can be run. These use the system's interpreter.

use crate::answers::{assert_share, find, without_marks};
use crate::machine::{SYSTEM_PYTHON, can_run, has};
use crate::sandbox::Sandbox;

pub fn with_scenes(sandbox: Sandbox) -> Sandbox {
    sandbox.copy("workloads/scenes.py");
    sandbox.build_with("spin.c", "libspin.so", "cc -O2 -g -shared -fPIC");
    sandbox
}

#[test]
fn the_interpreters_frames_are_folded_in_every_view_unless_native_is_asked_for() {
    const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
    needs!(has(SYSTEM_PYTHON), "python3");
    let sandbox = with_scenes(sandbox!().for_ordinary_user());
    sandbox.ok(&format!("precord {SYSTEM_PYTHON} scenes.py phases; mv scenes.py moved.py"));

    assert!(
        find(&sandbox.csv("--sort dso,sym"), &[("dso", "scenes.py"), ("sym", "Shop.add_up")])
            .number("self_percent")
            > 15.0
    );
    assert!(find(&sandbox.csv("--sort sym --native"), &[("sym", EVALUATOR)]).number("self_percent") > 5.0);
    without_marks(&sandbox.folded("--native")).assert_chain(
        ";spin_for;",
        &format!(";Shop.call_c;{EVALUATOR};"),
        95.0,
    );
    for view in ["--format svg", "--format firefox", "--format script", "callers add_up", "--format pprof"] {
        let text = sandbox.ok(&format!("preport {view} --focus Shop.add_up | gzip -cdf"));
        assert!(text.contains("Shop.add_up") && !text.contains(EVALUATOR), "{view}");
    }

    let mine = without_marks(&sandbox.folded("--my-code"));
    mine.assert_chain(";loads;", ";scenes.<module>;phases;repeat_for;Shop.parse;loads;", 95.0);
    assert!(mine.sum(|stack| stack.contains("JSONDecoder")) < 0.05 * mine.sum(|_| true));

    let info = sandbox.info();
    let share =
        |kind: &str| info["interpreted_stacks"][kind].as_f64().unwrap() / info["samples"].as_f64().unwrap();
    assert!(
        share("confirmed") > 0.3 && share("confirmed") + share("sampled_alone") + share("marked") > 0.9,
        "{info}"
    );
    assert!(sandbox.ok("preport info").contains("torn"));

    sandbox.ok(&format!("precord --native {SYSTEM_PYTHON} moved.py in_thread"));
    sandbox.folded("").assert_chain(";spin_for;", &format!(";{EVALUATOR};"), 99.0);
    assert!(sandbox.info()["interpreted_stacks"].is_null());
}

#[test]
fn time_in_the_kernel_is_charged_to_python_functions_for_an_ordinary_user() {
    needs!(has(SYSTEM_PYTHON), "python3");
    let sandbox = with_scenes(sandbox!(user));
    sandbox.ok(&format!("precord {SYSTEM_PYTHON} scenes.py use_the_kernel"));
    let folded = sandbox.folded("");
    let time_in = |function: &str| folded.sum(|stack| stack.contains(function));
    // The scheduler splits user from kernel time by its ticks.
    assert_share(100.0 * time_in(";read_zeros;") / time_in(";use_the_kernel;"), 50.0, 200.0);
    folded.assert_chain("[kernel, estimated]", ";read_zeros;", 70.0);
    assert!(sandbox.note("", "kernel_not_sampled").unwrap().contains("approximate"));
}

#[test]
fn source_is_packed_only_from_a_folder_that_the_user_names() {
    needs!(has(SYSTEM_PYTHON), "python3");
    let sandbox = with_scenes(sandbox!());
    sandbox.ok(&format!("precord {SYSTEM_PYTHON} scenes.py phases"));
    assert!(sandbox.stderr("preport pack --with-code -o bare.data").contains("add --source-dir"));
    sandbox.ok("preport pack --with-code --source-dir . -o packed.data; rm scenes.py");
    assert!(sandbox.ok("preport annotate add_up -i packed.data").contains("def add_up"));
    assert!(!sandbox.ok("preport annotate add_up -i bare.data").contains("def add_up"));
}

#[test]
fn a_running_program_in_a_pid_namespace_gets_python_frames() {
    needs!(has(SYSTEM_PYTHON), "python3");
    let sandbox = with_scenes(sandbox!(root));
    needs!(can_run("unshare -pf --mount-proc true"), "a pid namespace");
    let container = sandbox.start(&format!("unshare -pf --mount-proc {SYSTEM_PYTHON} scenes.py forever"));
    sandbox.wait_for_file("ready");
    let pid = sandbox.ok(&format!("cat /proc/{0}/task/{0}/children", container.pid()));
    sandbox.ok(&format!("precord -p {} sleep 1", pid.trim()));
    without_marks(&sandbox.folded("")).assert_chain(";c_of_left;", ";scenes.<module>;forever;left;", 95.0);
}

#[test]
fn a_program_that_embeds_python_keeps_its_own_c_functions() {
    needs!(has("/usr/bin/python3-config"), "python3-dev");
    let sandbox = sandbox!().for_ordinary_user();
    sandbox.copy("workloads/embeds_python.c");
    let config = "/usr/bin/python3-config";
    for libraries in [
        format!("$({config} --embed --ldflags)"),
        format!("-no-pie $(ls $({config} --configdir)/libpython3*[0-9].a) -lm -lz -lexpat"),
    ] {
        sandbox
            .ok(&format!("cc -O2 -g embeds_python.c $({config} --includes) {libraries} && precord ./a.out"));
        let folded = without_marks(&sandbox.folded(""));
        folded.assert_chain(";host_callback;", ";main;run_script;", 99.0);
        folded.assert_chain(";host_callback;", ";<module>;script;host_callback;", 95.0);
    }
}

#[test]
fn an_unknown_version_says_so_and_keeps_its_native_stacks() {
    needs!(has(SYSTEM_PYTHON), "python3");
    let sandbox = with_scenes(sandbox!());
    // A copy of the interpreter that claims to be version 3.99.
    let patch = "import sys; binary = open(sys.executable, 'rb').read(); version = sys.hexversion.to_bytes(8, 'little'); \
                 open('python', 'wb').write(binary.replace(version, version[:2] + bytes([99]) + version[3:]))";
    sandbox.ok(&format!(
        "{SYSTEM_PYTHON} -c \"{patch}\" && chmod +x python && precord ./python scenes.py in_thread"
    ));
    assert!(sandbox.note("", "remark").unwrap().contains("no Python frames: it is CPython 3.99"));
    sandbox.folded("").assert_chain(";spin_for;", ";_PyEval_EvalFrameDefault;", 99.0);
}

#[test]
fn a_process_that_may_not_be_read_says_why() {
    needs!(has(SYSTEM_PYTHON), "python3");
    let sandbox = with_scenes(sandbox!(user));
    sandbox.ok(&format!("precord {SYSTEM_PYTHON} scenes.py hide"));
    assert!(sandbox.note("", "remark").unwrap().contains("non-dumpable"));
    assert!(
        find(&sandbox.csv("--sort sym"), &[("sym", "_PyEval_EvalFrameDefault")]).number("total_percent")
            > 10.0
    );
}

#[test]
fn a_recursion_that_is_too_deep_for_a_stack_has_its_middle_left_out() {
    needs!(
        can_run(&format!("{SYSTEM_PYTHON} -c 'import sys; sys.exit(sys.version_info < (3, 11))'")),
        "python3"
    );
    let sandbox = with_scenes(sandbox!());
    sandbox.ok(&format!("precord {SYSTEM_PYTHON} scenes.py recurse_too_deep"));
    let folded = without_marks(&sandbox.folded(""));
    folded.assert_chain(";spin_for;", ";recurse_too_deep;descend;", 90.0);
    folded.assert_chain(";spin_for;", ";descend;[frames left out];descend;", 90.0);
}
