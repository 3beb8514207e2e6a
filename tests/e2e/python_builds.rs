//! Python frames in each version and build of the interpreter. `PYTHONS` lists those to test beside the system's.

use precord_record::recorder::python::Symbols;

use crate::answers::{Folded, MARK, assert_share, find, without_marks};
use crate::machine::{SYSTEM_PYTHON, can_run, has, pythons};
use crate::python::with_scenes;
use crate::sandbox::Sandbox;

/// Runs the test on each interpreter.
fn for_each_python(sandbox: Sandbox, test: impl Fn(&Sandbox, &str)) {
    needs!(has(SYSTEM_PYTHON), "python3");
    let sandbox = with_scenes(sandbox);
    for python in pythons() {
        println!("{python}");
        test(&sandbox, &python);
    }
}

fn has_the_wrong_caller(stack: &str) -> bool {
    stack.contains(";c_of_left;") && !stack.contains(";left")
        || stack.contains(";c_of_right;") && !stack.contains(";right")
}

/// Checks a scene in which `left` and `right` take turns. Returns the percentage of their C calls that have a mark.
fn check_turns(folded: &Folded) -> f64 {
    let percent = |matches: &dyn Fn(&str) -> bool| {
        let in_c = |stack: &str| stack.contains(";c_of_");
        100.0 * folded.sum(|stack| in_c(stack) && matches(stack)) / folded.sum(in_c)
    };
    let wrong = percent(&|stack| has_the_wrong_caller(stack) && !stack.contains(MARK));
    assert!(wrong < 0.5, "{wrong}% are joined wrongly without the mark");
    // Marked callers come from reads, of which a busy machine makes few.
    assert_share(
        percent(&|stack| stack.contains(";left")),
        percent(&|stack| stack.contains(";c_of_left;")),
        100.0,
    );
    percent(&|stack| stack.contains(MARK))
}

#[test]
fn each_layout_agrees_with_the_versions_headers() {
    for_each_python(Sandbox::new(), |sandbox, python| {
        let config = |name| {
            sandbox
                .ok(&format!("{python} -c 'import sysconfig; print(sysconfig.get_config_var(\"{name}\"))'"))
        };
        let (headers, library) =
            (config("INCLUDEPY"), format!("{}/{}", config("LIBDIR").trim(), config("LDLIBRARY").trim()));
        sandbox.build_with("python_layout.c", "layout", &format!("cc -I{}", headers.trim()));
        let mut expected: Vec<_> = sandbox.ok("./layout").lines().map(String::from).collect();

        let read = |path: &str| Symbols::read(&std::fs::read(path).ok()?[..]);
        let mut found = read(python).or_else(|| read(&library)).unwrap().unwrap().layout.describe();
        // A field that the version lacks has the offset 0.
        found.retain(|line| !line.ends_with(" 0") || expected.contains(line));
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
    });
}

#[test]
fn functions_get_their_shares_their_lines_and_their_c_calls() {
    for_each_python(sandbox!().for_ordinary_user(), |sandbox, python| {
        sandbox.ok(&format!("precord {python} scenes.py phases"));
        let folded = sandbox.folded("");
        let time_in = |function: &str| folded.sum(|stack| stack.contains(&format!(";{function};")));
        for (function, expected) in [("Shop.parse", 50.0), ("Shop.add_up", 30.0), ("Shop.call_c", 20.0)] {
            assert_share(100.0 * time_in(function) / time_in("phases"), expected, 1500.0);
        }
        without_marks(&folded).assert_chain(";spin_for;", ";scenes.<module>;phases;Shop.call_c;", 95.0);
        without_marks(&folded).assert_chain("raw_decode;", ";Shop.parse;loads;JSONDecoder.decode;", 90.0);

        let lines = sandbox.csv("annotate add_up");
        let hot = find(&lines, &[("source", "            total += number * number  # The hot line.")]);
        assert!(hot.number("total_percent") > 12.0, "{hot:?}");
        assert!(find(&lines, &[("source", "    def add_up(self) -> None:")]).number("total_percent") < 2.0);
    });
}

#[test]
fn functions_that_take_turns_keep_their_own_c_calls() {
    for_each_python(sandbox!().for_ordinary_user(), |sandbox, python| {
        sandbox.ok(&format!("precord {python} scenes.py alternate"));
        let marked = check_turns(&sandbox.folded(""));
        // Only on x86-64 does a sample show for certain where the evaluator is.
        assert!(marked < 50.0 || !cfg!(target_arch = "x86_64"), "{marked}% are marked");

        sandbox.ok(&format!("precord {python} scenes.py share_a_helper"));
        check_turns(&sandbox.folded(""));
    });
}

