//! Runs each fuzz target on its files in `inputs/`, and on a few thousand mutations of them from a fixed seed.

#![cfg(test)]

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

fn check(name: &str, target: fn(&[u8]), cases: u32) {
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name)).unwrap();
    let mut inputs: Vec<_> = folder.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
    inputs.sort();
    for input in &inputs {
        target(input);
    }

    let byte = prop_oneof![any::<u8>(), select(&[0, 1, 0x7f, 0x80, 0xfd, 0xff][..])];
    // An edit is (position, byte, length). It fills that range of the input with the byte.
    let edits = prop::collection::vec((any::<Index>(), byte, 1..9usize), 1..4);
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let run_mutated = |(mut input, edits): (Vec<u8>, Vec<(Index, u8, usize)>)| {
        for (at, byte, length) in edits {
            let at = at.index(input.len());
            let end = input.len().min(at + length);
            input[at..end].fill(byte);
        }
        target(&input);
        Ok(())
    };
    TestRunner::new(config).run(&(select(inputs), edits), run_mutated).unwrap();
}

macro_rules! targets {
    ($($name:ident: $cases:literal,)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), precord_fuzz::$name, $cases);
        }
    )*};
}

targets! {
    recording: 2000,
    perf_data: 1000,
    events: 5000,
    formula: 5000,
    perf_map: 5000,
    jitdump: 5000,
    unwinder: 5000,
    callgrind: 2000,
    program_headers: 5000,
    mangled_name: 5000,
    python: 5000,
}
