//! Tests that run the built programs on workloads with known answers.
//!
//! Five modules support the tests:
//!
//! - `machine` checks whether a test can run on this machine.
//! - `sandbox` runs shell commands in a temporary directory, and builds the programs in testdata/workloads.
//! - `terminal` runs a command on a pseudo-terminal.
//! - `crafted` builds synthetic recordings, sample by sample.
//! - `answers` parses what the programs print.
//!
//! Each of the other modules holds the tests of one topic.

#![cfg(test)]

#[macro_use]
mod machine;
#[macro_use]
mod sandbox;
mod answers;
mod crafted;
mod terminal;

mod advice;
mod binaries;
mod blocked_time;
mod bpf;
mod cargo_precord;
mod compressed;
mod counting;
mod debug_info;
mod depth;
mod descendants;
mod events;
mod exports;
mod fairness;
mod gate;
mod heap;
mod heap_safety;
mod heap_views;
mod jit;
mod launch;
mod loading;
mod mishaps;
mod my_code;
mod observations;
mod other_writers;
mod page;
mod perf_data;
mod perf_habits;
mod process_tree;
mod processors;
mod python;
mod python_builds;
mod recordings;
mod shares;
mod simulation;
mod skid;
mod stacks;
mod targets;
mod toolchains;
mod topdown;
mod tui;
mod untrusted;
mod usage;
mod views;
mod waits;
