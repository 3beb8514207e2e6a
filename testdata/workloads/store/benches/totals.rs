fn main() {
    assert!(std::env::args().any(|argument| argument == "--bench"));
    cart::total();
}
