//! Precise samples, whose stack is copied a few instructions after the sampled one. `skid.c` simulates them.

use std::collections::BTreeMap;

use crate::sandbox::Sandbox;

/// The functions of each complete stack, innermost first. The key is the sample's time.
fn complete_stacks(sandbox: &Sandbox, file: &str) -> BTreeMap<String, Vec<String>> {
    let script = sandbox.ok(&format!("preport {file} --format script"));
    let function = |line: &str| line.split_whitespace().nth(1).unwrap().split('+').next().unwrap().to_owned();
    let sample = |text: &str| {
        let (heading, frames) = text.split_once('\n').unwrap();
        (heading.split_whitespace().nth(2).unwrap().to_owned(), frames.lines().map(function).collect())
    };
    script.split_terminator("\n\n").filter(|text| !text.contains("[truncated]")).map(sample).collect()
}

#[test]
fn a_precise_sample_has_the_right_stack_or_is_cut_and_says_why() {
    const SAMPLES: usize = 1000;
    needs!(cfg!(target_arch = "x86_64"), "x86-64");
    let sandbox = Sandbox::new();
    sandbox.build("skid.c");
    sandbox.build("short_calls.c");
    sandbox.ok(&format!("./skid {SAMPLES} ./short_calls"));
    let truth = complete_stacks(&sandbox, "truth.data");
    assert!(truth.len() > SAMPLES * 99 / 100);
    for file in ["address.data", "registers.data"] {
        let complete = complete_stacks(&sandbox, file);
        let wrong: Vec<_> = complete.iter().filter(|(time, stack)| truth.get(*time) != Some(stack)).collect();
        assert!(wrong.len() < SAMPLES / 200, "{file}: {wrong:?}");
        assert!(complete.values().filter(|stack| stack[0] == "long_loop").count() > SAMPLES / 20, "{file}");
        assert!(sandbox.note(file, "cut_stacks").unwrap().contains("precise sampling"));
    }
}
