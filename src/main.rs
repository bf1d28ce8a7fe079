fn main() -> std::process::ExitCode {
    mesolith::main()
}
