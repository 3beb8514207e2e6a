//! Tests that run the built programs on workloads with known answers.

#![cfg(test)]

#[macro_use]
mod sandbox;
mod answers;
mod terminal;

mod counting;
mod events;
mod launch;
mod recordings;
mod shares;
mod stacks;
mod targets;
