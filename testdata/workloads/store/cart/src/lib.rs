use std::hint::black_box;

/// Takes about a tenth of a second.
///
/// ```
/// panic!("doctests are not run");
/// ```
#[inline(always)]
pub fn total() -> u64 {
    (0..100_000_000).fold(0u64, |sum, price| black_box(sum ^ price))
}

#[test]
fn in_the_library() {
    total();
    assert!(std::env::var_os("FAIL_IN_LIBRARY").is_none());
}
