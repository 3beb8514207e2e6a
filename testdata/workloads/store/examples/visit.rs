fn main() {
    cart::total();
}
