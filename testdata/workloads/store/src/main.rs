//! Prints what it was started with, and exits with the number of its arguments.

fn main() {
    cart::total();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    println!("arguments {arguments:?}, sale {}, debug {}", cfg!(feature = "sale"), cfg!(debug_assertions));
    for (name, value) in std::env::vars() {
        println!("{name}={value}");
    }
    std::process::exit(arguments.len() as i32);
}
