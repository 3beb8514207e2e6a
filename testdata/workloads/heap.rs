// `leaks` leaves 3,000,000 bytes in use. `grows` allocates by realloc, and frees it all.
use std::hint::black_box;

#[inline(never)]
fn leaks() {
    black_box(vec![1u8; 1_000_000].leak());
    black_box(vec![0u8; 2_000_000].leak());
}

#[inline(never)]
fn grows() {
    let mut numbers = Vec::new();
    for number in 0..100_000u64 {
        numbers.push(black_box(number));
    }
    black_box(numbers);
}

fn main() {
    leaks();
    grows();
}
