//! Tests that run the built programs on workloads with known answers.

#![cfg(test)]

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
mod perf_data;
mod processors;
mod recordings;
mod shares;
mod stacks;
mod strangers;
mod targets;
mod toolchains;
mod tui;
mod views;
