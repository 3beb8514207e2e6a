fn main() -> std::process::ExitCode {
    precord_tools::pstat::main()
}
