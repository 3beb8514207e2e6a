#[test]
fn outside_the_library() {
    cart::total();
    assert!(std::env::current_dir().unwrap().ends_with("cart"));
    assert_eq!(std::env::var("CARGO_PKG_NAME").unwrap(), "cart");
}