#[test]
fn a_function_that_took_the_memory_of_a_freed_body_gets_no_time() {
    for_each_python(sandbox!().for_ordinary_user(), |sandbox, python| {
        sandbox.copy("workloads/imports.py");
        sandbox.ok(&format!("{python} imports.py write && precord -F 4000 {python} imports.py"));
        let folded = sandbox.folded("");
        let importing = folded.sum(|stack| stack.contains(";import_module;"));
        assert!(folded.sum(|stack| stack.contains(";never_called")) < 0.01 * importing, "{:?}", folded.0);
    });
}

#[test]
fn libraries_that_came_with_the_interpreter_are_not_the_users() {
    for_each_python(sandbox!().for_ordinary_user(), |sandbox, python| {
        let script = "import zlib\ndef squeeze(): zlib.compress(bytes(range(256)) * 200_000)\nsqueeze()";
        sandbox.ok(&format!("precord {python} -c '{script}'"));
        let share = find(&sandbox.csv("--my-code --sort sym"), &[("sym", "squeeze")]).number("self_percent");
        assert!(share > 40.0, "{share}");
    });
}

#[test]
fn a_recursion_of_900_levels_is_whole() {
    for_each_python(sandbox!().for_ordinary_user(), |sandbox, python| {
        sandbox.ok(&format!("precord {python} scenes.py recurse"));
        let mut folded = without_marks(&sandbox.folded("--show 'descend|recurse|spin_for'"));
        folded.0.retain(|(stack, _)| stack.contains(";spin_for;"));
        folded.assert_chain("", &format!(";recurse;{}spin_for;", "descend;".repeat(900)), 95.0);
    });
}

#[test]
fn threads_children_generators_and_coroutines_have_their_frames() {
    for_each_python(sandbox!().for_ordinary_user(), |sandbox, python| {
        sandbox.ok(&format!("precord {python} scenes.py everywhere"));
        let shown =
            "^(everywhere|Thread.run|BaseProcess.run|in_.*|consume|generate|serve|fetch|größe|spin_for)$";
        let mut folded = without_marks(&sandbox.folded(&format!("--show '{shown}'")));
        folded.0.retain(|(stack, _)| stack.contains(";spin_for;"));
        for chain in [
            ";everywhere;BaseProcess.run;in_child;",
            ";Thread.run;in_thread;",
            ";everywhere;consume;generate;",
            ";everywhere;serve;fetch;",
            ";everywhere;größe;",
        ] {
            assert_share(
                100.0 * folded.sum(|stack| stack.contains(chain)) / folded.sum(|_| true),
                20.0,
                1000.0,
            );
        }
    });
}

#[test]
fn a_wait_has_its_python_stack_and_the_gil_is_no_ordinary_lock() {
    for sandbox in user_and_root!() {
        for_each_python(sandbox, |sandbox, python| {
            sandbox.ok(&format!("precord --off-cpu {python} scenes.py wait"));
            let waited = |options: &str, reason: &str| {
                let rows = sandbox.csv(&format!("-e off-cpu --sort reason {options}"));
                rows.iter()
                    .filter(|row| &row["reason"] == reason)
                    .map(|row| row.number("period") / 1e9)
                    .sum::<f64>()
            };
            assert!(waited("--symbols take", "lock") > 0.3 && waited("--focus '^take$'", "gil") < 0.2);
            for caller in ["short_nap", "other_nap"] {
                // Python 3.10 sleeps in `select`, which the kernel's frames do not tell from a poll.
                let options = format!("--symbols nap --focus {caller}");
                assert!(waited(&options, "sleep") + waited(&options, "poll") > 0.25, "{caller}");
            }
            let has_gil = can_run(&format!("{python} -c 'import sys; sys.exit(\"t\" in sys.abiflags)'"));
            assert_eq!(waited("--focus compete", "gil") > 0.1, has_gil);
            assert!(waited("--focus compete", "lock") < 0.1);
        });
    }
}

#[test]
fn trampolines_are_crossed_and_no_function_appears_twice() {
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    for_each_python(sandbox!().for_ordinary_user(), |sandbox, python| {
        for (option, minor) in [("perf", 12), ("perf_jit", 13)] {
            if !can_run(&format!("{python} -c 'import sys; sys.exit(sys.version_info < (3, {minor}))'")) {
                continue;
            }
            sandbox
                .ok(&format!("precord sh -c 'echo $$ > pid; exec {python} -X {option} scenes.py alternate'"));
            sandbox.ok("rm -f /tmp/perf-$(cat pid).map /tmp/jit-$(cat pid).dump");
            let folded = sandbox.folded("");
            folded.assert_chain(
                ";c_of_left;",
                ";scenes.<module>;alternate;repeat_for;alternate.<locals>.turns;left;",
                98.0,
            );
            assert!(folded.sum(|stack| stack.contains("py::")) < 0.005 * folded.sum(|_| true));
        }
    });
}
