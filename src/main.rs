fn main() -> std::process::ExitCode {
    grantgate::cli::main()
}
