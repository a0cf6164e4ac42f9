fn main() -> std::process::ExitCode {
    writeward::main()
}
