fn main() -> std::process::ExitCode {
    precord_tools::preport::main()
}
