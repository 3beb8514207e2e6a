//! Spends its time in `spin`, under an inlined function, a generic one and an `async` one.

use std::hint::black_box;
use std::task::{Context, Waker};

#[inline(never)]
fn spin(rounds: u64) {
    for round in 0..rounds {
        black_box(round);
    }
}

#[inline(always)]
fn inlined() {
    spin(black_box(500_000_000));
}

#[inline(never)]
fn generic<T>(value: T) -> T {
    inlined();
    black_box(value)
}

async fn task() -> [u8; 4] {
    black_box(generic([1u8; 4]))
}

#[inline(never)]
fn outer() {
    let _ = black_box(std::pin::pin!(task()).poll(&mut Context::from_waker(Waker::noop())));
}

fn main() {
    outer();
    black_box(());
}
