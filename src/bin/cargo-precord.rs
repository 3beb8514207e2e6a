fn main() -> std::process::ExitCode {
    precord_tools::cargo_precord::main()
}
