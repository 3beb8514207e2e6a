fn main() -> std::process::ExitCode {
    precord_tools::precord::main()
}
