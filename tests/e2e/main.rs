//! Tests that run the built programs on workloads with known answers.
//!
//! A test first asks `machine` whether it can run here. It then runs shell commands in a `sandbox`, or on a
//! pseudo-`terminal`. Its recording is either of a program in testdata/workloads, or `crafted` sample by sample.
//! `answers` parses what the programs print. Each of the other modules holds the tests of one topic.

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
mod compressed;
mod counting;
mod debug_info;
mod descendants;
mod events;
mod exports;
mod fairness;
mod gate;
mod jit;
mod launch;
mod mishaps;
mod observations;
mod perf_data;
mod processors;
mod recordings;
mod shares;
mod skid;
mod stacks;
mod targets;
mod toolchains;
mod tui;
mod untrusted;
mod views;
