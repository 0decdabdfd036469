//! The `kernwright` command with every backend, for the tests that start it.

fn main() -> std::process::ExitCode {
    kernwright_cli::run(std::env::args_os()).into()
}
